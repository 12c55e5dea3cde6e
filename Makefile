PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip --quiet --disable-pip-version-check
# By default xdist starts the files with the fewest tests last, and some of those take longest.
IN_PARALLEL = --numprocesses $(PROCESSES) --maxprocesses 4 --dist loadfile --no-loadscope-reorder
PROCESSES = auto
# These call the farm's functions directly, and start no Ray.
UNIT := $(addprefix tests/farm/test_,$(addsuffix .py,check_choices config coordinator diff expectations findings github history \
	query review scheduler sql_agrees store)) tests/suites/test_criteria.py $(wildcard tests/workers/test_*judge*.py)

.PHONY: run test-unit test test-all test-device docs install lint format

# Without a network, `farm setup` says what is missing, and the rest runs without it.
run: .venv/installed
	-$(BIN)/farm setup
	$(BIN)/farm run --depth quick --exit-zero
	@echo
	$(BIN)/farm findings --limit 1
	@echo
	$(BIN)/farm compare --limit 25

test-unit: install
	$(BIN)/pytest $(IN_PARALLEL) -m 'not slow' $(UNIT)

test: lint
	$(BIN)/farm setup
	$(BIN)/pytest $(IN_PARALLEL) -m 'not slow'

# In one session, the slow tests share their fixtures with the others.
# The tests of the cluster wait for minutes, so there is one process more than there are cores.
test-all: PROCESSES = $$(($$(getconf _NPROCESSORS_ONLN) + 1))
test-all: lint .venv/installed-runtimes
	$(BIN)/farm setup
	$(BIN)/pytest $(IN_PARALLEL)

# For whoever has a GPU. It tests the torch that $(PYTHON) has. ARGS may name another device: -b NAME --config FILE.
test-device:
	$(PYTHON) tests/gpu/device_env.py .venv-device
	.venv-device/bin/python -m tests.gpu.device_report $(ARGS)

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: install
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

docs: install
	$(BIN)/python docs/generate.py

install: .venv/installed-for-tests

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) install --constraint constraints.txt --editable .
	touch $@

# The tests read Metal's real selectors from PyObjC's macOS wheel, on any platform.
# Triton is kept aside and is not in constraints.txt, because a build of torch for CUDA brings its own.
.venv/installed-for-tests: .venv/installed
	$(PIP) install --constraint constraints.txt --editable '.[test]'
	$(PIP) download --constraint constraints.txt --no-deps --only-binary :all: \
		--platform macosx_11_0_universal2 --dest .venv/pyobjc pyobjc-framework-Metal
	[ "$$(uname)" != Linux ] || [ -d .venv/triton ] || $(PIP) install --no-deps --target .venv/triton triton==3.9.0
	touch $@

# The slow tests run these runtimes and a Hugging Face model for real. They take about a gigabyte.
.venv/installed-runtimes: .venv/installed-for-tests
	$(PIP) install --no-compile --constraint constraints.txt --editable '.[onnxruntime,openvino,executorch,huggingface]'
	touch $@
