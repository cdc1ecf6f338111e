"""Asking documents: passages and their places, the search, and the two commands."""

import csv
import json
import math
import re
from collections import Counter

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import helpers
from helpers import CourseError, ask_documents, read_documents
from helpers.toolbox.commands import answering
from helpers.toolbox.data import passages
from helpers.toolbox.text.documents import LEAST_COVERAGE
from tests.support import main, pointing_at_brackets

FILES = {
    "README.md": "# Mill\n\n## Wheel\n\nIt is **old**. The wheel\nturns [at](http://x.y) (dawn).\n",
    "test/notes.txt": "玉山很高。\n\n\n阿里山以日出聞名。茶園位於(山腰)。\n",
    "prices.csv": "Item,Price\nkettle,(40 coins)\nladder,(75 coins)\n",
    "empty.txt": "\n",
}
ANSWERS = {
    "When does the mill's wheel turn?": ("(dawn)", "README.md", "line 5"),
    "茶園位於哪裡？": ("(山腰)", "notes.txt", "line 4"),
    "What is the price of ladders?": ("(75 coins)", "prices.csv", "line 3"),
    "Who painted the harbour's wheel?": ("", "", ""),  # too little of it is in any passage
    "？": ("", "", ""),
}


@pytest.fixture(scope="module")
def reader(reader_folder, reader_tokenizer):
    return pointing_at_brackets(reader_folder, reader_tokenizer, may_abstain=True), reader_tokenizer


@pytest.fixture
def folder(tmp_path, reader, monkeypatch):
    monkeypatch.setattr(answering, "load_both", lambda _: reader)
    (tmp_path / "docs/test").mkdir(parents=True)
    for name, text in FILES.items():
        (tmp_path / "docs" / name).write_text(text, "utf-8")
    return tmp_path / "docs"


def sentences_in(path):
    return [(x.text.strip(), x.place) for p in read_documents(path).passages for x in p.sentences]


def test_an_answer_comes_with_its_file_place_and_sentence(reader, folder):
    found = ask_documents(*reader, folder, list(ANSWERS))
    assert [(x.text, re.split(r"[/\\]", x.source)[-1], x.place) for x in found] == [
        *ANSWERS.values()
    ]
    assert found[0].sentence == "The wheel turns at (dawn)."
    assert found[1].sentence == "茶園位於(山腰)。" and found[1].start == 4


def test_the_reader_declines_a_passage_that_lacks_the_fact(reader, tmp_path):
    (tmp_path / "a.txt").write_text("玉山很高。", "utf-8")
    documents = read_documents(tmp_path)
    assert documents.search("玉山很高嗎？")[0].coverage == 1
    assert ask_documents(*reader, documents, "玉山很高嗎？").text == ""


def test_another_year_is_no_answer_unless_the_file_is_named_for_it(reader, tmp_path):
    text = "Sales of kettles rose to (40), from 30 in 2020."
    for name, wanted in ("report.txt", ""), ("report 2021.txt", "(40)"):
        (tmp_path / name).write_text(text, "utf-8")
        assert ask_documents(*reader, tmp_path / name, "Kettle sales in 2021?").text == wanted
    assert helpers.ask(*reader, text, "Kettle sales in 2021?") == ""


def test_scores_are_bm25s_formula(tmp_path):
    texts = ["red fox red", "blue fox sky moon star", "green frog", "red sky"]
    (tmp_path / "a.json").write_text(json.dumps(texts), "utf-8")
    mean = sum(len(text.split()) for text in texts) / len(texts)

    def score(text):
        total = 0
        for term in "red", "fox":
            n = sum(term in other.split() for other in texts)
            f = Counter(text.split())[term]
            damping = 1.5 * (0.25 + 0.75 * len(text.split()) / mean)
            total += math.log(1 + (len(texts) - n + 0.5) / (n + 0.5)) * f / (f + damping)
        return total

    found = read_documents(tmp_path).search("Which are the ＲＥＤ foxes?", k=4)
    assert {x.passage.text: x.score for x in found} == pytest.approx(
        {text: score(text) for text in texts if score(text)}
    )
    assert [x.coverage for x in found] == pytest.approx([1, 0.5, 0.5])


