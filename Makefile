PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint examples reference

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

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
