"""Scoring a reader on held-out questions, which also settle how readily it declines."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from flax import nnx

from helpers.config import FrozenConfig
from helpers.spans import best_span
from helpers.toolbox.data.paragraphs import Paragraph, count_questions
from helpers.toolbox.data.unanswerable import unanswerable_from
from helpers.toolbox.devices import Devices
from helpers.toolbox.tasks.job import Scoring
from helpers.toolbox.text.answers import AnswerScores, guess_answers, score_answers
from helpers.toolbox.text.spans import find_answers, in_characters, read_margins, ruled_out

MOST_LOST = 0.02  # of F1, by declining
MOST_LOST_SHARE = 0.05  # of that F1, for a model that has little to lose


@dataclass(frozen=True)
class HeldOutQuestions:
    paragraphs: list[Paragraph]
    tokenizer: Any
    devices: Devices
    strategy: str | None

    def scoring(self, stride: int, is_taught: bool) -> Scoring:
        """`is_taught`: the run makes its own questions with no answer."""
        facts: dict[str, object] = {}
        # Before a threshold is chosen, a model that is half trained would decline everything.
        may_abstain = False if is_taught else None
        return Scoring(
            held_out=self.paragraphs,
            score=lambda model, some: score_answers(some, self._answers(model, some, may_abstain)),
            lower_is_better=False,
            baselines=self._baselines,
            things="questions",
            stride=stride,
            calibrate=partial(self._calibrated, facts=facts) if is_taught else None,
            compare=lambda before, after: facts,
        )

    def _answers(
        self, model: Any, paragraphs: list[Paragraph], may_abstain: bool | None
    ) -> list[str]:
        where: dict[str, Any] = {"devices": self.devices, "strategy": self.strategy}
        found = find_answers(model, self.tokenizer, paragraphs, may_abstain=may_abstain, **where)
        return [answer.text for answer in found]

    def _baselines(self) -> dict[str, object]:
        guesses = {"The clause most like the question": guess_answers(self.paragraphs)}
        if any(not q.answers for p in self.paragraphs for q in p.questions):
            guesses["Never answering"] = [""] * count_questions(self.paragraphs)
        return {name: score_answers(self.paragraphs, texts) for name, texts in guesses.items()}

    def _calibrated(self, model: Any, facts: dict[str, object]) -> tuple[Any, AnswerScores]:
        where: dict[str, Any] = {"devices": self.devices, "strategy": self.strategy}
        texts = []
        margins = []
        for asked, table in read_margins(model, self.tokenizer, self.paragraphs, **where):
            texts.append(in_characters(asked, *best_span(table, -math.inf)).text)
            margins.append(table.max(initial=-math.inf))
        margins = np.where(ruled_out(self.paragraphs), -math.inf, margins).tolist()
        threshold = choose_threshold(self.paragraphs, texts, margins)
        given = _declining(texts, margins, threshold)

        model = nnx.clone(model)
        config = model.config.replace()
        config.no_answer_threshold = threshold
        model.config = FrozenConfig(config)
        model.bert.config = model.config  # which is the one that is saved

        facts["If it never declined"] = score_answers(self.paragraphs, texts)
        facts["It declines"] = f"{given.count('')} of the {len(given):,} held-out questions"
        made = unanswerable_from(self.paragraphs)
        if made:
            declined = self._answers(model, made, may_abstain=True).count("")
            facts["It declines"] = (
                f"{facts['It declines']}, and {declined:,} of {len(made):,} "
                f"({declined / len(made):.0%}) that are made from them to have no answer"
            )
        return model, score_answers(self.paragraphs, given)


def choose_threshold(
    paragraphs: Sequence[Paragraph], texts: Sequence[str], margins: Sequence[float]
) -> float:
    """The highest, in quarters from 0 down, that keeps nearly all of the answers' F1.

    Training aims at 0. But a model that has learned little would then decline far too much.
    """
    questions = [Paragraph(p.context, (q,)) for p in paragraphs for q in p.questions]
    answerable = [at for at, asked in enumerate(questions) if asked.questions[0].answers]
    f1 = np.array([score_answers([questions[at]], [texts[at]]).f1 for at in answerable])
    own = np.array(margins)[answerable]
    allowed = min(MOST_LOST * len(f1), MOST_LOST_SHARE * f1.sum())
    lowest = own[np.isfinite(own)].min(initial=0)  # below it, there is nothing more to win back
    threshold = 0.0
    while threshold > lowest and f1[own < threshold].sum() > allowed:
        threshold -= 0.25
    return threshold


def _declining(texts: Sequence[str], margins: Sequence[float], threshold: float) -> list[str]:
    return [text if x >= threshold else "" for text, x in zip(texts, margins, strict=True)]