@pytest.mark.parametrize("files", [1, 5, 24])
def test_coverage_tells_a_missing_article_in_a_folder_of_any_size(sample, files, tmp_path):
    titles = list(dict.fromkeys(paragraph.title for paragraph in sample))
    present = [p for p in sample if p.title in titles[: min(files, 18)]]
    (tmp_path / "a.txt").write_text("\n\n".join(p.context for p in present), "utf-8")
    documents = read_documents(tmp_path)

    def passing(paragraphs):
        best = [documents.search(q.text, 1) for p in paragraphs for q in p.questions]
        return sum(bool(x) and x[0].coverage >= LEAST_COVERAGE for x in best) / len(best)

    assert passing(present) > 0.85 and passing([p for p in sample if p.title in titles[18:]]) < 0.15


PIECES = ["word", "Dr. Lin", "3.5", "山" * 90, "x" * 900, ". ", "。", "，", " ", "\n", "\n\n", "?"]


@given(st.lists(st.sampled_from(PIECES), max_size=60))
def test_no_character_is_lost_and_each_sentence_is_at_its_line(tmp_path_factory, pieces):
    text = "start " + "".join(pieces)
    path = tmp_path_factory.getbasetemp() / "property.txt"
    path.write_text(text, "utf-8")
    found = read_documents(path).passages
    assert all(len(passage.text.encode()) <= 2500 for passage in found)
    lines = [n for n, line in enumerate(text.split("\n"), 1) for _ in "".join(line.split())]
    seen = ""
    # A passage may repeat the very sentence that ended the one before it.
    for sentence in {id(x): x for passage in found for x in passage.sentences}.values():
        assert sentence.place == f"line {lines[len(seen)]}"
        seen += "".join(sentence.text.split())
    assert seen == "".join(text.split())


def test_a_wrapped_sentence_is_whole():
    found = sentences_in(helpers.sample_path("documents_en/care.txt"))
    assert ("A full charge takes five hours.", "line 7") in found


def test_markdown_reads_as_its_page_does(tmp_path):
    lines = [
        "# 書",
        "## 甲",
        "燈塔建於",
        "北端。",
        "",
        "```",
        "# code",
        "```",
        "## 乙",
        "- Ask Dr. Lin.",
    ]
    lines += ["", "| Item | Price |", "|---|---|", "| pot | 3 |"]
    (tmp_path / "a.md").write_text("\n".join(lines), "utf-8")
    assert [passage.title for passage in read_documents(tmp_path).passages] == ["書\n甲", "書\n乙"]
    assert sentences_in(tmp_path)[2:] == [
        ("燈塔建於北端。", "line 3"),
        ("# code", "line 7"),
        ("乙", "line 9"),
        ("Ask Dr. Lin.", "line 10"),
        ("Item: pot; Price: 3", "line 14"),
    ]


def test_every_sheet_and_every_cell_of_a_workbook_is_read(tmp_path):
    book = openpyxl.Workbook()
    book.active.title = "Notes"
    book.active.append(["Closed on Mondays."])
    stock = book.create_sheet("Stock")
    for row in ["Spring list"], ["Title", "Count"], ["pot", 3], ["pan", 4]:
        stock.append(row)
    book.create_sheet("Blank")
    book.save(tmp_path / "a.xlsx")
    assert sentences_in(tmp_path) == [
        ("Closed on Mondays.", "sheet Notes, row 1"),
        ("Spring list", "sheet Stock, row 1"),
        ("Title: pot; Count: 3", "sheet Stock, row 3"),
        ("Title: pan; Count: 4", "sheet Stock, row 4"),
    ]
    assert read_documents(tmp_path).passages[-1].title == "Spring list pan"


@pytest.mark.parametrize(
    "edition, places",
    [
        ("en", ["line 2", "row 1, paragraphs[1]", "sheet line 9, row 2", "line 3"]),
        ("zh-TW", ["第 2 行", "第 1 列, paragraphs[1]", "工作表「line 9」第 2 列", "第 3 行"]),
    ],
)
def test_a_place_in_any_kind_of_file_is_in_the_editions_language(
    tmp_path, request, edition, places
):
    request.addfinalizer(lambda: helpers.setup(edition="en"))
    helpers.setup(edition=edition)
    (tmp_path / "a.csv").write_text("Title,Count\npot,3\n", "utf-8")
    paragraphs = [{"context": x, "qas": [{"question": "What?"}]} for x in ("A lid.", "A pot.")]
    (tmp_path / "b.json").write_text(json.dumps({"data": [{"paragraphs": paragraphs}]}), "utf-8")
    book = openpyxl.Workbook()
    book.active.title = "line 9"  # the user's own words stay as they are
    for row in ["Title", "Count"], ["pot", 4]:
        book.active.append(row)
    book.save(tmp_path / "c.xlsx")
    (tmp_path / "d.txt").write_text("A lid.\n\nA red pot.\n", "utf-8")
    assert [place for text, place in sentences_in(tmp_path) if "pot" in text] == places


