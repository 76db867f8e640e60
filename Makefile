PYTHON ?= python3
UV ?= .tools/uv
# Most tests wait on servers, so more workers than cores pays.
WORKERS ?= 3
BIN := .venv/bin
# The tests start Python hundreds of times, and each would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: bench bench-verdicts demo sandbox soak test test-judge lint generate format setup

demo: setup
	@$(BIN)/agentrollout demo

sandbox: setup
	@$(BIN)/agentrollout sandbox

test: lint
	@scripts/kubelet_packages.sh
	$(BIN)/pytest --numprocesses $(WORKERS) --dist loadfile --no-loadscope-reorder

# Fetches llama.cpp and a small model once. Prints the judge's calibration.
test-judge: setup
	REAL_JUDGE=1 $(BIN)/pytest tests/evals/test_real_judge.py --timeout 1800 --capture no

# SEED=n chooses other moments for the faults. Each worker runs a sandbox, which mostly waits.
soak: setup
	HISTORIES=2000 SEED=$(SEED) $(BIN)/pytest tests/operator/test_any_history.py
	SOAK=1 SEED=$(SEED) $(BIN)/pytest tests/faults --numprocesses 4 --dist worksteal --timeout 900
	SOAK=1 $(BIN)/pytest tests/e2e tests/cli -m soak
	@scripts/kubelet_packages.sh
	SOAK=1 $(BIN)/pytest tests/kubelet

# Markdown. Each of these also runs alone, and has a --help.
BENCHMARKS ?= router rollback sdk fleet stores pairs plugin evals smoke proxy
bench: setup
	@set -e; for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name; echo; done

# RUNS=dir also resamples the records there. With ARGS (try --help), the manual's plot is left alone.
bench-verdicts: setup
	@$(BIN)/python -m benchmarks.verdicts $(if $(RUNS),--recorded "$(RUNS)") \
		$(or $(ARGS),--plot docs/images/verdicts.svg)
	$(if $(ARGS),,@$(BIN)/python benchmarks/validators.py)
	$(if $(ARGS),,@$(BIN)/python -m benchmarks.rules)

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/generate.py --check

generate: setup
	$(BIN)/python scripts/generate.py

format: setup
	$(BIN)/ruff check --fix
	$(BIN)/ruff format

setup: $(filter .tools/uv,$(UV))
	@$(UV) sync --locked --quiet --python $(PYTHON)

.tools/uv:
	@$(PYTHON) scripts/fetch_uv.py $@
