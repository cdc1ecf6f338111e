"""Questions that have no answer: making some to teach a reader, and a rule that tells others."""

import re
from collections.abc import Sequence

from helpers.toolbox.data.paragraphs import Paragraph, Question

SENTENCES = re.compile(r".+?(?:[。！？]+|[.!?]+(?=\s)|$)", re.DOTALL)
# Each finds a number, and what it counts. A year needs no word for that, and a decade is no year.
NUMBERED = [
    re.compile(r"(第[一二三四五六七八九十0-9]++)(.)"),
    re.compile(r"\b(first|second|third|fourth|fifth|sixth|seventh|eighth|ninth|tenth) (\w+)"),
    re.compile(r"(?<![0-9])((?:1[5-9]|20)[0-9]{2})(?![0-9s]|年代)()"),
]
YEARS = re.compile(r"([12][0-9]{3})\D{0,8}?(?:[-–—~～至到]|to|until|and) ?([12][0-9]{3})")


def unanswerable_from(paragraphs: Sequence[Paragraph]) -> list[Paragraph]:
    """One from every fourth question, each in a paragraph of its own."""
    asked = [(p.context, q) for p in paragraphs for q in p.questions if q.answers]
    made = [without_answer(context, question) for context, question in asked[::4]]
    return [paragraph for paragraph in made if paragraph]


def without_answer(context: str, question: Question) -> Paragraph | None:
    """The paragraph less every sentence that has the answer. The topic stays, and the fact goes."""
    answers = [answer.text for answer in question.answers]
    kept = [x for x in SENTENCES.findall(context) if not any(text in x for text in answers)]
    rest = "".join(kept).strip()
    # An answer of two sentences is in neither. One that is not a quotation cannot be taken out.
    is_gone = len(rest) < len(context.strip()) and not any(text in rest for text in answers)
    return Paragraph(rest, (Question(question.text),)) if rest and is_gone else None


def asks_for_another(question: str, text: str) -> bool:
    """Whether it is about a third factory or a year, and the text has only other such.

    One token then tells the two apart, which a reader that has trained briefly overlooks.
    """
    text = text.lower()
    for first, last in YEARS.findall(text):  # "1993 to 2001" speaks of 1995 too
        text += "".join(f" {year}" for year in range(int(first), int(last)))
    for pattern in NUMBERED:
        for number, thing in pattern.findall(question.lower()):
            if number not in text and any(x == thing for _, x in pattern.findall(text)):
                return True
    return False
