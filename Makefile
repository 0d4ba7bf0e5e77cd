# Each target sets up what it needs. ARGS is passed on to the program that a target runs:
#   make demo ARGS="--text book.txt"    make bench ARGS="--only mlp_train --engines eager,tarry"

PYTHON ?= python3
TORCH ?= 2.15
PLUGIN ?= xla_cpu

BIN := $(CURDIR)/.venv/bin
# Where Python may not write bytecode itself, importing transformers would take 20 s each time.
INSTALL := "$(BIN)/uv" pip install --python "$(BIN)/python" --compile-bytecode \
    "torch==$(TORCH).*" -r pyproject.toml
# Two workers share the cores, so OpenMP's idle threads must not spin.
PYTEST := OMP_WAIT_POLICY=passive "$(BIN)/python" -m pytest --numprocesses 2 --dist loadfile
CXX_FILES = $(shell find $(wildcard src tests benchmarks) -name '*.cpp' -o -name '*.h')

ifdef CONDA_PREFIX
export CMAKE_PREFIX_PATH ?= $(CONDA_PREFIX)
endif

.PHONY: help demo test check lint format docs build wheel installs bench cliffs sweep conformance \
    scaling arm-kernels test-arm fuzz plugin-test gpu-check sanitize soak upstream venv clean
.NOTPARALLEL:

help: ## list these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-12s %s\n", $$1, $$2 }' Makefile

demo: build ## fine-tune a pretrained model, beside eager PyTorch
	"$(BIN)/python" examples/finetune.py $(ARGS)

test: build ## run the C++ and Python tests
	tools/toolchain.sh --browser >/dev/null
	build/tarry_tests --gtest_brief=1
	tools/sanitize.sh engine
	$(PYTEST) $(ARGS)

arm-kernels: venv ## cross-compile the hand-written kernels for AArch64
	tools/arm.sh kernels

test-arm: venv ## cross-compile the C++ tests for AArch64, and run them under QEMU
	tools/arm.sh tests

check: build ## run the tests that matter most, in a few minutes
	build/tarry_tests --gtest_brief=1
	$(PYTEST) tests/faults tests/kernels tests/runtime tests/properties/test_failures.py \
	    --ignore tests/faults/test_processes.py $(ARGS)

lint: build/build.ninja ## check format, types and common mistakes
	"$(BIN)/clang-format" --dry-run --Werror $(CXX_FILES)
	"$(BIN)/ruff" format --check
	"$(BIN)/ruff" check
	"$(BIN)/mypy"
	tools/check_environment_reads.sh
	"$(BIN)/python" tools/check_includes.py
	cmake --build build --target build.ninja
	"$(BIN)/python" tools/tidy.py build

format: venv ## format all code in place
	"$(BIN)/clang-format" -i $(CXX_FILES)
	"$(BIN)/ruff" check --select I --fix --quiet
	"$(BIN)/ruff" format

docs: build ## rewrite docs/settings.md from the table of settings
	"$(BIN)/python" tools/settings_page.py

build: build/build.ninja ## build the extension into python/tarry, and the C++ tests
	cmake --build build

wheel: venv ## build a wheel into dist/
	llvm=$$(tools/toolchain.sh) && "$(BIN)/uv" build --wheel --no-build-isolation \
	    --python "$(BIN)/python" -C cmake.define.LLVM_DIR="$$llvm"

installs: venv ## install the last commit in three new environments, and run the demo in each
	tools/toolchain.sh >/dev/null
	"$(BIN)/python" tools/check_installs.py $(ARGS)

bench: build .venv/.bench build/torch_xla/.installed ## time the workloads under each engine; without ARGS, the cliffs too
	"$(BIN)/python" -m benchmarks $(ARGS)
	$(if $(ARGS),,"$(BIN)/python" -m benchmarks.products)
	$(if $(ARGS),,"$(BIN)/python" -m benchmarks.cliffs)
	$(if $(ARGS),,"$(BIN)/python" -m benchmarks.replay)
	$(if $(ARGS),,"$(BIN)/python" -m benchmarks.inference)
	$(if $(ARGS),,"$(BIN)/python" -m benchmarks.data_parallel)
	$(if $(ARGS),,"$(BIN)/python" -m benchmarks.trainer)

