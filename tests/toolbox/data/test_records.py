"""One reader for every format and every task: the right columns, or a refusal that says why."""

import csv
import json

import datasets
import openpyxl
import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import helpers
from helpers import CourseError, read_chats, read_labelled, read_paragraphs, read_qa
from tests.support import FIXTURES, as_chat, command_parsers, main

CASES = FIXTURES / "cases"


def write(folder, form, rows):
    """As pandas, `datasets` or the standard library saves these dicts."""
    frame = pandas.DataFrame(rows)
    path = folder / f"data.{form.split()[0]}"
    if form in ("csv", "tsv"):
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, delimiter="," if form == "csv" else "\t")
            writer.writerows([rows[0], *(row.values() for row in rows)])
    elif form == "xlsx":
        frame.to_excel(path, index=False)
    elif form == "parquet":
        frame.to_parquet(path)
    elif form == "jsonl":
        path.write_text("\n".join(map(json.dumps, rows)), "utf-8")
    elif form == "json lists":
        path.write_text(json.dumps(frame.to_dict("list")), "utf-8")
    elif form.startswith("json"):
        frame.to_json(path, orient=form.split()[1])
    else:
        data = datasets.Dataset.from_list(rows)
        (data if form == "saved" else datasets.DatasetDict(train=data)).save_to_disk(path)
    return path


FORMS = ["csv", "tsv", "xlsx", "parquet", "jsonl", "saved", "splits"]
FORMS += [f"json {x}" for x in ("records", "columns", "index", "split", "table", "lists")]
texts = st.text(st.sampled_from("ab 好😀,;|\t\"'\n[{=0"), max_size=8).map(lambda text: f"x{text}y")


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=8)
@given(st.lists(st.tuples(texts, texts), min_size=1, max_size=4, unique_by=lambda pair: pair[0]))
def test_a_table_reads_back_the_same_in_every_format(tmp_path_factory, form, pairs):
    if form == "tsv":  # a cell with a tab and a line end may as well be two rows with stray quotes
        pairs = [tuple(x.replace("\t", "t") if "\n" in x else x for x in pair) for pair in pairs]

    def saved(*names):
        rows = [dict(zip(names, (a, b, a), strict=False)) for a, b in pairs]
        return write(tmp_path_factory.mktemp("table"), form, rows)

    assert read_chats(saved("prompt", "reply")) == [as_chat(*pair) for pair in pairs]
    asked = read_qa(saved("context", "question", "answer"))
    assert [(p.context, q.text, q.answer) for p in asked for q in p.questions] == [
        (a, b, a) for a, b in pairs
    ]
    assert [p.context for p in read_paragraphs(saved("text"))] == [a for a, _ in pairs]
    labelled = read_labelled(saved("text", "note", "label"), text="text", label="label")
    assert labelled[:]["text"] == [a for a, _ in pairs]


@pytest.mark.parametrize("form", [form for form in FORMS if form not in ("csv", "tsv", "xlsx")])
def test_lists_and_objects_read_the_same_in_every_format_that_has_them(tmp_path, form):
    chats = [as_chat("a", "b"), as_chat("c", "d", "e", "f")]
    assert read_chats(write(tmp_path, form, [{"messages": chat} for chat in chats])) == chats
    answers = {"text": ["b"], "answer_start": [4]}
    rows = [{"context": "a b b", "question": x, "answers": answers} for x in "xy"]
    (tmp_path / "more").mkdir()
    (paragraph,) = read_qa(write(tmp_path / "more", form, rows))
    assert [q.answers[0].start for q in paragraph.questions] == [4, 4]


@pytest.mark.parametrize(
    ("name", "options", "wanted"),
    [
        ("chat_with_an_address.csv", {"prompt": "question"}, ["When do you open?", "At ten."]),
        ("chat_two_replies.csv", {"reply": "2"}, ["When do you open?", "At ten."]),
        ("chat_with_a_paragraph.csv", {}, ["何時出發？\n渡輪在清晨出發。", "清晨"]),
        ("chat_system_message.jsonl", {}, ["Be brief.", "Hi?", "Hello."]),
        ("chat_prompt_holds_reply.jsonl", {}, ["Double the number.\n21", "The double is 42."]),
        ("chat_plural.csv", {}, ["Hi", "Yo"]),
        ("chat_input_target.csv", {}, ["Hi", "Yo"]),
        ("chat_empty_history.csv", {}, ["Hi", "Hello"]),
        ("preferences.jsonl", {"reply": "chosen"}, ["What is 0 plus 3?", "It is 3."]),
    ],
)
def test_the_first_conversation(name, options, wanted):
    assert [x["content"] for x in read_chats(CASES / name, columns=options)[0]] == wanted


