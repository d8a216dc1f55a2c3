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
VULKAN_ENV ?= $(CACHE)/vulkan
PYTHON ?= python3
WHEEL_PYTHONS ?= 3.10 3.11 3.12
JOBS ?= $(shell nproc)
ifeq ($(origin CXX),default)
CXX := clang++-19
COMPILER_PACKAGES := clang-19
endif

IS_DEBIAN_12 := $(shell grep -sx VERSION_CODENAME=bookworm /etc/os-release)
BOOST_PACKAGE := libboost$(if $(IS_DEBIAN_12),1.81)-dev
# Later systems package libheif's codecs apart from it.
HEIF_DECODERS := $(if $(IS_DEBIAN_12),,libheif-plugin-dav1d libheif-plugin-libde265)
HEIF_ENCODER := libheif-examples $(if $(IS_DEBIAN_12),,libheif-plugin-x265)
BUILD_PACKAGES := $(COMPILER_PACKAGES) $(BOOST_PACKAGE) g++ cmake ninja-build git ca-certificates python3-dev python3-venv \
  libcli11-dev libfmt-dev libhwy-dev libjpeg-dev libpng-dev libprotozero-dev nlohmann-json3-dev zlib1g-dev \
  pkg-config libcurl4-openssl-dev libkissfft-dev libpcre2-dev libsndfile1-dev libsoxr-dev libssl-dev libutf8proc-dev \
  fonts-dejavu-core libgif-dev libheif-dev liblcms2-dev libstb-dev libtiff-dev libwebp-dev $(HEIF_DECODERS) \
  libmpg123-dev libvulkan-dev libgmock-dev libgtest-dev librapidcheck-dev
LINT_PACKAGES := clang-19 clang-format-19 clang-tidy-19

export VULKAN_ENV
export PYTHONPATH := $(abspath $(BUILD))/python
SOURCES = git ls-files --cached --others --exclude-standard
PYTHON_VERSION = $(shell $(VENV)/bin/python -c 'import sys; print("%d.%d" % sys.version_info[:2])')

# The recipe of ENVIRONMENT/has-GROUP, where GROUP is a dependency group of pyproject.toml.
define INSTALL_GROUP
$(@D)/bin/python -m pip install --quiet --root-user-action=ignore 'pip>=25.1'
$(@D)/bin/python -m pip install --quiet --root-user-action=ignore --group $*
@touch $@
endef

.PHONY: all packages configure demo test test-cases test-aarch64 test-older-coremltools test-torch test-trained test-dist \
  test-clean-root test-threads conformance conformance-ops conformance-torch models bench dist lint lint-workflows format clean
.NOTPARALLEL:

all: configure
	cmake --build $(BUILD) -j $(JOBS)

packages:
	@scripts/install_packages.sh $(BUILD_PACKAGES)

$(VENV)/bin/python: | packages
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: pyproject.toml | $(VENV)/bin/python
	$(INSTALL_GROUP)

# PyPI's PyTorch brings 5 GB of CUDA libraries, so take conda-forge's CPU build if micromamba is here.
$(TORCH_ENV)/bin/python: | $(VENV)/bin/python
	if command -v micromamba >/dev/null; then \
	  micromamba create --quiet --yes --prefix $(abspath $(TORCH_ENV)) --channel conda-forge pip 'numpy<2.3' \
	    python=$(PYTHON_VERSION) 'pytorch=2.7.0=cpu*' torchvision=0.22; \
	else $(PYTHON) -m venv $(TORCH_ENV); fi

$(TORCH_ENV)/has-%: pyproject.toml | $(TORCH_ENV)/bin/python
	$(INSTALL_GROUP)

CONFIGURE = CXX=$(CXX) cmake -S . -B $(BUILD) -G Ninja --log-level=WARNING

configure: packages $(VENV)/has-build
	$(CONFIGURE) -DMILRUN_BUILD_PYTHON=ON -DPython_EXECUTABLE=$(abspath $(VENV))/bin/python $(CMAKE_FLAGS)

$(BUILD)/digits.mlmodelc/model.mil: examples/digits/train.py | $(VENV)/has-build
	OMP_NUM_THREADS=1 $(VENV)/bin/python $< $(@D)

