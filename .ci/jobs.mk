# What .ci/run runs. Compiling uses one core, so two jobs go at a time, the longest first.
# Each job's own make runs one thing at a time.
RUN = MAKEFLAGS= make --no-print-directory UV=$(UV) PYTHON=$(DEFAULT_PYTHON)
COLAB = PYTHON=$(COLAB_PYTHON) VENV=.venv-colab CONSTRAINTS=.ci/colab-tpu.txt
# On the older Python, since NumPy 2.0.2 has no wheel for 3.13.
OLD_COLAB = VENV=.venv-colab-old CONSTRAINTS=.ci/colab-tpu-old.txt
# XLA's earlier code generator compiles in less than half the time. The system's allocator would
# take a seventh of a test's time.
QUICKLY = LD_PRELOAD=$(wildcard $(CURDIR)/.venv-python3.13/lib/libmimalloc.so) $(RUN) \
	MORE_XLA_FLAGS="--xla_cpu_parallel_codegen_split_count=1 \
	--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters=true"
JOBS = colab-tests colab-lessons default-python old-colab-lessons colab-install site

.PHONY: all $(JOBS)
# Three jobs share this environment. A job that had to wait for it would lose its place in the queue.
all:
	$(RUN) $(COLAB) .venv-colab/installed
	$(MAKE) -f .ci/jobs.mk $(JOBS)

colab-tests:
	$(QUICKLY) $(COLAB) test ONLY="not lesson and not slow"

# Every lesson runs on Colab's versions, and every lesson runs solved, on a device that rounds as a
# TPU does. For most that is one run. Those that are closest to JAX run solved on the old versions.
# The solved runs are of the Chinese edition: the same code, and every translated string as well.
colab-lessons:
	$(QUICKLY) $(COLAB) test ONLY="lesson and old_jax and english and not solved"
	$(QUICKLY) $(COLAB) test-bf16 ONLY="not old_jax and not english and not slow"

colab-install:
	$(RUN) $(COLAB) test-install

old-colab-lessons:
	$(QUICKLY) $(OLD_COLAB) test-bf16 ONLY="old_jax and not english"
	$(QUICKLY) $(OLD_COLAB) test ONLY="old_jax and not lesson"

default-python:
	$(RUN) lint test-real

site: AS_ROOT = $(if $(filter 0,$(shell id -u)),,sudo)
site:
	command -v chromium || { $(AS_ROOT) apt-get update -qq && \
		$(AS_ROOT) apt-get install -qqy --no-install-recommends chromium >/dev/null; }
	$(RUN) test-site
