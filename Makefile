# Each target makes its own environment, and needs only Python 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m uv pip install --quiet --compile-bytecode --python $(BIN)/python

.PHONY: demo test soak bench

demo: .venv/.core
	$(BIN)/tickplant demo

test: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(BIN)/pytest -n 3

soak: .venv/.test
	$(BIN)/pytest -m slow --timeout 0

bench: .venv/.bench .venv-peers
	$(BIN)/python -m bench $(JOBS)

.venv/.core: pyproject.toml
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv
	$(INSTALL) --editable .
	touch $@

.venv/.%: .venv/.core
	$(INSTALL) --editable '.[$*]'
	touch $@

# These peers need an older pyarrow. Without them, the table says that they are missing.
.venv-peers: .venv/.core
	-$(BIN)/python -m uv venv --quiet --allow-existing --python $(BIN)/python $@
	-$(BIN)/python -m uv pip install --quiet --python $@/bin/python csp deephaven-server
