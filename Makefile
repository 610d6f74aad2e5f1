# Each target sets up what it needs inside the checkout: uv in .tools, the packages in .venv.
UV ?= $(shell command -v uv || echo $(CURDIR)/.tools/bin/uv)
PYTHON ?= $(shell sh .ci/find-python)
RUN = "$(UV)" run --quiet --python "$(PYTHON)"
# uv installs no bytecode. Unless Python may keep it, every process compiles PyMC from source.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-long lint bench docs notebooks tools paths

demo: tools
	@$(RUN) --no-dev python notebooks/demo.py

# One BLAS thread for each worker, or they fight over the cores.
PYTEST = OPENBLAS_NUM_THREADS=1 $(RUN) pytest -q -n auto --maxprocesses 8 --dist worksteal \
	--durations 15

test: tools
	@$(PYTEST) -m "not long"

test-long: tools
	@$(PYTEST) -m long

lint: tools
	@$(RUN) ruff check .
	@$(RUN) ruff format --check .
	@$(RUN) mypy --strict -p linbayes
	@$(RUN) lint-imports

bench: tools
	@$(RUN) python benchmarks/run.py $(ONLY)

docs: tools
	@$(RUN) python docs/build_reference.py
	@$(RUN) python docs/build_picture.py

# One notebook downloads its table, unless the reference sets have it.
notebooks: export SLEEPSTUDY ?= $(abspath $(wildcard ../shared/reference/r/sleepstudy.csv))
notebooks: tools
	@$(RUN) jupyter execute --inplace notebooks/*.ipynb

tools:
	@test -x "$(UV)" || { python3 -m venv .tools && .tools/bin/python -m pip install -q uv; } >&2

paths: tools
	@echo 'UV="$(UV)" PYTHON="$(PYTHON)"'
