# Every target sets up what it needs in $(VENV), so each works in a fresh clone.
PYTHON ?= $(shell command -v python3.11 || command -v python3)
VENV ?= .venv
BIN := $(VENV)/bin
DEMO := testdata/examples/data_parallel.hlo

# Stamps, so that pip runs again only when the dependencies may have changed.
PRODUCT := $(VENV)/.installed
DEV := $(VENV)/.installed-dev
JS_TOOLS := node_modules/.installed

.PHONY: demo install test lint format bench newest-jax dump-check arm-check gpu-check bytecode clean

demo: $(PRODUCT) bytecode
	@mkdir -p build
	$(BIN)/hlotool verify $(DEMO) --replicas 4
	$(BIN)/hlotool fuse $(DEMO) -o build/data_parallel.fused.hlo
	$(BIN)/hlotool run build/data_parallel.fused.hlo --replicas 4 --backend numba

install: $(DEV) bytecode

test: install
	$(BIN)/python -m pytest -q -rs -n auto --maxprocesses 8

lint: $(DEV) $(JS_TOOLS)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	node_modules/.bin/biome check --error-on-warnings
	node_modules/.bin/tsc

format: $(DEV) $(JS_TOOLS)
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	node_modules/.bin/biome check --write

bench: install
	$(BIN)/python benchmarks/speed.py

# The tests that depend on the version of JAX or ml_dtypes, on the newest. Give it a VENV of its own, and a PYTHON of 3.12 or later.
newest-jax: $(PRODUCT)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --upgrade jax flatbuffers pytest pytest-xdist
	$(BIN)/python -m pytest -q -rs -n auto --maxprocesses 8 tests/jax tests/project/test_keeping_up.py \
		tests/project/test_guide.py tests/interp/test_element_types.py tests/formats/test_mlir_write.py

# XLA:GPU without a GPU. Give it a VENV of its own: with the plugin installed, JAX looks for a GPU.
dump-check: $(PRODUCT)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dump]' pytest
	JAX_PLATFORMS=cpu $(BIN)/python -m pytest -q -rs tests/jax/test_dump.py

# The op tests on an emulated ARM. It needs micromamba, and Debian's qemu-user-static and libc6-arm64-cross.
ARM := build/arm
arm-check: $(PRODUCT)
	[ -d $(ARM)/python ] || micromamba create --quiet --yes --platform linux-aarch64 --prefix $(abspath $(ARM))/python \
		-c conda-forge python=3.12
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --upgrade --target $(ARM)/site --only-binary :all: \
		--platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 --python-version 3.12 . pytest
	PYTHONPATH=$(ARM)/site qemu-aarch64-static -L /usr/aarch64-linux-gnu $(ARM)/python/bin/python3.12 \
		-m pytest -q -p no:cacheprovider tests/interp/test_ops.py

# A GPU machine may have no network, so this installs nothing and uses the Python that is there.
GPU_PYTHON ?= python3
gpu-check:
	$(GPU_PYTHON) benchmarks/gpu.py

# An editable install has none where PYTHONDONTWRITEBYTECODE is set, and then starts three times slower.
bytecode: | $(BIN)/python
	@$(BIN)/python -m compileall -q hlotool passes interp

clean:
	rm -rf build dist .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "hlotool needs Python 3.11 or later; name one with make PYTHON=...")'
	$(PYTHON) -m venv $(VENV)

$(PRODUCT): pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	@touch $@

$(DEV): pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@ $(PRODUCT)

$(JS_TOOLS): package.json
	@command -v npm >/dev/null || { echo "checking the viewer's JavaScript needs Node.js and npm" >&2; exit 1; }
	npm install --silent --no-package-lock --no-audit --no-fund
	@touch $@
