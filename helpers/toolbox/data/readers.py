"""Records of questions or of text, read into paragraphs. docs/questions.md has the layouts."""

import re
from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import Any

from helpers._errors import CourseError
from helpers.toolbox.data.files import expect, field_of
from helpers.toolbox.data.paragraphs import Answer, Paragraph, Question
from helpers.toolbox.data.records import Found, Record, Wanted, read_records
from helpers.toolbox.data.sources import Paths
from helpers.toolbox.data.tables.table import Column, Reading, Table, as_text
from helpers.toolbox.notices import first_few, notice

CONTEXT = "contexts?|contexttext|paragraph|passage|段落|文章|上下文"
TEXT = "texts?|內容|内容|文本"
QUESTIONS = Wanted(
    {
        "context": [CONTEXT, TEXT],
        "question": ["questions?|questiontext|query|querytext|問題|问题|題目|题目"],
        "answer": [r"(answers?(text)?|答案|回答)\d*"],
        "answer_start": ["(answers)?answerstart", "start"],
        "is_impossible": ["isimpossible|impossible|unanswerable|無法回答|无法回答"],
        "title": ["title", "標題|标题"],
        "id": ["id", "questionid", "queryid", "編號|编号"],
    },
    needed=[{"context", "question"}],
    several=["answer"],
)
QUESTIONS_ALONE = QUESTIONS._replace(needed=[{"question"}], one_column=True)
# Full-width letters, curly quotes and dashes as plain ones, each in its place.
PLAIN = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | str.maketrans(
    "‘’“”–—", "''\"\"--"
)


def _settle_text(table: Table, found: Found, given: set[str]) -> None:
    if "text" in given:
        found.pop("context", None)
    if "context" not in found and {"text", "question"} <= found.keys() - given:
        found["context"] = found.pop("text")
    if "context" not in found:
        for field in found.keys() - {"text", "title"}:
            del found[field]


TEXTS = QUESTIONS._replace(
    names=QUESTIONS.names
    | {"context": [CONTEXT], "text": [TEXT, "paragraphs", "content", "sentence|review|評論|评论"]},
    needed=[{"text"}, {"context"}],
    settle=_settle_text,
    is_prose=True,
)


def read_qa(
    path: Paths,
    *,
    encoding: str | None = None,
    subset: str | None = None,
    split: str | None = None,
    columns: Mapping[str, Column] | None = None,
    blanks: str | None = None,
) -> list[Paragraph]:
    """The paragraphs of SQuAD-shaped files or tables, with their questions.

    - `path`: a file, a list of files, a folder, or a data set on the Hub.
    - `subset`, `split`: of a data set. `split` also chooses the sheet of a workbook.
    - `columns`: such as `{"answer": "reply"}`, where names leave a doubt.
    - `blanks`: what a blank answer means: "skip" its row, or the question is "unanswerable".

    >>> paragraphs = helpers.read_qa(helpers.sample_path("qa_sample.json"))
    >>> question = paragraphs[0].questions[0]
    >>> question.answer in paragraphs[0].context
    True
    """
    reading = Reading(encoding, subset, split, columns, blanks)
    return paragraphs_of(read_records(path, QUESTIONS, reading), blanks, may_only_ask=True)


def read_paragraphs(
    path: Paths,
    *,
    encoding: str | None = None,
    subset: str | None = None,
    split: str | None = None,
    columns: Mapping[str, Column] | None = None,
    blanks: str | None = None,
) -> list[Paragraph]:
    """As `read_qa`, but also takes rows with a "text" field, and plain text."""
    reading = Reading(encoding, subset, split, columns, blanks)
    return paragraphs_of(read_records(path, TEXTS, reading), blanks)


def paragraphs_of(
    records: Iterable[Record], blanks: str | None, may_only_ask: bool = False
) -> list[Paragraph]:
    """With `may_only_ask`, questions need no answers if none has any."""
    records = list(records)
    _asked(records, blanks, may_only_ask)
    return [x for table, rows in groupby(records, lambda x: x.table) for x in _gather(table, rows)]


def questions_of(records: list[Record], blanks: str | None) -> list[Paragraph]:
    """For questions that need no paragraph. They keep their order, so each has one to itself."""
    asked = _asked(records, blanks, may_only_ask=True)
    for record in asked:
        record.fields.setdefault("context", "")
    return list(map(paragraph_of, asked))


def _asked(records: list[Record], blanks: str | None, may_only_ask: bool) -> list[Record]:
    """Those with a question to keep. One that is skipped is taken out of its record."""
    asked = [x for x in records if "question" in x.fields]
    unasked = [x for x in records if "question" not in x.fields]
    unasked = [x for x in unasked if "answer" in x.fields or (asked and x.table.is_sheet)]
    if unasked:
        notice(f"{len(unasked):,} blank question(s) are skipped: {_places(unasked)}.")
    unclear = [x for x in asked if _is_unclear(x)]
    if unclear and not (may_only_ask and len(unclear) == len(asked)):
        _check_blanks(unclear, blanks)
        if blanks == "skip":
            notice(f"{len(unclear):,} row(s) with a blank answer are skipped: {_places(unclear)}.")
            for record in unclear:
                del record.fields["question"]  # its paragraph may be that of the rows below
    return [x for x in records if "question" in x.fields]


def _check_blanks(records: list[Record], blanks: str | None) -> None:
    if blanks not in ("skip", "unanswerable"):
        raise CourseError(
            f"{len(records):,} question(s) have a blank answer: {_places(records)}. If those rows "
            "are unfinished, give --blanks skip. If their paragraphs hold no answer, give --blanks "
            f"unanswerable (in Python, blanks=).{records[0].table.on_blanks}"
        )


