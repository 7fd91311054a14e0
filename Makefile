PYTHON ?= python3
VENV ?= .venv
LOCK ?= requirements/lock.txt
BIN := $(VENV)/bin
PYG_LIB := build/pyg-lib
INSTALL := $(BIN)/python -m pip install --quiet --constraint $(LOCK)
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile
# The tests start hundreds of interpreters, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-long test-install lint format peers pyg-lib bench lock

demo: $(VENV)/.demo
	$(BIN)/python examples/demo.py build/demo

test: $(VENV)/.dev
	$(PYTEST) $(ARGS)

test-long: $(VENV)/.dev
	$(PYTEST) -m long $(ARGS)

test-install: $(VENV)/.dev
	$(BIN)/python -m pytest -m install tests/test_install.py

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: $(VENV)/.dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

peers: $(VENV)/.peers

pyg-lib: $(PYG_LIB)/.ready

bench: $(VENV)/.peers $(PYG_LIB)/.ready
	$(BIN)/python -m benchmarks $(ARGS)

# Pins what is installed now. To upgrade, install the newer version first.
lock: $(VENV)/.peers
	$(BIN)/python -m pip freeze --exclude-editable | sed 's/+cpu$$//' > requirements/lock.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit("arrowgraph needs Python 3.11 or newer. Try: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml $(LOCK) requirements/demo.txt | $(BIN)/python
	$(INSTALL) --editable '.[report]' --requirement requirements/demo.txt
	@touch $@

$(VENV)/.dev: $(VENV)/.demo requirements/dev.txt
	$(INSTALL) --requirement requirements/dev.txt
	@touch $@

# DeepGNN's own pins conflict with NumPy 2; peers.txt has the packages that it really needs.
$(VENV)/.peers: $(VENV)/.dev requirements/peers.txt
	$(INSTALL) --requirement requirements/peers.txt
	$(INSTALL) --no-deps deepgnn-ge
	@touch $@

# PyG's compiled sampler is not on PyPI, and is built for one torch. It needs micromamba.
$(PYG_LIB)/.ready:
	micromamba create --quiet --yes --prefix $(PYG_LIB) --channel conda-forge \
		python=3.11 'pyg-lib=0.4.0=cpu*' 'pytorch=*=cpu*' pip
	$(PYG_LIB)/bin/python -m pip install --quiet torch_geometric==2.6.1
	@touch $@
