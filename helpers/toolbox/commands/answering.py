"""The commands that answer: one question or a file of them, about paragraphs or from documents."""

import json
import sys
from pathlib import Path
from typing import Any

from helpers._errors import CourseError
from helpers.toolbox.commands.using import load_both
from helpers.toolbox.data.paragraphs import Paragraph, Question, split_by_article
from helpers.toolbox.data.passages import read_passages
from helpers.toolbox.data.readers import (
    QUESTIONS,
    QUESTIONS_ALONE,
    paragraph_of,
    paragraphs_of,
    questions_of,
)
from helpers.toolbox.data.records import Record, read_records, reading_of
from helpers.toolbox.data.sources import data_files
from helpers.toolbox.data.tables.table import Reading, filled
from helpers.toolbox.data.tables.write import check_new_table, joined, write_table
from helpers.toolbox.folders import write_whole
from helpers.toolbox.notices import notice
from helpers.toolbox.text.answers import answer_questions, ask, guess_answers, score_answers
from helpers.toolbox.text.documents import Documents, ask_documents, document_files, read_documents
from helpers.toolbox.text.generation import check_contents
from helpers.toolbox.text.spans import find_answers, has_span_head, mention_if_it_cannot_decline

Fields = dict[str, Any]  # what is written of one answer


def print_answer(
    folder: str, context: str | None, question: str, documents: list[str] | None, **reading: Any
) -> None:
    if (context is None) == (documents is None):
        raise CourseError("Give either a paragraph before the question, or --documents after it.")
    if context is None:
        read = read_documents(documents or [], **reading)
        print(ask_documents(*load_both(folder), read, question))
        return
    check_contents("paragraph", context, "To search files, give --documents after the question.")
    model, tokenizer = load_both(folder)
    if not has_span_head(model):
        print(ask(model, tokenizer, context, question))
        return
    (found,) = find_answers(model, tokenizer, [Paragraph(context, (Question(question),))])
    print(found.text, flush=True)
    # Not on the standard output, where a program expects the answer alone.
    verdict = "" if found.text else "The paragraph holds no answer. "
    print(f"{verdict}Confidence: {found.confidence:.0%}", file=sys.stderr)
    mention_if_it_cannot_decline(model)


def score_file(
    folder: str,
    data: str,
    documents: list[str] | None,
    held_out: bool,
    predictions: str | None,
    **options: Any,
) -> None:
    """Print the baseline's and the model's scores, and write the answers into `predictions`."""
    out = check_new_table(Path(predictions).expanduser()) if predictions else None
    reading = reading_of(options)
    files = data_files(data, reading, to_score=True)
    wanted = QUESTIONS_ALONE if documents else QUESTIONS
    records = list(read_records(files, wanted, reading._replace(subset=None)))
    if documents:
        paragraphs = questions_of(records, reading.blanks)
    else:
        paragraphs = paragraphs_of(records, reading.blanks, may_only_ask=True)
    has_contexts = any(paragraph.context for paragraph in paragraphs)
    if held_out and not has_contexts:
        raise CourseError(f"{data} has no paragraphs, so none was held out. Leave out --held-out.")
    paragraphs = split_by_article(paragraphs)[1] if held_out else paragraphs
    questions = [question for paragraph in paragraphs for question in paragraph.questions]
    if not questions:
        part = "The held-out part of " if held_out else ""
        raise CourseError(f"{part}{data} has no questions.")
    if not out and not any(question.answers for question in questions):
        raise CourseError(f"{data} has no answers to score against. Use --predictions to see ours.")

    if documents:
        read = _documents(documents, Reading(reading.encoding), [] if has_contexts else files)
        fields = _from_documents(folder, read, paragraphs)
    else:
        fields = _from_paragraphs(folder, paragraphs)
    _print_declined(questions, fields)
    if not out:
        return
    if out.suffix.lower() in (".json", ".jsonl"):
        _write_json(questions, fields, out)
    else:
        _write_table(records, paragraphs, fields, out)
    print(f"The answers are in {out}")


