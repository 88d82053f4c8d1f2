PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: train test lint benchmark

# Trains a tanh-normal policy on Pendulum-v1, and evaluates it.
train: $(VENV)/.installed
	$(BIN)/seed-dist train --flagfile=configs/ppo_pendulum.flags --logdir=runs/pendulum
	$(BIN)/seed-dist evaluate --logdir=runs/pendulum

test: $(VENV)/.dev-installed
	$(BIN)/pytest -q -n 2 --dist worksteal

lint: $(VENV)/.dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/.benchmarks-installed .venv-peers/.installed
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.ppo_speed

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.%-installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@

.PRECIOUS: $(VENV)/.%-installed

.venv-peers/.installed: benchmarks/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --requirement $<
	touch $@
