PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --constraint constraints.txt --editable
LOWEST ?= .venv-lowest
PYTEST_OPTIONS ?= --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: laws docs demo test test-lowest install lint

demo: install
	$(BIN)/driftguide sample --class all -n 40

test: lint
	$(BIN)/pytest $(PYTEST_OPTIONS)

# pip cannot choose the lowest versions. --upgrade makes uv choose again when a bound has changed.
test-lowest: | $(LOWEST)/bin/uv
	$(LOWEST)/bin/uv pip install --python $(LOWEST)/bin/python --resolution lowest-direct --upgrade --editable ".[dev]"
	$(LOWEST)/bin/python -m pytest $(PYTEST_OPTIONS)

laws: .venv/dev.stamp
	ALL_LAWS=1 $(BIN)/pytest tests/laws

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/dev.stamp
	$(BIN)/python docs/options.py

install: .venv/user.stamp

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(LOWEST)/bin/uv:
	$(PYTHON) -m venv $(LOWEST)
	$(LOWEST)/bin/python -m pip install uv

.venv/user.stamp: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/dev.stamp: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[dev]"
	touch $@ .venv/user.stamp
