"""Two of `train`'s hooks: validation with early stopping, and the stop button."""

import math
import re
import signal
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from helpers._errors import CourseError
from helpers.loop import History, Hook
from helpers.mesh import named_arrays, to_host
from helpers.steps import TrainState
from helpers.toolbox.devices import from_each, is_time_to_talk

# Words in a score's name that tell its direction.
LOWER = re.compile(r"\w*loss|perplexity|ppl|errors?|r?mse|mae|[wc]er|bits|bp[bc]|nll")
HIGHER = re.compile(
    r"acc|accuracy|f1|em|exact|precision|recall|auc|bleu|rouge\w*|reward|pearson|spearman"
    r"|correlation|r2|mrr|ndcg"
)


def direction_of(name: str) -> int:
    """1 if a higher score of this name is better, -1 if a lower one is, and 0 if it is unclear."""
    words = re.findall("[a-z0-9]+", name.lower())
    return any(map(HIGHER.fullmatch, words)) - any(map(LOWER.fullmatch, words))


def is_lower_better(name: str, given: bool | None) -> bool:
    if given is None and not direction_of(name):
        raise CourseError(
            f"patience keeps the model with the best {name!r}, and that name does not tell which "
            "way is better. Pass lower_is_better=True or lower_is_better=False."
        )
    return direction_of(name) < 0 if given is None else bool(given)


def best_step(history: History, lower_is_better: bool | None = None) -> int:
    """By the first score, and then by the next. Step 0 is not chosen: its head may be random."""
    scores = history.scores or {step: {"loss": x} for step, x in history.held_out_loss.items()}

    def merit(step: int) -> list[float]:
        first, *others = scores[step]
        signs = [-1 if is_lower_better(first, lower_is_better) else 1, *map(direction_of, others)]
        values = zip(signs, scores[step].values(), strict=True)
        return [-math.inf if math.isnan(x) else sign * x for sign, x in values]

    return max(sorted(scores.keys() - {0}), key=merit, default=0)


class Validation(Hook):
    """Calls `validate(params, history)` at even intervals."""

    def __init__(
        self,
        validate: Callable[[Any, History], None],
        one_copy: Callable[[Any], Any],
        scored_at: set[int],
        patience: int | None,
        lower_is_better: bool | None,
    ) -> None:
        self.validate = validate
        self.one_copy = one_copy
        self.scored_at = scored_at
        self.patience = patience
        self.has_given_up = False
        self.lower_is_better = lower_is_better
        self.best: dict[str, np.ndarray] = {}  # the trained parameters, in the host's memory

    def needs_state(self, step: int) -> bool:
        return step in self.scored_at

    def on_state(self, state: TrainState, history: History) -> None:
        self.validate(state.params, history)
        if self.patience and history.step > 0:
            self._keep_or_give_up(state, history, self.patience)

    def _keep_or_give_up(self, state: TrainState, history: History, patience: int) -> None:
        best = best_step(history, self.lower_is_better)
        if best == history.step:
            arrays = named_arrays(self.one_copy(state.params))
            self.best.update({name: np.array(to_host(x)) for name, x in arrays.items()})
        elif sum(best < x <= history.step for x in self.scored_at) >= patience:
            # From here on it is a shorter run, and complete: to resume it takes no more steps.
            history.steps = history.step
            self.has_given_up = True

    def stops(self, step: int) -> bool:
        return self.has_given_up


def even_steps(steps: int, times: int) -> set[int]:
    return {0, *(math.ceil(steps * (i + 1) / times) for i in range(times))}


# Ctrl-C and a notebook's stop button, held back until the step is over.
#
# A step reuses the memory of the state that it was given, so to stop inside one would lose both.


class StopButton(Hook):
    """Holds interrupts within its `with` block. Several processes stop after the same step."""

    def __init__(self, callback: Callable[[History], None] | None) -> None:
        self.callback = callback  # a user's `on_step`, which may raise KeyboardInterrupt too

    def __enter__(self) -> "StopButton":
        self.arrived: list[Any] = []
        self.is_pressed = self.has_stopped = False
        self.handler = signal.getsignal(signal.SIGINT)
        self.listens = (
            callable(self.handler) and threading.current_thread() is threading.main_thread()
        )
        if self.listens:
            signal.signal(signal.SIGINT, lambda *details: self.arrived.append(details))
        return self

    def __exit__(self, *_: object) -> None:
        if self.listens:
            signal.signal(signal.SIGINT, self.handler)

    def on_step(self, history: History) -> None:
        if self.callback:
            self._call(self.callback, history)

    def _call(self, function: Any, *arguments: Any) -> None:
        """If `function` raises KeyboardInterrupt, that presses the button."""
        try:
            function(*arguments)
        except KeyboardInterrupt:
            self.is_pressed = True

    def stops(self, step: int) -> bool:
        while self.arrived:
            self._call(self.handler, *self.arrived.pop())
        # A process that stopped by itself would leave the others waiting for it.
        self.has_stopped = is_time_to_talk(step) and any(from_each(self.is_pressed))
        return self.has_stopped


class WithStateAs(Hook):
    """`hook`, which is given `convert(state)` in place of the loop's own state."""

    def __init__(self, convert: Callable[[TrainState], TrainState], hook: Hook) -> None:
        if not isinstance(hook, Hook):
            raise CourseError(f"{hook!r:.60} is not a helpers.Hook. For a function, use on_step=.")
        self.convert = convert
        self.hook = hook

    def on_step(self, history: History) -> None:
        self.hook.on_step(history)

    def needs_state(self, step: int) -> bool:
        return self.hook.needs_state(step)

    def on_state(self, state: TrainState, history: History) -> None:
        self.hook.on_state(self.convert(state), history)

    def stops(self, step: int) -> bool:
        return self.hook.stops(step)
