#!/usr/bin/env bash
# Builds under a sanitizer, in a folder of its own, and runs what is named:
#   engine    the C++ tests under AddressSanitizer and UBSan
#   threads   the C++ tests of the runtime and of many threads under ThreadSanitizer
#   programs  random programs through PyTorch, under AddressSanitizer and UBSan; PROGRAMS says how many
#   parsers   libFuzzer on settings and cache files; needs Clang and its runtime
set -euo pipefail

readonly python=$PWD/.venv/bin/python
export UBSAN_OPTIONS=print_stacktrace=1

build() { # folder, sanitizers, target
  [[ -f $1/build.ninja ]] || cmake -S . -B "$1" -G Ninja -DPython_EXECUTABLE="$python" \
    -DLLVM_DIR="$(tools/toolchain.sh)" -DTARRY_DEVELOP=ON -DTARRY_SANITIZE="$2"
  cmake --build "$1" --target "$3"
}

engine() {
  build build/address address,undefined tarry_tests
  build/address/tarry_tests --gtest_brief=1
}

threads() {
  build build/thread thread tarry_tests
  # Its shadow memory does not fit among the addresses that newer kernels draw.
  setarch -R build/thread/tarry_tests --gtest_brief=1 --gtest_filter='Runtime*:Program*:Alloc*:Stages*:*Threads*'
}

programs() {
  build build/address address,undefined _C
  cp -r --update python/tarry/[!_]* python/tarry/_[!C]* build/address/tarry
  local preload
  preload=$(for library in libasan.so libstdc++.so; do c++ -print-file-name=$library; done | xargs)
  # Python and PyTorch leave much unfreed at exit.
  LD_PRELOAD=$preload ASAN_OPTIONS=detect_leaks=0 PYTHONPATH=build/address \
    "$python" -m tests.properties.programs --count "${PROGRAMS:-1000}"
}

parsers() {
  mkdir -p build/fuzzers
  for source in tests/fuzzers/*.cpp; do
    local fuzzer=build/fuzzers/$(basename "$source" .cpp)
    "${CLANG:-clang++-22}" -std=c++20 -O1 -g -fsanitize=fuzzer,address,undefined \
      -fno-sanitize-recover=all -Isrc "$source" src/support/{settings,disk_cache,locks}.cpp -o "$fuzzer"
    "$fuzzer" -max_total_time=20 -max_len=128 -verbosity=0 -print_final_stats=1 -artifact_prefix="$fuzzer-"
  done
}

for part in "$@"; do
  case $part in
    engine | threads | programs | parsers) $part ;;
    *) echo "error: '$part' is not one of engine, threads, programs, parsers" >&2 && exit 2 ;;
  esac
done
