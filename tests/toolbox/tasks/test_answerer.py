"""`train-qa`, and the commands that use what it saves."""

import csv
import json

import numpy as np
import pytest

import helpers
from helpers.toolbox.sizes import SIZES
from helpers.toolbox.tasks.declining import choose_threshold
from helpers.toolbox.tasks.starts import reading_bert
from tests.support import FIXTURES, main, named_tensors

TABLE = FIXTURES / "questions" / "qa_table.csv"


@pytest.fixture(scope="module")
def english(tmp_path_factory):
    """SQuAD 2's layout. The answer is the word after "the", at any place, or there is none."""
    random, words, articles = np.random.default_rng(0), ["film", "food", "service", "story"], []
    for number in range(300):
        answer, before = random.choice(words), "good " * random.integers(20)
        is_there = number % 4 > 0
        context = f"{before}{'the' if is_there else 'and'} {answer.title()} was{' bad' * 5}"
        answers = [{"text": answer.title(), "answer_start": len(before) + 4}] * is_there
        qas = [{"question": "what?", "answers": answers, "is_impossible": not is_there}]
        articles.append({"title": str(number), "paragraphs": [{"context": context, "qas": qas}]})
    path = tmp_path_factory.mktemp("english") / "squad.json"
    path.write_text(json.dumps({"data": articles}), "utf-8")
    return path


def test_it_learns_to_answer_and_to_abstain_over_several_windows(english, tmp_path, capsys):
    out, answers = str(tmp_path / "model"), tmp_path / "answers.json"
    settings = ["--max-length", "24", "--crop", "0", "--steps", "500", "--batch-size", "32"]
    assert main(["train-qa", "--data", str(english), "--out", out, *settings]) == 0
    printed = capsys.readouterr().out
    trained, held_out = helpers.split_by_article(helpers.read_qa(english))
    new = sum(p.context not in {x.context for x in trained} for p in held_out)
    assert f"Held-out questions: exact match 100.0%, F1 100.0% ({new} questions)" in printed
    assert "Never answering" in printed and "F1 100.0%" in (tmp_path / "model/README.md").read_text(
        "utf-8"
    )

    assert (
        main(["score-answers", out, str(english), "--held-out", "--predictions", str(answers)]) == 0
    )
    assert "Best span: exact match 100.0%" in capsys.readouterr().out
    rows = json.loads(answers.read_text("utf-8"))
    assert "" in {row["span"] for row in rows} and all(
        len(x["span"]) == x["end"] - x["start"] for x in rows
    )
    for paragraph, wanted in ("good the FILM was bad", "FILM\n"), ("good and film was bad", "\n"):
        assert main(["ask", out, paragraph + " bad" * 4, "what?"]) == 0
        assert capsys.readouterr().out == wanted


def test_it_learns_to_decline_from_data_in_which_every_question_has_an_answer(tmp_path, capsys):
    random = np.random.default_rng(0)
    rows = ["context,question,answer"]
    for number in range(400):
        answer = random.choice(["film", "food", "service", "story"])
        sentences = [f"the {answer} was bad.", "good " * (number % 7) + "and good.", "a bad one."]
        rows.append(f"{' '.join(random.permutation(sentences))}{' ' * number}.,what?,{answer}")
    (tmp_path / "a.csv").write_text("\n".join(rows), "utf-8")
    out = str(tmp_path / "model")
    settings = ["--crop", "24", "--steps", "300", "--batch-size", "16"]
    assert main(["train-qa", "--data", str(tmp_path / "a.csv"), "--out", out, *settings]) == 0
    printed = capsys.readouterr().out
    assert "Held-out questions: exact match 100.0%" in printed and "(100%) that are made" in printed
    assert helpers.load_model(out).config.no_answer_threshold <= 0
    for paragraph, wanted in (
        ("the food was bad. and good.", "food\n"),
        ("and good. a bad one.", "\n"),
    ):
        assert main(["ask", out, paragraph, "what?"]) == 0
        printed = capsys.readouterr()
        assert printed.out == wanted and "Confidence: " in printed.err
        assert ("holds no answer" in printed.err) == (wanted == "\n")