# The command needs no Python. So the environment is made, and the model trained, while the compiler runs. A build folder
# that has the Python package already cannot be configured without the environment.
demo: packages $(if $(wildcard $(BUILD)/python),$(VENV)/has-build)
	$(MAKE) --no-print-directory $(BUILD)/digits.mlmodelc/model.mil & training=$$!; \
	  $(CONFIGURE) $(CMAKE_FLAGS) && cmake --build $(BUILD) -j $(JOBS) --target milrun_cli; built=$$?; \
	  wait $$training && exit $$built
	$(VENV)/bin/python examples/digits/read.py $(BUILD)/milrun $(BUILD)/digits.mlmodelc examples/digits/drawings.txt

# conda-forge's lavapipe has cooperative matrices, and is several times quicker than Debian 12's.
.PHONY: lavapipe shaders
lavapipe:
	@scripts/install_packages.sh libvulkan1
	@if [ -d $(VULKAN_ENV)/share/vulkan/icd.d ]; then :; elif command -v micromamba >/dev/null; then \
	  micromamba create --quiet --yes --prefix $(abspath $(VULKAN_ENV)) --channel conda-forge \
	    'mesa-lavapipe>=26.2' vulkan-validation-layers shaderc; \
	else scripts/install_packages.sh mesa-vulkan-drivers vulkan-validationlayers; fi

# After a change to a kernel. Debian 12's glslc is too old for cooperative matrices.
GLSLC ?= $(VULKAN_ENV)/bin/glslc
shaders: lavapipe
	$(PYTHON) scripts/compile_shaders.py $(GLSLC)

test: all lavapipe $(VENV)/has-test
	@scripts/install_packages.sh curl ffmpeg strace $(HEIF_ENCODER)
	ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure --no-tests=error
	$(VENV)/bin/python -m pytest -q -n $(JOBS) --dist loadfile --cases=$(CASES)

# All five reference programs, with other seeds, palettes and functions. The cases take about 5 GB in CASES.
test-cases: all $(VENV)/has-test
	$(VENV)/bin/python -m pytest -v --cases=$(CASES) -m 'large or not large' tests/python/test_cases.py
	$(VENV)/bin/python -m pytest -v --cases=$(CASES) -m large tests/python/test_parakeet.py tests/python/test_qwen.py

# GPU_TESTS takes options for pytest, such as -k 'wide and plain', or --gpu=vulkan:0 for a real device.
.PHONY: test-gpu-models
test-gpu-models: all lavapipe wide-models $(VENV)/has-test
	$(TORCH_ENV)/bin/python -m scripts.trained $(MODELS) smollm2 smollm2-int4 whisper-tiny
	$(VENV)/bin/python -m pytest -v -s --cases=$(CASES) --models=$(MODELS) -m gpu_models $(GPU_TESTS)

ARM_LIBRARIES := libfmt-dev libgif-dev libgmock-dev libgtest-dev libheif-dev libhwy-dev libjpeg-dev libpng-dev \
  librapidcheck-dev libtiff-dev zlib1g-dev
ARM_TESTS ?= kernels
# The integer kernels differ between qemu's `max`, which has i8mm, a CPU with only the dot product, and one with neither.
OLDER_ARM_CPUS := neoverse-n1 cortex-a72
test-aarch64: packages
	@dpkg --print-foreign-architectures | grep -qx arm64 || \
	  { echo "error: as root, run: dpkg --add-architecture arm64" >&2; exit 1; }
	@scripts/install_packages.sh g++-aarch64-linux-gnu qemu-user $(ARM_LIBRARIES:=:arm64)
	cmake -S . -B $(BUILD)-aarch64 -G Ninja --log-level=WARNING --toolchain cmake/aarch64.cmake $(CMAKE_FLAGS)
	cmake --build $(BUILD)-aarch64 -j $(JOBS) --target $(ARM_TESTS:=_tests)
	for name in $(ARM_TESTS); do qemu-aarch64 -cpu max $(BUILD)-aarch64/tests/$${name}_tests --gtest_brief=1 || exit 1; done
	for cpu in $(if $(filter kernels,$(ARM_TESTS)),$(OLDER_ARM_CPUS)); do \
	  qemu-aarch64 -cpu $$cpu $(BUILD)-aarch64/tests/kernels_tests --gtest_brief=1 \
	    --gtest_filter='Matmul.*:MicroKernels.*:NhwcConv.DeclaredInt8*' || exit 1; done