cliffs: build ## time changing shapes, reads in loops, missing syncs and serving
	"$(BIN)/python" -m benchmarks.cliffs $(ARGS)

sweep: build ## time single ops at awkward shapes beside eager PyTorch
	"$(BIN)/python" -m benchmarks.sweep $(ARGS)

scaling: build ## simulate the workloads on 8, 32 and 64 cores
	"$(BIN)/python" -m benchmarks.scaling $(ARGS)

conformance: build ## compare PyTorch's operators with the CPU's results
	"$(BIN)/python" -m tests.conformance $(ARGS)

fuzz: build ## compare random programs with the CPU's results
	"$(BIN)/python" -m tests.properties.programs --count 100000 $(ARGS)
	"$(BIN)/python" -m tests.properties.floats --count 2000 $(ARGS)
	"$(BIN)/python" -m tests.properties.failures --count 1000 $(ARGS)
	"$(BIN)/python" -m tests.properties.replays --count 300 $(ARGS)

plugin-test: export TARRY_DEVICE = $(PLUGIN)
plugin-test: build ## compare a PJRT plugin, named by PLUGIN, with the CPU's results
	"$(BIN)/python" -m pytest tests/faults tests/replay --ignore tests/faults/test_processes.py
	"$(BIN)/python" -m tests.properties.programs --count 200 --workers 1
	"$(BIN)/python" -m tests.conformance --slice --samples 1 --cap-gaps --workers 1
	"$(BIN)/python" -m tests.conformance --suites forward --samples 1 --workers 1

gpu-check: ## build without LLVM or a network, and check and time the CUDA plugin on a GPU
	tools/gpu_check.sh "$(PYTHON)" $(ARGS)

sanitize: venv ## run the tests under the sanitizers, and fuzz the parsers
	tools/sanitize.sh $(or $(ARGS),engine threads programs parsers)

soak: build ## train and serve 100,000 times each, and watch the memory
	"$(BIN)/python" -m tests.reliability.soak $(ARGS)

upstream: build build/torch_xla/.installed ## compare a script's weights with the real torch_xla's
	"$(BIN)/python" -m tests.compat build/torch_xla/bin/python

venv: .venv/.torch-$(TORCH) ## create .venv with PyTorch and the development tools

clean: ## remove what was built; keep .venv
	rm -rf build dist python/tarry/*.so python/tarry/torch_version.txt python/tarry/pjrt-probe

.venv/bin/uv:
	tools/create_venv.sh "$(PYTHON)"

.venv/.torch-$(TORCH): pyproject.toml | .venv/bin/uv
	$(INSTALL) --extra cuda --extra examples --extra test --extra lint scikit-build-core
	site=$$("$(BIN)/python" -c 'import site; print(site.getsitepackages()[0])') && \
	    echo "$(CURDIR)/python" > "$$site/tarry.pth"
	mkdir -p .pjrt && cp .venv/lib/*/site-packages/xla_plugins/xla_cpu_pjrt/include/pjrt_c_api.h .pjrt
	rm -f .venv/.torch-*
	touch $@

.venv/.bench: .venv/.torch-$(TORCH)
	$(INSTALL) --extra bench
	touch $@

build/torch_xla/.installed: | .venv/bin/uv
	"$(BIN)/uv" venv --clear --python "$(BIN)/python" $(@D)
	"$(BIN)/uv" pip install --python $(@D)/bin/python --compile-bytecode \
	    "torch==2.9.*" "torch_xla==2.9.*" transformers
	touch $@

build/build.ninja: .venv/.torch-$(TORCH)
	llvm=$$(tools/toolchain.sh) && cmake -S . -B build -G Ninja \
	    -DPython_EXECUTABLE="$(BIN)/python" -DLLVM_DIR="$$llvm" -DTARRY_DEVELOP=ON
