"""What all the training commands do alike: validate, log, write a card, and fail in one line."""

import csv
import re
import signal
import subprocess
import sys
import tempfile
from multiprocessing.pool import ThreadPool

import pytest
from huggingface_hub import ModelCard

import helpers
from helpers.toolbox.folders import locked
from helpers.toolbox.show import progress
from helpers.toolbox.tasks.starts import language_of
from tests.support import TRAINING_COMMANDS, contents, full_disk_after, main

SCORES = {
    "lm": ["loss", "bits_per_character"],
    "bert": ["macro_f1", "accuracy", "loss"],
    "qa": ["f1", "exact_match"],
    "chat": ["loss", "exact_replies"],
}


def command(task, out, *more):
    settings = ["--steps", "14", "--batch-size", "7", "--learning-rate", "0.001"]
    return [*TRAINING_COMMANDS[task], "--out", str(out), *settings, *map(str, more)]


def logged(out):
    with (out / "logs/history.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("task", SCORES)
def test_a_run_validates_logs_and_keeps_its_best_model(task, tmp_path, capsys):
    assert main(command(task, tmp_path, "--patience", 9, "--evaluations", 2)) == 0
    rows, said = logged(tmp_path), capsys.readouterr().out
    names = [f"validation_{name}" for name in SCORES[task]]
    assert list(rows[0]) == ["step", "loss", "grad_norm", *names]
    assert [(row["step"], bool(row["loss"])) for row in rows] == [
        (str(n), n > 0) for n in range(15)
    ]
    assert [row["step"] for row in rows if row[names[0]]] == ["0", "7", "14"]
    assert re.findall("Validation (before training|at step \\d+)", said) == [
        "before training",
        "at step 7",
        "at step 14",
    ]

    card = ModelCard.load(tmp_path / "README.md")
    kept = rows[int(re.search(r"Kept \| the model of step (\d+)", card.text)[1])]
    found = {x.metric_type: x.metric_value for x in card.data.eval_results}
    assert found == pytest.approx(
        {x: float(kept[f"validation_{x}"]) for x in SCORES[task]}, abs=2e-4
    )
    assert {x.dataset_split for x in card.data.eval_results} == {"validation"}
    assert "Held-out" not in said and "no test score" in card.text and "Before" in card.text


def test_the_card_inherits_from_the_base_through_a_model_of_ones_own(
    bert_folder, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("COURSE_DATA", str(tmp_path))
    base = helpers.convert(bert_folder, tmp_path / "models/owner--bert")  # as `fetch` keeps it
    (base / "README.md").write_text("---\nlicense: other\nlicense_name: mine\n---\n", "utf-8")
    first, second = tmp_path / "first run", tmp_path / "second"
    assert main(command("bert", first, "--model", "owner/bert")) == 0

    assert main(command("bert", first, "--model", "owner/bert", "--steps", 20)) == 1
    said = capsys.readouterr().err
    assert f"(--model '{first}' --out NEW_FOLDER)" in said and "training data" not in said
    assert main(command("bert", second, "--model", first, "--language", "nan")) == 0
    for folder, language in ((first, "zh"), (second, "nan")):
        data = ModelCard.load(folder / "README.md").data
        assert (data.base_model, data.license, data.license_name) == ("owner/bert", "other", "mine")
        assert data.language == language and data.eval_results[0].dataset_split == "test"
    scores = [logged(first)[-1]["validation_loss"], logged(second)[0]["validation_loss"]]
    assert float(scores[0]) == pytest.approx(float(scores[1]), 1e-4)


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("這支 iPhone 很好用", "zh"),
        ("とても美味しい", "ja"),
        ("정말 맛있어요", "ko"),
        ("The soup was cold", "en"),
        ("La soupe était froide", None),
    ],
)
def test_a_language_is_named_only_if_it_is_clear(text, code):
    assert language_of([text]) == code


@pytest.mark.pytorch  # TensorBoard is installed with it
def test_tensorboard_has_each_step_once_after_a_resume(tmp_path, monkeypatch):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    with monkeypatch.context() as patch:
        press = lambda history: history.step == 9 and signal.raise_signal(signal.SIGINT)  # noqa: E731
        patch.setattr(progress, "progress_bar", lambda: press)
        assert main(command("bert", tmp_path, "--save-every", 4)) == 130
    newest = max((tmp_path / "training-checkpoints").glob("step-*"))
    newest.rename(newest.with_name("lost"))  # so that steps which were logged are taken again
    assert main(command("bert", tmp_path)) == 0

    events, rows = EventAccumulator(str(tmp_path / "logs")).Reload(), logged(tmp_path)
    for name in ("loss", "validation_accuracy"):
        wanted = [row for row in rows if row[name]]
        assert [x.step for x in events.Scalars(name)] == [int(row["step"]) for row in wanted]
        values = [float(row[name]) for row in wanted]
        assert [x.value for x in events.Scalars(name)] == pytest.approx(values, 1e-5)


def test_a_full_disk_gets_one_message_and_costs_nothing(bert_folder, tmp_path, capsys):
    arguments = command("bert", tmp_path, "--model", bert_folder, "--save-every", 99)
    assert main(arguments) == 0
    before = {name: x for name, x in contents(tmp_path).items() if "logs" not in name}

    def with_a_full_disk(*more):
        limit = "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (40_000, 40_000))"
        program = f"{limit}; import runpy; runpy.run_module('helpers')"
        done = subprocess.run(
            [sys.executable, "-B", "-W", "ignore:Error writing", "-c", program, *arguments, *more],
            capture_output=True,
            text=True,
        )
        assert done.returncode == 1 and "could not" not in done.stdout
        (message,) = [line for line in done.stderr.splitlines() if not line.startswith("Note: ")]
        return message

    message = with_a_full_disk("--restart", "--seed", "1")
    assert re.search("Cannot write to .*too large.*unchanged. This run has no checkpoint", message)
    with full_disk_after(40_000):
        assert main(arguments) == 1
    said = capsys.readouterr().err
    assert "The run is safe up to step 14" in said
    assert "class_weights" not in said  # these classes are of one size
    assert before.items() <= contents(tmp_path).items()


def _count_up(folder):
    for _ in range(40):
        with locked(folder):
            (folder / "count").write_text(str(int((folder / "count").read_text()) + 1))


def test_a_lock_keeps_others_out_and_leaves_no_file(tmp_path, monkeypatch):
    (temporary := tmp_path / "temp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    (tmp_path / "count").write_text("0")
    with ThreadPool(4) as pool:
        pool.map(_count_up, [tmp_path] * 4)
    assert (tmp_path / "count").read_text() == "160" and not list(temporary.iterdir())
