"""The two scores for answers, by DRCD's rules or by SQuAD's, and a baseline that needs no model."""

import re
import string
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from helpers._errors import CourseError
from helpers.toolbox.data.paragraphs import Paragraph, check_paragraphs, overlap

DRCD_IGNORES = "《》？，。、；："  # as well as the ASCII punctuation that SQuAD ignores
UNSPACED = "\u0e00-\u0eff\u3040-\u9fff"  # Thai, Lao, Japanese and Chinese


@dataclass(frozen=True, repr=False)
class AnswerScores:
    """Means over the questions, from 0 to 1. Higher is better."""

    exact_match: float
    f1: float
    questions: int

    def __repr__(self) -> str:
        return (
            f"exact match {self.exact_match:.1%}, F1 {self.f1:.1%} ({self.questions:,} questions)"
        )


def score_answers(paragraphs: Sequence[Paragraph], predictions: Sequence[str]) -> AnswerScores:
    """One prediction for each question, in order. The known answer that suits it best counts.

    F1 counts characters in a language without spaces, as DRCD does, and elsewhere words.

    >>> paragraphs = helpers.read_qa(helpers.sample_path("qa_sample.json"))
    >>> known = [q.answer for p in paragraphs for q in p.questions]
    >>> helpers.score_answers(paragraphs, known).exact_match
    1.0
    """
    check_paragraphs(paragraphs)
    questions = [
        (q, unspaced) for p in paragraphs for unspaced in [_is_unspaced(p)] for q in p.questions
    ]
    if not questions:
        raise CourseError("There are no questions to score.")
    are_texts = not isinstance(predictions, str | Mapping) and all(
        isinstance(prediction, str) for prediction in predictions
    )
    if not are_texts or len(predictions) != len(questions):
        raise CourseError(f"Give a list of {len(questions):,} texts, one for each question.")
    exact, f1 = 0, 0.0
    for (question, unspaced), prediction in zip(questions, predictions, strict=True):
        ours, *known = (
            _normal(x, unspaced) for x in (prediction, *(a.text for a in question.answers))
        )
        # A question that its paragraph does not answer is rightly answered by nothing.
        known = [answer for answer in known if answer] or [""]
        exact += ours in known
        f1 += max(_f1(ours, answer, unspaced) for answer in known)
    return AnswerScores(exact / len(questions), f1 / len(questions), len(questions))


def guess_answers(paragraphs: Sequence[Paragraph]) -> list[str]:
    """A baseline: for each question, the clause of its paragraph that shares most with it."""
    check_paragraphs(paragraphs)
    guesses = []
    for paragraph in paragraphs:
        clauses = re.split(r"[，。！？；\n]|[,.!?;](?=\s|$)", paragraph.context)
        for question in paragraph.questions:
            guesses.append(max(clauses, key=lambda x: overlap(x, question.text)).strip())
    return guesses


def _is_unspaced(paragraph: Paragraph) -> bool:
    """By most of its text, since an English paragraph may quote a Chinese name."""
    text = " ".join([paragraph.context, *(q.text + q.answer for q in paragraph.questions)])
    return len(re.findall(f"[{UNSPACED}]", text)) > len(re.findall(rf"[^\W\d{UNSPACED}]+", text))


def _normal(text: str, unspaced: bool) -> str:
    ignored = string.punctuation + DRCD_IGNORES * unspaced
    kept = "".join(character for character in text.lower() if character not in ignored)
    return " ".join(re.sub(r"\b(a|an|the)\b", " ", kept).split())


def _f1(prediction: str, answer: str, unspaced: bool) -> float:
    ours, theirs = (
        Counter(x.replace(" ", "") if unspaced else x.split()) for x in (prediction, answer)
    )
    both = ours.total() + theirs.total()
    return 2 * (ours & theirs).total() / both if both else 1.0
