"""`train-preferences`."""

import json
import re

import pytest

import helpers
from tests.support import main, named_tensors

WORDS = {"sun": ("hot", "wet"), "ice": ("冷", "hot and dry")}


def write(path, numbers):
    rows = [
        {"prompt": f"{number} {word}?", "chosen": chosen, "rejected": rejected}
        for number in numbers
        for word, (chosen, rejected) in WORDS.items()
    ]
    path.write_text("\n".join(map(json.dumps, rows)), "utf-8")
    return str(path)


def test_it_learns_reports_saves_both_forms_and_resumes(course, tmp_path, capsys):
    out = tmp_path / "out"
    command = ["train-preferences", "--data", write(tmp_path / "a.jsonl", range(10, 40))]
    command += ["--out", str(out)]
    scored = ["--eval-data", write(tmp_path / "b.jsonl", range(38, 43))]
    assert main([*command, *scored, "--steps", "120", "--beta", "0.2"]) == 0

    printed, notes = capsys.readouterr()
    assert "4 of the pairs to score on are trained on too" in notes
    assert re.search(r"Before training: .*reward accuracy 50.0%", printed)
    assert re.search(r"Held-out pairs: .*reward accuracy 100.0%", printed)
    card = (out / "README.md").read_text("utf-8")
    for fact in (
        "60 pairs, 6 more",
        "beta 0.2",
        "own replies to",
        "Always choosing the",
        "Plain questions of fact",
    ):
        assert fact in printed and fact in card
    assert "Held out, '4" in printed and "Held out, '4" not in card

    model = helpers.load_model(out)
    assert helpers.chat(model, helpers.load_tokenizer(out), ["41 sun?", "41 ice?"]) == ["hot", "冷"]
    base = helpers.load_model(helpers.base_chat_model(course.size))
    merged = named_tensors(helpers.merge_lora(helpers.load_adapter(base, out / "adapter")))
    assert all((merged[name] == x).all() for name, x in named_tensors(model).items())

    assert main(command) == 0 and "already complete, at step 120" in capsys.readouterr().out
    for option in ("--beta=0.5", "--sft-weight=0.5", "--narrow"):
        assert main([*command, option]) == 1
        name = option.split("=")[0]
        assert re.search(f"holds another run.*{name}", capsys.readouterr().err, re.S)


def test_a_pair_that_is_too_long_is_counted_and_never_cut(tmp_path, capsys):
    path = tmp_path / "a.jsonl"
    write(path, range(10, 15))
    with path.open("a", encoding="utf-8") as file:  # each reply would fit alone
        file.write("\n" + json.dumps({"prompt": "?", "chosen": "~" * 30, "rejected": "^" * 30}))
    command = ["train-preferences", "--data", str(path), "--out", str(tmp_path / "out")]
    assert main([*command, "--block-size", "4"]) == 1
    assert "11 of 11 pair(s) are longer than 4 tokens" in capsys.readouterr().err
    assert main([*command, "--block-size", "50", "--steps", "1"]) == 0
    printed, notes = capsys.readouterr()
    assert "1 of 11 pair(s) are longer than 50" in notes and "9 pairs, 1 more" in printed


@pytest.mark.parametrize("option", ["--beta=0", "--sft-weight=-1", "--lora-rank=0"])
def test_a_value_without_a_meaning_is_refused(option, capsys):
    with pytest.raises(SystemExit):
        main(["train-preferences", "--data", "a", "--out", "b", option])
    assert option.split("=")[0] in capsys.readouterr().err