@pytest.mark.parametrize(
    ("read", "name", "message"),
    [
        (read_chats, "chat_with_an_address.csv", "line 2: .* holds the prompt.*--columns prompt="),
        (read_chats, "chat_two_replies.csv", "holds the reply.*--columns reply=NAME"),
        (read_chats, "preferences.jsonl", "preference data.*reply=chosen"),
        (read_qa, "qa_hub_rows.csv", "line 2: .* as Python prints it.*Parquet"),
        (read_labelled, "several_labels.csv", "line 2: .* looks like several labels"),
    ],
)
def test_what_could_mean_two_things_is_refused(read, name, message):
    with pytest.raises(CourseError, match=message):
        read(CASES / name)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"question": "a?", "input": "b", "answer": "c"}, "holds the prompt"),
        ({"instruction": "a", "prompt": "b", "output": "c"}, "holds the prompt"),
        ({"text": "It is c.", "question": "a?", "answer": "c"}, "may be a paragraph"),
        ({"messages": as_chat("a", "b"), "context": "c"}, "a paragraph beside its messages"),
        ({"conversations": as_chat("a", "b", "c"), "chosen": {}, "rejected": {}}, "preference"),
    ],
)
def test_no_column_is_joined_or_dropped_on_a_guess(tmp_path, row, message):
    with pytest.raises(CourseError, match=message):
        read_chats(write(tmp_path, "jsonl", [row, row]))


def test_chosen_replies_follow_their_earlier_turns(tmp_path):
    *earlier, reply = whole = as_chat("a", "b", "c", "d")
    for row in (
        {"conversations": earlier, "chosen": reply},
        {"prompt": earlier, "chosen": [reply]},
        {"prompt": "c", "chosen": whole},
    ):
        path = write(tmp_path, "jsonl", [row | {"rejected": "no"}])
        assert read_chats(path, columns={"reply": "chosen"}) == [whole]


def test_replies_that_are_marked_are_not_learned(tmp_path, capsys):
    (chat,) = read_chats(CASES / "chat_loss_false.jsonl")
    assert [x["content"] for x in chat if x.get("weight") == 0] == ["Six."]
    assert [x[1]["content"] for x in read_chats(CASES / "chat_marked_bad.jsonl")] == [
        "It is 3.",
        "It is 5.",
    ]
    assert "2 conversation(s) are marked as bad" in capsys.readouterr().err
    rows = [{"messages": as_chat("a", x), "label": x == "good"} for x in ("bad", "good")]
    assert read_chats(write(tmp_path, "parquet", rows)) == [as_chat("a", "good")]


def test_a_label_that_may_or_may_not_be_a_mark_is_asked_about(tmp_path):
    path = write(tmp_path, "csv", [{"prompt": "a", "reply": "b", "label": n} for n in range(3)])
    with pytest.raises(CourseError, match="may mark bad replies"):
        read_chats(path)
    assert len(read_chats(path, columns={"label": ""})) == 3


def test_columns_without_a_header_are_given_by_number(tmp_path):
    (tmp_path / "a.csv").write_text("one,two\nthree,four", "utf-8")
    chats = read_chats(tmp_path / "a.csv", columns={"prompt": 2, "reply": 1})
    assert chats == [as_chat("two", "one"), as_chat("four", "three")]
    with pytest.raises(CourseError, match="There is no field 'replay'"):
        read_chats(tmp_path / "a.csv", columns={"replay": 1})


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("qa_formats.xlsx", ["15%", "3/1/2025", "1,200", "9:30", "$12.50"]),
        ("qa_case.csv", ["at dawn", "Anna’s"]),
        ("qa_is_impossible.csv", [""]),
        ("qa_noanswers.jsonl", [""]),
    ],
)
def test_answers_are_found_as_their_paragraph_spells_them(name, wanted):
    pairs = [(p.context, q) for p in read_qa(CASES / name) for q in p.questions]
    assert [q.answer for _, q in pairs] == wanted
    assert all(text.startswith(a.text, a.start) for text, q in pairs for a in q.answers)


