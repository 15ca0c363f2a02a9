VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin
IS_RIGHT := -c 'import sys; sys.exit("%d.%d" % sys.version_info[:2] != "$(VERSION)")' 2>/dev/null
# Installing skips byte-compiling, so let Python keep what it compiles.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test pytest lint docs benchmark gpu-check test-extensions test-install venv

# An environment of another Python, or one that has moved, is made again.
venv:
	@$(BIN)/python $(IS_RIGHT) && $(BIN)/pip --version 2>/dev/null | grep -qF "$(CURDIR)/.venv/" || { \
		$(PYTHON) $(IS_RIGHT) || { \
			echo "Python $(VERSION) is missing: get it with 'uv python install $(VERSION)' or from python.org, or name it with 'make PYTHON=PATH'." >&2; \
			exit 1; }; \
		$(PYTHON) -m venv --clear .venv; }

.venv/with-%: venv
	@cmp -s pyproject.toml $@ || { \
		echo "Installing pyg-spectral[$*] into .venv"; \
		$(BIN)/pip install --quiet --no-compile --editable '.[$*]' && cp pyproject.toml $@; }

demo: .venv/with-all
	$(BIN)/python examples/demo.py

test: .venv/with-dev
	@$(MAKE) --no-print-directory -j2 pytest lint docs

# One thread each lets two test processes share two cores. Threaded tests ask for their own.
pytest: .venv/with-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile -q

lint: .venv/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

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

test-install: .venv/with-dev
	$(BIN)/pytest tests/test_install.py --install
