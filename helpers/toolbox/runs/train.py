"""`train`: the loop of loop.py, with its step on the devices and the usual hooks attached."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, Generic

import jax
import optax
from flax import nnx

from helpers._errors import CourseError
from helpers.layers import Model
from helpers.loaders import Batch
from helpers.loop import History, Hook, run_steps
from helpers.losses import LossFunction
from helpers.steps import TrainState, first_state
from helpers.toolbox.devices import Devices, is_first
from helpers.toolbox.editions import gettext
from helpers.toolbox.notices import notice
from helpers.toolbox.runs.fingerprint import DIRECTION, describe_run
from helpers.toolbox.runs.hooks import (
    StopButton,
    Validation,
    WithStateAs,
    even_steps,
    is_lower_better,
)
from helpers.toolbox.runs.memory import TRAINING_ADVICE, advice_if_out_of_memory
from helpers.toolbox.runs.placement import Placement
from helpers.toolbox.runs.planning import fitted_step
from helpers.toolbox.runs.prepared import Prepared
from helpers.toolbox.runs.resuming import Checkpointer, Checkpoints, check_finite
from helpers.toolbox.runs.scanning import run_scanned, scanned
from helpers.toolbox.runs.workspace import Workspace


@dataclass(frozen=True)
class Run(Generic[Model]):
    """The trained model, and how it got there."""

    model: Model = field(repr=False)
    history: History = field(repr=False)


@advice_if_out_of_memory(TRAINING_ADVICE)
def train(
    model: Model,
    loss_function: LossFunction,
    batch_at: Callable[[int], Batch],
    optimizer: optax.GradientTransformation,
    steps: int,
    *,
    devices: Devices | None = None,
    strategy: str | None = None,
    seed: int = 0,
    dropout: bool = True,
    accumulate: int = 1,
    remat: bool = False,
    scan: bool = False,
    dtype: Any = None,
    held_out: Iterable[Batch] = (),
    evaluations: int = 4,
    on_step: Callable[[History], None] | None = None,
    checkpoints: Checkpoints | None = None,
    hooks: Sequence[Hook] = (),
    trainable: Any = nnx.Param,
    score: Callable[[Model], Mapping[str, float]] | None = None,
    patience: int | None = None,
    lower_is_better: bool | None = None,
) -> Run[Model]:
    """Train a copy of `model`, and return it with the run's history. `model` does not change.

    If you interrupt it, it returns the latest model.

    - `loss_function`: such as `lm_loss`. docs/extending.md has how to write one.
    - `batch_at`: a function from a step's number to its batch, as `shuffled_batches` gives.
    - `optimizer`: any of Optax's, such as `make_optimizer` gives.
    - `devices`: by default every accelerator, or else one CPU device.
    - `strategy`: "pmap", or one of `mesh_layout`'s. By default "pmap" on several devices, and
      "data" across processes or for a loss whose rows see each other.
    - `dropout`, `seed`: whether to use the model's dropout, and the seed of its masks.
    - `accumulate`: take each batch in this many parts, or under a notice in more if it would not
      fit. A loss whose rows see each other is never taken in parts.
    - `remat`: save memory by computing each block twice.
    - `scan`: for a `Llama` with LoRA, compile one block, and not one for each layer. It takes a
      second copy of the weights, and the loss sees a single block whose arrays are stacked.
    - `dtype`: to multiply in. By default "bfloat16" on a TPU or a recent GPU, and else "float32".
    - `held_out`: batches whose loss is measured at the start, and at `evaluations` even intervals.
    - `score`: a function from a model to a dict of numbers, called at those same times.
    - `patience`: stop after this many evaluations with no better result, and return the best model:
      by the first score, or else by the held-out loss.
    - `lower_is_better`: of that score. Needed unless it has a usual name, such as "perplexity" or
      "accuracy".
    - `on_step`: a function that is given the history after each step, such as `progress_bar()`.
    - `checkpoints`: a `Checkpoints`, with which the same call carries on.
    - `hooks`: any number of `Hook`s. They see the state in the model's own shapes.
    - `trainable`: an NNX filter. The parameters that it leaves out are frozen.

    >>> name = "distilbert/distilgpt2"
    >>> model, tokenizer = helpers.load_model(name), helpers.load_tokenizer(name)
    >>> text = helpers.read_paragraphs(helpers.sample_path("pirate_sample.txt"))
    >>> blocks = helpers.training_blocks(text, tokenizer, 32)
    >>> batch_at = helpers.shuffled_batches(blocks, 4)
    >>> optimizer = helpers.make_optimizer(1e-4, 5)
    >>> run = helpers.train(model, helpers.lm_loss, batch_at, optimizer, 5)
    >>> list(run.history.loss)
    [1, 2, 3, 4, 5]
    """
    ready = Prepared(model, strategy, devices, dtype, trainable)
    held_out = list(held_out)
    _check_options(ready, patience, is_scored=bool(held_out or score) and evaluations >= 1)
    trial = ready.suit(loss_function, batch_at(0), accumulate, dropout)
    first_scores = cache(lambda: _as_floats(score(model)) if score else {})
    if patience:
        lower_is_better = is_lower_better(next(iter(first_scores()), "loss"), lower_is_better)
    where = ready.where
    frozen = where.place(ready.frozen)
    options = {"dropout_seed": seed if dropout else None, "remat": remat}
    stepping = scanned(ready, trainable, optimizer) if scan else ready
    loop = partial(run_scanned, where) if scan else run_steps
    step_in = partial(stepping.train_step, loss_function, optimizer, **options)
    workspace = Workspace()
    step = fitted_step(step_in, accumulate, where, trial, workspace)
    step = partial(step, frozen=stepping.frozen if scan else frozen)

    def take_steps(state: TrainState | None, history: History, hooks: Sequence[Hook] = ()) -> Any:
        state = state or where.start(partial(first_state, optimizer), ready.params)
        batches = ready.send_steps(batch_at, range(history.step, history.steps))
        with workspace.kept(where.devices):
            return loop(step, state, batches, history, hooks)

    def validate(params: Any, history: History) -> None:
        if held_out:
            both = nnx.merge_state(params, frozen)
            sums = ready.add_up(loss_function, both, held_out, accumulate)
            history.held_out_loss[history.step] = sums["loss"] / max(sums["count"], 1)
        if score and history.step:
            now = nnx.merge(nnx.graphdef(model), *where.one_copy((params, frozen)))
            history.scores[history.step] = _as_floats(score(now))

    scored_at = even_steps(steps, evaluations) if held_out or score else set()
    validation = Validation(validate, where.one_copy, scored_at, patience, lower_is_better)
    # A user's hook need not know that under `pmap` the state has an axis of devices.
    every_hook = [validation, *(WithStateAs(where.one_copy, hook) for hook in hooks)]
    state = None
    history = History(int(steps))
    with ExitStack() as stack:
        button = stack.enter_context(StopButton(on_step))
        if checkpoints is not None:
            facts = {"the seed": seed, "dropout": dropout, "the patience": patience}
            if patience:
                facts |= {"the number of evaluations": evaluations, DIRECTION: lower_is_better}
            facts |= describe_run(model, ready.params, batch_at, optimizer, steps, held_out)
            shapes = ready.state_shapes(optimizer)
            saver = Checkpointer(checkpoints, model, facts, where, shapes, dtype, validation.best)
            every_hook.append(stack.enter_context(saver.opened()))
            state, history = saver.resume(partial(take_steps, None)) or (state, history)
        if score:  # on resuming too, since what is held out may have changed
            history.scores[0] = first_scores()
        state = take_steps(state, history, [*every_hook, button])
        if on_step and hasattr(on_step, "close"):  # a progress bar ends its line
            on_step.close()
        if button.has_stopped and history.step < history.steps:
            _say_stopped(history, checkpoints)
        if checkpoints is not None:
            saver.on_state(state, history)
    trained = _last_or_best(state, history, validation, where)
    return Run(nnx.merge(nnx.graphdef(model), trained, where.keep(frozen)), history)


def _check_options(ready: Prepared, patience: int | None, is_scored: bool) -> None:
    if patience is not None and not (patience >= 1 and is_scored):
        raise CourseError("patience counts evaluations, from 1. It needs held_out= or score=.")
    if any(x.dtype == "bfloat16" for x in jax.tree.leaves(ready.params)):
        raise CourseError(
            "bfloat16 parameters would round small updates away. Load the model in float32, or "
            "train only LoRA's matrices, with trainable=nnx.LoRAParam."
        )


def _last_or_best(
    state: TrainState, history: History, validation: Validation, where: Placement
) -> Any:
    params = state.params
    if validation.best and history.step == history.steps:
        best = jax.tree.unflatten(jax.tree.structure(params), validation.best.values())
        params = where.place(best)
    params = where.keep(params)
    check_finite(params, history.step)
    return params


def _as_floats(scores: Mapping[str, float]) -> dict[str, float]:
    if not isinstance(scores, Mapping) or not scores:
        raise CourseError(f'score has to return a dict such as {{"f1": 0.8}}, not {scores!r:.60}.')
    return {name: float(x) for name, x in scores.items()}


def _say_stopped(history: History, checkpoints: Checkpoints | None) -> None:
    if not checkpoints:
        more = gettext("The model is as that step left it.")
    elif checkpoints.restart is True:
        more = gettext("To carry on, run it again without restart.")
    else:
        more = gettext("To carry on, run it again.")
    if is_first():
        report = checkpoints.report if checkpoints else notice
        stopped = gettext("Stopped after step {:,} of {:,}. {}")
        report(stopped.format(history.step, history.steps, more))
