PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo fuzz test test-models test-oldest bench picture

demo: .venv/core
	$(BIN)/tilewright run siglip-so400m

test: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

test-models: .venv/dev
	$(BIN)/pytest tests/models

# Random programs against PyTorch, JAX and ONNX Runtime. SEEDS=123 runs one again, and prints it.
SEEDS ?= 0:5000
fuzz: .venv/dev
	OMP_NUM_THREADS=1 PYTHONPATH=tests $(BIN)/python -m differential $(SEEDS)

# A few tests of each front end, with every dependency at the lowest version that pyproject.toml allows.
test-oldest: .venv-oldest/installed
	.venv-oldest/bin/pytest $(shell $(PYTHON) tests/oldest.py tests)

bench: .venv/dev
	PYTHONPATH=tests $(BIN)/python -m benchmarks $(PARTS)

# The README's picture, from today's program. It needs chromium on PATH.
picture: .venv/dev
	$(BIN)/python -m benchmarks picture

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

# The pinned torch goes in first, so that no range makes pip fetch another build.
.venv/dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet $(shell grep -o 'torch==[0-9.]*' pyproject.toml)
	$(BIN)/pip install --quiet --editable '.[torch,onnx,jax,dask,dev]'
	touch $@ .venv/core

.venv-oldest/installed: pyproject.toml
	$(PYTHON) -m venv .venv-oldest
	$(PYTHON) tests/oldest.py pins > .venv-oldest/pins.txt
	.venv-oldest/bin/pip install --quiet --requirement .venv-oldest/pins.txt \
		--editable '.[torch,onnx,jax,dask]' hypothesis pytest scikit-image
	touch $@
