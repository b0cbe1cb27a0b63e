PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
ifeq ($(OS),Windows_NT) # in Git Bash
PYTHON := python
BIN := .venv/Scripts
endif
INSTALLED := .venv/.installed

.PHONY: install train test test-system test-cluster gpu-check check bench reproduce same-bits

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable ".[sweep,export,timm,tensorboard,demo,dev]"
	touch $@

train: install
	$(BIN)/python src/train.py model=lenet5 optimizer=rmsprop $(ARGS)

test: install
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 -m "not system and not cluster" $(ARGS)

test-system: install
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 -m system $(ARGS)

test-cluster: install
	$(BIN)/python -m pytest -m cluster tests/cluster $(ARGS)

gpu-check: install
	$(BIN)/python benchmarks/gpu.py $(ARGS)

check: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python benchmarks/speed.py $(ARGS)

reproduce: install
	$(BIN)/python benchmarks/reproduce.py $(ARGS)

same-bits: install
	$(BIN)/python benchmarks/same_bits.py $(ARGS)