$(CACHE)/coremltools-8.3: | $(VENV)/has-test
	$(VENV)/bin/python -m pip install --quiet --root-user-action=ignore --no-deps --target $@ coremltools==8.3.0

test-older-coremltools: all $(VENV)/has-test $(CACHE)/coremltools-8.3
	PYTHONPATH=$(abspath $(CACHE))/coremltools-8.3:$(PYTHONPATH) $(VENV)/bin/python -m pytest -q \
	  tests/python/test_coremltools.py tests/python/test_images.py tests/python/test_mac_inputs.py tests/python/test_advice.py

test-torch: all $(TORCH_ENV)/has-torch
	OMP_NUM_THREADS=1 $(TORCH_ENV)/bin/python -m pytest -q -n $(JOBS) -m torch

# Parakeet and Qwen3-ASR need a newer transformers than Apple's tests allow, so it has a folder of its own.
$(CACHE)/transformers-5: | $(TORCH_ENV)/has-torch
	$(TORCH_ENV)/bin/python -m pip install --quiet --root-user-action=ignore --target $@ --group upstream

UPSTREAM_PYTHON = PYTHONPATH=$(abspath $(CACHE))/transformers-5:$(PYTHONPATH) $(TORCH_ENV)/bin/python

.PHONY: test-upstream
test-upstream: all $(CACHE)/transformers-5
	$(UPSTREAM_PYTHON) -m pytest -q -m upstream --models=$(MODELS) tests/python/test_speech_upstream.py \
	  tests/python/test_audio_embed.py tests/python/test_tokenizer_classes.py

.PHONY: test-writes
test-writes: all $(VENV)/has-test
	@scripts/install_packages.sh strace
	$(VENV)/bin/python -m pytest -q -m 'sweep or not sweep' tests/python/test_interrupted_writes.py

.PHONY: test-ray
test-ray: all $(VENV)/has-ray
	$(VENV)/bin/python -m pytest -q -m ray tests/python/test_ray.py

.PHONY: test-browser
test-browser: all $(VENV)/has-test
	@scripts/install_packages.sh chromium fonts-dejavu-core
	$(VENV)/bin/python -m pytest -q -m browser

# NAMES takes some of the models that `python -m scripts.trained --help` lists. By default all are made, and Parakeet.
models: $(TORCH_ENV)/has-trained $(if $(NAMES),,$(CACHE)/transformers-5)
	$(TORCH_ENV)/bin/python -m scripts.trained $(MODELS) $(NAMES)
	$(if $(NAMES),,$(UPSTREAM_PYTHON) -m scripts.speech $(MODELS) parakeet-v3 parakeet-v3-lut6)

test-trained: all models
	@scripts/install_packages.sh asterisk-core-sounds-en-g722 espeak-ng ffmpeg libgl1 libglib2.0-dev
	$(TORCH_ENV)/bin/python -m pytest -q -s -m trained --models=$(MODELS)
	$(UPSTREAM_PYTHON) -m pytest -q -s -m upstream --models=$(MODELS) tests/python/test_parakeet_trained.py

# NAMES takes some of the models that `python -m scripts.wide --help` lists. By default all are made, in 2.5 GB.
.PHONY: wide-models
wide-models: $(TORCH_ENV)/has-trained
	$(TORCH_ENV)/bin/python -m scripts.wide $(MODELS)/wide $(NAMES)

# Under 15 minutes on an idle machine, once the cases and models exist. BENCH takes the options of `python -m bench`.
BENCH ?=
bench: all models wide-models $(TORCH_ENV)/has-bench
	@scripts/install_packages.sh espeak-ng ffmpeg
	$(TORCH_ENV)/bin/python -m bench --build $(BUILD) --cases $(CASES) --models $(MODELS) $(BENCH)

