PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install run generate test lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt requirements-dev.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[trainer,operator,atari,box2d,mujoco]' --requirement requirements-dev.txt
	touch $@

run: install
	$(BIN)/kuberl run examples/cartpole.yaml

generate: install
	$(BIN)/python -m kuberl_api.generate

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint tools
	$(BIN)/pytest

include cluster.mk
include gpu.mk
