PYTHON ?= python3
BIN := .venv/bin
BENCH := .venv/bench/bin
# What bench-advice installs. Its jobs' user must be able to read this folder.
ADVICE ?= .venv/advice
# These may name a virtual environment with PyTorch, pandas and scikit-learn, and the folders that
# have bin/conda, bin/apptainer and Python 3.10.
PROFJOB_BENCH_VENV ?= $(ADVICE)/venv
PROFJOB_BENCH_CONDA ?= $(ADVICE)/conda
PROFJOB_BENCH_APPTAINER ?= $(ADVICE)/apptainer
PROFJOB_BENCH_PYTHON310 ?= $(ADVICE)/python310
export PROFJOB_BENCH_VENV PROFJOB_BENCH_CONDA PROFJOB_BENCH_APPTAINER PROFJOB_BENCH_PYTHON310

.PHONY: demo check test test-programs test-gpu test-vm bench bench-advice bench-python bench-sampling bench-scale bench-probes bench-kernels bench-site bench-portal bench-tuning bench-install lint clean

demo: .venv/installed
	$(BIN)/profjob demo

# The tests that need no Slurm, browser or long workload.
QUICK := tests/collectors tests/importers tests/query tests/settings tests/slurm tests/store \
	tests/text tests/test_api.py tests/test_parsers.py tests/analysis/test_findings.py \
	tests/analysis/test_comparison.py tests/analysis/test_noise.py \
	tests/analysis/test_gpu_comparison.py \
	tests/record/test_agent.py tests/record/test_sampler.py tests/record/test_secrets.py

check: .venv/installed-dev lint
	$(BIN)/pytest -q -n 2 -m 'not alone and not own_core' $(QUICK)
	$(BIN)/pytest -q -m 'alone or own_core' $(QUICK)

test: .venv/installed-dev lint
	$(if $(PYTEST_FLAGS),$(BIN)/pytest $(PYTEST_FLAGS),tests/run-all '$(MARKS)')

# Needs, beside what .ci/run installs: hpcc, PyTorch and Apptainer
test-programs: .venv/installed-dev
	PROFJOB_TEST_ALL_PROGRAMS=1 $(BIN)/pytest tests/cluster/test_real_programs.py tests/cluster/test_workflows.py tests/cluster/test_real_trials.py tests/cluster/test_pytorch.py $(PYTEST_FLAGS)

# Needs an NVIDIA card that nothing else uses, and installs PyTorch and the CuPy that suits its driver.
test-gpu: .venv/installed-dev
	@nvidia-smi --list-gpus || { echo "make test-gpu needs an NVIDIA card and nvidia-smi"; exit 1; }
	$(BIN)/python -c 'import cupy' 2>/dev/null || $(BIN)/pip install --quiet \
		"cupy-cuda$$(nvidia-smi | grep -q 'CUDA.*Version: 1[3-9]' && echo 13 || echo 12)x[ctk]>=14"
	$(BIN)/python -c 'import torch' 2>/dev/null || $(BIN)/pip install --quiet torch
	$(BIN)/pytest tests/real_gpu $(PYTEST_FLAGS)

# As root, on Debian: Slurm's real cgroup plugins, in a QEMU guest.
test-vm:
	tests/vm/run

# These time a plain install, as users have it, with the peers on the same Python.
bench: bench-install
	$(BENCH)/python benchmarks/peers.py $(BENCH_FLAGS)
	$(if $(BENCH_FLAGS),,$(BENCH)/python benchmarks/sampling.py)

bench-sampling: bench-install
	$(BENCH)/python benchmarks/sampling.py $(BENCH_FLAGS)

bench-python: bench-install
	$(BENCH)/pip install --quiet torch==2.13.0 transformers accelerate scikit-learn
	tests/with-slurm $(BENCH)/python benchmarks/python_jobs $(BENCH_FLAGS)

bench-scale: bench-install
	$(BENCH)/python benchmarks/scale.py $(BENCH_FLAGS)

bench-site: bench-install
	$(BENCH)/python benchmarks/history.py
	$(BENCH)/python benchmarks/site_costs.py
	$(BENCH)/python benchmarks/site_archive.py $(BENCH_FLAGS)

bench-portal: bench-install
	$(BENCH)/python benchmarks/portal.py $(BENCH_FLAGS)

# Needs micromamba, beside what .ci/run installs
bench-advice: | $(PROFJOB_BENCH_VENV)/bin/torchrun $(PROFJOB_BENCH_CONDA)/bin/conda $(PROFJOB_BENCH_APPTAINER)/bin/apptainer $(PROFJOB_BENCH_PYTHON310)/bin/python
	test -x $(ADVICE)/profjob/bin/pip || $(PYTHON) -m venv $(ADVICE)/profjob
	rm -rf build
	$(ADVICE)/profjob/bin/pip install --quiet .
	$(ADVICE)/profjob/bin/python benchmarks/advice $(BENCH_FLAGS)

$(ADVICE)/venv/bin/torchrun:
	$(PYTHON) -m venv $(ADVICE)/venv
	$(ADVICE)/venv/bin/pip install --quiet torch==2.13.0 pandas joblib scikit-learn

$(ADVICE)/conda/bin/conda $(ADVICE)/apptainer/bin/apptainer:
	@command -v micromamba >/dev/null || { echo "make bench-advice needs micromamba, to install $(@F)"; exit 1; }
	micromamba create -qy -p $(abspath $(ADVICE))/$(@F) -c conda-forge $(@F)

$(ADVICE)/python310/bin/python:
	micromamba create -qy -p $(abspath $(ADVICE))/python310 -c conda-forge python=3.10

bench-install: | $(BIN)/pip
	test -x $(BENCH)/pip || $(PYTHON) -m venv .venv/bench
	rm -rf build
	$(BENCH)/pip install --quiet '.[bench]'

bench-probes: bench-install
	$(BENCH)/python benchmarks/probes.py $(BENCH_FLAGS)

bench-kernels: .venv/installed
	$(BIN)/python benchmarks/kernels.py

bench-tuning: .venv/installed-dev
	$(BIN)/python benchmarks/tuning.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers 2
	$(BIN)/lint-imports
	$(BIN)/python tools/dense.py --code slurm_profile kernels benchmarks tools tests \
		--folders slurm_profile kernels templates docs benchmarks tests

clean:
	rm -rf .venv build profjob-demo *.egg-info

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "profjob needs Python 3.11 or later: try make PYTHON=python3.12"; exit 1; }
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml bin/profjob | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml bin/profjob | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch .venv/installed $@
