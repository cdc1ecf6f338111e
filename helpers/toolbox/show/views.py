"""Coloured views of tokens, paragraphs, rows and tables. Whatever the text holds stays text."""

import codecs
import html
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress

from transformers import PreTrainedTokenizerFast

from helpers._errors import CourseError
from helpers.toolbox.data.paragraphs import Paragraph
from helpers.toolbox.data.passages import SourcedAnswer
from helpers.toolbox.data.rows import Row
from helpers.toolbox.data.tokenizing import ANSWER, END, QUESTION, encode, token_bytes
from helpers.toolbox.editions import gettext
from helpers.toolbox.show import fonts

PALE_BLUE = "#cfe5f7"
PALE_ORANGE = "#fde0b8"
PALE_GREEN = "#cdeedd"
PALE_PINK = "#f5d5e6"
PALE_GREY = "#e4e4e4"


@dataclass(frozen=True, repr=False)
class View:
    """Shows as HTML in a notebook, and as plain text anywhere else."""

    html: str
    text: str

    def _repr_html_(self, with_font: bool = True) -> str:
        font, use_font = fonts.for_html(self.html if with_font else "")
        # The class names keep MathJax from reading what lies between dollar signs as a formula.
        return (
            f'{font}<div class="tex2jax_ignore mathjax_ignore" lang="zh-Hant" '
            f'style="line-height:2.1;max-width:60em;overflow-wrap:anywhere;{use_font}">'
            f"{self.html}</div>"
        )

    def __repr__(self) -> str:
        return self.text


def token_labels(tokenizer: PreTrainedTokenizerFast, ids: Sequence[int]) -> list[str]:
    """Each token as text, with the bytes of a partial character in hex: ‹e8›‹87›."""
    pieces = (token_bytes(tokenizer, token_id) for token_id in ids)
    texts = (codecs.decode(piece, "utf-8", "surrogateescape") for piece in pieces)
    return [re.sub("[\udc80-\udcff]", lambda m: f"‹{ord(m[0]) & 255:x}›", t) for t in texts]


def show_tokens(
    tokenizer: PreTrainedTokenizerFast, text: str, *, scored: Sequence[bool] | None = None
) -> View:
    """One coloured box for each token. Grey ones hold a part of a character.

    With `scored`, which has a truth value for each token, those are green and the rest grey.
    """
    (ids,) = encode(tokenizer, [text])
    labels = [label.replace("\n", "↵") for label in token_labels(tokenizer, ids)]
    cycle = PALE_BLUE, PALE_ORANGE, PALE_GREEN, PALE_PINK
    colours = [PALE_GREY if "‹" in label else cycle[n % 4] for n, label in enumerate(labels)]
    count = gettext("{} characters, {} tokens").format(len(text), len(ids))
    if scored is not None:
        if len(scored) != len(ids):
            raise CourseError(f"scored has {len(scored)} values, and the text {len(ids)} tokens.")
        colours = [PALE_GREEN if x else PALE_GREY for x in scored]
        count += gettext(". Scored: {}").format("|".join(compress(labels, scored)))
    boxes = map(_mark, labels, colours)
    return View(f"{' '.join(boxes)}<br><i>{html.escape(count)}</i>", f"{'|'.join(labels)}\n{count}")


def show_paragraph(paragraph: Paragraph) -> View:
    """A paragraph with its answers marked, and its questions below it."""
    answers = [q.answers[0] for q in paragraph.questions if q.answers]
    spans = sorted((a.start, a.start + len(a.text)) for a in answers if a.start is not None)
    text = paragraph.context
    pieces = []
    done = 0
    for start, end in spans:
        if end > done:  # answers may overlap
            start = max(start, done)
            pieces += [html.escape(text[done:start]), _mark(text[start:end], PALE_GREEN)]
            done = end
    asked = (f"{html.escape(q.text)} {_mark(q.answer, PALE_GREEN)}" for q in paragraph.questions)
    plain = "\n".join([text, *(f"{q.text} {q.answer}" for q in paragraph.questions)])
    return View("".join(pieces) + html.escape(text[done:]) + _numbered(asked), plain)


def show_rows(rows: Sequence[Row]) -> View:
    """Rows of training text: questions in orange, answers in green, markers in grey."""

    def coloured(row: Row) -> str:
        if not row.questions:
            return _mark(END, PALE_GREY) + html.escape(row.context) + _mark(END, PALE_GREY)
        pieces = [html.escape(row.context)]
        for question in row.questions:
            pieces += [
                _mark(QUESTION, PALE_GREY),
                _mark(question.text, PALE_ORANGE),
                _mark(ANSWER, PALE_GREY),
            ]
            pieces += [_mark(question.answer, PALE_GREEN), _mark(END, PALE_GREY)]
        return "".join(pieces)

    return View(_numbered(map(coloured, rows)), "\n".join(row.text for row in rows))


def show_continuation(prompt: str, new: str) -> View:
    """A prompt, and in green what a model has added to it."""
    added = _mark(new, PALE_GREEN) if new else ""
    return View(
        f'<span style="white-space:pre-wrap">{html.escape(prompt)}</span>{added}', prompt + new
    )


def show_span(paragraph: str, question: str, start: int, end: int, confidence: float) -> View:
    """A question with its answer, and below it the paragraph with that answer in green."""
    answer = paragraph[start:end]
    sure = gettext("(confidence {:.0%})").format(confidence)
    nothing = gettext("No answer.")
    marked = _mark(answer, PALE_GREEN) if answer else ""
    whole = html.escape(paragraph[:start]) + marked + html.escape(paragraph[end:])
    return View(
        f"<b>{html.escape(question)}</b> {marked or nothing} <i>{sure}</i><br>"
        f'<span style="white-space:pre-wrap">{whole}</span>',
        f"{question} {answer or nothing} {sure}",
    )


def show_sourced(question: str, answer: SourcedAnswer) -> View:
    """A question with its answer, and below it the answer's sentence and where that stands."""
    if not answer.text:
        return View(f"<b>{html.escape(question)}</b> {answer}", f"{question} {answer}")
    end = answer.start + len(answer.text)
    view = show_span(answer.sentence, question, answer.start, end, answer.confidence)
    source = html.escape(gettext("{}, {}").format(answer.source, answer.place))
    return View(f"{view.html}<br><i>{source}</i>", f"{question} {answer}")


def _mark(text: str, colour: str) -> str:
    style = "color:#111;padding:2px;border-radius:3px;white-space:pre-wrap;word-break:keep-all"
    return f'<mark style="background:{colour};{style}">{html.escape(text)}</mark>'


def _numbered(items: Iterable[str]) -> str:
    return "<ol>" + "".join(f"<li>{item}</li>" for item in items) + "</ol>"
