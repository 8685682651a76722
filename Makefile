# Every target sets up what it needs, in $(VENV). For another Python: make test PYTHON=python3.13 VENV=.venv313
PYTHON ?= python3
VENV ?= .venv
# Some of the tests: make test TESTS=tests/io
TESTS ?=
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest -n auto --maxprocesses 4

.PHONY: benchmark demo docs notebooks test test-all test-manual lint

demo: $(VENV)/installed
	$(BIN)/tsmdp run queue --truth theta=0.4 --horizon 100000 --seeds 20 --out runs/queue --overwrite

# The library's speed beside other packages. Some of its parts: make benchmark PARTS="discounted draws"
benchmark: $(VENV)/installed
	$(BIN)/python benchmarks/speed.py $(PARTS)

# Any warning, such as one of a broken link, is an error.
docs: $(VENV)/installed-docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . build/site

notebooks: $(VENV)/installed-notebooks
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/jupyter lab notebooks

test: $(VENV)/installed-dev
	$(PYTEST) --dist worksteal -m "not slow and not manual" $(TESTS)

test-all: $(VENV)/installed-dev
	$(PYTEST) --dist worksteal $(TESTS)

test-manual: $(VENV)/installed-dev
	$(PYTEST) -m manual

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/installed-dev $(VENV)/installed-docs $(VENV)/installed-notebooks: $(VENV)/installed-%: $(VENV)/installed
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
