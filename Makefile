PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: setup demo test lint java

setup: .venv/installed java

.venv/installed: pyproject.toml
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

java: .venv/installed
	@sh infra/scripts/java.sh .venv/java

demo: setup
	$(BIN)/sidflow demo

test: setup
	$(BIN)/pytest

# mypy and import-linter cannot follow the mapping of folders to packages, so they get a copy laid out as installed.
lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf .cache/sidflow && mkdir -p .cache && cp -R infra .cache/sidflow && cp -R flows tasks lib .cache/sidflow/
	MYPYPATH=.cache $(BIN)/mypy --package sidflow
	PYTHONPATH=.cache $(BIN)/lint-imports --no-cache
