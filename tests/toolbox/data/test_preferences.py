"""Reading preferences: every layout gives the same pair, and a doubtful one is never guessed."""

import csv
import json

import pytest

from helpers import CourseError, read_chats, read_preferences
from tests.support import FIXTURES, as_chat

ASKED = as_chat("Is it cold?")
EARLIER = as_chat("Hi", "Hello.", "Is it cold?")
SYSTEM = [{"role": "system", "content": "Be kind."}]
TEXTS = {"chosen": "It is.", "rejected": "It may be."}
REPLIES = {side: [{"role": "assistant", "content": text}] for side, text in TEXTS.items()}
TRANSCRIPT = "\n\nHuman: Hi\n\nAssistant: Hello.\n\nHuman: Is it cold?\n\nAssistant:"


def after(start):
    ends = TEXTS if isinstance(start, str) else REPLIES
    return {side: start + end for side, end in ends.items()}


def as_sharegpt(chat):
    names = {"user": "human", "assistant": "gpt"}
    return [{"from": names[x["role"]], "value": x["content"]} for x in chat]


LAYOUTS = {
    "TRL, texts": ({"prompt": "Is it cold?", **TEXTS}, ASKED),
    "TRL, messages": ({"prompt": SYSTEM + EARLIER, **REPLIES}, SYSTEM + EARLIER),
    "TRL, messages and texts": ({"prompt": EARLIER, **TEXTS}, EARLIER),
    "TRL, messages with the prompt inside": (after(EARLIER), EARLIER),
    "TRL, texts with the prompt inside": (after("Is it cold? "), ASKED),
    "a prompt that ends with its line": (after("Is it cold?\n"), ASKED),
    "a Chinese prompt inside": (after("冷嗎？"), as_chat("冷嗎？")),
    "a system message only in the prompt": (
        {"prompt": SYSTEM + ASKED, **after(ASKED)},
        SYSTEM + ASKED,
    ),
    "UltraFeedback": (
        {"prompt": "Is it cold?", **after(ASKED), "messages": after(ASKED)["chosen"], "id": "a1"},
        ASKED,
    ),
    "Anthropic": (after(TRANSCRIPT + " "), EARLIER),
    "Anthropic, split": ({"prompt": TRANSCRIPT, **after(" ")}, EARLIER),
    "ShareGPT": (
        {"conversations": as_sharegpt(EARLIER)} | {x: as_sharegpt(REPLIES[x])[0] for x in TEXTS},
        EARLIER,
    ),
    "Alpaca": (
        {"instruction": "Say.", "input": "Cold?", "history": [["Hi", "Hello."]], **TEXTS},
        as_chat("Hi", "Hello.", "Say.\nCold?"),
    ),
    "Orca": ({"system": "Be kind.", "question": "Is it cold?", **TEXTS}, SYSTEM + ASKED),
    "longer names": (
        {"question": "Is it cold?", "response_chosen": "It is.", "Rejected Reply": "It may be."},
        ASKED,
    ),
    "Chinese names": ({"問題": "Is it cold?", "較好的回答": "It is.", "較差": "It may be."}, ASKED),
}


def written(folder, rows, suffix="jsonl"):
    path = folder / f"pairs.{suffix}"
    with path.open("w", encoding="utf-8", newline="") as file:
        if suffix == "jsonl":
            file.write("\n".join(map(json.dumps, rows)))
        else:
            cells = [[x if isinstance(x, str) else json.dumps(x) for x in r.values()] for r in rows]
            csv.writer(file).writerows([list(rows[0]), *cells])
    return path


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
@pytest.mark.parametrize(("row", "prompt"), LAYOUTS.values(), ids=LAYOUTS)
def test_every_layout_gives_the_same_pair(row, prompt, suffix, tmp_path, capsys):
    assert read_preferences(written(tmp_path, [row], suffix)) == [(prompt, "It is.", "It may be.")]
    said = capsys.readouterr().err
    is_inside = row.keys() == TEXTS.keys()
    assert said.count("Note") == said.count("two sides begin with") == is_inside


