"""Running a model over batches without changing it: for its loss, or for its outputs."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from flax import nnx

from helpers.data.loader import Batch, prefetch
from helpers.errors import CourseError
from helpers.models.layers import with_compute_dtype
from helpers.runtime.devices import Devices, check_dtype, compute_dtype
from helpers.runtime.memory import READING_ADVICE, advice_if_out_of_memory
from helpers.training.placement import Placement, choose_placement
from helpers.training.steps import LossFunction, make_eval_step


@advice_if_out_of_memory(READING_ADVICE)
def evaluate(
    model: nnx.Module,
    loss_function: LossFunction,
    batches: Iterable[Batch],
    *,
    devices: Devices | None = None,
    strategy: str | None = None,
) -> dict[str, float]:
    """The loss function's sums over all the batches. Divide by "count" for a mean."""
    where = choose_placement(model, strategy, devices)
    graph, params = split_weights(model, where.devices)
    step, rows = cached_eval_step(graph, loss_function, where, 1), map(where.own_rows, batches)
    return add_up(step, where.place(params), on_devices(rows, model, where))


def outputs_of(
    model: nnx.Module,
    function: Callable[[Any, Any], Any],
    batches: Iterable[Batch],
    where: Placement,
) -> Iterator[Any]:
    """`function(model, batch)` for each batch, with the devices' rows joined again."""
    graph, params = split_weights(model, where.devices)
    step, params = _output_step(graph, function, where), where.place(params)
    for batch in on_devices(map(where.own_rows, batches), model, where):
        yield where.join_rows(step(params, batch))


def split_weights(
    model: nnx.Module, devices: Devices, dtype: Any = None
) -> tuple[nnx.GraphDef[Any], Any]:
    for path, _ in nnx.to_flat_state(nnx.state(model, nnx.Not(nnx.Param))):
        raise CourseError(
            f"{'.'.join(map(str, path))} is not a weight, and the steps carry only weights. Use "
            "helpers.dropout in place of nnx.Dropout, and nnx.LayerNorm for nnx.BatchNorm."
        )
    dtype = compute_dtype(devices) if dtype is None else check_dtype(dtype)
    return nnx.split(with_compute_dtype(model, dtype))


@lru_cache(maxsize=8)  # a new pmap or jit would compile again
def cached_eval_step(
    graph: nnx.GraphDef[Any], loss: LossFunction, where: Placement, accumulate: int
) -> Any:
    return where.reading_step(make_eval_step(graph, loss, accumulate=accumulate))


@lru_cache(maxsize=8)
def _output_step(graph: nnx.GraphDef[Any], function: Callable[..., Any], where: Placement) -> Any:
    return where.reading_step(lambda params, batch, **_: function(nnx.merge(graph, params), batch))


def on_devices(own_rows: Iterable[Batch], model: nnx.Module, where: Placement) -> Iterator[Any]:
    """Check this process's rows of each batch and send them to its devices, ahead of the step."""
    checks = [part.check_batch for _, part in nnx.iter_graph(model) if hasattr(part, "check_batch")]

    def prepare(rows: Batch) -> Any:
        for check in checks if "input_ids" in rows else ():
            check(rows)
        return where.place_rows(rows)

    return prefetch(prepare, own_rows)


def add_up(step: Any, params: Any, batches: Iterable[Any]) -> dict[str, float]:
    totals: dict[str, float] = {}  # Python's floats: float32 stops counting at 16 million
    for batch in batches:
        for name, value in to_floats(step(params, batch)).items():
            totals[name] = totals.get(name, 0.0) + value
    return totals


def to_floats(sums: Any) -> dict[str, float]:
    return {name: np.asarray(x.addressable_data(0)).item() for name, x in sums.items()}
