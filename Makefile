PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
# The tests keep every core busy already. Those of concurrency set their own number of workers.
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 OPENCV_FOR_THREADS_NUM=1 PYTHON_CPU_COUNT=1
# conftest.py orders the files.
PYTEST_OPTIONS := --numprocesses 2 --dist loadfile --no-loadscope-reorder
# uv installs no bytecode, so Python must cache it on first import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint pytest test-lowest bench

demo: .venv/installed
	$(BIN)/multibio demo

test:
	$(MAKE) --no-print-directory --jobs 2 lint pytest

lint: .venv/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

pytest: .venv/installed-for-tests
	$(ONE_THREAD) $(BIN)/pytest $(PYTEST_OPTIONS)

# The tests, on the lowest version of each dependency that pyproject.toml allows.
test-lowest: .venv/lowest/installed
	$(ONE_THREAD) .venv/lowest/bin/pytest $(PYTEST_OPTIONS)

.venv/lowest/installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --seed --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D) --resolution lowest-direct \
		--editable '.[dask,heic,serve,wsq]'
	$(BIN)/uv pip freeze --quiet --python $(@D) --exclude-editable > $(@D)/pins.txt
	$(BIN)/uv pip install --quiet --python $(@D) --constraints $(@D)/pins.txt --editable '.[test]'
	touch $@

# For example: make bench ARGS='--quick --markdown'
bench: .venv/installed-for-bench .venv/peers/bob/installed .venv/peers/open-iris/installed
	@$(BIN)/python -m benchmarks.speed $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(BIN)/uv: | $(BIN)/python
	$(BIN)/python -m pip install --quiet uv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-for-tests: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[test]'
	touch $@ .venv/installed

.venv/installed-for-bench: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[bench]'
	touch $@ .venv/installed

# These peers pin old libraries, so each has an environment, on an older Python. Without one, its
# jobs are skipped.
PEER_PYTHON ?= python3.11
PEER_bob := bob.measure bob.fusion.base bob.bio.base 'setuptools<82' 'scikit-learn<1.7'
PEER_open-iris := open-iris

.venv/peers/%/installed:
	-$(PEER_PYTHON) -m venv $(@D) && IRIS_ENV=SERVER $(@D)/bin/python -m pip install --quiet $(PEER_$*) && touch $@
