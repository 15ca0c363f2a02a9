PYTHON ?= python3
BIN := .venv/bin
# The version that the project is developed on. The package itself admits a range.
TORCH := torch==2.13.0
OLDEST := 'torch==2.9.*' 'torch-geometric==2.7.0' 'numba==0.62.*' 'numpy==2.0.*' 'scipy==1.13.*'

.PHONY: demo test docs benchmark gpu-check test-extensions test-oldest test-install

$(BIN)/python:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(TORCH)

.venv/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet $(TORCH) --editable '.[$*]'
	touch $@

demo: .venv/with-all
	$(BIN)/python examples/demo.py

# One thread each lets two test processes share two cores. Threaded tests ask for their own.
test: .venv/with-dev docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile -q

docs: .venv/with-dev
	$(BIN)/mkdocs build --strict

benchmark: .venv/with-benchmarks
	$(BIN)/python -m benchmarks

gpu-check: .venv/with-dev
	$(BIN)/pytest tests/gpu
	$(BIN)/python -m benchmarks --device cuda

# These three packages build from source, which takes many minutes.
test-extensions: .venv/with-dev
	$(BIN)/pip install setuptools wheel
	$(BIN)/pip install --no-build-isolation torch-scatter torch-sparse torch-cluster
	$(BIN)/pytest -m extensions

test-oldest:
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/pip install --quiet $(OLDEST) --editable '.[dev]'
	OMP_NUM_THREADS=1 .venv-oldest/bin/pytest -n 2 --dist loadfile -q

test-install: .venv/with-dev
	$(BIN)/pytest tests/test_install.py --install $(TORCH)
