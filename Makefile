PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check
export PATH := $(CURDIR)/build/tools/usr/bin:$(PATH)
# Else each of the hundreds of processes that the tests start compiles the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-live lint bench soak fuzz bench-fleet picture lab trial test-cluster test-gpu test-guest test-launchers test-tf1 deploy lock tools guest-tools

demo: .venv/demo
	$(BIN)/tfwatchd demo

test: .venv/test
	$(BIN)/pytest -n 2 --dist worksteal $(ARGS)

test-live: .venv/dev tools
	$(BIN)/pytest -o testpaths=tests/live $(ARGS)

lint: .venv/test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/dev tools build/peer/ready
	$(BIN)/python -m tests.bench $(ARGS)

soak: .venv/dev
	$(BIN)/python -m tests.bench soak month

FUZZ_TARGETS ?= records events graph chrome xplane recording config process request table wandb trainer_state console ras
fuzz: .venv/dev
	$(PIP) atheris==3.0.0
	for target in $(FUZZ_TARGETS); do $(BIN)/python -m tests.fuzz $$target $(ARGS) || exit; done

picture: .venv/dev tools
	$(BIN)/python -m tests.lab.picture

bench-fleet: .venv/dev tools
	$(BIN)/python -m tests.bench.fleet

deploy: .venv/test
	$(BIN)/python -m deploy.build

lab: .venv/dev tools guest-tools build/tf1/ready
	$(PIP) --constraint requirements.lock --group lab
	$(BIN)/python -m tests.lab $(ARGS)

TRIAL ?= second
trial: .venv/dev build/trial/$(TRIAL)/ready
	$(BIN)/python -m tests.trial $(TRIAL) $(ARGS)

test-tf1: .venv/dev build/tf1/ready
	TF1_PYTHON=build/tf1/bin/python $(BIN)/pytest -o testpaths="tests/probe tests/live" -m tf1 $(ARGS)

# PYTHON must have PyTorch. What tfwatchd needs is fetched only if it is missing, and leaves that Python as it is.
GPU_PYTHON := PYTHONPATH=$(CURDIR):$(CURDIR)/build/gpu $(if $(wildcard .venv/dev),$(BIN)/python,$(PYTHON))
test-gpu:
	$(GPU_PYTHON) -c 'import tfwatchd.daemon.loop, pynvml' 2>/dev/null || $(PYTHON) -m pip install --quiet --target build/gpu .
	PATH=$$PATH:$(CURDIR)/build/gpu/bin $(GPU_PYTHON) -m tests.gpu $(ARGS)

test-guest: .venv/dev guest-tools
	$(BIN)/pytest -n 2 tests/guest $(ARGS)

# They need root, and mostly wait.
test-launchers: .venv/dev tools build/ray/ready build/openmpi4/ready build/openmpi5/ready
	$(BIN)/python -c 'from tests.lab import slurm; slurm.prepare()'
	$(BIN)/pytest -n 2 tests/launchers $(ARGS)

test-cluster: .venv/dev tools
	[ -d build/kubernetes ] || micromamba create --quiet --yes -p $(CURDIR)/build/kubernetes -c conda-forge kubernetes-server etcd
	$(BIN)/pytest tests/cluster $(ARGS)

lock:
	rm -rf build/lock
	$(PYTHON) -m venv build/lock
	build/lock/bin/pip install --quiet 'pip>=25.1'
	build/lock/bin/pip install --quiet --editable '.[tensorflow]' --group dev --group lab
	build/lock/bin/pip freeze --exclude-editable | sed 's/+.*//' > requirements.lock

tools:
	@tests/install-tools

guest-tools:
	@tests/install-tools guest

$(BIN)/pip:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "tfwatchd needs Python 3.11: make PYTHON=...")'
	$(PYTHON) -m venv .venv

.venv/demo: pyproject.toml requirements.lock | $(BIN)/pip
	$(PIP) --constraint requirements.lock --editable '.[tensorflow]'
	touch $@

.venv/test: pyproject.toml requirements.lock | $(BIN)/pip
	$(PIP) 'pip>=25.1'
	$(PIP) --constraint requirements.lock --editable . --group test
	touch $@

.venv/dev: .venv/test .venv/demo
	$(PIP) --constraint requirements.lock --group dev
	touch $@

# It needs another version of nvidia-ml-py than ours.
build/peer/ready:
	$(PYTHON) -m venv build/peer
	build/peer/bin/pip install --quiet nvitop-exporter==1.7.2
	touch $@

# Its folder's name tells a stack's library code from the job's own.
build/ray/ready: | .venv/dev
	$(PIP) --constraint requirements.lock --upgrade --target build/ray/site-packages 'ray[train]==2.61.0'
	touch $@

OPENMPI_4 := 4.1.6
OPENMPI_5 := 5.0.11
build/openmpi%/ready:
	micromamba create --quiet --yes -p $(CURDIR)/$(@D) -c conda-forge openmpi=$(OPENMPI_$*)
	touch $@

build/trial/second/ready: PIP_FLAGS := --no-deps
build/trial/%/ready: tests/trial/%/requirements.txt tests/trial/%/made_up.py
	$(PYTHON) -m venv $(@D)/venv
	$(@D)/venv/bin/pip install --quiet --disable-pip-version-check $(PIP_FLAGS) --requirement $<
	rm -rf $(@D)/data
	mkdir $(@D)/data
	cd $(@D)/data && ../venv/bin/python $(CURDIR)/tests/trial/$*/made_up.py
	touch $@

# TensorFlow 2 takes minutes to import in the guest, and 1.15 needs Python 3.7.
PYTHON37 ?= $(firstword $(wildcard $(HOME)/.pyenv/versions/3.7*/bin/python) python3.7)
build/tf1/ready:
	$(PYTHON37) -m venv build/tf1
	build/tf1/bin/pip install --quiet --upgrade pip
	build/tf1/bin/pip install --quiet tensorflow==1.15.5 'protobuf<3.21'
	touch $@
