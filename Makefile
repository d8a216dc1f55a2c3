# Every target first installs what it lacks: Debian or Ubuntu packages (as root or by sudo), and Python packages in
# a virtual environment. CONTRIBUTING.md describes the targets.
#
# To use a build folder and a Python of your own, with nothing installed for you:
#   cmake -B build -DMILRUN_BUILD_PYTHON=ON -DPython_EXECUTABLE=VENV/bin/python    once; VENV needs nanobind
#   build the target milrun_python, after which build/python is the package
#   PYTHONPATH=build/python VENV/bin/python -m scripts.conformance ops --file iOS14/test_pool.py --per-function 8
#   PYTHONPATH=build/python VENV/bin/python -m scripts.conformance ops --file test_reduction -k argmax --show 5
#   scripts/tidy.py --jobs 1 src/ops/state.cpp src/core        runs clang-tidy on files or folders

BUILD ?= build
VENV ?= .venv
CACHE ?= .cache
CASES ?= $(CACHE)/cases
MODELS ?= $(CACHE)/models
TORCH_ENV ?= $(CACHE)/torch
PYTHON ?= python3
JOBS ?= $(shell nproc)
ifeq ($(origin CXX),default)
CXX := clang++-19
COMPILER_PACKAGES := clang-19
endif

BUILD_PACKAGES := $(COMPILER_PACKAGES) g++ cmake ninja-build git ca-certificates python3-dev python3-venv \
  libcli11-dev libfmt-dev libhwy-dev libjpeg-dev libpng-dev libprotozero-dev nlohmann-json3-dev zlib1g-dev \
  libgmock-dev libgtest-dev librapidcheck-dev
LINT_PACKAGES := clang-19 clang-format-19 clang-tidy-19

export PYTHONPATH := $(abspath $(BUILD))/python
SOURCES = git ls-files --cached --others --exclude-standard

.PHONY: all packages configure demo test test-cases lint format clean
.NOTPARALLEL:

all: configure
	cmake --build $(BUILD) -j $(JOBS)

packages:
	@scripts/install_packages.sh $(BUILD_PACKAGES)

$(VENV)/bin/python: | packages
	$(PYTHON) -m venv $(VENV)

# A dependency group of pyproject.toml.
$(VENV)/has-%: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet 'pip>=25.1'
	$(VENV)/bin/python -m pip install --quiet --group $*
	@touch $@

configure: packages $(VENV)/has-build
	CXX=$(CXX) cmake -S . -B $(BUILD) -G Ninja --log-level=WARNING -DMILRUN_BUILD_PYTHON=ON \
	  -DPython_EXECUTABLE=$(abspath $(VENV))/bin/python $(CMAKE_FLAGS)

$(BUILD)/digits.mlmodelc/model.mil: examples/digits/train.py | $(VENV)/has-build
	$(VENV)/bin/python $< $(@D)

demo: configure $(BUILD)/digits.mlmodelc/model.mil
	cmake --build $(BUILD) -j $(JOBS) --target milrun_cli
	$(VENV)/bin/python examples/digits/read.py $(BUILD)/milrun $(BUILD)/digits.mlmodelc examples/digits/drawings.txt

test: all $(VENV)/has-test
	ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure --no-tests=error
	$(VENV)/bin/python -m pytest -q --cases=$(CASES)

# All five reference programs, with other seeds, palettes and functions. The cases take about 8 GB in CASES.
test-cases: all $(VENV)/has-test
	$(VENV)/bin/python -m pytest -v --cases=$(CASES) -m 'large or not large' tests/python/test_cases.py

lint: configure $(VENV)/has-lint
	@scripts/install_packages.sh $(LINT_PACKAGES)
	$(SOURCES) '*.cpp' '*.h' | xargs clang-format-19 --dry-run --Werror
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/ruff check
	$(VENV)/bin/mypy
	$(VENV)/bin/python scripts/tidy.py --build $(BUILD) --jobs $(JOBS)

format: $(VENV)/has-lint
	@scripts/install_packages.sh $(LINT_PACKAGES)
	$(SOURCES) '*.cpp' '*.h' | xargs clang-format-19 -i
	$(VENV)/bin/ruff check --select I --fix
	$(VENV)/bin/ruff format

clean:
	rm -rf $(BUILD) dist
