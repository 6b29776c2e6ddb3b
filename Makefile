# Every target sets up .venv first. ARGS="key=value ..." reaches the sweep.
PYTHON ?= python3
ARGS ?=
BIN := .venv/bin
WDRO := $(BIN)/python -m wdro_bench
INSTALLED := .venv/.installed
INSTALLED_DEV := .venv/.installed-dev

# $(call runs,NAME): runs/NAME, unless ARGS names a runs_dir.
runs = $(or $(patsubst runs_dir=%,%,$(lastword $(filter runs_dir=%,$(ARGS)))),runs/$(1))

# $(call experiment,EXPERIMENT,RUNS): sweep, then report into results/TARGET.
define experiment
$(WDRO) sweep experiment=$(1) runs_dir=runs/$(2) $(ARGS)
$(WDRO) report $(call runs,$(2)) --out results/$@ $(REPORT)
endef

# The same, with the runs' records beside the report, from which it can be rebuilt.
define published
$(call experiment,$(1),$(2))
mkdir -p results/$@/runs
tar -C $(call runs,$(2)) --exclude=checkpoint.pt --exclude='.[a-z]*' -cf - . | tar -C results/$@/runs -xf -
endef

.DEFAULT_GOAL := help
.NOTPARALLEL:
.PHONY: help install demo smoke tables table2 table3 figures cpu cpu100 curves engines tune \
	ablations recipes recipe_trials theory bench gpu-check test test-slow lint

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9_ -]+:.*## / {printf "  make %-26s %s\n", $$1, $$2}' Makefile
	@echo 'Pass settings with ARGS, as in: make table2 ARGS="seed=1,2 device=cuda:1"'

install: $(INSTALLED) ## Install into .venv

$(INSTALLED): pyproject.toml
	$(PYTHON) scripts/setup_env.py
	@touch $@

$(INSTALLED_DEV): pyproject.toml
	$(PYTHON) scripts/setup_env.py dev
	@touch $@ $(INSTALLED)

demo: $(INSTALLED) ## The four methods on drawn shapes: a few minutes, no download, no GPU
	$(call experiment,demo,demo)

smoke: $(INSTALLED) ## A tiny sweep through to the tables: seconds
	$(call experiment,smoke,smoke)

tables table2: $(INSTALLED) ## The paper's 160 runs, then Tables 2 and 3
	$(call experiment,table2,paper)

table3: $(INSTALLED) ## Only the 40 runs that Table 3 needs
	$(call experiment,table3,paper)

figures: $(INSTALLED) ## Only the 4 runs that Figures 1 to 3 need
	$(call published,figures,paper)

cpu cpu100 curves engines: $(INSTALLED) ## The paper's methods at a scale for a CPU
	$(call published,$@,$@)

tune ablations: $(INSTALLED) ## Choose gamma on a validation set; baselines that the paper lacks
	$(call published,$@,$@)

recipes recipe_trials: $(INSTALLED) ## recipe=fast beside the paper's; the trials that chose it
	$(call published,$@,$@)

engines: REPORT = --columns engine --paired
recipes: REPORT = --columns recipe --paired
recipe_trials: REPORT = --columns optimiser,batch_size,lr --no-figures

theory: $(INSTALLED) ## Check the approximation rates and risk consistency
	$(WDRO) theory rates --out results/theory
	$(WDRO) theory consistency --out results/theory

bench: $(INSTALLED) ## Measure speed on this machine
	$(WDRO) bench $(ARGS)

gpu-check: $(INSTALLED_DEV) ## The CUDA tests and the benchmark, for new hardware
	$(BIN)/python -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "PyTorch sees no GPU")'
	$(BIN)/python -m pytest -m 'cuda and not slow'
	$(WDRO) bench device=cuda method=erm,wdro $(ARGS)

test: $(INSTALLED_DEV) ## Run the tests
	$(BIN)/python -m pytest -q

test-slow: $(INSTALLED_DEV) ## Run the tests that take minutes each
	$(BIN)/python -m pytest -q -m slow

lint: $(INSTALLED_DEV) ## Run ruff and mypy
	$(BIN)/python -m ruff check .
	$(BIN)/python -m ruff format --check .
	$(BIN)/python -m mypy
