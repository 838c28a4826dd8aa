# Each target installs what it needs into .venv first.
PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest -q -n auto --dist worksteal

.PHONY: demo test test-all test-full test-emulated lint bench check-cuda chromium

demo: .venv/.installed-viz
	$(BIN)/ggjit demo

test: .venv/.installed-dev
	$(PYTEST) -m "not full"

test-all: test test-full test-emulated

# The tests that need a model, PyTorch or a browser, or that take long.
test-full: .venv/.installed-dev .venv/.installed-oracles chromium
	$(PYTEST) -m full

# A case for each kernel under QEMU; CASES=--all runs every case. It needs an x86-64 Debian host.
test-emulated: .venv/.installed-dev
	$(BIN)/python -m tests.emulation $(CASES)

chromium:
	@command -v chromium >/dev/null || \
	{ apt-get update -qq && apt-get install -qq -y --no-install-recommends chromium fonts-liberation; }

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.installed-oracles .venv/.installed-peers
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks.graphs
	$(BIN)/python -m benchmarks.llama --sizes 135m
	$(BIN)/python -m benchmarks.onnx_runtime --only minilm resnet50

# On an NVIDIA GPU: the conformance cases, and the kernels against cuBLAS and PyTorch's CUDA build.
check-cuda:
	$(PYTHON) -m venv .venv-cuda
	.venv-cuda/bin/python -m pip install --quiet --editable ".[cuda]" torch
	.venv-cuda/bin/python -m benchmarks.nvidia

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
