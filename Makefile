# Each target sets up what it needs in .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL ?= $(BIN)/python -m pip install --quiet --disable-pip-version-check
C_SOURCES := $(wildcard src/*.[ch] src/kernels/*.h)
CUDA_SOURCES := $(wildcard cuda/* tests/cuda/shim/*.cpp tests/cuda/shim/*.h tests/cuda/shim/*.cuh)
SANITIZED_NEEDS := $(VENV)/built $(addprefix $(VENV)/extra-,test sanitize onnx waveform)
KERNEL_TESTS := $(wildcard tests/test_*_kernels.py) $(patsubst %,tests/test_%.py,operators random_targets narrow_steps)
# Left out for time: variants that differ only in lowering, or in using one thread. ARGS='-k ""' runs them too.
KERNEL_TESTS += -k "not (portable and run_and_trace) and not (every_kernel and not 3)"
GPU_PYTHON := build/gpu/bin/python
GPU_PIP := $(GPU_PYTHON) -m pip install --quiet --disable-pip-version-check $(if $(wildcard .whl),--no-index --find-links .whl)

.PHONY: install demo test sanitize fuzz lint bench gpu gpu-wheels clean

install: $(VENV)/built

demo: $(VENV)/built
	$(BIN)/python examples/demo.py

test: $(VENV)/built $(VENV)/extra-test
	$(BIN)/python -m pytest -n auto --dist worksteal $(ARGS)

# These two need GCC on Linux, for AddressSanitizer and UBSan.
sanitize: $(SANITIZED_NEEDS)
	$(BIN)/python -m tests.sanitized pytest -q -p no:cacheprovider --capture=sys $(KERNEL_TESTS) $(ARGS)
	BITEXACT_FUZZ_GRAPHS=12 $(BIN)/python -m tests.sanitized tests.fuzz --cases 1500

fuzz: $(SANITIZED_NEEDS)
	$(BIN)/python -m tests.sanitized tests.fuzz $(ARGS)

lint: $(VENV)/built $(VENV)/extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(C_SOURCES) $(CUDA_SOURCES) $(wildcard tests/*/*.[ch])

# Saves its figures in .benchmarks/, and shows the last saved ones beside them, or those of SAVED=0001.
bench: $(VENV)/built $(VENV)/extra-test $(VENV)/extra-oracles $(VENV)/extra-bench
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest benches -q --benchmark-quiet --benchmark-autosave \
	    $(if $(wildcard .benchmarks/*/*.json),--benchmark-compare$(if $(SAVED),=$(SAVED))) $(ARGS)

# Needs a GPU, and CuPy and PyTorch in $(PYTHON). The benchmarks check their results too.
gpu: build/gpu/built
	BITEXACT_GPU=1 $(GPU_PYTHON) -m pytest tests/cuda -n auto --maxprocesses 8 $(ARGS)
	BITEXACT_GPU=1 $(GPU_PYTHON) -m pytest benches/test_cuda.py --benchmark-quiet $(ARGS)

# For a GPU machine without a network: run this elsewhere, and take .whl/ along.
gpu-wheels:
	mkdir -p .whl
	$(PYTHON) -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' | grep -v ^numpy > .whl/requirements.txt
	$(PYTHON) -m pip download --quiet --disable-pip-version-check --no-deps --dest .whl --requirement .whl/requirements.txt

clean:
	rm -rf $(VENV) build *.egg-info bitexact/backends/cpu/*.so

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/built: pyproject.toml setup.py $(C_SOURCES) bitexact/backends/cpu/_kernels.pyx | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

# An extra's packages alone, so that the kernels are not built again for each.
$(VENV)/extra-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -c 'import tomllib; print(*tomllib.load(open("$<", "rb"))["project"]["optional-dependencies"]["$*"], sep="\n")' > $@.txt
	$(INSTALL) --requirement $@.txt
	touch $@

# This environment sees the packages of $(PYTHON), even where that is itself a virtual one, and adds what is missing.
build/gpu/built: pyproject.toml setup.py $(C_SOURCES) bitexact/backends/cpu/_kernels.pyx
	$(PYTHON) -m venv --without-pip build/gpu
	$(PYTHON) -c 'import site; print(*site.getsitepackages(), site.getusersitepackages(), sep="\n")' > "$$($(GPU_PYTHON) -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/outer.pth"
	$(GPU_PIP) 'setuptools>=70.1' 'Cython>=3.0' 'numpy>=2.0' pytest pytest-benchmark pytest-xdist
	$(GPU_PIP) --no-build-isolation --editable .
	touch $@
