# `make run` and `make test` set up all that they need. Python 3.11 to 3.14 must be on the PATH.
PYTHON ?= python3
HOST ?= 127.0.0.1
PORT ?= 8000
VENV ?= .venv
BIN := $(VENV)/bin
SERVED := $(BIN)/python -m benchmarks.servers
ACCEPTANCE ?= ../shared/acceptance
DATA ?= ../shared/data
PEERS ?= .venv-peers

.PHONY: run test checked-test s3-test browser-test chromium screenshot lint spec pins fuzz acceptance wheel wheel-test image load peaks bench experiment

run: $(VENV)/.run
	exec $(BIN)/mixserve serve --host $(HOST) --port $(PORT)

test: $(VENV)/.dev
	$(BIN)/pytest -q

# The core with bounds checks, at the vector width that this CPU does not use.
checked-test: $(VENV)/.dev
	MIXSERVE_KERNEL_CHECKS=1 MIXSERVE_KERNEL_LANES=$$($(BIN)/python -c 'from mixserve.core.compile.target import LANES; print(12 - LANES)') \
		$(BIN)/pytest -q --capture=sys tests/core --ignore tests/core/test_library.py --ignore tests/core/test_time_limit.py

# Data sets through s3fs, against a mock. It needs an older python-dateutil than the pinned one, so it has a folder of its own.
s3-test: $(VENV)/.dev
	$(BIN)/pip install --quiet --upgrade --target .venv-s3 "s3fs==$$(sed -n 's/^fsspec==//p' requirements.txt)"
	PYTHONPATH=.venv-s3 $(BIN)/pytest -q tests/backends/test_stores.py

# The web page, in a real browser. SCREENSHOTS=folder keeps a picture of each state.
browser-test: chromium
	$(BIN)/pytest -q -m browser tests/web

# Rewrites the README's picture of the page.
screenshot: chromium
	$(BIN)/python -m tests.web.browser docs/images/page.png

# The one on the PATH; or else Debian's, for root; or else Playwright's own.
chromium: $(VENV)/.dev
	command -v chromium || command -v chromium-browser || command -v google-chrome || \
		if [ "$$(id -u)" = 0 ] && command -v apt-get; then \
			apt-get update -qq && apt-get install -qq --no-install-recommends chromium fonts-dejavu-core; \
		else $(BIN)/playwright install chromium; fi

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Rewrites the committed OpenAPI document.
spec: $(VENV)/.run
	$(BIN)/python -m mixserve.api > openapi/openapi.json

# Schemathesis against a real server, set up by schemathesis.toml.
fuzz: $(VENV)/.dev
	MIXSERVE_MAX_TIME_LIMIT=1 MIXSERVE_MAX_RUN_TIME=3 MIXSERVE_MAX_DRAWS=100000 \
		$(SERVED) sh -c '$(BIN)/schemathesis run openapi/openapi.json --url "$$MIXSERVE_URL"'

# A black-box suite kept outside the project, against a real server.
acceptance: $(VENV)/.dev
	$(SERVED) $(BIN)/pytest -q -p no:cacheprovider $(ACCEPTANCE)

# Ten minutes at four times capacity.
load: $(VENV)/.dev
	$(BIN)/python -m benchmarks.load

peaks: $(VENV)/.dev
	$(BIN)/python -m benchmarks.peaks

# The tables of docs/performance.md, in about an hour. Public sets are read from DATA, if they are there.
# Settings that pin the BLAS to an older CPU would slow the peers.
bench: $(VENV)/.dev $(PEERS)/.done
	unset OPENBLAS_CORETYPE OPENBLAS_L2_SIZE; set -e; \
		$(BIN)/python -m benchmarks.passes $(PEERS)/bin/python; \
		$(BIN)/python -m benchmarks.columns $(PEERS)/bin/python; \
		$(BIN)/python -m benchmarks.questions $(PEERS)/bin/python; \
		$(BIN)/python -m benchmarks.search --data $(DATA); \
		$(BIN)/python -m benchmarks.real_tables $(DATA)/classes; \
		for name in first_guess service families scaling interfaces features formats dataset dirty; do $(BIN)/python -m benchmarks.$$name; done

# The tables and figures of docs/reference-experiment.md.
experiment: $(VENV)/.run
	$(BIN)/python -m benchmarks.reference_experiment

wheel: $(BIN)/pip
	rm -rf dist
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir dist .

# Installs the wheel, and then the last commit, into an empty environment, and fits through each.
wheel-test: wheel
	PYTHON=$(PYTHON) deploy/check-install.sh dist/*.whl "mixserve @ git+file://localhost$(CURDIR)"

# Builds the image with Docker or else Buildah, starts it read-only, and fits through it.
image:
	deploy/check-image.sh

# Moves every pin to the newest version that pyproject.toml allows.
pins:
	$(PYTHON) -m venv --clear .venv-pins
	.venv-pins/bin/pip install --quiet --editable '.[dev]'
	(head -n 1 requirements.txt; .venv-pins/bin/pip freeze --exclude-editable) > .venv-pins/pins
	mv .venv-pins/pins requirements.txt
	rm -rf .venv-pins

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "mixserve needs Python 3.11 or later: set PYTHON")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run: pyproject.toml requirements.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint requirements.txt --editable .
	@touch $@

$(VENV)/.dev: pyproject.toml requirements.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint requirements.txt --editable '.[dev]'
	@touch $@ $(VENV)/.run

$(PEERS)/.done: benchmarks/peers.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet --requirement $<
	@touch $@