def test_the_threshold_is_the_highest_that_keeps_the_answers():
    question = helpers.Question("?", (helpers.Answer("right", None),))
    paragraphs = [helpers.Paragraph("Some words.", (question,))] * 101
    texts = ["wrong"] + ["right"] * 100
    assert choose_threshold(paragraphs, texts, [-9, -7, -5, -1.1] + [3] * 97) == -1.25
    assert choose_threshold(paragraphs, texts, [-9] + [3] * 100) == 0
    assert choose_threshold(paragraphs, texts, [-np.inf] * 9 + [-1] + [3] * 91) == -1


def test_frozen_layers_stay_and_a_second_run_keeps_the_head(reader_folder, tmp_path, capsys):
    first, second = (str(tmp_path / name) for name in "ab")
    command = ["train-qa", "--data", str(TABLE), "--steps", "2", "--frozen-layers"]
    assert main([*command, "1", "--out", first]) == 0
    assert "are new" in capsys.readouterr().out
    assert main([*command, "0", "--out", second, "--model", first]) == 0
    assert "are new" not in capsys.readouterr().out

    start = helpers.load_model(reader_folder, task="question-answering")
    start, one, two = map(named_tensors, (start, *map(helpers.load_model, (first, second))))
    assert {x for x in start if (start[x] != one[x]).any()} == {
        "qa_outputs.weight",
        "qa_outputs.bias",
    }
    changed = {name for name in one if (one[name] != two[name]).any()}
    assert "bert.encoder.layer.0.output.dense.weight" in changed and "embeddings" not in str(
        changed
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--max-length", "513"], "512 positions"),
        (["--crop", "129"], "128 tokens of a window"),
        (["--crop", "5"], "no room for text"),
        (["--layers", "2"], "--layers 2 is more than the 1 layers"),
        (["--frozen-layers", "2"], "1 layers that are kept"),
        (["--model", str(FIXTURES / "gpt2")], "Choose a model of the type 'bert'"),
        (["--data", str(helpers.sample_path("reviews_sample.csv"))], "no header names the columns"),
        (["--eval-data", "missing.json"], "no such file"),
    ],
)
def test_a_mistake_is_named_before_any_training(options, message, tmp_path, capsys):
    assert main(["train-qa", "--data", str(TABLE), "--out", str(tmp_path / "out"), *options]) == 1
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_one_paragraph_is_too_few_to_hold_some_out(tmp_path, capsys):
    (tmp_path / "a.csv").write_text("context,question,answer\n玉山很高,高嗎,很高\n", "utf-8")
    assert (
        main(["train-qa", "--data", str(tmp_path / "a.csv"), "--out", str(tmp_path / "out")]) == 1
    )
    assert "--eval-data" in capsys.readouterr().err


def test_the_model_follows_the_language():
    assert reading_bert(SIZES["laptop"], ["玉山很高"]).endswith("chinese")
    assert reading_bert(SIZES["full"], ["Jade Mountain (玉山) is high"]).endswith("uncased")


def test_a_table_with_no_answer_column_is_answered_into_a_sheet(reader_folder, tmp_path):
    model = helpers.load_model(reader_folder, task="question-answering")
    tokenizer, out = helpers.load_tokenizer(reader_folder), tmp_path / "answers.csv"
    folder = helpers.save_model(model, tmp_path / "model", tokenizer=tokenizer)
    (data := tmp_path / "a.csv").write_text("context,question\n玉山很高,誰？\n,=哪裡？", "utf-8")
    assert main(["score-answers", str(folder), str(data), "--predictions", str(out)]) == 0
    with out.open(encoding="utf-8-sig") as file:
        rows = [(x["context"], x["question"], x["prediction"]) for x in csv.DictReader(file)]
    first, second = helpers.answer_questions(model, tokenizer, helpers.read_qa(data))
    assert rows == [("玉山很高", "誰？", first), ("", "'=哪裡？", second)] and first
