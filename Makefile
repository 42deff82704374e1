ifeq ($(OS),Windows_NT)
PYTHON ?= python
BIN := .venv/Scripts
else
PYTHON ?= python3
BIN := .venv/bin
endif
DATA ?= $(or $(FEWFORGE_DATA),data)
OUT ?= runs

CLI := $(BIN)/python cli.py
READY := .venv/.installed

IMAGE_RESULTS := $(addprefix multimodal-table-,1 2 3 4) $(addprefix multimodal-figure-,3 4 5 6 7 8 9 10)
VIDEO_RESULTS := $(addprefix protogan-table-,1 2 3 4 5) protogan-figure-2
DATA_SETS := cub flowers ucf101 hmdb51 olympic
PAPER_TARGETS := multimodal protogan $(DATA_SETS) $(IMAGE_RESULTS) $(VIDEO_RESULTS)

on = $(filter-out 0 no false,$(1))
KEYS = $(if $(call on,$(QUICK)),--quick) $(if $(DEVICES),--trainer.devices $(DEVICES)) \
	$(if $(PRECISION),--trainer.precision $(PRECISION)) $(if $(call on,$(WANDB)),--config wandb) $(ARGS)
INPUTS = --data "$(DATA)" $(if $(FEATURES),--features "$(FEATURES)") $(if $(BACKBONE),--backbone "$(BACKBONE)")

.PHONY: help install demo test lint stress installs gpu benchmark accuracy dashboard reproduce jhmdb image-folder video-folder $(PAPER_TARGETS)

help:
	@echo "install     create .venv; with CPU=1, without the CUDA libraries"
	@echo "demo        run everything on synthetic data"
	@echo "test, lint  the tests; ruff and mypy"
	@echo "stress      kill the commands that write, run them in pairs, and fill their disk"
	@echo "installs    use a wheel, a git URL and the lowest versions, outside the checkout"
	@echo "gpu         every module and command on the accelerator, beside the CPU"
	@echo "benchmark   speed beside peers"
	@echo "accuracy    accuracy beside peers, on the image sets in DATA/domains"
	@echo "dashboard   create the W&B dashboard, with ENTITY=name"
	@echo "reproduce   every table and figure of both papers, or only:"
	@echo "  a paper     multimodal protogan"
	@echo "  a data set  $(DATA_SETS) jhmdb"
	@printf "  a result    %s\n" $(IMAGE_RESULTS) $(VIDEO_RESULTS)
	@echo "image-folder, video-folder  a paper's pipeline on the class folders in DATA"
	@echo "These take DATA=dir FEATURES=dir OUT=dir QUICK=1 DEVICES=2 PRECISION=bf16-mixed WANDB=1 BACKBONE=name ARGS='--KEY VALUE'"

install: $(READY)

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(if $(call on,$(CPU)),$(BIN)/pip install --quiet torch torchvision --index-url https://download.pytorch.org/whl/cpu)
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

demo: $(READY)
	$(CLI) demo --out "$(OUT)/demo"

test: $(READY)
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

stress: $(READY)
	$(BIN)/python -m tests.stress

installs: $(READY)
	$(BIN)/python -m tests.installs

gpu: $(READY)
	$(BIN)/python -m benchmarks.devices $(ARGS)

benchmark accuracy: $(READY)
	$(BIN)/pip install --quiet --editable ".[benchmark]"
	FEWFORGE_DATA="$(DATA)" $(BIN)/python -m benchmarks.$(subst benchmark,speed,$@) $(ARGS)

dashboard: $(READY)
	$(CLI) dashboard --entity "$(ENTITY)"

reproduce: $(READY)
	$(CLI) reproduce all $(INPUTS) --out "$(OUT)" $(KEYS)

$(PAPER_TARGETS): $(READY)
	$(CLI) reproduce $@ $(INPUTS) --out "$(OUT)" $(KEYS)

jhmdb: $(READY)
	$(CLI) pipeline jhmdb --data "$(firstword $(wildcard $(FEATURES)/jhmdb*.npz $(DATA)/videos/jhmdb) $(DATA)/jhmdb)" --out "$(OUT)/jhmdb" $(KEYS)

image-folder video-folder: $(READY)
	$(CLI) pipeline $@ --data "$(DATA)" --out "$(OUT)/$@" $(KEYS)
