PYTHON ?= python3
BIN := .venv/bin
PIP_INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt
TRAINER_INSTALLED := .venv/.trainer-installed
INSTALLED := .venv/.installed
BUILT_FROM := pyproject.toml constraints.txt hatch_build.py $(wildcard trainer/kuberl_trainer/fastpath/*.[ch])
EVERYTHING := '.[trainer,operator,tune,s3,datasets,onnx,plot,ui,video,atari,box2d,mujoco]' --requirement requirements-dev.txt

# On Linux, PyPI's torch brings gigabytes of CUDA libraries. TORCH=cpu avoids them, and TORCH=default leaves the choice
# to pip. Other systems have no separate CPU build.
HAS_GPU = $(shell nvidia-smi --list-gpus 2>/dev/null | grep -q '^GPU' && echo yes)
TORCH ?= $(if $(filter Linux,$(shell uname -s)),$(if $(HAS_GPU),default,cpu),default)
TORCH_PIN := $(shell grep '^torch==' constraints.txt)
TORCH_CPU_INDEX ?= $(shell sed -n 's/^ARG TORCH_CPU_INDEX=//p' Dockerfile)

.PHONY: install install-trainer run generate docs lint check test
.PHONY: returns returns-searches returns-from-data
.PHONY: bench-datasets bench-trials bench-page bench bench-scaling bench-waiting bench-memory bench-replay

install: $(INSTALLED)

install-trainer: $(TRAINER_INSTALLED)

# Any build of the pinned torch that an environment already has is kept. The CPU build is looked for in pip's own sources
# first, so that a mirror is enough, and nothing but torch is taken from PyTorch's index.
# The arguments are the environment's bin directory, its `pip install` command, and the pin.
define install-cpu-torch
test $(TORCH) = default || $1/pip list --format=freeze | grep "^$3\(+.*\)\?$$" >/dev/null || { \
	echo "Installing torch's CPU build. For pip's default build, which has CUDA, use TORCH=default."; \
	$2 --no-deps $3+cpu 2>/dev/null || \
	$2 --no-deps --index-url $(TORCH_CPU_INDEX) $3+cpu; }
endef

define prepare-venv
$(if $(filter cpu default,$(TORCH)),,$(error TORCH must be cpu or default, not "$(TORCH)"))
test -x $(BIN)/pip || $(PYTHON) -m venv .venv
@$(call install-cpu-torch,$(BIN),$(PIP_INSTALL),$(TORCH_PIN))
endef

$(TRAINER_INSTALLED): $(BUILT_FROM)
	$(prepare-venv)
	$(PIP_INSTALL) --editable '.[trainer]'
	touch $@

$(INSTALLED): $(BUILT_FROM) requirements-dev.txt
	$(prepare-venv)
	$(PIP_INSTALL) --editable $(EVERYTHING)
	touch $@ $(TRAINER_INSTALLED)

run: install-trainer
	$(BIN)/kuberl run examples/cartpole.yaml

generate: install
	$(BIN)/python -m kuberl_api.codegen.generate

docs: install
	$(BIN)/mkdocs build --strict

lint: docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check: lint tools
	$(BIN)/pytest --numprocesses=2 --dist=loadgroup tests/unit

# One process takes the cluster's tests, which mostly wait, and the other starts on the rest.
test: lint tools
	$(BIN)/pytest --numprocesses=2 --dist=loadgroup

# The peers have an environment of their own, since RLlib pins an older Gymnasium.
PEERS := .cache/peers
$(PEERS)/.installed: benchmarks/requirements.txt
	test -x $(PEERS)/bin/python || $(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet --requirement $<
	touch $@

# Sample Factory and PufferLib need NumPy below 2. PufferLib is compiled against the torch installed first, and
# without its own games, whose build downloads libraries.
$(PEERS)-numpy1/.installed: benchmarks/requirements-numpy1.txt
	test -x $(@D)/bin/python || $(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	NO_OCEAN=1 PYTHONPATH=$(CURDIR)/benchmarks/peers/pufferlib_build \
		$(@D)/bin/pip install --quiet --no-build-isolation --use-pep517 --requirement $< pufferlib==3.0.0
	touch $@

# rejax installs a gymnax on which it fails, so an older one replaces it.
$(PEERS)-jax/.installed: benchmarks/requirements-jax.txt
	test -x $(@D)/bin/python || $(PYTHON) -m venv $(@D)
	@$(call install-cpu-torch,$(@D)/bin,$(@D)/bin/pip install --quiet,$(TORCH_PIN))
	$(@D)/bin/pip install --quiet --requirement $<
	$(@D)/bin/pip install --quiet --no-deps gymnax==0.0.9
	touch $@

# RLtools refuses to run beside torch.
$(PEERS)-rltools/.installed: benchmarks/requirements-rltools.txt
	test -x $(@D)/bin/python || $(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	touch $@

D3RLPY := .cache/d3rlpy
$(D3RLPY)/.installed: benchmarks/requirements-d3rlpy.txt
	test -x $(@D)/bin/python || $(PYTHON) -m venv $(@D)
	@$(call install-cpu-torch,$(@D)/bin,$(@D)/bin/pip install --quiet,$(TORCH_PIN))
	$(@D)/bin/pip install --quiet --requirement $<
	touch $@

bench: install $(PEERS)/.installed $(PEERS)-jax/.installed $(PEERS)-rltools/.installed $(if $(filter PPO IMPALA,$(or $(ONLY),PPO)),$(PEERS)-numpy1/.installed)
	$(BIN)/python -m benchmarks.speed $(if $(ROUNDS),--rounds $(ROUNDS)) $(if $(ONLY),--only $(ONLY))
	$(if $(ONLY),,$(BIN)/python -m benchmarks.scaling)

returns: install $(if $(filter speaker-listener spread,$(or $(ROW),spread)),$(PEERS)/.installed)
	$(BIN)/python -m benchmarks.returns $(if $(JOBS),--jobs $(JOBS)) $(ROW)

returns-searches: install
	$(BIN)/python -m benchmarks.searches

returns-from-data: install $(D3RLPY)/.installed
	$(BIN)/python -m benchmarks.from_data $(if $(JOBS),--jobs $(JOBS)) $(ROW)

bench-datasets: install $(D3RLPY)/.installed
	$(BIN)/python -m benchmarks.datasets

bench-trials: install $(PEERS)/.installed
	$(BIN)/python -m benchmarks.trials

bench-page: tools
	$(BIN)/python -m benchmarks.page

bench-scaling: install
	$(BIN)/python -m benchmarks.scaling

bench-waiting: install $(PEERS)/.installed $(PEERS)-jax/.installed
	$(BIN)/python -m benchmarks.waiting

# ONLY takes any of ppo, atari and models. Only ppo needs the peers.
bench-memory: install $(if $(filter ppo,$(or $(ONLY),ppo)),$(PEERS)/.installed)
	$(BIN)/python -m benchmarks.memory $(if $(ONLY),--only $(ONLY))

bench-replay: install
	$(BIN)/python -m benchmarks.replay

include cluster.mk
include gpu.mk
include versions.mk
include simulators.mk
include vm.mk
include release.mk
