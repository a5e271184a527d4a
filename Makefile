PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

SYSTEM_TESTS := tests/flows tests/system
PYTEST := OMP_NUM_THREADS=2 $(BIN)/pytest --numprocesses=2 --dist=loadfile

.PHONY: setup demo test test-system lint lock java

setup: .venv/installed java

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

java: .venv/installed
	@sh infra/scripts/java.sh .venv/java

demo: setup
	$(BIN)/sidflow demo

test: setup
	$(PYTEST) $(addprefix --ignore=,$(SYSTEM_TESTS))

test-system: setup
	$(PYTEST) $(SYSTEM_TESTS)

# Record the newest versions that pyproject.toml allows. Then run both kinds of test.
lock:
	$(PYTHON) -m venv --clear .cache/lock
	.cache/lock/bin/pip install --quiet --editable '.[dev]'
	.cache/lock/bin/pip freeze --exclude-editable | sed 's/+.*//' > constraints.txt

# mypy and import-linter cannot follow the mapping of folders to packages, so they get a copy laid out as installed.
lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf .cache/sidflow && mkdir -p .cache && cp -R infra .cache/sidflow && cp -R flows tasks lib .cache/sidflow/
	MYPYPATH=.cache $(BIN)/mypy --package sidflow
	PYTHONPATH=.cache $(BIN)/lint-imports --no-cache
