PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install run generate test lint returns bench bench-scaling bench-waiting bench-memory bench-replay

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt requirements-dev.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[trainer,operator,s3,onnx,plot,video,atari,box2d,mujoco]' --requirement requirements-dev.txt
	touch $@

run: install
	$(BIN)/kuberl run examples/cartpole.yaml

generate: install
	$(BIN)/python -m kuberl_api.codegen.generate

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# One process takes the cluster's tests, which mostly wait, and the other starts on the rest.
test: lint tools
	$(BIN)/pytest --numprocesses=2 --dist=loadgroup

returns: install
	$(BIN)/python -m benchmarks.returns $(if $(JOBS),--jobs $(JOBS)) $(ROW)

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

bench: install $(PEERS)/.installed $(PEERS)-numpy1/.installed
	$(BIN)/python -m benchmarks.speed $(if $(ROUNDS),--rounds $(ROUNDS)) $(if $(ONLY),--only $(ONLY))
	$(if $(ONLY),,$(BIN)/python -m benchmarks.scaling)

bench-scaling: install
	$(BIN)/python -m benchmarks.scaling

bench-waiting: install $(PEERS)/.installed
	$(BIN)/python -m benchmarks.waiting

# ONLY takes any of ppo, atari and models. Only ppo needs the peers.
bench-memory: install $(if $(filter ppo,$(or $(ONLY),ppo)),$(PEERS)/.installed)
	$(BIN)/python -m benchmarks.memory $(if $(ONLY),--only $(ONLY))

bench-replay: install
	$(BIN)/python -m benchmarks.replay

include cluster.mk
include gpu.mk
