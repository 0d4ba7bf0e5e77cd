#!/usr/bin/env bash
# Makes sure that the C++ toolchain is there, and prints the folder of LLVM's CMake package.
# LLVM is taken from $LLVM_DIR, the active conda environment or Debian, in that order.
# With --browser, it also installs Chromium if it can, for the tests of the HTML report.
# With --arm, it also installs a cross-compiler for AArch64, and QEMU.
set -euo pipefail

readonly version=22
readonly debian_llvm=/usr/lib/llvm-$version/lib/cmake/llvm
readonly conda_llvm=${CONDA_PREFIX:-}/lib/cmake/llvm

is_llvm() { grep -qs "set(LLVM_VERSION_MAJOR $version)" "$1/LLVMConfig.cmake"; }
has_program() { command -v "$1" >/dev/null; }
has_header() { [[ -f /usr/include/$1 || -f ${CONDA_PREFIX:-/usr/local}/include/$1 ]]; }

has_python_headers() {
  .venv/bin/python -c 'import os, sys, sysconfig
sys.exit(not os.path.isfile(sysconfig.get_path("include") + "/Python.h"))'
}

# Never asks for a password: a build that waits for one looks like a hang.
install() {
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  has_program apt-get || return 1
  if ((EUID != 0)); then
    sudo -n true 2>/dev/null || return 1
    apt=(sudo -n "${apt[@]}")
  fi
  echo "Installing $*"
  "${apt[@]}" update || echo "warning: some package lists could not be updated"
  "${apt[@]}" install -y --no-install-recommends "$@"
} >&2

required=()
if [[ -n ${LLVM_DIR:-} ]]; then
  llvm=$LLVM_DIR
  is_llvm "$llvm" || {
    echo "error: LLVM_DIR=$llvm does not hold LLVM $version's LLVMConfig.cmake" >&2
    exit 1
  }
elif [[ -n ${CONDA_PREFIX:-} ]] && is_llvm "$conda_llvm"; then
  llvm=$conda_llvm
else
  llvm=$debian_llvm
  is_llvm "$llvm" || required+=("llvm-$version-dev")
fi
has_program "${CXX:-g++}" || required+=(g++)
has_program cmake || required+=(cmake)
has_program ninja || required+=(ninja-build)
has_header zstd.h || required+=(libzstd-dev)
has_header zlib.h || required+=(zlib1g-dev)
has_header hwloc.h || required+=(libhwloc-dev)
has_header gtest/gtest.h || required+=(libgtest-dev)
has_header gmock/gmock.h || required+=(libgmock-dev)
has_python_headers || required+=(python3-dev)
if [[ ${1:-} == --arm ]]; then
  has_program aarch64-linux-gnu-g++ || required+=(g++-aarch64-linux-gnu)
  has_program qemu-aarch64 || required+=(qemu-user)
fi

if ((${#required[@]})) && ! install "${required[@]}"; then
  cat >&2 <<MESSAGE
error: the build needs these packages, and could not install them: ${required[*]}
Installing takes apt-get, and root or sudo without a password. Do one of these, then try again:
  on Debian:   sudo apt-get install ${required[*]}
  with conda:  conda install -c conda-forge llvmdev=$version zstd zlib libhwloc gtest gmock cmake ninja cxx-compiler
  with an LLVM $version of your own:  export LLVM_DIR=<prefix>/lib/cmake/llvm
MESSAGE
  exit 1
fi

optional=()
has_program ccache || optional+=(ccache)
has_program mold || optional+=(mold)
has_program ip || optional+=(iproute2) # for the test on two hosts
if ((${#optional[@]})) && ! install "${optional[@]}"; then
  echo "note: development goes better with: ${optional[*]}" >&2
fi

if [[ ${1:-} == --browser ]] && ! has_program chromium && ! has_program chromium-browser; then
  install chromium fonts-dejavu-core || echo "warning: some tests need Chromium" >&2
fi

echo "$llvm"
