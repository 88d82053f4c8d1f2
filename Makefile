PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP ?= $(BIN)/pip

.PHONY: train test test-all test-oldest sanitize lint benchmark accelerators seed-rl

# Trains a tanh-normal policy on Pendulum-v1, and evaluates it.
train: $(VENV)/.installed
	$(BIN)/seed-dist train --flagfile=configs/ppo_pendulum.flags --logdir=runs/pendulum
	$(BIN)/seed-dist evaluate --logdir=runs/pendulum

# A file's tests share traces and compiled kernels, so each file stays in one process.
test: $(VENV)/.dev-installed
	$(BIN)/pytest -q -n 2 --dist loadfile -m "not slow"

# Adds the tests that start or kill processes, the runs that learn, and the longest traces. Many of
# them wait, so 2 cores serve 3 at once.
test-all: test
	$(BIN)/pytest -q -n 3 --dist loadgroup -m slow

# The oldest supported versions, which need Python 3.11 or 3.12. It leaves out Ray.
test-oldest: .venv-oldest/.installed
	.venv-oldest/bin/pytest -q -n 2 --dist worksteal --ignore tests/learners/test_faults.py

# The native kernels' tests under AddressSanitizer, with g++ on Linux.
sanitize: $(VENV)/.dev-installed
	SEED_DIST_CXXFLAGS="-fsanitize=address -g" ASAN_OPTIONS=detect_leaks=0 \
	LD_PRELOAD="$$(g++ -print-file-name=libasan.so) $$(g++ -print-file-name=libstdc++.so)" \
	CXX=g++ $(BIN)/pytest -q -n 2 --capture=sys -k "native and not building"

lint: $(VENV)/.dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror seed_dist/_src/backends/cpp/*
	$(BIN)/mypy
	$(BIN)/lint-imports

# SEED_RL=path/to/a/checkout adds its module to the peers.
benchmark: $(VENV)/.benchmarks-installed .venv-peers/.installed
	$(BIN)/python -m benchmarks.speed $(if $(SEED_RL),--seed_rl="$(SEED_RL)")
	$(BIN)/python -m benchmarks.speed.heads
	$(BIN)/python -m benchmarks.speed.by_hand
	$(BIN)/python -m benchmarks.speed.terms
	$(BIN)/python -m benchmarks.ppo_speed
	$(BIN)/python -m benchmarks.vector_speed
	$(BIN)/python -m benchmarks.acting

# With SEED_RL=path/to/a/checkout: its gRPC tests, and a job of each of its agents.
seed-rl: $(VENV)/.benchmarks-installed
	$(BIN)/python -m benchmarks.seed_rl_jobs --seed_rl="$(or $(SEED_RL),$(error Give SEED_RL=path))"

# Compiles the steps for a TPU and a GPU, and runs them if this host has one. The second stage gets
# a network of its own, with nothing to reach; OFFLINE= does without, where that is not allowed.
# COMPILERS=gpu leaves out the TPU's compiler, for a host that cannot install it.
OFFLINE ?= unshare --map-root-user --net
COMPILERS ?= tpu gpu
accelerators: $(VENV)/.installed $(COMPILERS:%=.venv-accelerators/.%-compiler)
	$(BIN)/python -m benchmarks.accelerators.write $(if $(SEED_RL),--seed_rl="$(SEED_RL)")
	$(OFFLINE) .venv-accelerators/bin/python -m benchmarks.accelerators.measure --compilers $(COMPILERS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(PIP) install --quiet --editable .
	touch $@

$(VENV)/.%-installed: pyproject.toml | $(BIN)/pip
	$(PIP) install --quiet --editable ".[$*]"
	touch $@

.PRECIOUS: $(VENV)/.%-installed

.venv-peers/.installed: benchmarks/peers.txt
.venv-oldest/.installed: tests/oldest.txt
.venv-accelerators/.tpu-compiler: benchmarks/accelerators/tpu.txt
.venv-accelerators/.gpu-compiler: benchmarks/accelerators/gpu.txt
.venv-peers/.installed .venv-oldest/.installed \
.venv-accelerators/.tpu-compiler .venv-accelerators/.gpu-compiler:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	touch $@
