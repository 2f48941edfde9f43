PYTHON ?= python3
BIN := .conda/bin
# Packages in the user's home must not shadow the environment's.
export PYTHONNOUSERSITE := 1

.PHONY: demo test lint env

demo: env
	$(BIN)/python tools/train_net.py --config-file configs/scenes/etdc.yaml --resume

test: lint
	$(BIN)/python -m pytest

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

env:
	@$(PYTHON) tools/make_env.py