@pytest.mark.parametrize(("row", "_"), LAYOUTS.values(), ids=LAYOUTS)
def test_reading_them_as_chats_names_the_command(row, _, tmp_path):
    with pytest.raises(CourseError, match=r"preference data.*train-preferences"):
        read_chats(written(tmp_path, [row]))


def test_a_sheet_may_hold_the_messages_of_a_chat_too(tmp_path):
    path = written(tmp_path, [{"prompt": EARLIER, "completion": REPLIES["chosen"]}], "csv")
    assert read_chats(path) == [EARLIER + REPLIES["chosen"]]


def test_the_file_that_train_chat_refuses_is_read():
    first = read_preferences(FIXTURES / "cases/preferences.jsonl")[0]
    assert first == (as_chat("What is 0 plus 3?"), "It is 3.", "No idea, go away.")


def test_a_few_shared_words_are_the_prompt_only_if_the_user_says_so(tmp_path):
    path = written(tmp_path, [{"chosen": "The sky is blue.", "rejected": "The sky is black."}])
    with pytest.raises(CourseError, match=r"begin with 'The sky is '.*--columns prompt=$"):
        read_preferences(path)
    pairs = read_preferences(path, columns={"prompt": ""})
    assert pairs == [(as_chat("The sky is"), "blue.", "black.")]


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_replies_may_be_json_or_numbers(suffix, tmp_path):
    rows = [
        {"prompt": "As JSON?", "chosen": '{"value": 1}', "rejected": "['a', 1]"},
        {"prompt": "3 - 3?", "chosen": 0, "rejected": 7},
    ]
    pairs = read_preferences(written(tmp_path, rows, suffix))
    assert [pair[1:] for pair in pairs] == [('{"value": 1}', "['a', 1]"), ("0", "7")]


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ({"prompt": "", **TEXTS}, "blank prompt or reply"),
        ({"prompt": "Hi", "chosen": "Hello.", "rejected": " "}, "blank prompt or reply"),
        ({"prompt": "Hi", "chosen": "Hello.", "rejected": "Hello."}, "same reply twice"),
        ({"chosen": as_chat("a", "b"), "rejected": as_chat("c", "d")}, "differ before"),
        ({"chosen": as_chat("a", "b", "c"), "rejected": as_chat("a", "b", "d")}, "do not end"),
        ({"messages": ASKED, "chosen": "Yes.", "rejected": "Yes. "}, "same reply twice"),
        ({"prompt": SYSTEM, **REPLIES}, "have no prompt"),
    ],
)
def test_a_pair_that_teaches_nothing_is_counted_with_its_place(row, reason, tmp_path, capsys):
    assert len(read_preferences(written(tmp_path, [{"prompt": "Cold?", **TEXTS}, row]))) == 1
    said = capsys.readouterr().err
    assert "1 pair(s)" in said and reason in said and "line 2" in said


def test_messages_that_go_on_from_the_prompt_keep_it(tmp_path):
    rest = {side: EARLIER[1:] + reply for side, reply in REPLIES.items()}
    (pair,) = read_preferences(written(tmp_path, [{"prompt": EARLIER[:1], **rest}]))
    assert pair.prompt == EARLIER


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"review": "Is it cold?", **TEXTS}, "no column is named as a prompt.*prompt=NAME"),
        ({"dialogue": ASKED, **TEXTS}, "no column is named as a prompt"),
        ({"chosen": "Yes.", "rejected": "You?"}, "row 1 has no prompt"),
        ({"messages": as_chat("Cold?", "Very."), **TEXTS}, "end with a reply already"),
        ({"prompt": "Cold?", "a": "Yes.", "b": "No."}, "chosen=NAME rejected=NAME"),
        ({"prompt": "Cold?", "chosen": "Yes.", "rejected": "Yes."}, "no whole pair"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_way_on(row, message, tmp_path):
    with pytest.raises(CourseError, match=message):
        read_preferences(written(tmp_path, [row]))


def test_columns_settle_it(tmp_path):
    path = written(tmp_path, [{"review": "Cold?", "a": "Yes.", "b": "No."}], "csv")
    columns = {"prompt": "review", "chosen": "b", "rejected": "a"}
    assert read_preferences(path, columns=columns) == [(as_chat("Cold?"), "No.", "Yes.")]
