"""Real processes on the loopback, against one process."""

import json
import os
import re
import signal
import subprocess
import sys

import jax
import numpy as np
import psutil
import pytest

import helpers
from helpers.toolbox.runs import cluster
from tests.support import PROGRAMS, TRAINING_COMMANDS, main, named_tensors

LAUNCH = [sys.executable, "-m", "helpers", "launch", "--processes", "2", "--"]


def launched(*arguments, **variables):
    command = [*LAUNCH, *map(str, arguments)]
    return subprocess.run(
        command, env=os.environ | variables, capture_output=True, encoding="utf-8", timeout=600
    )


def training(task, out, *more):
    settings = ["--steps", "14", "--batch-size", "7", "--learning-rate", "0.001"]
    return [*TRAINING_COMMANDS[task], "--out", str(out), *settings, *more]


def assert_like_one_process(task, folder, printed, capsys, without_effect=()):
    alone = folder.with_name("alone")
    capsys.readouterr()
    assert main(training(task, alone)) == 0
    (expected,) = re.findall("Held-out .*", capsys.readouterr().out)
    (found,) = re.findall("Held-out .*", printed)
    numbers = [
        [float(x.replace(",", "")) for x in re.findall(r"\d[\d,.]*", s)] for s in (found, expected)
    ]
    assert numbers[0] == pytest.approx(numbers[1], 1e-3) and numbers[0][-1] == numbers[1][-1]
    ours, theirs = (named_tensors(helpers.load_model(x)) for x in (folder, alone))
    for name in without_effect:
        del theirs[name]
    for name, tensor in theirs.items():  # one step moves a weight by 1e-3
        np.testing.assert_allclose(ours[name], tensor, atol=2e-5, err_msg=name)


@pytest.mark.slow
def test_a_killed_process_stops_the_run_which_then_ends_as_one_process_does(tmp_path, capsys):
    command = training("bert", tmp_path / "two", "--save-every", "3")
    first = launched(PROGRAMS / "signalled.py", int(signal.SIGKILL), *command)
    assert first.returncode == 1 and "Process 1 of 2 was killed by signal 9" in first.stderr
    assert not (tmp_path / "two" / "model.safetensors").exists()

    second = launched(*command, "--strategy", "fsdp")
    assert second.returncode == 0, second.stderr
    for once in ("Resuming from step 6", "Labels:", "| 00:00<?", "Saved in"):
        assert second.stdout.count(once) == 1
    assert "Gloo" not in second.stdout
    assert_like_one_process("bert", tmp_path / "two", second.stdout, capsys)


@pytest.mark.slow
def test_two_processes_learn_to_answer_as_one_does(tmp_path, capsys):
    result = launched(*training("qa", tmp_path / "two", "--strategy", "fsdp"))
    assert result.returncode == 0, result.stderr
    # These shift every token's logit alike. Their gradient is only rounding, which Adam magnifies.
    shifts = "qa_outputs.bias", "bert.encoder.layer.0.output.LayerNorm.bias"
    assert_like_one_process("qa", tmp_path / "two", result.stdout, capsys, without_effect=shifts)


@pytest.mark.slow
def test_two_processes_replay_and_check_a_sharded_chat_model_as_one_does(tmp_path, capsys):
    result = launched(*training("chat", tmp_path / "two", "--strategy", "fsdp"))
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Plain questions of fact") == 1
    assert_like_one_process("chat", tmp_path / "two", result.stdout, capsys)


@pytest.mark.slow
def test_ctrl_c_in_one_process_stops_both_after_the_same_step(tmp_path, capsys):
    command = training("lm", tmp_path / "two")
    result = launched(
        PROGRAMS / "signalled.py", int(signal.SIGINT), *command, "--strategy", "tensor"
    )
    assert result.returncode and result.stdout.count("Stopped after step 10 of 14") == 1
    helpers.load_model(tmp_path / "two")
    assert main(command) == 0
    printed = capsys.readouterr().out
    assert "Resuming from step 10" in printed
    assert_like_one_process("lm", tmp_path / "two", printed, capsys)


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    result = launched(PROGRAMS / "reporting.py", folder, JAX_NUM_CPU_DEVICES="2")
    found = [json.loads(path.read_text("utf-8")) for path in sorted(folder.glob("*.json"))]
    assert len(found) == 2, result.stderr
    return found, result


def test_each_process_reads_only_its_share_of_a_batch(reports):
    (first, second), _ = reports
    whole = helpers.shuffled_batches({"rows": np.arange(11)}, 7)
    assert first["read"][0] == second["read"][0] == whole(0)["rows"].tolist()  # to try the loss on
    for step in range(2):  # 7 rows on 4 devices: two each, and one empty
        assert [first["read"][1 + step], second["read"][1 + step]] == [
            whole(step)["rows"][:4].tolist(),
            whole(step)["rows"][4:].tolist(),
        ]


def test_evaluation_covers_every_example_once_and_all_learn_the_result(reports):
    for report in reports[0]:
        assert report["sums"] == {"count": 11, "loss": 2**11 - 1}  # row n's loss is 2 ** n