def test_a_table_without_a_header_keeps_its_first_row(tmp_path):
    (tmp_path / "a.csv").write_text("pot,3\npan,4\n", "utf-8")
    assert sentences_in(tmp_path) == [("pot; 3", "line 1"), ("pan; 4", "line 2")]


def test_of_questions_with_paragraphs_only_the_paragraphs_are_searched(sample):
    found = read_documents(helpers.sample_path("qa_sample.json")).passages
    assert [(x.title, x.text) for x in found] == [(x.title, x.context) for x in sample]


def test_documents_past_the_limit_or_without_text_are_refused(folder, monkeypatch):
    with pytest.raises(CourseError, match="no text in"):
        read_documents(folder / "empty.txt")
    monkeypatch.setattr(passages, "MAX_DOCUMENT_BYTES", 100)
    with pytest.raises(CourseError, match="the limit is 100"):
        read_documents(folder)


def test_ask_prints_the_source_or_that_there_is_none(folder, capsys):
    assert main(["ask", "model", "茶園位於哪裡？", "--documents", str(folder)]) == 0
    printed = capsys.readouterr()
    assert re.fullmatch(
        r"\(山腰\) \(confidence 100%\)\n.*notes.txt, line 4: 茶園.*。\n", printed.out
    )
    assert "empty.txt" in printed.err and "decline" not in printed.err
    assert main(["ask", "model", "Who is the king?", "--documents", str(folder)]) == 0
    assert capsys.readouterr().out == "The documents hold no answer.\n"
    for arguments in ["why?"], ["text", "why?", "--documents", str(folder)], [str(folder), "why?"]:
        assert main(["ask", "model", *arguments]) == 1
        assert "--documents" in capsys.readouterr().err


def test_a_model_that_cannot_decline_says_so(reader_folder, reader, folder, monkeypatch, capsys):
    model = pointing_at_brackets(reader_folder, reader[1])
    monkeypatch.setattr(answering, "load_both", lambda _: (model, reader[1]))
    for arguments in ["玉山很高。", "誰？"], ["玉山", "--documents", str(folder)]:
        assert main(["ask", "model", *arguments]) == 0
        printed = capsys.readouterr()
        assert "learned to decline" in printed.err and "onfidence" in printed.out + printed.err


@pytest.mark.parametrize("name", ["answers.json", "answers.csv"])
def test_a_file_of_questions_alone_is_answered_in_its_order(folder, name, tmp_path):
    questions = [*ANSWERS, "茶園位於哪裡？"]
    (folder / "questions.csv").write_text("\n".join(["question", *questions]), "utf-8")
    out = tmp_path / name
    arguments = [str(folder / "questions.csv"), "--documents", str(folder), "--predictions"]
    assert main(["score-answers", "model", *arguments, str(out)]) == 0
    text = out.read_text("utf-8-sig")
    rows = json.loads(text) if name.endswith("json") else list(csv.DictReader(text.splitlines()))
    assert [
        (x["question"], x.get("span", x.get("prediction")), x["source"][-9:], x["place"])
        for x in rows
    ] == [(x, ANSWERS[x][0], ANSWERS[x][1][-9:], ANSWERS[x][2]) for x in questions]


def test_scores_count_a_wrong_refusal_and_the_questions_do_not_answer_themselves(folder, capsys):
    rows = ["question,answer", "茶園位於哪裡？,山腰", "Who is king?,(Bob)", "Who is queen?,"]
    (folder / "key.csv").write_text("\n".join(rows), "utf-8")
    arguments = [str(folder / "key.csv"), "--documents", str(folder), "--blanks", "unanswerable"]
    assert main(["score-answers", "model", *arguments]) == 0
    printed = capsys.readouterr().out
    assert re.search(r"Best span .* 3 file\(s\): exact match 66.7%", printed)
    assert (
        "1 of 2 questions that have one" in printed and "1 of 1 questions that have none" in printed
    )


def test_the_box_keeps_text_as_text(reader, tmp_path):
    (tmp_path / "a&b.txt").write_text("The <b>mill</b> turns at (<dawn>).", "utf-8")
    box = helpers.documents_box(lambda x: ask_documents(*reader, tmp_path, x), "<mill> turns?")
    asked, button, output = box.children
    assert "&lt;dawn&gt;)</mark>" in output.value and "a&amp;b.txt, line 1" in output.value
    assert "<mill>" not in output.value and "<b>mill" not in output.value
    asked.value = "<img>"
    button.click()
    assert "no answer" in output.value and "<img" not in output.value
