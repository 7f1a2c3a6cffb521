PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-docker test-kubernetes test-lowest lint test-cpu-engines

demo: .venv/installed
	$(BIN)/pytest suites/ --spec-matrix fixtures/cpu.toml $(ARGS)

# Three workers on two cores: most tests spend a part of their time waiting for a server.
test: .venv/installed
	$(BIN)/pytest tests -n 3 --dist loadfile --no-loadscope-reorder -m "not slow and not extended and not kubernetes" $(ARGS)

# The daemon's network has no way out, so what its tests need is fetched first.
test-docker: .venv/installed
	$(BIN)/python tests/docker_daemon.py
	.ci/with-docker $(BIN)/pytest tests -m docker $(ARGS)

test-kubernetes: .venv/installed
	.ci/with-kubernetes $(BIN)/pytest tests -n 4 -m kubernetes $(ARGS)

# The lowest version of each dependency that pyproject.toml allows. Some of them have no wheel for Python 3.13.
test-lowest: .venv/installed
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/lowest
	$(BIN)/uv pip install --quiet --python .venv/lowest/bin/python --resolution lowest-direct --editable .
	.venv/lowest/bin/pytest tests/runs/test_dependencies.py tests/matrix tests/prompts tests/engines tests/launch \
		-n 2 --dist loadfile -m "not engine and not docker" $(ARGS)

# Real vLLM and SGLang, built for the CPU. Slow: see tests/cpu_engines/README.md.
test-cpu-engines: export CPU_ENGINES ?= $(HOME)/.cache/specconform/cpu-engines
test-cpu-engines: .venv/installed
	$(BIN)/python tests/cpu_engines/install.py $(CPU_ENGINES)
	$(BIN)/pytest tests/cpu_engines
	$(BIN)/pytest suites/ --spec-matrix tests/cpu_engines/matrix.toml -k "identity or cold_start or acceptance or memory" $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: requirements.lock pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "specconform needs Python 3.11 or later; try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --requirement requirements.lock
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps --editable .
	touch $@
