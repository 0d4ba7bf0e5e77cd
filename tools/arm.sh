#!/usr/bin/env bash
# Cross-compiles for AArch64, on Debian:
#   kernels   only the hand-written kernels, which is quick
#   tests     the C++ tests, which it runs under QEMU as three generations of CPU
set -euo pipefail

readonly folder=$PWD/build/arm
readonly root=$folder/root
# The tests that run other code on an older CPU.
readonly by_extension='Primitives*:Quantized*:Library.Matmuls/BFloat16'

kernels() {
  tools/toolchain.sh --arm >/dev/null
  mkdir -p "$folder"
  for source in src/backends/cpu/simd/*.cpp; do
    $(command -v ccache) aarch64-linux-gnu-g++ -std=c++20 -O2 -Wall -Wextra -Werror -Isrc \
      -DTARRY_SIMD=kBaseline -DTARRY_QUANTIZED=kQuantizedBaseline -c "$source" -o "$folder/kernels.o"
  done
}

# Debian's libraries for arm64 are unpacked into a folder, since LLVM's cannot be installed beside
# the host's.
unpack_libraries() {
  local state=$folder/apt
  mkdir -p "$state"/{lists,archives}/partial
  local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
    -o Dir::State="$state" -o Dir::State::status=/dev/null -o Dir::Cache="$state")
  "${apt[@]}" update || echo "warning: some package lists could not be updated" >&2
  "${apt[@]}" install -y --download-only --no-install-recommends \
    llvm-22-dev libzstd-dev zlib1g-dev libhwloc-dev libgtest-dev libgmock-dev
  for package in "$state"/archives/*.deb; do dpkg-deb --extract "$package" "$root"; done
  # Absolute paths would lead out of the folder.
  find "$root" -type l -lname '/*' | while read -r link; do
    ln -sfn "$root$(readlink "$link")" "$link"
  done
  sed -i "s|;/usr/lib/|;$root/usr/lib/|g" "$root/usr/lib/llvm-22/lib/cmake/llvm/LLVMExports.cmake"
  rm -r "$state"
  touch "$root/.complete"
}

run_on() { # CPU, tests
  echo "On $1:"
  seq 0 $(($(nproc) - 1)) | xargs -P 0 -I{} env GTEST_TOTAL_SHARDS="$(nproc)" GTEST_SHARD_INDEX={} \
    qemu-aarch64 -L "$root" -cpu "$1" "$folder/tarry_tests" --gtest_brief=1 --gtest_filter="$2"
}

tests() {
  tools/toolchain.sh --arm >/dev/null
  [[ -f $root/.complete ]] || unpack_libraries
  [[ -f $folder/build.ninja ]] || cmake -S . -B "$folder" -G Ninja -DTARRY_DEVELOP=ON \
    -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_SYSROOT="$root" \
    -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
    -DCMAKE_FIND_ROOT_PATH_MODE_{LIBRARY,INCLUDE,PACKAGE}=ONLY \
    -DLLVM_DIR="$root/usr/lib/llvm-22/lib/cmake/llvm"
  cmake --build "$folder" --target tarry_tests
  # Of the three, the first has i8mm and bfloat16, the second only dot products, and the last neither.
  run_on max,sve=off,pauth=off '*'
  run_on neoverse-n1 "$by_extension"
  run_on cortex-a72 "$by_extension"
}

case ${1:-} in
  kernels | tests) $1 ;;
  *) echo "error: '${1:-}' is not one of kernels, tests" >&2 && exit 2 ;;
esac
