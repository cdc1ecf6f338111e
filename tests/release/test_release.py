"""The two promises: a release's programs keep working, and what it stored still opens."""

import json
import shutil

import numpy as np
import pytest

import helpers
from tests.release import runs, surface
from tests.support import FIXTURES, contents, main, named_tensors

RELEASE = FIXTURES / "release-da76849"
NAMES, COMMANDS, ANSWERS = (
    json.loads((RELEASE / f"{name}.json").read_bytes()) for name in ("names", "commands", "answers")
)
each_task = pytest.mark.parametrize("task", runs.TASKS)


def test_every_name_takes_the_calls_that_it_took():
    now = surface.describe_names()
    assert [name for name in NAMES if name not in now] == []
    faults = {name: surface.broken_name(old, now[name]) for name, old in NAMES.items()}
    assert {name: found for name, found in faults.items() if found} == {}


def test_every_command_takes_the_flags_that_it_took():
    now = surface.describe_commands()
    assert [name for name in COMMANDS if name not in now] == []
    faults = {name: surface.broken_command(old, now[name]) for name, old in COMMANDS.items()}
    # The released default threw away a tokenizer that suited the text. test_starts.py has the rule.
    corrected = {"train-lm": ["--start has another default"]}
    assert {name: found for name, found in faults.items() if found} == corrected


@pytest.mark.parametrize(
    ("new", "faults"),
    [
        (lambda a, b=1, d=2, *, c=None, e=3: 0, []),
        (lambda a=0, b=1, c=None: 0, []),
        (lambda b=1, a=0, *, c=None: 0, ["the order has changed"]),
        (lambda a, b=2, *, c=None: 0, ["b has another default"]),
        (lambda a, b=1: 0, ["c is gone"]),
        (lambda a, /, b=1, *, c=None: 0, ["a is passed in another way"]),
        (lambda a, b=1, *, c=None, d: 0, ["d is new and required"]),
    ],
)
def test_a_broken_signature_would_be_noticed(new, faults):
    old = surface._describe(lambda a, b=1, *, c=None: 0)
    assert surface.broken_name(old, surface._describe(new)) == faults


def test_a_broken_command_would_be_noticed():
    old = COMMANDS["convert"]
    new = old | {"--format": old["--format"] | {"choices": ["flax"], "default": "flax"}}
    new["--max-shard-size"] = old["--max-shard-size"] | {"nargs": "+"}
    new["--to"] = new.pop("--from") | {"required": True}
    assert surface.broken_command(old, new) == [
        "--from is gone",
        "--format has fewer choices",
        "--format has another default",
        "--max-shard-size has another nargs",
        "--to is now required",
    ]


@pytest.mark.parametrize("name", ANSWERS)
def test_a_released_model_gives_the_answers_that_it_gave(name):
    now, then = runs.answers(name.partition("-")[0], RELEASE / name), ANSWERS[name]
    assert (now["ids"], now["said"]) == (then["ids"], then["said"])
    np.testing.assert_allclose(now["logits"], then["logits"], atol=1e-5)


@each_task
@pytest.mark.parametrize(
    ("state", "message"),
    [("halfway", "Resuming from step 4 of 8"), ("finished", "already complete, at step 8")],
)
def test_a_released_run_ends_with_the_weights_that_it_did(task, state, message, tmp_path, capsys):
    out = shutil.copytree(RELEASE / f"{task}-{state}", tmp_path / "moved")
    (out / "model.safetensors").unlink()  # so that the weights can only come from the checkpoint
    assert main(runs.command(task, RELEASE / "inputs", out)) == 0
    assert message in capsys.readouterr().out

    finished = RELEASE / f"{task}-finished"
    ours, theirs = (named_tensors(helpers.load_model(folder)) for folder in (out, finished))
    assert ours.keys() == theirs.keys()
    for name, tensor in theirs.items():  # one step moves a weight by up to 1e-2
        np.testing.assert_allclose(ours[name], tensor, atol=2e-5 * (state == "halfway"), rtol=0)
    assert runs.answers(task, out)["ids"] == ANSWERS[f"{task}-finished"]["ids"]


@each_task
def test_opening_a_released_model_changes_nothing_in_it(task, tmp_path):
    folder = shutil.copytree(RELEASE / f"{task}-halfway", tmp_path / "model")
    helpers.load_model(folder), helpers.load_tokenizer(folder)
    assert contents(folder) == contents(RELEASE / f"{task}-halfway")
