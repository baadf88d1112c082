# Each target first installs kpukit into .venv, with the versions in constraints.txt.
# So Python 3.11 to 3.14 and make are all that a machine needs. To choose the Python: make demo PYTHON=python3.13
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test lint docs pins

demo: .venv/.kpukit
	$(BIN)/kpukit demo

test: .venv/.dev
	$(BIN)/pytest -n 3 --dist loadfile -ra

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# docs/commands.md is made from the commands' own help, and docs/reference.md from the docstrings.
docs: .venv/.dev
	$(BIN)/python docs/commands.py
	$(BIN)/python docs/reference.py

# Pins the newest versions that pyproject.toml allows, for every Python and system. Run .ci/run before committing them.
# h5py is left to TensorFlow, whose wheels for different Pythons each insist on another.
pins:
	$(BIN)/uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 --upgrade --quiet \
		--no-annotate --no-emit-package pip --no-emit-package h5py \
		--custom-compile-command 'make pins' --output-file constraints.txt

.venv/pyvenv.cfg:
	@$(PYTHON) .ci/pythons.py check
	$(PYTHON) -m venv .venv || { rm -f $@; exit 1; }

.venv/.kpukit: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	$(INSTALL) '.[find]'
	touch $@

.venv/.dev: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	$(INSTALL) '.[dev]'
	touch $@ .venv/.kpukit
