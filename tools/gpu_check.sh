#!/usr/bin/env bash
# Builds Tarry without LLVM for the given Python's PyTorch, and checks it on a plugin. It downloads
# nothing. Usage: gpu_check.sh PYTHON [PLUGIN]
set -euo pipefail
cd "$(dirname "$0")/.."
python=$(command -v "$1")
readonly python plugin=${2:-cuda} folder=$PWD/build/gpu-check

if [[ $plugin == cuda ]] && ! nvidia-smi --list-gpus 2>/dev/null | grep -q GPU; then
  echo "error: this machine has no NVIDIA GPU. To try the check itself: make gpu-check ARGS=xla_cpu" >&2
  exit 1
fi
cmake -S . -B "$folder" -G Ninja -DPython_EXECUTABLE="$python" -DTARRY_CPU=OFF
cmake --build "$folder"
rm -rf "$folder/site"
mkdir "$folder/site"
cp -r python/tarry "$folder/site"
# CMake takes a file of the same age for the same file, so what another build has left must go.
rm -f "$folder"/site/tarry/{*.so,torch_version.txt,pjrt-probe}
cmake --install "$folder" --prefix "$folder/site"
TARRY_DEVICE=$plugin PYTHONPATH=$folder/site "$python" -m benchmarks.gpu_check
