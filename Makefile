# Each target makes the virtual environment that it needs. PYTHON chooses the interpreter.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PRECOMPILE ?= --compile-bytecode
# One more than there are cores, since many tests wait for a process or a server.
WORKERS ?= $(shell expr $$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN) + 1)
PYTEST = $(BIN)/pytest -n $(WORKERS) --dist loadfile --no-loadscope-reorder -q

# Many tests start a process, and each would compile afresh.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow lint docs soak bench scorecard mutation constraints

demo: .venv-demo/installed
	@.venv-demo/bin/safepoint demo

test: $(VENV)/installed
	$(PYTEST) -m "not slow"

# Contracts, all that needs a service, and up to a tenth of the soak. See .ci/services.
test-slow: $(VENV)/installed
	$(PYTEST) -m slow

lint: $(VENV)/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/installed
	$(BIN)/mkdocs build --strict

soak: $(VENV)/installed
	SAFEPOINT_SOAK=1 $(BIN)/pytest -q -s --timeout 0 tests/soak tests/adapters/test_fragments.py
	$(BIN)/python drivers/soak.py --api chat --api responses --api messages
	$(BIN)/python drivers/soak.py --zoo

bench: $(VENV)/installed
	$(BIN)/python -m benchmarks

scorecard: $(VENV)/installed
	$(BIN)/python drivers/scorecard.py

mutation: $(VENV)/installed
	$(BIN)/python -m scripts.mutation_invariants
	$(BIN)/uv pip install -q -p $(BIN)/python -c constraints.txt -e ".[mutation]"
	$(BIN)/python scripts/mutation.py

constraints: $(VENV)/installed
	$(BIN)/uv pip compile -q pyproject.toml --extra dev --extra dev-sdks --universal --python-version 3.11 \
		--no-header --no-annotate --no-strip-markers -o constraints.txt

.venv-demo/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install -q -c constraints.txt -e .
	@touch $@

# uv installs the many development packages in a fraction of pip's time.
$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -c constraints.txt uv
	$(BIN)/uv pip install -q $(PRECOMPILE) -p $(BIN)/python -c constraints.txt -e ".[dev,dev-sdks]"
	@touch $@
