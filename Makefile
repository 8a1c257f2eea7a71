PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

# Tests and benchmarks start hundreds of processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-slow lint bench

install: $(READY)

$(READY): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(0 if (3, 11) <= sys.version_info < (3, 14) else \
		"fedward needs Python 3.11 to 3.13. Name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --editable '.[dev]'
	@touch $@

demo: $(READY)
	$(BIN)/fedward demo --out demo-out

# Many tests wait on sockets, so two cores keep three workers busy. Further threads only spin.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 3 --dist loadgroup

test: $(READY)
	$(PYTEST) -m 'not slow'

test-slow: $(READY)
	$(PYTEST) -m slow

bench: $(READY)
	$(BIN)/python -m benchmarks $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
