"""The training loop, for every task."""

import math
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any

import jax
import numpy as np
import optax
from flax import nnx

from helpers.data.loader import Batch
from helpers.errors import CourseError, notice
from helpers.models.layers import Model
from helpers.runtime.devices import Devices, default_devices
from helpers.training.evaluation import (
    add_up,
    cached_eval_step,
    on_devices,
    split_weights,
    to_floats,
)
from helpers.training.fingerprint import describe_run
from helpers.training.history import History, Run, add_step, diverged
from helpers.training.interrupts import uninterrupted
from helpers.training.resuming import Checkpoints, Keeper
from helpers.training.steps import (
    LossFunction,
    TrainState,
    make_train_step,
    pmap_step,
    replicate,
    unreplicate,
)


def train(
    model: Model,
    loss_function: LossFunction,
    batch_at: Callable[[int], Batch],
    optimizer: optax.GradientTransformation,
    steps: int,
    *,
    devices: Devices | None = None,
    seed: int = 0,
    dropout: bool = True,
    held_out: Iterable[Batch] = (),
    evaluations: int = 4,
    on_step: Callable[[History], None] | None = None,
    checkpoints: Checkpoints | None = None,
) -> Run[Model]:
    """Train a copy of `model`, and return it with the run's history. `model` does not change.

    The `held_out` batches are scored at the start and at `evaluations` even intervals. If you
    interrupt it, it returns the model as it then is. With `checkpoints`, the same call carries on.
    """
    devices, held_out = devices or default_devices(), list(held_out)
    graph, params = split_weights(model, devices)
    step = make_train_step(graph, loss_function, optimizer, dropout_seed=seed if dropout else None)
    train_step = pmap_step(step, devices, donate=True)
    scored_at = {0, *(math.ceil(steps * (i + 1) / evaluations) for i in range(evaluations))}

    def new_state(params: Any) -> TrainState:
        return TrainState(params, optimizer.init(params), np.int32(0))

    def begin() -> tuple[TrainState, History]:
        # Made on the devices: to copy the optimizer's state there would take twice its memory.
        return jax.pmap(new_state, devices=devices)(replicate(params, devices)), History(int(steps))

    def first_step() -> History:
        (state, history), (batch,) = begin(), on_devices([batch_at(0)], model, devices)
        add_step(history, to_floats(train_step(state, batch)[1]))
        return history

    def score_held_out() -> None:
        if held_out and history.step in scored_at - history.held_out_loss.keys():
            eval_step = cached_eval_step(graph, loss_function, tuple(devices))
            sums = add_up(eval_step, state.params, on_devices(held_out, model, devices))
            history.held_out_loss[history.step] = sums["loss"] / max(sums["count"], 1)

    keeper = None
    if checkpoints is not None:
        if not isinstance(checkpoints, Checkpoints):
            raise CourseError(f"Pass checkpoints=helpers.Checkpoints({str(checkpoints)!r}).")
        settings = {"the seed": seed, "dropout": dropout}
        settings |= describe_run(model, batch_at, optimizer, steps, held_out)
        keeper = Keeper(checkpoints, settings, devices[0].platform)

    with keeper.opened() if keeper else nullcontext():
        saved = keeper.resume(jax.eval_shape(new_state, params), first_step) if keeper else None
        state, history = (replicate(saved[0], devices), saved[1]) if saved else begin()
        del saved
        unread: list[Any] = []
        try:
            score_held_out()
            batches = on_devices(map(batch_at, range(history.step, steps)), model, devices)
            for number, batch in enumerate(batches, history.step + 1):
                with uninterrupted():  # the old state is donated, so the new one must not be lost
                    state, sums = train_step(state, batch)  # returns while the devices still work
                    unread.append(sums)
                    saving = keeper is not None and keeper.is_due(number, state)
                    # Reading a loss waits for its step. Stay one behind, to keep the devices busy.
                    behind = 0 if saving or number in scored_at or number == steps else 1
                    while len(unread) > behind:
                        add_step(history, to_floats(unread.pop(0)))
                        if on_step:
                            on_step(history)
                    if not unread:
                        score_held_out()
                    if keeper and saving:
                        keeper.save(state, history)
        except KeyboardInterrupt:
            for sums in unread:
                add_step(history, to_floats(sums))
            getattr(on_step, "close", lambda: None)()  # a progress bar ends its line
            more = "The model is as that step left it."
            if checkpoints:
                change = " without restart" if checkpoints.restart is True else ""
                more = f"To carry on, run it again{change}."
            report = checkpoints.report if checkpoints else notice
            report(f"Stopped after step {history.step:,} of {steps:,}. {more}")
        if keeper:
            with uninterrupted():
                keeper.save(state, history)

    trained = jax.device_get(unreplicate(state.params))
    if not all(np.isfinite(x).all() for x in jax.tree.leaves(trained)):
        raise diverged("weights", history.step)
    return Run(nnx.merge(nnx.graphdef(model), jax.device_put(trained)), history)
