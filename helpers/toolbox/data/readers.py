"""Question-answer files and plain text, read into paragraphs. docs/data.md has the formats."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from helpers._errors import CourseError
from helpers.toolbox.data.fields import expect, field_of, missing, whole_characters
from helpers.toolbox.data.files import LOOKS_LIKE_JSON, read_records, read_text
from helpers.toolbox.data.paragraphs import Answer, Paragraph, Question
from helpers.toolbox.data.plain_text import split_text
from helpers.toolbox.data.sources import (
    DATA_SUFFIXES,
    JSON_SUFFIXES,
    TABLE_SUFFIXES,
    Paths,
    data_files,
    within_limit,
)
from helpers.toolbox.data.tables.delimited import delimited_table
from helpers.toolbox.data.tables.questions import question_records
from helpers.toolbox.data.tables.read import open_table
from helpers.toolbox.data.tables.table import as_text
from helpers.toolbox.notices import first_few, notice, waiting

TEXT_SUFFIXES = (*DATA_SUFFIXES, ".md")
OTHER_NAMES = {"context_text": "context", "query_text": "question", "query_id": "id"}  # CMRC's
OTHER_NAMES |= {"answer": "answers"}


def read_qa(
    path: Paths, *, encoding: str | None = None, split: str | None = None
) -> list[Paragraph]:
    """The paragraphs of SQuAD-shaped files or tables, with their questions.

    `path` is a file, a list of files or a folder. `split` chooses the sheet of a workbook.

    >>> paragraphs = helpers.read_qa(helpers.sample_path("qa_sample.json"))
    >>> question = paragraphs[0].questions[0]
    >>> question.answer in paragraphs[0].context
    True
    """
    files = waiting(within_limit(data_files(path)), "Reading")
    return [paragraph for file in files for paragraph in _questions_in(file, encoding, split)]


def read_paragraphs(path: Paths, *, encoding: str | None = None) -> list[Paragraph]:
    """As `read_qa`, but also takes rows with a "text" field, and plain text."""
    files = waiting(within_limit(data_files(path, TEXT_SUFFIXES)), "Reading")
    return [paragraph for file in files for paragraph in _texts_in(file, encoding)]


def _questions_in(path: Path, encoding: str | None, split: str | None) -> list[Paragraph]:
    suffix = path.suffix.lower()
    if suffix in TABLE_SUFFIXES:
        return _gather(path, question_records(open_table(path, encoding, None, split)), False)
    if split:
        raise CourseError(f"{path} is not a workbook, and has no sheets. Leave the split out.")
    text = None if suffix == ".parquet" else read_text(path, encoding)
    if text and suffix == ".txt" and not re.match(r"\s*[\[{]", text):  # Excel's "Unicode Text"
        return _gather(path, question_records(delimited_table(text, path)), False)
    return _gather(path, read_records(path, text), False)


def _texts_in(path: Path, encoding: str | None) -> list[Paragraph]:
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        return _gather(path, read_records(path, None), text_rows=True)
    if suffix in TABLE_SUFFIXES:
        return _questions_in(path, encoding, None)
    text = read_text(path, encoding)
    if suffix in JSON_SUFFIXES or LOOKS_LIKE_JSON.match(text):
        return _gather(path, read_records(path, text), text_rows=True)
    return list(map(Paragraph, split_text(text)))


def _gather(path: Path, records: Iterable[tuple[str, Any]], text_rows: bool) -> list[Paragraph]:
    """Flat rows repeat a paragraph for each question. Give each paragraph once, in order."""
    found: dict[tuple[str, str], list[Question]] = {}
    blank, empty, repeated = list[str](), list[str](), list[str]()
    for place, value in records:
        for paragraph in paragraphs_in(value, place, text_rows):
            key = paragraph.title, paragraph.context
            if not paragraph.context or (key in found and not paragraph.questions):
                (repeated if paragraph.context else empty).append(place)
                continue
            found.setdefault(key, []).extend(q for q in paragraph.questions if q.text)
            blank += [q.id for q in paragraph.questions if not q.text]
    for some, what in (
        (blank, "blank question(s)"),
        (empty, "row(s) with an empty text"),
        (repeated, "repeat(s) of an earlier text"),
    ):
        if some:
            places = first_few(list(dict.fromkeys(some)), "; ", 3)
            notice(f"{len(some):,} {what} are skipped: {places}.")
    if not found:
        raise CourseError(f"{path} holds no paragraphs. Give a file with some text in it.")
    adrift = [q for qs in found.values() for q in qs if q.answers and q.answers[0].start is None]
    if adrift:
        notice(
            f"{path}: {len(adrift)} answer(s), such as {adrift[0].answer[:40]!r}, are not in their "
            "paragraph. A model that points cannot learn them, and one that writes has no evidence."
        )
    return [Paragraph(context, tuple(qs), title) for (title, context), qs in found.items()]


def paragraphs_in(value: Any, place: str, text_rows: bool) -> Iterator[Paragraph]:
    """Go down through the file, its articles and their paragraphs, whichever are there."""
    if isinstance(value, list) and place.count("[") < 100:  # or Python's stack could run out
        for index, item in enumerate(value):
            yield from paragraphs_in(item, f"{place}[{index}]", text_rows)
        return
    if text_rows and isinstance(value, str | None):
        value = {"text": value}
    value = _fields(value, place)
    title = whole_characters(str(value.get("title") or ""), place).strip()
    if "context" in value or "qas" in value or "question" in value:
        yield _paragraph(value, place, title)
    elif text_rows and (lines := _lines_in(value)) is not None:
        text = "\n".join(field_of({"text": line}, "text", str, place) for line in lines)
        yield Paragraph(text if text.strip() else "", (), title)  # an empty one is for the count
    elif "paragraphs" in value:
        inside, untitled = field_of(value, "paragraphs", list, place), ""
        for paragraph in paragraphs_in(inside, f"{place}, paragraphs", text_rows):
            untitled = untitled or paragraph.context[:40]  # such an article still stays together
            yield replace(paragraph, title=title or paragraph.title or untitled)
    elif "data" in value:
        yield from paragraphs_in(field_of(value, "data", list, place), f"{place}, data", text_rows)
    else:
        wanted = '"data", "paragraphs"' + (', "text"' if text_rows else "") + ' or "context"'
        raise missing(wanted, value, place)


def _lines_in(row: dict[str, Any]) -> list[Any] | None:
    """A row's text, or a poem's lines. SQuAD's "paragraphs" hold objects, and are neither."""
    for name in ("text", "paragraphs", "content"):
        lines = row.get(name)
        if isinstance(lines, list) and all(isinstance(line, str) for line in lines):
            return lines
        if name in row:  # pandas writes null or NaN for an empty text
            return None if name == "paragraphs" else [lines] if as_text(lines) else []
    return None