def test_an_offset_in_utf16_trains_on_the_place_that_it_means(reader_tokenizer):
    (paragraph,) = read_qa(CASES / "qa_after_an_emoji.jsonl")
    windows = helpers.training_windows([paragraph], reader_tokenizer, 200)
    before = reader_tokenizer.decode(windows["input_ids"][0, : windows["starts"][0]])
    assert before.replace(" ", "").endswith("heldeachmayin")


@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_a_blank_answer_means_nothing_until_the_user_says_what(tmp_path, form):
    rows = [
        {"context": "a b", "question": f"{n}?", "answer": x} for n, x in enumerate(["", "b", ""])
    ]
    path = write(tmp_path, form, rows)
    for read in (read_qa, read_paragraphs):
        with pytest.raises(CourseError, match=r"2 question\(s\) have a blank.*--blanks skip"):
            read(path)
        assert [q.text for q in read(path, blanks="skip")[0].questions] == ["1?"]
        assert [q.answer for q in read(path, blanks="unanswerable")[0].questions] == ["", "b", ""]


def test_blank_labels_are_counted_and_can_be_skipped(tmp_path):
    rows = [{"text": f"text {n}", "label": x} for n, x in enumerate(["a", "", "b", "", ""])]
    with pytest.raises(CourseError, match=r"line 3 .* line 5, line 6: 3 in all.*--blanks skip"):
        read_labelled(write(tmp_path, "csv", rows))
    assert read_labelled(tmp_path / "data.csv", blanks="skip")[:]["text"] == ["text 0", "text 2"]


@pytest.mark.parametrize("mark", [";", "|", "、", ", "])
def test_several_labels_are_told_from_one_with_a_comma(tmp_path, mark):
    def read(*labels):
        return read_labelled(write(tmp_path, "jsonl", [{"text": "a", "label": x} for x in labels]))

    with pytest.raises(CourseError, match="several labels"):
        read("food", f"price{mark}food")
    assert len(read(f"Home{mark}Garden", f"Toys{mark}Games", "Books")) == 3


def test_a_command_says_which_columns_it_took_and_left(tmp_path, capsys):
    data = ["--data", str(CASES / "chat_with_an_address.csv"), "--out", str(tmp_path)]
    assert main(["train-chat", *data, "--model", str(tmp_path / "none")]) == 1
    assert "--columns prompt=" in capsys.readouterr().err
    main(["train-chat", *data, "--model", str(tmp_path / "none"), "--columns", "prompt=question"])
    said = capsys.readouterr().out
    assert "prompt from 2 'question'" in said and "Left out: 1 'user'" in said


def test_every_command_that_reads_data_has_the_options_that_messages_name():
    readers = [x for x in command_parsers().values() if "data" in [a.dest for a in x._actions]]
    assert len(readers) == 8
    for parser in readers:
        flags = set(parser._option_string_actions)
        assert {"--encoding", "--split", "--subset"} <= flags
        assert "--columns" in flags or {"--text", "--label"} <= flags


def test_a_folder_is_labelled_into_one_table_that_names_each_file(bert_folder, tmp_path):
    model = helpers.load_model(bert_folder, labels=2)
    folder = helpers.save_model(
        model, tmp_path / "m", tokenizer=helpers.load_tokenizer(bert_folder)
    )
    (tmp_path / "in").mkdir()
    write(tmp_path / "in", "csv", [{"text": "good film", "shop": "A"}])
    write(tmp_path / "in", "parquet", [{"id": 7, "text": "bad film"}])
    assert main(["classify", str(folder), str(tmp_path / "in"), "--out", f"{tmp_path}/a.xlsx"]) == 0
    header, *rows = openpyxl.load_workbook(tmp_path / "a.xlsx").active.values
    assert header == ("text", "shop", "file", "id", "prediction", "confidence")
    assert [row[:4] for row in rows] == [
        ("good film", "A", "data.csv", None),
        ("bad film", None, "data.parquet", 7),
    ]
