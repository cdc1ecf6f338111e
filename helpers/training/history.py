"""What a run leaves behind: its model, and the record of its steps."""

import math
from dataclasses import dataclass, field
from typing import Any, Generic

import jax
import jax.numpy as jnp
import numpy as np

from helpers.errors import CourseError
from helpers.models.layers import Model


@dataclass
class History:
    """What happened in a run. Steps count from 1."""

    steps: int  # that were asked for
    step: int = 0  # the last one finished
    loss: dict[int, float] = field(default_factory=dict)  # on each step's own batch
    grad_norm: dict[int, float] = field(default_factory=dict)  # before clipping
    held_out_loss: dict[int, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Run(Generic[Model]):
    """What `train` gives back."""

    model: Model = field(repr=False)
    history: History = field(repr=False)


def add_step(history: History, sums: dict[str, float]) -> None:
    history.step += 1
    for name, what in (("loss", "loss"), ("grad_norm", "gradient")):
        if not math.isfinite(sums[name]):
            raise diverged(what, history.step)
    if sums["count"]:
        history.loss[history.step] = sums["loss"] / sums["count"]
        history.grad_norm[history.step] = sums["grad_norm"]


def check_finite(params: Any, step: int) -> None:
    def is_finite(x: Any) -> bool:  # JAX would compile for each shape, so NumPy where it can
        return bool((np if getattr(x, "is_fully_addressable", True) else jnp).isfinite(x).all())

    if not all(map(is_finite, jax.tree.leaves(params))):
        raise diverged("weights", step)


def diverged(what: str, step: int) -> CourseError:
    remedy = "Try a learning rate ten times lower."
    if (what, step) == ("loss", 1):  # nothing has been updated yet
        remedy = "Check the batch, and that the model has an output for each label."
    return CourseError(
        f"The {what} became NaN or infinite at step {step}, so training has stopped. {remedy}"
    )
