# Each target installs what it needs into .venv first.
PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest -q -n auto --dist worksteal
WEBGPU_TOOLS := .venv/lavapipe/loader .venv/llama.cpp/bin/llama-quantize .venv/naga/node_modules/naga-wasm
ON_LAVAPIPE = VK_DRIVER_FILES="$(CURDIR)/.venv/lavapipe/share/vulkan/icd.d/lvp_icd.$(shell uname -m).json" \
	LD_LIBRARY_PATH="$(CURDIR)/.venv/lavapipe/loader$${LD_LIBRARY_PATH:+:$$LD_LIBRARY_PATH}"
WINDOWS := .venv/windows
WINE = WINEPREFIX="$(CURDIR)/$(WINDOWS)/wine" WINEDEBUG=-all WINEDLLOVERRIDES="ucrtbase=n,b;mscoree,mshtml=" wine

.PHONY: demo help test test-all test-full test-long test-webgpu test-emulated test-windows lint bench check-cuda browsers wine

## Builds, places, computes, checks and draws a small graph.
demo: .venv/.installed-viz
	$(BIN)/ggjit demo

help:
	@awk -F: '/^## /{ text = substr($$0, 4); next } text { printf "%-14s %s\n", $$1, text; text = "" }' Makefile

## The quick tests.
test: .venv/.installed-dev
	$(PYTEST) -m "not full"

## test, test-full and test-emulated.
test-all: test test-full test-emulated

## The tests that need a model, PyTorch, a browser or a driver, or take long. It needs micromamba, npm and apt-get.
test-full: .venv/.installed-dev .venv/.installed-oracles browsers $(WEBGPU_TOOLS)
	$(ON_LAVAPIPE) $(PYTEST) -m "full and not long"

## The few tests that take longest, which test-all leaves out. Run them before a release.
test-long: .venv/.installed-dev .venv/.installed-oracles $(WEBGPU_TOOLS)
	$(ON_LAVAPIPE) $(PYTEST) -m long

## The WebGPU backend's tests, on a software driver. It needs micromamba and npm.
test-webgpu: .venv/.installed-dev $(WEBGPU_TOOLS)
	$(ON_LAVAPIPE) $(PYTEST) tests/webgpu

## A case for each kernel under QEMU; CASES=--all runs every case. It needs an x86-64 Debian host.
test-emulated: .venv/.installed-dev
	$(BIN)/python -m tests.emulation $(CASES)

## The quick tests on Windows' Python and wheels, under Wine; TESTS=... picks some. It needs micromamba and apt-get.
test-windows: $(WINDOWS)/.installed $(WINDOWS)/wine/.ready
	$(WINE) $(WINDOWS)/python/python.exe -m pytest -q -n auto --dist worksteal -m "not full" $(TESTS) </dev/null 2>&1 | cat

# Under Wine, Python cannot start with its output sent to a file. So it gets a pipe, which must pass on its status.
test-windows: SHELL := bash
test-windows: .SHELLFLAGS := -o pipefail -c

wine:
	@command -v wine >/dev/null || { apt-get update -qq && apt-get install -qq -y --no-install-recommends wine wine64 binutils; }

# Wheels made with Rust need ProcessPrng, which Wine 8 lacks. This DLL forwards it to the older RtlGenRandom.
$(WINDOWS)/wine/.ready: | wine $(WINDOWS)/python/python.exe
	$(WINE) winecfg -v win10
	echo 'EXPORTS ProcessPrng = advapi32.SystemFunction036' >$(@D)/random.def
	ld -m i386pep --shared --entry 0 $(@D)/random.def -o $(@D)/drive_c/windows/system32/bcryptprimitives.dll
	touch $@

$(WINDOWS)/python/python.exe: | $(BIN)/python
	micromamba create --quiet --yes --platform win-64 --prefix "$(CURDIR)/$(@D)" --channel conda-forge python=3.11

# pip would read each requirement's platform markers as on Linux.
$(WINDOWS)/.installed: pyproject.toml | $(WINDOWS)/python/python.exe
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --python-platform windows --python-version 3.11 \
		--only-binary :all: --target $(WINDOWS)/python/Lib/site-packages --requirements pyproject.toml --extra dev pip
	touch $@

browsers:
	@command -v chromium >/dev/null && command -v firefox-esr firefox >/dev/null || \
	{ apt-get update -qq && apt-get install -qq -y --no-install-recommends chromium firefox-esr fonts-liberation; }

# Mesa's software Vulkan driver, from conda-forge: Debian's ends a shader's loop after 65,535 turns.
.venv/lavapipe/loader: | $(BIN)/python
	micromamba create --quiet --yes --prefix "$(CURDIR)/.venv/lavapipe" --channel conda-forge mesa-lavapipe libvulkan-loader
	mkdir $@ && ln -s ../lib/libvulkan.so.1 $@

.venv/llama.cpp/bin/llama-quantize: | $(BIN)/python
	micromamba create --quiet --yes --prefix "$(CURDIR)/.venv/llama.cpp" --channel conda-forge "llama.cpp=*=cpu*"

.venv/naga/node_modules/naga-wasm: | $(BIN)/python
	npm install --silent --no-audit --no-fund --prefix .venv/naga naga-wasm@30.1.0

## Style, types and the order of imports.
lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

## Speed against NumPy, llama.cpp and ONNX Runtime.
bench: .venv/.installed-oracles .venv/.installed-peers
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks.graphs
	$(BIN)/python -m benchmarks.llama --sizes 135m
	$(BIN)/python -m benchmarks.onnx_runtime --only minilm resnet50

## On an NVIDIA GPU: the conformance cases, and the kernels against cuBLAS and PyTorch's CUDA build.
check-cuda:
	$(PYTHON) -m venv .venv-cuda
	.venv-cuda/bin/python -m pip install --quiet --editable ".[cuda]" torch
	.venv-cuda/bin/python -m benchmarks.nvidia

# A failure leaves no python behind, or the next run would take the environment for a good one.
$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("ggjit needs Python 3.11 or later, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv || { rm -f $@; exit 1; }

.venv/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
