SHELL := bash
.SHELLFLAGS := -eu -o pipefail -c
.DEFAULT_GOAL := help
.PHONY: bytecode shellcheck bench chaos bench-checkpoint bench-dashboard bench-recovery bench-transfer bench-tuning help demo examples frameworks manifests setup test test-stores test-kubelet test-images test-mlflow kind lint

PYTHON ?= python3
# End-to-end tests mostly wait, so more of them run at once than there are cores.
JOBS ?= 6
PYTEST_ARGS ?=
BIN := .venv/bin
COMMA := ,

# $(call install,WHAT,EXTRAS): one dot per package. Errors go to standard error and are not filtered.
define install
	@printf 'Installing %s into .venv ' '$(1)'
	@$(BIN)/python -u -m pip install --disable-pip-version-check -c constraints.txt -e '.[$(2)]' torch==2.13.0 \
	  | while read -r line; do case $$line in \
	      Collecting*) printf .;; 'Installing collected'*) printf ' unpacking ';; esac; done
	@echo ' done'
	@touch $@
endef

help: ## List the targets
	@awk -F ':.*## ' 'NF == 2 && /^[a-z-]+:/ {printf "make %-16s %s\n", $$1, $$2}' Makefile

# Kubeflow's own CRDs, if they lie beside the checkout.
demo: export TRAININGRUN_KUBEFLOW_CRDS ?= $(wildcard ../shared/kubeflow/crds)
demo: .venv/.runtime ## Train MNIST on two nodes of a throwaway local cluster
	@exec $(BIN)/trainingrun run --local examples/demo.yaml

setup: .venv/.runtime ## Make .venv, with trainingrun, the sandbox and PyTorch

test: bytecode ## Run the tests, end-to-end ones on the sandbox; SHORT=1 for CI's share
	$(if $(SHORT),TRAININGRUN_TEST_SHORT=1) $(BIN)/pytest -n $(JOBS) $(PYTEST_ARGS)

test-stores: bytecode ## Run the storage tests on SeaweedFS, MinIO and Azurite, which it installs (needs npm)
	TRAININGRUN_TEST_STORES=1 $(BIN)/pytest -n $(JOBS) -m stores $(PYTEST_ARGS)

test-kubelet: .venv/.dev ## Run the tests that kubelets can change on real ones (Linux, root); ALL=1 for all
	$(if $(ALL),TRAININGRUN_TEST_ALL=1) hack/kubelet-cluster.sh with $(BIN)/pytest -n $(JOBS) $(or $(PYTEST_ARGS),tests/e2e)

test-mlflow: export TRAININGRUN_TEST_MLFLOW2 = $(abspath .venv/mlflow2/bin/python)
test-mlflow: bytecode .venv/.mlflow2 ## Run the MLflow tests on MLflow 2.22, and on MLflow 3 over PostgreSQL
	$(BIN)/pytest -n 2 tests/integration/tracking tests/e2e/results/test_mlflow_versions.py $(PYTEST_ARGS)

kind: .venv/.dev ## Run all end-to-end tests on kind, with the real images and Kubeflow's controller (Docker; unproven)
	hack/kind.sh with $(BIN)/pytest -n $(JOBS) $(or $(PYTEST_ARGS),tests/e2e)

IMAGES ?= $(HOME)/.cache/trainingrun/images
test-images: .venv/.dev ## Build the real Dockerfiles and train the demo on them (Linux, root, buildah)
	hack/build-images.sh $(IMAGES)
	REAL_IMAGES=$(IMAGES) hack/kubelet-cluster.sh with $(BIN)/pytest tests/images $(PYTEST_ARGS)

examples: .venv/.examples ## Run the five examples and check their results; SHORT=1 trains less
	$(BIN)/pytest -n 2 -v tests/examples $(if $(SHORT),--short) --timeout=3600 $(PYTEST_ARGS)

frameworks: bytecode ## Launch, disturb and resume real frameworks' scripts; ALL=1 for every case
	$(BIN)/pytest -n 2 -v tests/frameworks $(if $(ALL),,-m ci) --durations=0 --durations-min=5 --timeout=1200 $(PYTEST_ARGS)

lint: .venv/.dev ## Check style, types and the import contract
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

shellcheck: ## Check the shell scripts (needs shellcheck)
	shellcheck -x .ci/run hack/*.sh hack/kubelet/*.sh

bench: export CONTENDER_PYTHON = $(abspath .venv/image/bin/python)
bench: .venv/.dev .venv/.image ## Measure the operator beside a bare client and ordinary kopf; SECTIONS=, SCALE=
	$(BIN)/python benchmarks/bench.py $(SECTIONS) $(if $(SCALE),--scale $(SCALE))

chaos: .venv/.dev ## Soak 200 runs in outages, on five SEEDS; SHORT=1 takes a minute
	$(BIN)/python benchmarks/chaos.py $(if $(SHORT),--short $(SEEDS),$(or $(SEEDS),1 2 3 4 5))

bench-recovery: bytecode ## Time a start and a recovery from each fault, and measure goodput; SECTIONS=
	$(BIN)/python benchmarks/recovery.py $(SECTIONS)

bench-dashboard: bytecode ## Time the dashboard with 10,000 runs, a million points and a 100 MB log (needs chromium)
	$(BIN)/python benchmarks/dashboard.py

bench-transfer: .venv/.dev ## Time the agent's transfers beside rclone's
	$(BIN)/python benchmarks/transfer.py

bench-tuning: .venv/.dev ## Compare sweeps with Optuna and random search on test functions; MNIST=1 on real training
	$(BIN)/python benchmarks/tuning.py $(if $(MNIST),mnist)

bench-checkpoint: .venv/.dev ## Time a checkpoint from its save until it is safe, beside rclone
	$(BIN)/python benchmarks/checkpoint.py

manifests: .venv/.runtime ## Renew the CRD, the plain manifests, the JSON Schema and docs/reference/fields.md
	$(BIN)/python hack/generate_manifests.py

# An editable install compiles nothing, so under PYTHONDONTWRITEBYTECODE every command would compile our code again.
bytecode: .venv/.dev
	@$(BIN)/python -m compileall -q operator

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml constraints.txt | $(BIN)/python
	$(call install,trainingrun with MLflow and PyTorch,sandbox$(COMMA)torch)

.venv/.dev: .venv/.runtime
	$(call install,the other frameworks and the test tools,sandbox$(COMMA)torch$(COMMA)tensorflow$(COMMA)frameworks$(COMMA)dev)

# Only what deploy/Dockerfile installs. Beside MLflow, `kubernetes` finds google-auth and loads 10 MiB more.
.venv/.image: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m venv .venv/image
	.venv/image/bin/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[bayesian]'
	@touch $@

.venv/.mlflow2: tests/mlflow2-requirements.txt | $(BIN)/python
	$(BIN)/python -m venv .venv/mlflow2
	.venv/mlflow2/bin/python -m pip install --quiet --disable-pip-version-check -r $<
	@touch $@

.venv/.examples: .venv/.dev
	$(call install,Hugging Face Transformers,examples)
