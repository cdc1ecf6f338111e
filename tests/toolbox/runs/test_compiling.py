"""What `import helpers` and `setup` arrange with XLA. Each needs a process of its own."""

import json
import os
import platform
import subprocess
import sys

import numpy as np
import pytest

import helpers
from tests.support import PROGRAMS

COMPILE_ONCE = """
import jax, helpers
helpers.setup()
jax.monitoring.register_event_listener(lambda event, **_: print(event))
jax.jit(lambda x: x + 1)(1)
"""


def python(*arguments, **variables):
    ours = {"XLA_FLAGS", "JAX_COMPILATION_CACHE_DIR"}
    variables = {name: x for name, x in os.environ.items() if name not in ours} | variables
    command = [sys.executable, *arguments]
    return subprocess.check_output(command, env=variables, encoding="utf-8")


@pytest.mark.old_jax
@pytest.mark.parametrize("imported", ["early", "late"])
def test_a_donated_matrix_is_not_multiplied_as_it_was_before(imported):
    products = python(PROGRAMS / "stale_weights.py", imported)
    assert list(map(float, products.split())) == pytest.approx([1, 2, 3])


def test_a_second_run_finds_its_program_compiled(tmp_path):
    variables = dict.fromkeys(("HOME", "USERPROFILE"), str(tmp_path))
    variables["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    assert "cache_hits" not in python("-c", COMPILE_ONCE, **variables)
    assert "cache_hits" in python("-c", COMPILE_ONCE, **variables)
    assert list(tmp_path.glob(".cache/hub-to-tpu/compiled/jit*"))


@pytest.mark.old_jax
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the settings are glibc's")
def test_without_simulated_devices_steps_keep_their_memory_and_their_results():
    usual, kept = (
        json.loads(python(PROGRAMS / "kept_workspace.py", how, LD_PRELOAD=""))
        for how in ("simulate", "do not")
    )
    assert (usual["devices"], kept["devices"]) == (8, 1)
    (their_losses, their_pages, _), (losses, pages, held) = (
        np.transpose(x["steps"]) for x in (usual, kept)
    )
    np.testing.assert_allclose(losses, their_losses, rtol=1e-4)
    assert np.median(np.diff(pages)) < 0.2 * np.median(np.diff(their_pages))
    # One block serves both shapes. It does not pile up, and it is given back at the end.
    assert kept["working"] > 1e8
    assert 0.5 < (held.max() - kept["after"]) / kept["working"] < 1.5


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the settings are glibc's")
@pytest.mark.parametrize("heap", ["gaps", "clutter"])
def test_an_awkward_heap_does_not_move_the_working_memory_from_its_place(heap):
    first, *later = json.loads(python(PROGRAMS / "awkward_heap.py", heap, LD_PRELOAD=""))
    assert max(later) < 0.2 * first


def test_a_command_keeps_its_programs(model, tokenizer, tmp_path):
    folder = helpers.save_model(model, tmp_path / "model", tokenizer=tokenizer)
    variables = dict.fromkeys(("HOME", "USERPROFILE"), str(tmp_path))
    said = python("-m", "helpers", "generate", folder, "The", **variables)
    assert said.startswith("The") and list(tmp_path.glob(".cache/hub-to-tpu/compiled/jit*"))
