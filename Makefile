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
	$(BIN)/python -m pytest -n 2 --dist worksteal --ignore tests/parity -m 'not slow'

# Both halves share their compiled programs and small trained models.
test-parity: .venv/.parity
	export PRETRAIN_JAX_TEST_CACHE="$$(mktemp -d)" && trap 'rm -rf "$$PRETRAIN_JAX_TEST_CACHE"' EXIT && \
		$(MAKE) test && $(BIN)/python -m pytest -n 2 --dist worksteal -m slow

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
