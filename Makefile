PYTHON ?= python3
BIN := .conda/bin
# Packages in the user's home must not shadow the environment's.
export PYTHONNOUSERSITE := 1

.PHONY: demo test lint env

# Through the environment, so that neither make nor the shell reads a folder's name as code.
unexport IMAGES
export DEMO_IMAGES := $(value IMAGES)

demo: env
ifeq ($(DEMO_IMAGES),)
	$(BIN)/python tools/train_net.py --config-file configs/scenes/etdc.yaml --resume
else
	$(BIN)/densecap predict --output output/photos --pictures -- "$$DEMO_IMAGES"
endif

test: lint
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist worksteal

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

env:
	@$(PYTHON) tools/make_env.py