def _from_paragraphs(folder: str, paragraphs: list[Paragraph]) -> list[Fields]:
    model, tokenizer = load_both(folder)
    _print_baselines(paragraphs, paragraphs)
    if not has_span_head(model):
        written = answer_questions(model, tokenizer, paragraphs)
        _print_scores("Written", paragraphs, written)
        return [{"span": answer} for answer in written]
    # A folder from elsewhere does not say whether its model has learned to give no answer.
    may_abstain = getattr(model.config, "may_abstain", _some_have_none(paragraphs))
    found = find_answers(model, tokenizer, paragraphs, may_abstain=may_abstain)
    _print_scores("Best span", paragraphs, [answer.text for answer in found])
    return [
        {"span": x.text, "start": x.start, "end": x.end, "confidence": x.confidence} for x in found
    ]


def _documents(paths: list[str], reading: Reading, answer_keys: list[Path]) -> Documents:
    """A file of questions that lies among the documents would answer itself."""
    files = document_files(paths, reading)
    keys = {path.resolve() for path in answer_keys}
    kept = [path for path in files if path.resolve() not in keys]
    if not kept:
        raise CourseError("The documents are only the questions. Give those that hold the answers.")
    if len(kept) < len(files):
        notice("The file of questions is among the documents, and is not searched.")
    return Documents(read_passages(kept, reading))


def _from_documents(folder: str, documents: Documents, asked: list[Paragraph]) -> list[Fields]:
    model, tokenizer = load_both(folder)
    texts = [paragraph.questions[0].text for paragraph in asked]
    found = ask_documents(model, tokenizer, documents, texts)
    best = ["".join(x.passage.text for x in documents.search(text, 1)) for text in texts]
    _print_baselines(asked, [Paragraph(x, p.questions) for x, p in zip(best, asked, strict=True)])
    _print_scores(f"Best span in {documents}", asked, [answer.text for answer in found])
    return [
        {
            "span": answer.text,
            "confidence": answer.confidence,
            "source": answer.source,
            "place": answer.place,
            "sentence": answer.sentence,
        }
        for answer in found
    ]


def _some_have_none(paragraphs: list[Paragraph]) -> bool:
    return len({bool(q.answers) for p in paragraphs for q in p.questions}) == 2


def _print_baselines(paragraphs: list[Paragraph], to_guess_from: list[Paragraph]) -> None:
    guesses = guess_answers(to_guess_from)
    _print_scores("Baseline, the clause most like the question", paragraphs, guesses)
    if _some_have_none(paragraphs):
        _print_scores("Baseline, never answering", paragraphs, [""] * len(guesses))


def _print_scores(name: str, paragraphs: list[Paragraph], answers: list[str]) -> None:
    if any(q.answers for p in paragraphs for q in p.questions):
        print(f"{name}: {score_answers(paragraphs, answers)}", flush=True)


def _print_declined(questions: list[Question], fields: list[Fields]) -> None:
    groups: dict[str, list[bool]] = {}
    is_scored = any(question.answers for question in questions)
    for question, answer in zip(questions, fields, strict=True):
        kind = " that have one" if question.answers else " that have none" * is_scored
        groups.setdefault(kind, []).append(not answer["span"])
    if any(map(any, groups.values())) or len(groups) > 1:
        for kind, declined in groups.items():
            print(f"No answer is given to {sum(declined):,} of {len(declined):,} questions{kind}.")


def _write_json(questions: list[Question], fields: list[Fields], out: Path) -> None:
    rows = [{"id": q.id, "question": q.text} | x for q, x in zip(questions, fields, strict=True)]
    if out.suffix.lower() == ".json":
        lines = [json.dumps(rows, ensure_ascii=False, indent=2)]
    else:
        lines = [json.dumps(row, ensure_ascii=False) for row in rows]
    write_whole(out, "".join(f"{line}\n" for line in lines).encode())


def _write_table(
    records: list[Record], paragraphs: list[Paragraph], fields: list[Fields], out: Path
) -> None:
    """Every row and column of the input, in its own order, with the answers beside them."""
    keys = [(p.context, q.text) for p in paragraphs for q in p.questions]
    answers = {key: list(x.values()) for key, x in zip(keys, fields, strict=True)}
    tables = list(dict.fromkeys(record.table for record in records))
    added = {}
    for count, record in enumerate((x for x in records if filled(x.row)), 1):
        if "question" in record.fields:
            asked = paragraph_of(record)
            answer = answers.get((asked.context, asked.questions[0].text))
            if answer:
                added[count if tables[1:] else record.row.number] = answer
    names = ["prediction" if name == "span" else name for name in fields[0]]
    write_table(joined(tables), names, added, out)