def test_nothing_listens_beyond_the_loopback(reports):
    for report in reports[0]:
        assert {x.removeprefix("::ffff:") for x in report["listening"]} == {"127.0.0.1"}
        assert {x.removeprefix("::ffff:") for x in report["talking to"]} == {"127.0.0.1"}


def test_only_the_first_process_writes_a_model_that_both_hold(reports):
    assert [report["wrote"] for report in reports[0]] == [True, False]
    assert all(report["saved whole"] for report in reports[0])


def test_processes_that_differ_or_cannot_all_see_the_checkpoints_are_refused(reports):
    for report in reports[0]:
        assert "differ in the seed." in report["other seed"]
        assert "do not see the same checkpoints" in report["other folder"]


def test_a_checkpoint_that_is_damaged_on_one_host_is_skipped_on_all(reports):
    (first, second), _ = reports
    assert re.search("process 1 cannot read.*from step 1 ", str(first["said of the copies"]))
    assert first["resumed"] and second["resumed"] and not second["said of the copies"]


def test_the_launcher_shows_the_error_of_the_process_that_failed(reports):
    result = reports[1]
    assert result.returncode == 1
    assert re.search(
        r"Process 1 of 2 failed with exit code 1.*KeyError: 'ours'", result.stderr, re.S
    )


def test_a_call_that_only_one_process_makes_is_named_as_the_cause(tmp_path):
    result = launched(PROGRAMS / "lopsided.py", tmp_path)
    assert result.returncode == 1 and "Every process has to make the same calls" in result.stderr


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_no_process_outlives_the_launcher(number, tmp_path):
    script = tmp_path / "idle.py"
    script.write_text("import os, time; os.write(1, b'ready\\n'); time.sleep(600)", "utf-8")
    with subprocess.Popen([*LAUNCH, script], stdout=subprocess.PIPE) as launcher:
        assert [launcher.stdout.readline() for _ in range(3)][1:] == [b"ready\n"] * 2
        children = psutil.Process(launcher.pid).children()
        launcher.send_signal(number)
        assert len(children) == 2 and launcher.wait(60) == (130 if number == signal.SIGINT else -9)
        launcher.communicate(timeout=60)  # its output ends once nobody is left to write to it


@pytest.fixture
def joined(monkeypatch):
    """What `jax.distributed.initialize` would have been given. Nothing is contacted."""
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda *a, **k: calls.append((a, k)))
    monkeypatch.setattr(jax.config, "update", lambda name, value: None)
    monkeypatch.setattr(jax, "process_count", lambda: 4)
    monkeypatch.setattr(cluster, "wait_for_all", lambda: None)
    monkeypatch.setattr(cluster, "take_part", lambda work: None)
    monkeypatch.setattr(
        "helpers.toolbox.commands.launch.start_processes", lambda *a: calls.append("started here")
    )
    for name in ("SLURM_STEP_NUM_TASKS", "TPU_WORKER_HOSTNAMES", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    return calls


SLURM = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_STEP_TASKS_PER_NODE": "1(x4)"}
SLURM |= {"SLURM_NODEID": "2", "SLURM_LOCALID": "0"}
BY_SLURM = {"cluster_detection_method": "slurm", "local_device_ids": None}
BY_JAX = BY_SLURM | {"cluster_detection_method": None}
BY_HAND = {"cluster_detection_method": "deactivate", "coordinator_bind_address": None}


@pytest.mark.parametrize(
    ("variables", "flags", "expected"),
    [
        ({}, [], "started here"),
        ({"SLURM_NTASKS": "4", "TPU_WORKER_HOSTNAMES": "localhost"}, [], "started here"),
        (SLURM, ["--no-cluster"], "started here"),
        (SLURM, [], ((), BY_SLURM)),
        (
            SLURM | {"CUDA_VISIBLE_DEVICES": "2,5"},
            [],
            ((), BY_SLURM | {"local_device_ids": [0, 1]}),
        ),
        ({"TPU_WORKER_HOSTNAMES": "a,b,c,d"}, [], ((), BY_JAX)),
        ({}, ["--cluster"], ((), BY_JAX)),
        ({}, ["--coordinator", "a:1", "--process-id", "3"], (("a:1", 4, 3), BY_HAND)),
    ],
)
def test_on_a_cluster_the_command_is_one_process(joined, monkeypatch, variables, flags, expected):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert main(["launch", "--processes", "4", *flags, "--", "env"]) == 0
    assert joined == [expected]


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ([], "After --, give train-lm"),
        (["--", "launch"], "After --, give train-lm"),
        (["--", *training("lm", "out", "--strategy", "pmap")], "strategy data, not pmap"),
        (["--", "absent.py"], "no script absent.py"),
        (["--process-id", "0", "--", "env"], "go together"),
        (["--coordinator", "a:1", "--process-id", "2", "--", "env"], "from 0 to 1"),
        (["--cluster", "--", "env"], "--processes is 2, but 4 have joined"),
    ],
)
def test_a_mistake_is_named_and_starts_nothing(joined, capsys, arguments, reason):
    assert main(["launch", "--processes", "2", *arguments]) == 1
    assert reason in capsys.readouterr().err and "started here" not in joined
