PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test test-tuned lint gpu-check

demo: $(INSTALLED)
	$(BIN)/ncm-bench run demo

test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

test-tuned: $(INSTALLED)
	$(BIN)/pytest -m slow

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# On a GPU node that has its own packages: make gpu-check RUN=python3. For a few models: MODELS=ncm-lm1b,duo-lm1b.
RUN ?= $(BIN)/python
gpu-check: $(if $(filter $(BIN)/python,$(RUN)),$(INSTALLED))
	$(RUN) -c "import sys, torch; sys.exit(None if torch.cuda.is_available() else 'gpu-check needs a CUDA device')"
	$(RUN) -m pytest -m gpu tests/harness/engine/test_gpu.py tests/harness/measure/test_nvml.py
	$(RUN) -m benchmarks.speed $(if $(MODELS),--models $(MODELS))

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
