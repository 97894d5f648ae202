# `make help` lists the targets. Each installs what it needs; downloads are cached outside the checkout.
PYTHON ?= python3
VENV := $(CURDIR)/.venv
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/rallypoint
export PATH := $(VENV)/bin:$(PATH):$(CACHE)/valkey/bin:$(CACHE)/helm/bin
# Tests start hundreds of interpreters, and each would compile the source anew.
unexport PYTHONDONTWRITEBYTECODE

TORCH := torch==2.13.0 numpy
PIP := $(VENV)/bin/python -m pip install --quiet
PYTEST := $(VENV)/bin/python -m pytest -q
QUICK := -m "not full"
LOCAL_LAYERS := tests --ignore tests/cluster
# test-releases runs the old_torch tests on two releases. A third run is left to test-local and test-full.
NOT_IN_RELEASES := -m "not full and not old_torch"
TRAINING := tests/stalls tests/frameworks
JOBS := tests/launch tests/health tests/compat
IN_PAIRS = $(MAKE) --jobs 2 --output-sync --keep-going

.PHONY: help demo test test-fast test-local test-parts test-training test-jobs test-releases test-cluster test-full
.PHONY: lint generate goldens lock cluster bench fuzz tools helm

help:
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 16

demo: $(VENV)/.torch ## Train a small model on four ranks; needs no Kubernetes, Valkey or root
	$(VENV)/bin/rallypoint run --nodes 2 --procs-per-node 2 -- torchrun examples/train.py

# Most layers leave a core idle, so they run in pairs. The RPC tests need every core.
test: tools helm ## Every layer
	$(PYTEST) $(NOT_IN_RELEASES) tests/rpc
	$(IN_PAIRS) test-training test-parts
	$(IN_PAIRS) test-cluster test-jobs test-releases

test-fast: tools ## The unit tests and the store's semantics, in about a minute
	$(PYTEST) $(QUICK) tests/unit tests/store/test_operations.py tests/store/test_shard_load.py

test-local: tools helm ## Every layer that needs no cluster
	$(PYTEST) $(QUICK) $(LOCAL_LAYERS)

test-parts: tools helm ## The unit tests, the operator's process and the store, less the tests of test-releases
	$(PYTEST) $(NOT_IN_RELEASES) $(LOCAL_LAYERS) $(addprefix --ignore ,tests/rpc $(TRAINING) $(JOBS))

test-training: tools ## Stalls and training libraries, less the tests of test-releases
	$(PYTEST) $(NOT_IN_RELEASES) $(TRAINING)

test-jobs: tools helm ## Launchers, start-up health and compatibility, less the tests of test-releases
	$(PYTEST) $(NOT_IN_RELEASES) $(JOBS)

test-releases: tools ## The launchers on the oldest and the newest PyTorch
	dev/matrix.sh ci

test-cluster: tools ## The operator and the webhook, on a real Kubernetes
	dev/test-cluster.sh -q -m "not full and not real_controller"
	@echo "NOT RUN: the tests against the real Kueue and JobSet. See docs/contributing.md." >&2

test-full: tools helm ## All of `test`, the soak tests, every PyTorch release and the image's Valkey
	$(PYTEST) $(LOCAL_LAYERS)
	image=$$(dev/image-valkey.sh) && PATH=$$image:$$PATH $(PYTEST) $(QUICK) tests/store tests/compat
	dev/matrix.sh
	dev/test-cluster.sh -q

lint: tools helm ## ruff, mypy, the import direction, helm lint, and that generated files and locks are current
	$(VENV)/bin/python dev/check_locks.py
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports
	$(VENV)/bin/python dev/generate.py --check

generate: tools helm ## Rewrite the CRD, the install file, the field reference and the dashboards
	$(VENV)/bin/python dev/generate.py

goldens: tools ## Rewrite tests/compat/golden, after a change that is meant
	PYTHONPATH=tests $(VENV)/bin/python -m compat.goldens

lock: $(VENV)/.dev ## Rewrite the lock files after a change of dependencies; ARGS=--upgrade moves every pin
	dev/lock.sh $(ARGS)

cluster: ## Start the test cluster, build the image and install the chart
	dev/deploy.sh

bench: tools ## Start-up beside PyTorch's own server; ARGS=--help lists the parts, CLUSTER names a kubeconfig
	$(PIP) --constraint dev/requirements.lock matplotlib
	$(if $(ARGS),,PYTHONPATH=tests $(VENV)/bin/python bench/hook_start.py)
	mkdir -p build
	$(if $(CLUSTER),-$(VENV)/bin/python bench/cluster_times.py $(CLUSTER) start --only DistributedJob >build/cluster.md)
	PYTHONPATH=tests unshare --map-root-user --net $(VENV)/bin/python -m bench.startup \
	  $(if $(CLUSTER),--cluster-times build/cluster.md) $(ARGS)

fuzz: tools ## Fuzz the codec for a minute, or for SECONDS
	$(PIP) atheris
	mkdir -p $(CACHE)/fuzz-corpus build
	PYTHONPATH=tests $(VENV)/bin/python dev/fuzz_codec.py -max_total_time=$(or $(SECONDS),60) \
	  -artifact_prefix=build/ $(CACHE)/fuzz-corpus

tools: $(VENV)/.dev
	dev/tools.sh

helm:
	dev/tools.sh helm

$(VENV)/.package: pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: set PYTHON")'
	$(PYTHON) -m venv $(VENV)
	$(PIP) --requirement requirements.lock
	$(PIP) --no-deps --editable .
	touch $@

$(VENV)/.torch: $(VENV)/.package
	$(PIP) --constraint dev/requirements.lock $(TORCH)
	touch $@

$(VENV)/.dev: $(VENV)/.torch dev/requirements.lock
	$(PIP) --requirement dev/requirements.lock
	touch $@
