PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-parity lint

demo: .venv/.base
	$(BIN)/python -m pretrain_jax pretrain --config bert:demo --workdir runs/demo
	$(BIN)/python -m pretrain_jax predict --model runs/demo --top 3 \
		"Return the number [MASK] items in the list." \
		"Raise an error if the file does [MASK] exist." \
		"This method can [MASK] used to read a line."

test: .venv/.dev
	$(BIN)/python -m pytest -n 2 --dist loadfile --ignore tests/parity -m 'not slow'

test-parity: test .venv/.parity
	$(BIN)/python -m pytest -n 2 --dist loadfile tests/parity
	$(BIN)/python -m pytest -n 2 --ignore tests/parity -m slow

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/.base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.dev .venv/.parity: .venv/.%: .venv/.base
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
