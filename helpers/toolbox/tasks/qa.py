"""From a file of questions to its scores, for a model that points or one that writes."""

import json
from pathlib import Path
from typing import Any

from helpers._errors import CourseError
from helpers.toolbox.data.paragraphs import Paragraph, split_by_article
from helpers.toolbox.data.readers import read_qa
from helpers.toolbox.data.tables.table import TableRow, table_of
from helpers.toolbox.data.tables.write import SHEETS, write_table
from helpers.toolbox.folders import write_whole
from helpers.toolbox.hub.load import load_model, load_tokenizer
from helpers.toolbox.text.answer_scores import guess_answers, score_answers
from helpers.toolbox.text.answers import answer_questions
from helpers.toolbox.text.pointing import find_answers, points_at_answers


def score_file(
    folder: str, data: str, held_out: bool, predictions: str | None, **reading: Any
) -> None:
    """Print the baseline's and the model's scores, and write the answers into `predictions`."""
    out = Path(predictions).expanduser() if predictions else None
    if out and (out.exists() or not out.parent.is_dir()):
        raise CourseError(f"{out} has to be a new file in a folder that exists. Choose another.")
    paragraphs = read_qa(data, **reading)
    paragraphs = split_by_article(paragraphs)[1] if held_out else paragraphs
    questions = [question for paragraph in paragraphs for question in paragraph.questions]
    if not questions:
        raise CourseError(f"{'The held-out part of ' * held_out}{data} has no questions.")
    answered = sum(bool(question.answers) for question in questions)
    if not out and not answered:
        raise CourseError(f"{data} has no answers to score against. Use --predictions to see ours.")
    model, tokenizer = load_model(folder), load_tokenizer(folder)

    def report(name: str, answers: list[str]) -> list[str]:
        if answered:
            print(f"{name}: {score_answers(paragraphs, answers)}", flush=True)
        return answers

    report("Baseline, the clause most like the question", guess_answers(paragraphs))
    if some_have_none := 0 < answered < len(questions):
        report("Baseline, never answering", [""] * len(questions))
    if points_at_answers(model):
        # A folder from elsewhere does not say whether its model has learned to give no answer.
        may_abstain = getattr(model.config, "may_abstain", some_have_none)
        found = find_answers(model, tokenizer, paragraphs, may_abstain=may_abstain)
        report("Best span", [answer.text for answer in found])
        fields = [
            {"span": x.text, "start": x.start, "end": x.end, "confidence": x.confidence}
            for x in found
        ]
    else:
        free = report("Free", answer_questions(model, tokenizer, paragraphs))
        spans = report("Span only", answer_questions(model, tokenizer, paragraphs, span_only=True))
        fields = [
            {"free": written, "span": span} for written, span in zip(free, spans, strict=True)
        ]
    if out:
        rows = [
            {"id": q.id, "question": q.text} | x for q, x in zip(questions, fields, strict=True)
        ]
        if out.suffix.lower() in SHEETS:
            _write_sheet(paragraphs, fields, out)
        else:
            write_whole(out, f"{json.dumps(rows, ensure_ascii=False, indent=2)}\n".encode())
        print(f"The answers are in {out}")


def _write_sheet(paragraphs: list[Paragraph], fields: list[dict[str, Any]], out: Path) -> None:
    asked = ([q.id, p.context, q.text, q.answer] for p in paragraphs for q in p.questions)
    rows = [TableRow(number, cells) for number, cells in enumerate(asked)]
    table = table_of(str(out), "row", rows, ["id", "context", "question", "answer"])
    names = ["prediction" if name == "span" else name for name in fields[0]]
    write_table(table, names, dict(enumerate(list(x.values()) for x in fields)), out)
