# Each target first installs kpukit into .venv, so Python 3.11-3.13 and make are all that a machine needs.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs

demo: .venv/.kpukit
	$(BIN)/kpukit demo

test: .venv/.dev
	$(BIN)/pytest -n 3 --dist loadfile -ra

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# docs/commands.md is made from the commands' own help.
docs: .venv/.dev
	$(BIN)/python docs/commands.py

.venv/.kpukit: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.dev: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ .venv/.kpukit
