PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOWEST ?= .venv-lowest

.PHONY: demo test lint examples reference lowest

demo: $(VENV)/installed
	$(BIN)/demur demo --force

test: $(VENV)/installed
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(PYTEST_FLAGS)

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

examples: $(VENV)/installed
	scratch=$$(mktemp -d) && cd "$$scratch" && for example in "$(CURDIR)"/examples/*.py; do \
		"$(CURDIR)/$(BIN)/python" "$$example" || exit 1; done && rm -r "$$scratch"

reference: $(VENV)/installed
	$(BIN)/python docs/write_reference.py > docs/reference.md

# The tests, on the oldest Python and the oldest release of each dependency that we claim.
lowest: $(LOWEST)/lowest.txt
	$(LOWEST)/bin/pytest $(PYTEST_FLAGS)

$(LOWEST)/lowest.txt: pyproject.toml
	python3.11 -m venv --clear $(LOWEST)
	$(LOWEST)/bin/pip install --quiet uv
	$(LOWEST)/bin/uv pip compile --quiet --python $(LOWEST) --resolution lowest-direct \
		--extra micro --extra sweep --extra tensorboard --extra verilog pyproject.toml -o $@.new
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) --compile-bytecode \
		--constraint $@.new --editable ".[dev]"
	mv $@.new $@

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
