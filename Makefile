PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)

# Most tests wait on processes, so more workers than cores finish sooner.
TEST_WORKERS ?= 5
PYTEST := $(BIN)/pytest -q -m "not cluster and not released_docs and not real_clients" --dist worksteal
FAST_TESTS := $(addprefix tests/,authoring chaos classify core engines formats policies scenarios store testing)

.PHONY: setup demo test test-fast test-released-docs test-real-clients test-cluster cluster lint bench

setup: $(VENV)/.installed
	@$(BIN)/python -m compileall -q src

$(VENV)/.installed: pyproject.toml requirements-dev.txt constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check -r requirements-dev.txt -c constraints.txt
	touch $@

demo: setup
	$(BIN)/python examples/blog/demo.py

test: setup
	$(PYTEST) -n $(TEST_WORKERS) $(PYTEST_FLAGS)

test-fast: setup
	$(PYTEST) -n 3 $(FAST_TESTS) $(PYTEST_FLAGS)

test-released-docs: setup
	$(BIN)/pytest -q -m released_docs -n 3 tests/docs $(PYTEST_FLAGS)

test-real-clients: setup
	$(BIN)/pytest -q -m real_clients --dist worksteal -n $(TEST_WORKERS) $(PYTEST_FLAGS)

cluster: setup
	scripts/cluster up

test-cluster: setup
	scripts/cluster test

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: setup
	$(BIN)/python -m benchmarks $(BENCH)
