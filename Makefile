# Each target builds its environment by itself. Choose the Python with `make run PYTHON=python3.12`.
PYTHON ?= python3
VENV ?= .venv
TPU_VENV ?= .venv-tpu
SITE_VENV ?= .venv-site
CONSTRAINTS ?=
LESSONS ?= 1 2 3 4
EDITION ?= en
IN_EDITION = $(if $(filter-out en,$(EDITION)),/$(EDITION))
BIN := $(VENV)/bin
# With UV=path/to/uv, that installs the packages in place of pip.
INSTALL = $(if $(UV),$(UV) pip install --python $(@D)/bin/python,$(@D)/bin/python -m pip install) -q
PYTEST := $(BIN)/python -m pytest -q
# Tiny models take far longer to compile than to run, so their machine code is left unoptimised.
QUICK := HF_HUB_OFFLINE=1 XLA_FLAGS="--xla_backend_optimization_level=0 $(MORE_XLA_FLAGS)"

.PHONY: help run lab fetch site dist test test-site test-laptop test-real test-install test-transformers4 bench tpu-check \
	test-bf16 test-ollama lint outputs check-python announce

help:
	@echo "make run        execute lessons 1 to 4 and train a model (SIZE=tiny for a quick try)"
	@echo "                LESSONS=10a trains one that answers questions, and LESSONS= runs them all"
	@echo "make lab        open the lessons in JupyterLab"
	@echo "                EDITION=zh-TW gives run, lab, outputs and test-laptop the Chinese lessons"
	@echo "make fetch      download every model and data set, to work offline"
	@echo "make site       render the course as web pages, in site/html"
	@echo "make dist       build the wheel and the zip that a lesson on Colab can install"
	@echo "make test       the tests and every lesson at size tiny, with no network"
	@echo "make test-laptop  every lesson and solution on the real models, against floors for their scores"
	@echo "make test-site  build the site, and test it in Chromium"
	@echo "make test-real  compare with PyTorch on real Hub models"
	@echo "make test-install  install the course as Colab would, from a wheel, a zip and git"
	@echo "make test-bf16  the solved lessons, on a CPU device that rounds every product as a TPU does"
	@echo "make test-transformers4  exchange all four formats with transformers 4 (Python 3.11)"
	@echo "make test-ollama  import saved chat models into Ollama, and compare the replies (Linux)"
	@echo "make bench      time the training against PyTorch and others (Python 3.11, 2 hours)"
	@echo "make tpu-check  compile the full-size steps for TPUs, with no TPU (Linux, 20 minutes)"
	@echo "make lint       ruff and mypy"
	@echo "make outputs    run the lessons at size laptop and store their outputs in notebooks/"

run: announce $(VENV)/installed
	@$(BIN)/python -m helpers run $(LESSONS) --edition $(EDITION) $(if $(SIZE),--size $(SIZE))
	@$(if $(filter 10 10a 10b,$(or $(LESSONS),10)),:,echo "For a model that answers DRCD's questions: make run LESSONS=10a$(if $(IN_EDITION), EDITION=$(EDITION))")

lab: $(VENV)/installed
	COURSE_OUTPUT="$${COURSE_OUTPUT:-$(CURDIR)/outputs}" $(BIN)/python -m jupyterlab \
		--LabApp.default_url=/lab/tree/notebooks$(IN_EDITION)

fetch: $(VENV)/installed
	@$(BIN)/python -m helpers fetch $(if $(SIZE),--size $(SIZE))

site: $(SITE_VENV)/installed-site
	rm -rf site
	$(SITE_VENV)/bin/python -m sphinx -M html . site -c tools/site --fail-on-warning --quiet
	@echo "Open site/html/index.html."

dist: $(VENV)/installed
	$(BIN)/python -m pip wheel -q --no-deps --wheel-dir dist .
	git archive --output dist/hub-to-tpu.zip HEAD

test: $(VENV)/installed
	$(QUICK) $(PYTEST) --nbval-lax --nbval-current-env notebooks tests \
		-m "not pytorch$(if $(ONLY), and ($(ONLY)))" \
		--ignore tests/real --ignore tests/install --ignore tests/transformers4 --ignore tests/site \
		--ignore tests/ollama

# Nothing is resumed or found already compiled, so the times are a new reader's.
test-laptop: LESSONS =
test-laptop: $(VENV)/installed
	LESSONS="$(LESSONS)" EDITION=$(EDITION) $(PYTEST) -s --noconftest tests/laptop/scores.py
	$(if $(LESSONS)$(IN_EDITION),,$(PYTEST) -s --noconftest tests/laptop/keeping.py)

