PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs

demo: .venv/base
	$(BIN)/realgap demo

# The workers fill the cores, so physics in further threads would only wait.
test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --quiet

.venv/base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed: .venv/base
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
