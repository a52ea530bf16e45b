PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
PYTEST := $(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder
# With a GPU build of torch, this runs its command as it is: on the real GPU, if there is one.
STAND_IN := $(BIN)/python -m tests.cuda_stand_in --if-possible

.PHONY: install demo test quick golden lint check bench gpu-check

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
	$(BIN)/python -m compileall -q corpora encoder_kit coherence paraphrase jobs sentlab.py sentlab_command.py
	$(PYTEST) -m "not gpu"
	$(STAND_IN) $(PYTEST) -m gpu

# All tests that need no Ray.
quick: $(INSTALLED)
	$(PYTEST) -m "not ray and not gpu"
	$(STAND_IN) $(PYTEST) -m "not ray and gpu"

# Not part of `check`: its exact figures hold only on one kind of CPU.
golden: $(INSTALLED)
	$(BIN)/python -m tests.golden

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

check: lint test

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks.engine
	$(BIN)/python -m benchmarks.three_encoders
	$(BIN)/python -m benchmarks.status 200
	$(BIN)/python -m benchmarks.reading boundaries
	$(BIN)/python -m benchmarks.reading speed
	$(BIN)/python -m benchmarks.comparisons
	$(BIN)/python -m benchmarks.related_items
	$(BIN)/python -m benchmarks.ordering
	$(STAND_IN) $(BIN)/python -m benchmarks.step
	$(BIN)/python -m benchmarks.against_release
	$(BIN)/python -m benchmarks.cpu
	$(BIN)/python -m benchmarks.placement
	$(BIN)/python -m benchmarks.pair_head
	$(BIN)/python -m benchmarks.growth
	$(BIN)/python -m benchmarks.mining
	$(BIN)/python -m benchmarks.entailment tickets entailment benchmarks/tickets/held-out.jsonl
	$(BIN)/python -m benchmarks.actors
	$(BIN)/python -m benchmarks.paraphrase

# Offline, on random weights. Where sentlab's dependencies are installed already: make gpu-check GPU_PYTHON=python3
# One part's failure doesn't keep the others from a GPU that may be hard to get again.
GPU_PYTHON ?= $(BIN)/python
gpu-check: $(if $(filter $(BIN)/python,$(GPU_PYTHON)),$(INSTALLED))
	@$(GPU_PYTHON) -c 'import sys; from jobs.cluster.gpus import first_fault; sys.exit(first_fault())'
	@export HF_HUB_OFFLINE=1 PYTHONPATH="$(CURDIR)$${PYTHONPATH:+:$$PYTHONPATH}"; status=0; \
	$(GPU_PYTHON) -m pytest -m gpu -q || status=1; \
	$(GPU_PYTHON) -m benchmarks.step --profile || status=1; \
	$(GPU_PYTHON) -m benchmarks.feature_speed || status=1; \
	$(GPU_PYTHON) -m benchmarks.against_release $(if $(RELEASE),--release "$(RELEASE)") || status=1; \
	exit $$status
