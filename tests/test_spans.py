"""Decoding, against a search through every pair of tokens."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.spans import WindowLogits, best_span, span_margins, window_starts


@given(st.integers(0, 700), st.integers(1, 500))
def test_windows_hold_every_span_as_long_as_their_overlap_and_none_is_needless(P, room):
    starts, longest = window_starts(P, room, 128), min(128, room // 2) + 1
    for first in range(P):
        assert any(at <= first and min(first + longest, P) <= at + room for at in starts)
    assert len(starts) == 1 or starts[-2] + room < P


@given(st.integers(1, 30), st.integers(2, 12), st.integers(1, 8), st.booleans(), st.integers(0, 99))
def test_the_best_span_and_its_confidence_are_those_of_trying_all(P, room, L, may_abstain, seed):
    random, windows, choices = np.random.default_rng(seed), [], {}
    for at in window_starts(P, room, 3):
        start, end = random.normal(size=(2, min(room, P - at)))
        null_score = random.normal(3)
        windows.append(WindowLogits(at, start, end, null_score))
        for i in range(len(start)):
            for j in range(i, min(i + L, len(end))):
                span = at + i, at + j
                choices[span] = max(choices.get(span, -math.inf), start[i] + end[j] - null_score)
    choices[None] = random.normal() if may_abstain else -math.inf
    best = max(choices, key=choices.get)
    share = math.exp(choices[best]) / sum(map(math.exp, choices.values()))
    assert best_span(span_margins(windows, P, L), choices[None]) == (best, pytest.approx(share))


def test_a_paragraph_without_tokens_has_no_answer():
    margins = span_margins([WindowLogits(0, np.zeros(0), np.zeros(0), -3.0)], 0, 30)
    assert best_span(margins, -math.inf) == (None, 1)
