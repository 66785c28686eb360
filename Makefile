PYTHON ?= python3
BIN := .venv/bin
INSTALL := install --quiet --no-compile
PINS := --constraint constraints/dev.txt
PYTEST := -m pytest --numprocesses 2 --dist loadfile
# They reach every dependency of a plain install, and need no Spark, dbt or browser.
CORE_TESTS := tests/alerts tests/fronts/test_command.py tests/fronts/test_server.py \
	tests/fronts/test_operating.py tests/graph/test_edges.py tests/impact/test_rules.py \
	tests/infer/test_keys.py tests/releases tests/sql/test_lineage.py tests/store/test_log.py

export PYTHON
export PATH := $(CURDIR)/.venv-node/bin:$(PATH)
# Compile each module once, when it is first used: most of what is installed never is.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: programs setup demo test lint wheel page-checks page constraints

programs:
	.ci/install-programs

setup: .venv/installed

.venv/installed: pyproject.toml constraints/dev.txt | programs
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip $(INSTALL) $(PINS) pip
	$(BIN)/python -m pip $(INSTALL) $(PINS) --editable . --group dev
	touch $@

# The demo needs only the package itself, which installs far sooner than the development tools.
$(BIN)/downriver: pyproject.toml
	$(PYTHON) -c 'import ensurepip' || .ci/install-programs
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip $(INSTALL) $(PINS) --editable .
	touch $@

demo: $(BIN)/downriver
	$(BIN)/downriver demo $(DEMO_FLAGS)

test: lint page-checks wheel $(patsubst %,.venv-%/installed,dbt other oldest lowest)
	$(BIN)/python $(PYTEST) $(if $(REPORTS),--junit-xml=$(REPORTS)/all.xml) $(PYTEST_FLAGS)
	.venv-lowest/bin/python $(PYTEST) $(if $(REPORTS),--junit-xml=$(REPORTS)/lowest.xml) $(CORE_TESTS)

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv-dbt/installed: constraints/dbt.txt | setup
	$(PYTHON) -m venv --clear --without-pip $(@D)
	$(BIN)/pip --python $(@D) $(INSTALL) --constraint $< --group dbt
	touch $@

# Watched jobs are tested without Downriver installed: on a Python with sys.monitoring, and on the
# oldest that the agent supports.
.venv-other/installed: constraints/dev.txt | setup
	python=$$(.ci/find-python 3.12 3.13 3.14) && "$$python" -m venv --clear --without-pip $(@D)
	$(BIN)/pip --python $(@D) $(INSTALL) $(PINS) --group jobs
	touch $@

# Last, since finding a Python may install one, and two installs would collide.
.venv-oldest/installed: | .venv-other/installed
	python=$$(.ci/find-python 3.9) && "$$python" -m venv --clear --without-pip $(@D)
	touch $@

# Every dependency at the lowest version that pyproject.toml allows.
.venv-lowest/installed: pyproject.toml | setup
	$(PYTHON) -m venv --clear --without-pip $(@D)
	$(BIN)/python .ci/lowest-versions > $(@D)/constraints.txt
	$(BIN)/pip --python $(@D) $(INSTALL) --constraint $(@D)/constraints.txt \
		--editable '.[apprise,postgres]' --group core-tests
	touch $@

# As a user has it: built, and installed with no extras.
wheel: setup
	rm -rf dist
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir dist .
	$(PYTHON) -m venv --clear --without-pip .venv-wheel
	$(BIN)/pip --python .venv-wheel $(INSTALL) $(PINS) dist/*.whl

.venv-node/installed: | programs
	.ci/install-node $(@D)
	touch $@

web/node_modules/.package-lock.json: web/package-lock.json | .venv-node/installed
	npm --prefix web ci --no-audit --no-fund

page-checks: web/node_modules/.package-lock.json
	npm --prefix web run lint
	npm --prefix web run typecheck

# The bundle is committed, so that installing from git needs no Node.
page: web/node_modules/.package-lock.json setup
	$(BIN)/python -m tests.page.api_types
	npm --prefix web run build

# Pins the newest versions that pyproject.toml allows.
constraints:
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet --upgrade pip
	$(BIN)/pip install --quiet --editable . --group dev
	$(BIN)/pip list --format freeze --exclude downriver > constraints/dev.txt
	$(PYTHON) -m venv --clear --without-pip .venv-dbt
	$(BIN)/pip --python .venv-dbt install --quiet --group dbt
	$(BIN)/pip --python .venv-dbt list --format freeze > constraints/dbt.txt
