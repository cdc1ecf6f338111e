"""Extractive question answering: windows over a long paragraph, and the best span in all of them.

Shapes: P tokens in the paragraph, W of them in a window, L tokens in the longest answer.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np


class WindowLogits(NamedTuple):
    """What the model made of one window. The question and the markers have been cut away."""

    offset: int  # the window's first token, counted in the paragraph
    start: np.ndarray  # [W]
    end: np.ndarray  # [W]
    null_score: float  # the start and end logits of [CLS], added: "the answer is not here"


def window_starts(P: int, room: int, overlap: int) -> range:
    """Where windows of `room` tokens begin. They overlap, so a cut answer is whole in the next."""
    overlap = min(overlap, room // 2)
    return range(0, max(P - overlap, 1), room - overlap)


def span_scores(start: np.ndarray, end: np.ndarray, L: int) -> np.ndarray:
    """[W], [W] -> [W,L]. Entry [i, k] is for the span from token i to token i + k."""
    padded = np.concatenate([end, np.full(L, -np.inf)])  # no span ends beyond the window
    return start[:, None] + padded[np.arange(len(start))[:, None] + np.arange(L)]


def span_margins(windows: Iterable[WindowLogits], P: int, L: int) -> np.ndarray:
    """[P,L]: by how much each span beats the null score of its own window.

    Training fixes only the differences inside a window, so those are what windows can compare.
    """
    margins = np.full((P, L), -np.inf)
    for window in windows:
        own = slice(window.offset, window.offset + len(window.start))
        scores = span_scores(window.start, window.end, L) - window.null_score
        # A span that two windows hold is one choice, and has the better of its margins.
        margins[own] = np.maximum(margins[own], scores)
    return margins


def best_span(margins: np.ndarray, threshold: float) -> tuple[tuple[int, int] | None, float]:
    """The answer's first and last token, or None if no margin reaches the threshold.

    With it comes its probability among all the choices, of which "no answer" is one.
    """
    P, L = margins.shape
    if P == 0:
        return None, 1.0
    choices = np.append(margins, threshold)  # [P*L + 1]
    best = int(choices.argmax())
    first, more = divmod(best, L)
    confidence = float(1 / np.exp(choices - choices[best]).sum())
    span = (first, first + more) if first < P else None
    return span, confidence
