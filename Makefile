PYTHON ?= python3
BIN := .venv/bin
ENGINE_TESTS := $(addprefix tests/test_, $(addsuffix .py, \
	likelihood families automatic_noise subjects splines mixture_edge_cases single_curve_search \
	large_data uncertainty global_fit))

.PHONY: demo test bounds lint bench

demo: .venv/.installed
	$(BIN)/unbraid demo

test: .venv/.installed-dev
	$(BIN)/pytest -q

bounds: .venv/.installed-dev
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -q $(ENGINE_TESTS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.installed-dev
	$(BIN)/python benchmarks/run.py

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15))' || { \
		echo "unbraid needs Python 3.15 or later. Run: make PYTHON=/path/to/python3.15"; exit 1; }
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml src/unbraid/_core/version.py | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.installed-dev: pyproject.toml src/unbraid/_core/version.py | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ .venv/.installed
