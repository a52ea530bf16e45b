PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: install demo test lint check bench

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "sentlab needs Python 3.11 or newer: make PYTHON=python3.11 ...")'
	$(PYTHON) -m venv .venv
	@# In the default editable mode, a data folder named corpora/ in the current folder would hide our package.
	$(BIN)/python -m pip install --constraint constraints.txt --config-settings editable_mode=compat --editable '.[dev]'
	touch $@

demo: $(INSTALLED)
	$(BIN)/sentlab run quickstart

test: $(INSTALLED)
	@# Under PYTHONDONTWRITEBYTECODE, each of the many processes that the tests start would compile these again.
	$(BIN)/python -m compileall -q corpora coherence paraphrase jobs
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

check: lint test

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks.engine
	$(BIN)/python -m benchmarks.comparisons
	$(BIN)/python -m benchmarks.ordering
	$(BIN)/python -m benchmarks.pair_head
	$(BIN)/python -m benchmarks.growth
	$(BIN)/python -m benchmarks.mining
	$(BIN)/python -m benchmarks.actors
	$(BIN)/python -m benchmarks.paraphrase
