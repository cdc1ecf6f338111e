"""The training commands, killed for real and then given again."""

import multiprocessing
import re
import runpy
import signal

import pytest

import helpers
from tests.support import PROGRAMS, TRAINING_COMMANDS, contents, main

TASKS = ["helpers.toolbox.tasks.job", "helpers.toolbox.text.answers", "helpers.toolbox.text.labels"]


def each_task(*always):
    """All tasks share the code that is tried here, so most of them count as slow."""
    slow = pytest.mark.slow
    tasks = [pytest.param(x, marks=() if x in always else slow) for x in TRAINING_COMMANDS]
    return pytest.mark.parametrize("task", tasks)


def command(task, out, *more):
    settings = ["--steps", "14", "--save-every", "3"]
    return [*TRAINING_COMMANDS[task], "--out", str(out), *settings, *more]


def killed(moment, arguments, log):
    """The exit code of a process that kills itself at `moment`, and what it printed."""
    # Each is forked from a server that has imported the course, but has never started JAX.
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload([*TASKS, "datasets", "orbax.checkpoint"])
    given = {"GIVEN": (moment, arguments, log)}
    process = processes.Process(target=runpy.run_path, args=(str(PROGRAMS / "doomed.py"), given))
    process.start()
    process.join()
    return process.exitcode, log.read_text("utf-8")


@each_task("lm")
def test_a_run_killed_again_and_again_ends_bit_for_bit_the_same(task, tmp_path):
    out, resumed_from = tmp_path / "我的 model", []
    for moment in [
        r"after step 5\.",
        r"os.rename .*orbax-checkpoint-tmp', .*state'",  # in Orbax, which is saving step 6
        r"os.rename .*\.writing', .*step-00000009",  # step 9 is written, but not yet named
        r"os.rename .*step-00000003', ",  # step 12 is saved, and step 3 is about to go
    ]:
        code, printed = killed(moment, command(task, out), tmp_path / "log")
        assert code == -signal.SIGKILL, printed
        resumed_from += re.findall(r"Resuming from step (\d+)", printed)
    # Not in this process, whose simulated devices bring more threads, which round in another way.
    code, printed = killed("never", command(task, out), tmp_path / "log")
    assert code == 0, printed
    resumed_from += re.findall(r"Resuming from step (\d+)", printed)
    assert resumed_from == ["3", "3", "6", "12"]
    assert sorted(x.name[-2:] for x in (out / "training-checkpoints").iterdir()) == [
        "09",
        "12",
        "14",
    ]

    unbroken = command(task, tmp_path / "unbroken", "--save-every", "99")
    assert killed("never", unbroken, tmp_path / "log")[0] == 0
    ours, theirs = (
        {name: x for name, x in contents(folder).items() if not re.search("checkp|tfevents", name)}
        for folder in (out, tmp_path / "unbroken")
    )
    assert ours == theirs and {"model.safetensors", "logs/history.csv", "logs/history.png"} < set(
        ours
    )
    record = (out / "training-checkpoints/step-00000014/run.json").read_text("utf-8")
    assert ('dropout": true' in record) == (task != "dpo")


@each_task("chat")
def test_other_settings_need_restart_and_ctrl_c_spares_a_finished_model(
    task, tmp_path, capsys, monkeypatch
):
    def interrupted(*more):
        with monkeypatch.context() as patch:
            press = lambda history: history.step == 3 and signal.raise_signal(signal.SIGINT)  # noqa: E731
            patch.setattr("helpers.toolbox.show.progress.progress_bar", lambda: press)
            return main(command(task, tmp_path, *more))

    assert interrupted() == 130
    helpers.load_model(tmp_path), helpers.load_tokenizer(tmp_path)
    assert "Stopped early | after step 3" in (tmp_path / "README.md").read_text("utf-8")
    (tmp_path / "README.md").write_text("My own notes.", "utf-8")  # the card decides nothing
    (tmp_path / "MODEL_CARD.md").write_text("More of them.", "utf-8")
    first = (tmp_path / "model.safetensors").read_bytes()
    assert interrupted("--restart", "--seed", "1") == 130
    assert (tmp_path / "model.safetensors").read_bytes() != first
    assert interrupted("--restart") == 130
    assert main(command(task, tmp_path, "--learning-rate", "0.02")) == 1
    assert re.search(r"learning rate was .* now 0.02.*--restart", capsys.readouterr().err)
    assert main(command(task, tmp_path)) == 0
    finished = (tmp_path / "model.safetensors").read_bytes()
    (tmp_path / "README.md").write_text("| Stopped early | is how the first try ended |", "utf-8")

    assert interrupted("--learning-rate", "0.02", "--restart") == 130
    assert (tmp_path / "model.safetensors").read_bytes() == finished
    helpers.load_model(tmp_path / "unfinished-model")
