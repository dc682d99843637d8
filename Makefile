PYTHON ?= python3
BIN := .venv/bin
# The co-simulation is compiled C++. Where there is no compiler, the ziglang wheel stands in.
COMPILER := $(if $(shell command -v c++ || command -v g++ || command -v clang++),,ziglang)
INSTALL := $(BIN)/python -m pip install --disable-pip-version-check -c constraints.txt $(COMPILER)

.PHONY: demo setup test test-slow lint

demo: .venv/.demo
	$(BIN)/cxrelay demo

setup: .venv/.everything

test: setup
	$(BIN)/python -m pytest -n 2 --dist loadfile

test-slow: setup
	$(BIN)/python -m pytest -m slow

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.demo: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) -e '.[demo]'
	touch $@

.venv/.everything: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) -e '.[demo,training,dev]'
	touch $@ .venv/.demo