# Transcribes a batch of clips, and rewrites that figure of docs/performance.md.
.PHONY: bench-speech
bench-speech: all models
	@scripts/install_packages.sh espeak-ng ffmpeg time
	$(TORCH_ENV)/bin/python -m bench.speech --build $(BUILD) --models $(MODELS) batch

# Classifies 1,000 large photos beside a DataLoader, and rewrites that table of docs/performance.md.
.PHONY: bench-photos
bench-photos: all $(TORCH_ENV)/has-trained
	@scripts/install_packages.sh time
	$(TORCH_ENV)/bin/python -m scripts.trained $(MODELS) resnet18
	$(TORCH_ENV)/bin/python -m bench.photos --build $(BUILD) --models $(MODELS)

# Checks the results on a GPU, and times them beside PyTorch. A machine with a GPU often has no network, so this builds
# only if it finds no command, and never installs PyTorch. MILRUN names a command, such as bin/milrun of the tarball.
# GPU_PYTHON needs NumPy and PyTorch with CUDA. BENCH takes the options of `python -m bench.gpu`.
MILRUN ?= $(or $(wildcard $(BUILD)/milrun),$(shell command -v milrun))
GPU_PYTHON ?= $(PYTHON)
.PHONY: bench-gpu
bench-gpu: $(if $(MILRUN),,all)
	$(GPU_PYTHON) -m bench.gpu --milrun $(or $(MILRUN),$(BUILD)) --cases $(CASES) $(BENCH)

# Checks that time and memory grow in proportion to the work, in about two minutes. See docs/verification.md.
.PHONY: bench-scaling
bench-scaling: all
	@scripts/install_packages.sh valgrind
	$(VENV)/bin/python -m bench.scaling --build $(BUILD)

# Apple's tests. OPS and TORCH take the options that `python -m scripts.conformance --help` lists.
conformance: conformance-ops conformance-torch

OPS ?= --per-function 96
conformance-ops: all $(TORCH_ENV)/has-torch
	$(TORCH_ENV)/bin/python -m scripts.conformance ops --jobs $(JOBS) $(OPS)

TORCH ?= --per-function 8
conformance-torch: all $(TORCH_ENV)/has-torch
	$(TORCH_ENV)/bin/python -m scripts.conformance torch --jobs $(JOBS) $(TORCH)

# It is wanted only for the Boston housing data, on which Apple's tabular tests train.
export OLD_SKLEARN := $(abspath $(CACHE))/scikit-learn-1.1
$(OLD_SKLEARN): | $(VENV)/has-test
	$(VENV)/bin/python -m pip install --quiet --root-user-action=ignore --no-deps --only-binary :all: --python-version 3.11 \
	  --target $@ scikit-learn==1.1.3

# The same for the kinds other than ML Programs. The options in OLDER go to each suite.
.PHONY: conformance-older
OLDER ?=
conformance-older: all $(TORCH_ENV)/has-torch $(OLD_SKLEARN)
	$(TORCH_ENV)/bin/python -m scripts.conformance networks --jobs $(JOBS) $(OLDER)
	$(TORCH_ENV)/bin/python -m scripts.conformance classical --jobs $(JOBS) $(OLDER)
	$(TORCH_ENV)/bin/python -m scripts.conformance network-ops --jobs $(JOBS) --per-function 24 $(OLDER)
	$(TORCH_ENV)/bin/python -m scripts.conformance network-torch --jobs $(JOBS) --per-function 4 $(OLDER)

dist: configure $(VENV)/has-dist
	@scripts/install_packages.sh dpkg-dev file
	cmake --build $(BUILD) -j $(JOBS) --target milrun_cli milrun_shared
	CXX=$(CXX) $(VENV)/bin/python scripts/dist.py $(BUILD) $(WHEEL_PYTHONS)

# Builds a wheel of the checkout, and tries it in a new environment. It takes the compiled library from BUILD.
.PHONY: test-wheel
test-wheel: all lavapipe $(VENV)/has-test
	$(VENV)/bin/python -m pytest -q -m dist -k 'a_checkout or a_source_install' tests/python/test_dist.py