def _paragraph(value: dict[str, Any], place: str, title: str) -> Paragraph:
    context = field_of(value, "context", str, place)
    if not context.strip():
        raise CourseError(f'{place}: "context" is empty. Fill it in, or remove the entry.')
    if "question" in value:
        return Paragraph(context, (_question(value, context, place),), title)
    if "qas" not in value:
        raise missing('"qas" or "question"', value, place)
    entries = enumerate(field_of(value, "qas", list, place))
    questions = (_question(entry, context, f"{place}, qas[{i}]") for i, entry in entries)
    return Paragraph(context, tuple(questions), title)


def _question(value: Any, context: str, place: str) -> Question:
    value = _fields(value, place)
    text, name = field_of(value, "question", str, place).strip(), str(value.get("id", ""))
    if not text:  # its id is only for the notice
        return Question("", (), f"{place} (id {name:.40})" if name else place)
    if value.get("is_impossible") in (True, "true", "True"):
        return Question(text, (), name)
    if isinstance(value.get("answers"), dict):  # the Hub's layout: a list for each field
        texts = field_of(value["answers"], "text", list, f"{place}, answers")
        starts = value["answers"].get("answer_start")
        if not isinstance(starts, list) or len(starts) != len(texts):
            starts = [None] * len(texts)
        entries = [{"text": t, "answer_start": s} for t, s in zip(texts, starts, strict=True)]
    elif type(value.get("answers")) in (str, int, float):
        entries = [{"text": value["answers"], "answer_start": value.get("answer_start")}]
    else:
        entries = field_of(value, "answers", list, place)
    answers = (_answer(entry, context, f"{place}, answers[{i}]") for i, entry in enumerate(entries))
    return Question(text, tuple(answer for answer in answers if answer.text), name)


def _answer(value: Any, context: str, place: str) -> Answer:
    value = _fields({"text": value} if type(value) in (str, int, float) else value, place)
    if type(number := value.get("text")) in (int, float):  # exports turn "4" into 4, or 4.0
        value["text"] = str(number) if str(number) in context else as_text(number)
    text, given = field_of(value, "text", str, place).strip(), value.get("answer_start")
    start = max(given, 0) if isinstance(given, int) else 0
    if context.startswith(text, start):
        return Answer(text, start, was_searched_for=given != start)
    # Offsets drift when a file is edited or was counted in bytes. Take the nearest match.
    matches = [context.rfind(text, 0, start + len(text)), context.find(text, start)]
    nearest = min((m for m in matches if m >= 0), key=lambda m: abs(m - start), default=None)
    return Answer(text, nearest, was_searched_for=True)


def _fields(value: Any, place: str) -> dict[str, Any]:
    """A JSON object, under SQuAD's names."""
    expect(value, dict, place)
    return {ours: value[name] for name, ours in OTHER_NAMES.items() if name in value} | value