def paragraph_of(record: Record) -> Paragraph:
    """With its one question, if it has one. An empty row gives an empty text."""
    fields = record.fields
    title = str(fields.get("title") or "").strip()
    if not fields.keys() & {"context", "question"}:
        lines = fields.get("text", "")
        lines = lines if isinstance(lines, list) else [lines]  # a poem has a list
        text = "\n".join(_text(line, record, "text") for line in lines)
        return Paragraph(text if text.strip() else "", (), title)
    if "context" not in fields:
        raise CourseError(f'{record.place}: "context" is empty. Fill it in, or remove the entry.')
    context = _text(fields["context"], record, "context")
    if "question" not in fields:
        return Paragraph(context, (), title)
    text = _text(fields["question"], record, "question").strip()
    answers = () if _is_impossible(record) else _answers(record, context)
    return Paragraph(context, (Question(text, answers, as_text(fields.get("id"))),), title)


def _gather(table: Table, records: Iterable[Record]) -> list[Paragraph]:
    """Rows repeat a paragraph for each question. Give each paragraph once, in order."""
    if table.unit == "paragraph":
        return [Paragraph(record.fields["text"]) for record in records]
    found: dict[tuple[str, str], list[Question]] = {}
    notes: dict[str, list[Record]] = {}
    above: dict[str, Any] = {}
    for record in records:
        fields = record.fields
        if table.is_sheet and above and not fields.keys() & {"context", "text"}:  # merged cells
            fields.update(above)
            notes.setdefault("row(s) have no paragraph, and take the one above", []).append(record)
        above = {x: fields[x] for x in ("context", "title") if x in fields and "context" in fields}
        paragraph = paragraph_of(record)
        key = paragraph.title, paragraph.context
        if not paragraph.context:
            notes.setdefault("row(s) with an empty text are skipped", []).append(record)
            continue
        if key in found and "context" not in fields:
            notes.setdefault("repeat(s) of an earlier text are skipped", []).append(record)
        elif any(q.answers and q.answers[0].start is None for q in paragraph.questions):
            note = "answer(s) are not in their paragraph, so no model can point at them"
            notes.setdefault(note, []).append(record)
        found.setdefault(key, []).extend(paragraph.questions)
    for note, some in notes.items():
        notice(f"{len(some):,} {note}: {_places(some)}.")
    if not found:
        raise CourseError(f"{table.source} holds no paragraphs. Give a file with some text in it.")
    return [Paragraph(context, tuple(qs), title) for (title, context), qs in found.items()]


def _places(records: list[Record]) -> str:
    return first_few([record.place for record in records], "; ", limit=3)


def _text(cell: Any, record: Record, field: str) -> str:
    if type(cell) in (int, float):
        return as_text(cell)
    return cell if isinstance(cell, str) else field_of({field: cell}, field, str, record.place)


def _is_impossible(record: Record) -> bool:
    mark = as_text(record.fields.get("is_impossible")).casefold()
    if mark not in ("", "true", "1", "yes", "y", "是", "false", "0", "no", "n", "否"):
        raise CourseError(f"{record.place}: is_impossible is {mark[:20]!r}. Write true or false.")
    return mark in ("true", "1", "yes", "y", "是")


def _is_unclear(record: Record) -> bool:
    """An empty list says that there is no answer. A blank may also be a row that is not done."""
    return "answer" not in record.fields and not _is_impossible(record)


def _answers(record: Record, context: str) -> tuple[Answer, ...]:
    entries: list[Any] = []
    for cell in record.fields.get("answer", ()):
        starts = record.fields.get("answer_start")
        cell = cell if isinstance(cell, str) and cell in context else record.structure(cell)
        if isinstance(cell, dict):  # the Hub's layout has a list for each field
            starts = cell.get("answer_start")
            cell = field_of(cell, "text", object, f"{record.place}, answers")
        texts = cell if isinstance(cell, list) else [cell]
        starts = starts if isinstance(starts, list) else [starts]
        starts = starts if len(starts) == len(texts) else [None] * len(texts)
        entries += zip(texts, starts, strict=True)
    answers = (_answer(text, start, context, record) for text, start in entries)
    return tuple(answer for answer in answers if answer.text)


def _answer(cell: Any, offset: Any, context: str, record: Record) -> Answer:
    if isinstance(cell, dict):
        offset = cell.get("answer_start")
        cell = field_of(cell, "text", object, f"{record.place}, answers")
    value = getattr(cell, "value", cell)  # a sheet's number may be quoted without its format
    if type(value) in (int, float):  # exports turn "4" into 4, or 4.0
        spellings = (cell if isinstance(cell, str) else str(cell)), as_text(value)
        cell = next((x for x in spellings if x in context), as_text(cell))
    expect(cell, str, f"{record.place}, answers")
    text = cell.strip()
    given = int(as_text(offset)) if as_text(offset).isdecimal() else None
    start = given or 0
    if context.startswith(text, start):
        return Answer(text, start, was_searched_for=given is None)
    # JavaScript, and so Label Studio, counts an emoji as two.
    in_utf16 = len(context.encode("utf-16-le")[: 2 * start].decode("utf-16-le", "ignore"))
    if context.startswith(text, in_utf16):
        return Answer(text, in_utf16)
    # Offsets drift when a file is edited or was counted in bytes. Take the nearest match.
    matches = [context.rfind(text, 0, start + len(text)), context.find(text, start)]
    nearest = min((m for m in matches if m >= 0), key=lambda m: abs(m - start), default=None)
    if nearest is None:  # typed, and not copied
        pattern = r"\s+".join(map(re.escape, text.translate(PLAIN).split()))
        match = re.search(pattern, context.translate(PLAIN), re.IGNORECASE)
        if match:
            return Answer(context[match.start() : match.end()], match.start(), True)
    return Answer(text, nearest, was_searched_for=True)
