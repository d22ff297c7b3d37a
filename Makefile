PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test test-tuned lint gpu-check gpu-test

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
# To keep its run folders: RUNS=FOLDER.
RUN ?= $(BIN)/python
CHOSEN := $(if $(MODELS),--models $(MODELS))
gpu-check: gpu-test
	$(RUN) -m benchmarks.gpu.repeatability $(CHOSEN)
	$(RUN) -m benchmarks.speed $(CHOSEN) $(if $(RUNS),--out $(RUNS))

# The first tests compile side by side. The rest measure, so each needs the card to itself.
gpu-test: $(if $(filter $(BIN)/python,$(RUN)),$(INSTALLED))
	$(RUN) -c "import sys, torch; sys.exit(None if torch.cuda.is_available() else 'this needs a CUDA device')"
	OMP_NUM_THREADS=1 TORCHINDUCTOR_COMPILE_THREADS=1 $(RUN) -m pytest -m gpu --numprocesses auto --maxprocesses 16 \
		--dist worksteal tests/harness/kernels/gpu/test_kernels.py tests/harness/engine/test_gpu.py
	$(RUN) -m pytest -m gpu tests/harness/measure/test_gpu_runs.py tests/harness/measure/test_nvml.py

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