test-site: site
	$(SITE_VENV)/bin/python -m pytest -q --noconftest tests/site

test-real: $(VENV)/installed-dev
	$(PYTEST) tests/real tests/*.py tests/toolbox -m pytorch

test-install: $(VENV)/installed
	$(QUICK) $(PYTEST) tests/install

test-bf16: $(VENV)/installed
	ROUNDING=$(or $(CHIPS),1) $(QUICK) $(PYTEST) tests/toolbox/course/test_lessons.py \
		-m "solved$(if $(ONLY), and ($(ONLY)))"

test-transformers4: $(VENV)/installed-dev .venv-transformers4/installed
	TRANSFORMERS4_PYTHON=.venv-transformers4/bin/python $(PYTEST) tests/transformers4

# Ollama looks for its maker's servers, so it gets a network of its own, with only the loopback.
test-ollama: $(VENV)/installed .venv-ollama/bin/ollama
	$(BIN)/python -c "import helpers; name = 'HuggingFaceTB/SmolLM2-135M-Instruct'; \
		helpers.load_model(name); helpers.load_tokenizer(name)"
	HF_HUB_OFFLINE=1 PATH="$(CURDIR)/.venv-ollama/bin:$$PATH" unshare --net --map-root-user \
		sh -c 'ip link set lo up && $(PYTEST) tests/ollama'

bench: $(VENV)/installed-dev .venv-transformers4/installed .venv-ollama/bin/ollama
	$(BIN)/python -m pip install -q -r benchmarks/speed/requirements.txt
	$(BIN)/python benchmarks/speed/main.py $(ONLY) --flax-python .venv-transformers4/bin/python \
		--ollama .venv-ollama/bin/ollama

tpu-check: $(TPU_VENV)/installed-tpu
	$(TPU_VENV)/bin/python benchmarks/tpu_check.py $(ONLY)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Nothing is resumed, or found already compiled.
outputs: LESSONS =
outputs: $(VENV)/installed$(if $(IN_EDITION),-dev)
	rm -rf outputs/lessons outputs/laptop/runs outputs/laptop/lesson-* \
		outputs/laptop/*/training-checkpoints
	COURSE_OUTPUT=outputs JAX_ENABLE_COMPILATION_CACHE=false \
		$(BIN)/python -m helpers run $(LESSONS) --edition $(EDITION) --size laptop
	cp outputs/lessons$(IN_EDITION)/*.ipynb notebooks$(IN_EDITION)/
	$(if $(IN_EDITION),$(BIN)/python -m tools.translate $(LESSONS))

announce: check-python
	@test -f $(VENV)/installed || echo "After a one-time install, lessons 1 to 4 take 15 to 30 minutes \
	on 2 CPU cores. They download DistilGPT-2, DRCD and Tang poems (about 380 MB)."

check-python:
	@$(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON)) -c \
	'import sys; sys.exit(sys.version_info < (3, 11))' || { echo "The course needs Python 3.11 or \
	later. Delete $(VENV) if it is there, and name one: make $(MAKECMDGOALS) PYTHON=python3.12"; exit 1; }

$(VENV)/installed: requirements.txt pyproject.toml $(CONSTRAINTS) | check-python
	@echo "Installing the packages into $(VENV): a few minutes, and about 2 GB on disk."
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(INSTALL) -r requirements.txt $(if $(CONSTRAINTS),-c $(CONSTRAINTS)) -e .
	$(BIN)/python -c "import course_setup; course_setup.install()"
	@touch $@

$(VENV)/installed-dev: requirements-dev.txt $(VENV)/installed
	$(BIN)/python -m pip install -q -r requirements-dev.txt
	@touch $@

# Apart from the rest: once libtpu is installed, JAX goes looking for a TPU whenever it starts.
$(TPU_VENV)/installed-tpu: requirements.txt pyproject.toml $(CONSTRAINTS)
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install -q "jax[tpu]" $(if $(CONSTRAINTS),-c $(CONSTRAINTS)) -e .
	$(@D)/bin/python -c "import course_setup; course_setup.install()"
	@touch $@

$(SITE_VENV)/installed-site: tools/site/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(INSTALL) -r $<
	@touch $@

.venv-ollama/bin/ollama:
	micromamba create -qy -p "$(CURDIR)/.venv-ollama" -c conda-forge --override-channels "ollama=0.24.*=cpu*"

.venv-transformers4/installed: tests/transformers4/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install -q -r $<
	@touch $@
