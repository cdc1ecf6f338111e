"""The two ways to run a step on devices: under `pmap`, or under `jit` on a mesh.

Both have the same methods, so the loop and the evaluation need not know which they have.
"""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from helpers.data.loader import Batch, shard_batch, take_share
from helpers.errors import CourseError
from helpers.runtime.devices import Devices, chosen_devices
from helpers.runtime.old_jaxlib import compiler_options
from helpers.runtime.processes import to_host
from helpers.sharding.layout import Layout, mesh_layout
from helpers.training.steps import (
    AXIS,
    TrainState,
    by_device,
    mesh_step,
    pmap_step,
    replicate,
    spread,
    unreplicate,
)


@dataclass(frozen=True)
class UnderPmap:
    """Every array has a first axis of devices."""

    devices: tuple[Any, ...]

    @property
    def batch_parts(self) -> int:
        return len(self.devices)

    def shardings(self, tree: Any) -> None:
        """None, for there is nothing to cut: each device gets it all."""

    def place(self, tree: Any) -> Any:
        return replicate(tree, self.devices)

    def one_copy(self, tree: Any) -> Any:
        """In the shapes that the model has, and good only until the next step."""
        first = lambda x: np.asarray(x.addressable_data(0)).reshape(x.shape[1:])  # noqa: E731
        return jax.tree.map(first, tree)

    def keep(self, params: Any) -> Any:
        """For the model that the user gets."""
        return jax.device_put(jax.device_get(unreplicate(params)))

    def own_rows(self, batch: Batch) -> Batch:
        return batch

    def own_batches(self, batch_at: Callable[[int], Batch], steps: range) -> Iterator[Batch]:
        return map(batch_at, steps)

    def place_rows(self, rows: Batch) -> Any:
        return spread(shard_batch(rows, len(self.devices)), self.devices)

    def start(self, new_state: Callable[[Any], TrainState], params: Any) -> TrainState:
        # Made on the devices: to copy the optimizer's state there would take twice its memory.
        # With the step's axis name, or the step would compile once more for its own results.
        return jax.pmap(new_state, AXIS, devices=self.devices)(self.place(params))

    def train_step(self, step: Callable[..., Any], shapes: TrainState) -> Any:
        return pmap_step(step, self.devices, donate=True)

    def outline(self, state: TrainState, batch: Any) -> tuple[Any, Any]:
        """The shapes of a train step's arguments once they are placed. Only shapes are read."""
        n, each = len(self.devices), by_device(self.devices)
        state = jax.tree.map(lambda x: _outline((n, *x.shape), x, each), state)
        return state, jax.tree.map(
            lambda x: _outline((n, -(-x.shape[0] // n), *x.shape[1:]), x, each), batch
        )

    def reading_step(self, step: Callable[..., Any]) -> Any:
        """For a `step(params, batch)` that changes nothing."""
        return pmap_step(step, self.devices)

    def join_rows(self, outputs: Any) -> Any:
        return jax.tree.map(np.concatenate, jax.device_get(outputs))


@dataclass(frozen=True)
class OnMesh:
    """Every array has its own shape, and a sharding that says which device holds what."""

    layout: Layout

    @property
    def devices(self) -> tuple[Any, ...]:
        return tuple(self.layout.mesh.devices.flat)

    @property
    def batch_parts(self) -> int:
        return self.layout.mesh.shape["data"]

    def shardings(self, tree: Any) -> Any:
        return self.layout.shardings(tree)

    def place(self, tree: Any) -> Any:
        return self.layout.place(tree)

    def one_copy(self, tree: Any) -> Any:
        return tree

    def keep(self, params: Any) -> Any:
        if len(self.devices) == 1:
            return jax.device_put(jax.device_get(params))  # tied to no mesh, like a loaded model
        return params  # in their shards: one device may have no room for them all

    def own_rows(self, batch: Batch) -> Batch:
        return take_share(batch, self.layout.share)

    def own_batches(self, batch_at: Callable[..., Batch], steps: range) -> Iterable[Batch]:
        with suppress(ValueError):  # a built-in, such as a list's __getitem__, has no signature
            if "share" in inspect.signature(batch_at).parameters:  # ours read no other rows
                return map(partial(batch_at, share=self.layout.share), steps)
        return map(self.own_rows, map(batch_at, steps))

    def place_rows(self, rows: Batch) -> Any:
        return self.layout.place_share(rows)

    def start(self, new_state: Callable[[Any], TrainState], params: Any) -> TrainState:
        def fresh(params: Any) -> TrainState:  # a copy, or the first step would donate the model's
            return new_state(jax.tree.map(jnp.copy, params))

        shardings = self.shardings(jax.eval_shape(fresh, params))
        return jax.jit(fresh, out_shardings=shardings)(self.place(params))

    def train_step(self, step: Callable[..., Any], shapes: TrainState) -> Any:
        return mesh_step(step, self.layout, shapes)

    def outline(self, state: TrainState, batch: Any) -> tuple[Any, Any]:
        n, by_row = self.batch_parts, self.layout.by_row
        state = jax.tree.map(lambda x, cut: _outline(x.shape, x, cut), state, self.shardings(state))
        return state, jax.tree.map(
            lambda x: _outline((-(-x.shape[0] // n) * n, *x.shape[1:]), x, by_row), batch
        )

    def reading_step(self, step: Callable[..., Any]) -> Any:
        def gathered(params: Any, batch: Any) -> Any:
            return step(self.layout.gather(params), batch)

        options = compiler_options(self.devices)
        return jax.jit(gathered, out_shardings=self.layout.everywhere, compiler_options=options)

    def join_rows(self, outputs: Any) -> Any:
        return jax.tree.map(to_host, outputs)


Placement = UnderPmap | OnMesh
NOT_WITH_PMAP = "Several processes train on a mesh. Use the strategy data, not pmap."


def choose_placement(model: nnx.Module, strategy: str | None, devices: Devices | None) -> Placement:
    """By default `pmap`, but a mesh for several processes, and a mesh of one for one device.

    One device has nothing to map over, and on a CPU `pmap`'s extra axis costs a copy of the state.
    """
    devices = chosen_devices(devices)
    spans_processes = len({device.process_index for device in devices}) > 1
    if strategy == "pmap" and spans_processes:
        raise CourseError(NOT_WITH_PMAP)
    if strategy == "pmap" or (strategy is None and len(devices) > 1 and not spans_processes):
        return UnderPmap(tuple(devices))
    return OnMesh(mesh_layout(model, strategy or "data", devices))


def _outline(shape: tuple[int, ...], like: Any, sharding: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(like.dtype), sharding=sharding)