DIST_TESTS ?= dist
test-dist: dist lavapipe $(VENV)/has-test
	$(VENV)/bin/python -m pytest -q -m '$(DIST_TESTS)' tests/python/test_dist.py

# As root, after `make dist`. The first run downloads a minimal Debian 12 into CACHE.
test-clean-root:
	@scripts/install_packages.sh debootstrap
	scripts/test_clean_root.sh dist $(CACHE)/debian-12

ONE_TARGET := -DHWY_COMPILE_ONLY_STATIC $(if $(filter x86_64,$(shell uname -m)),-march=haswell -maes)
test-threads: packages
	@scripts/install_packages.sh $(if $(COMPILER_PACKAGES),libclang-rt-19-dev)
	CXX=$(CXX) cmake -S . -B $(BUILD)-tsan -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=None \
	  -DCMAKE_CXX_FLAGS='-fsanitize=thread -O1 -g1 $(ONE_TARGET)' $(CMAKE_FLAGS)
	cmake --build $(BUILD)-tsan -j $(JOBS) --target threads_tests
	TSAN_OPTIONS=halt_on_error=1 $(BUILD)-tsan/tests/threads_tests --gtest_repeat=5 --gtest_brief=1

.PHONY: configure-sanitizers test-sanitizers fuzz
configure-sanitizers: packages
	@scripts/install_packages.sh $(if $(COMPILER_PACKAGES),libclang-rt-19-dev llvm-19)
	CXX=$(CXX) cmake -S . -B $(BUILD)-asan -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=None -DMILRUN_FUZZ=ON \
	  -DMILRUN_INSTALL=OFF -DCMAKE_CXX_FLAGS='-fsanitize=address,undefined -D_GLIBCXX_ASSERTIONS -O1 -g1 $(ONE_TARGET)' $(CMAKE_FLAGS)

test-sanitizers: configure-sanitizers
	cmake --build $(BUILD)-asan -j $(JOBS)
	UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1 ctest --test-dir $(BUILD)-asan -j $(JOBS) --output-on-failure

# MINUTES is the CPU time of each target, earlier runs included. TARGETS names some; by default all run.
MINUTES ?= 15
fuzz: configure configure-sanitizers $(VENV)/has-test
	@scripts/install_packages.sh $(HEIF_ENCODER)
	cmake --build $(BUILD) -j $(JOBS) --target milrun_python
	cmake --build $(BUILD)-asan -j $(JOBS) --target milrun_fuzz
	PYTHONPATH=tests/python:$(PYTHONPATH) $(VENV)/bin/python -m fuzzing $(BUILD)-asan $(TARGETS) --minutes $(MINUTES) --jobs $(JOBS)

lint: configure $(VENV)/has-lint
	@scripts/install_packages.sh $(LINT_PACKAGES)
	$(SOURCES) '*.c' '*.cpp' '*.h' | xargs clang-format-19 --dry-run --Werror
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/ruff check
	$(VENV)/bin/mypy
	$(VENV)/bin/python scripts/tidy.py --build $(BUILD) --jobs $(JOBS)

$(CACHE)/actionlint/bin/actionlint:
	@command -v micromamba >/dev/null || { echo "error: install micromamba, or set ACTIONLINT" >&2; exit 1; }
	micromamba create --quiet --yes --prefix $(abspath $(CACHE))/actionlint --channel conda-forge actionlint

ACTIONLINT ?= $(or $(shell command -v actionlint),$(CACHE)/actionlint/bin/actionlint)
lint-workflows: $(ACTIONLINT)
	$(ACTIONLINT) .github/workflows/*.yml
	sed -n '/^```yaml$$/,/^```$$/{/^```/!p}' docs/parity.md | $(ACTIONLINT) -

format: $(VENV)/has-lint
	@scripts/install_packages.sh $(LINT_PACKAGES)
	$(SOURCES) '*.c' '*.cpp' '*.h' | xargs clang-format-19 -i
	$(VENV)/bin/ruff check --select I --fix
	$(VENV)/bin/ruff format

clean:
	rm -rf $(BUILD) dist
