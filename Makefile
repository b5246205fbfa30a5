PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The newest Python for which every dependency has wheels.
NEWEST ?= python3.14
PYTEST := -m pytest --quiet --numprocesses auto --dist loadfile

.PHONY: install run test test-slow test-all test-newest test-oldest lint docs bench

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

.venv-newest/installed: pyproject.toml
	test -x $(@D)/bin/python || $(NEWEST) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable '.[test]'
	touch $@

.venv-oldest/installed: pyproject.toml
	test -x $(@D)/bin/python || $(PYTHON) -m venv $(@D)
	sed -n 's/^    "\(.*\)>=\(.*\)",$$/\1==\2/p' $< >$(@D)/bounds.txt
	$(@D)/bin/python -m pip install --quiet --constraint $(@D)/bounds.txt --editable '.[test]'
	touch $@

.venv-peers/installed: benchmarks/requirements.txt
	test -x $(@D)/bin/python || $(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --requirement $<
	touch $@

run: install
	$(BIN)/python examples/bridge.py results/bridge

test: install
	$(BIN)/python $(PYTEST) -m 'not slow'

test-slow: install
	$(BIN)/python $(PYTEST) -m slow

test-all: test test-slow

test-newest: .venv-newest/installed
	$(<D)/bin/python $(PYTEST) -m 'not slow' tests/live/test_export.py tests/test_interface.py \
		tests/inference/test_exact.py tests/modeling/test_contract.py tests/modeling/test_forms.py \
		tests/numerics/test_executables.py

test-oldest: .venv-oldest/installed
	$(<D)/bin/python $(PYTEST) -m 'not slow' tests/data tests/test_interface.py \
		tests/actions/test_regions.py tests/analysis/test_plots.py tests/live/test_format.py \
		tests/store/test_contract.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy bayesbandit
	$(BIN)/lint-imports

docs: install
	$(BIN)/mkdocs build --strict

bench: install .venv-peers/installed
	$(BIN)/python -m benchmarks.speed $(ROWS)
