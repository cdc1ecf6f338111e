"""Scoring a model as it trains, keeping the best one, and stopping when no better one comes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from helpers.loop import History, Hook
from helpers.mesh import named_arrays, to_host
from helpers.steps import TrainState


def best_step(history: History) -> int:
    """By the first score, and then by the next. Step 0 is not chosen: its head may be random."""
    scores = history.scores or {step: {"loss": x} for step, x in history.held_out_loss.items()}

    def merit(step: int) -> list[float]:
        return [-x if "loss" in name else x for name, x in scores[step].items()]

    return max(sorted(scores.keys() - {0}), key=merit, default=0)


class Validation(Hook):
    """Calls `judge(params, history)` at even intervals, and then tells the `listeners` the step."""

    def __init__(
        self,
        judge: Callable[[Any, History], None],
        one_copy: Callable[[Any], Any],
        scored_at: set[int],
        patience: int | None,
        listeners: Sequence[Callable[[History], None]],
    ) -> None:
        self.judge, self.one_copy, self.scored_at = judge, one_copy, scored_at
        self.patience, self.listeners, self.has_given_up = patience, listeners, False
        self.best: dict[str, np.ndarray] = {}  # the trained parameters, in the host's memory

    def on_step(self, history: History) -> None:
        for listener in self.listeners if history.step not in self.scored_at else ():
            listener(history)

    def needs_state(self, step: int) -> bool:
        return step in self.scored_at

    def on_state(self, state: TrainState, history: History) -> None:
        self.judge(state.params, history)
        if history.step == 0:
            return
        if self.patience and (best := best_step(history)) == history.step:
            arrays = named_arrays(self.one_copy(state.params))
            self.best.update({name: np.array(to_host(x)) for name, x in arrays.items()})
        elif (
            self.patience and sum(best < x <= history.step for x in self.scored_at) >= self.patience
        ):
            # From here on it is a shorter run, and complete: to resume it takes no more steps.
            history.steps, self.has_given_up = history.step, True
        for listener in self.listeners:
            listener(history)

    def stops(self, step: int) -> bool:
        return self.has_given_up


def even_steps(steps: int, times: int) -> set[int]:
    return {0, *(math.ceil(steps * (i + 1) / times) for i in range(times))}
