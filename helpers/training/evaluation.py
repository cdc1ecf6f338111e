"""Running a model over batches without changing it: for its loss, or for its outputs."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any

import jax
import numpy as np
from flax import nnx

from helpers.data.loader import Batch, prefetch, shard_batch
from helpers.errors import CourseError
from helpers.models.layers import with_compute_dtype
from helpers.runtime.devices import Devices, compute_dtype, default_devices
from helpers.training.steps import LossFunction, make_eval_step, pmap_step, replicate, spread


def evaluate(
    model: nnx.Module,
    loss_function: LossFunction,
    batches: Iterable[Batch],
    *,
    devices: Devices | None = None,
) -> dict[str, float]:
    """The loss function's sums over all the batches. Divide by "count" for a mean."""
    devices = devices or default_devices()
    graph, params = split_weights(model, devices)
    step = cached_eval_step(graph, loss_function, tuple(devices))
    return add_up(step, replicate(params, devices), on_devices(batches, model, devices))


def outputs_of(
    model: nnx.Module,
    function: Callable[[Any, Any], Any],
    batches: Iterable[Batch],
    *,
    devices: Devices | None = None,
) -> Iterator[Any]:
    """`function(model, batch)` for each batch, with the devices' rows joined again."""
    devices = devices or default_devices()
    graph, params = split_weights(model, devices)
    step, copies = _output_step(graph, function, tuple(devices)), replicate(params, devices)
    for batch in on_devices(batches, model, devices):
        yield jax.tree.map(np.concatenate, jax.device_get(step(copies, batch)))


def split_weights(model: nnx.Module, devices: Devices) -> tuple[nnx.GraphDef[Any], Any]:
    for path, _ in nnx.to_flat_state(nnx.state(model, nnx.Not(nnx.Param))):
        raise CourseError(
            f"{'.'.join(map(str, path))} is not a weight, and the steps carry only weights. Use "
            "helpers.dropout in place of nnx.Dropout, and nnx.LayerNorm for nnx.BatchNorm."
        )
    return nnx.split(with_compute_dtype(model, compute_dtype(devices)))


@lru_cache(maxsize=8)  # a new pmap would compile again
def cached_eval_step(
    graph: nnx.GraphDef[Any], loss_function: LossFunction, devices: Devices
) -> Any:
    return pmap_step(make_eval_step(graph, loss_function), devices)


@lru_cache(maxsize=8)
def _output_step(graph: nnx.GraphDef[Any], function: Callable[..., Any], devices: Devices) -> Any:
    return pmap_step(lambda params, batch, **_: function(nnx.merge(graph, params), batch), devices)


def on_devices(batches: Iterable[Batch], model: nnx.Module, devices: Devices) -> Iterator[Any]:
    checks = [part.check_batch for _, part in nnx.iter_graph(model) if hasattr(part, "check_batch")]

    def prepare(batch: Batch) -> Any:
        for check in checks if "input_ids" in batch else ():
            check(batch)
        return spread(shard_batch(batch, len(devices)), devices)

    return prefetch(prepare, batches)


def add_up(step: Any, params: Any, batches: Iterable[Any]) -> dict[str, float]:
    totals: dict[str, float] = {}  # Python's floats: float32 stops counting at 16 million
    for batch in batches:
        for name, value in to_floats(step(params, batch)).items():
            totals[name] = totals.get(name, 0.0) + value
    return totals


def to_floats(sums: Any) -> dict[str, float]:
    return {name: np.asarray(x.addressable_data(0)).item() for name, x in sums.items()}
