"""Filling a module from a folder's tensors."""

from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from helpers.checkpoints.matching import by_standard_name, check_tensors
from helpers.checkpoints.names import ARCHITECTURES, Slot, find_slots
from helpers.checkpoints.reading import Report, Weights
from helpers.errors import first_few
from helpers.sharding.layout import Layout, put


def fill(
    module: Any,
    weights: Weights,
    source: str,
    report: Report,
    new: Collection[str] = (),
    seed: int = 0,
    layout: Layout | None = None,
) -> None:
    """Read `module`'s weights, except for the linear layers named in `new`."""

    def placed(slot: Slot, value: np.ndarray) -> Any:
        path = ".".join(map(str, slot.path))
        array = put(value, layout.sharding(path, value.shape)) if layout else jax.device_put(value)
        # Waiting for each copy keeps the tensors from piling up on their way to the device.
        return slot.holding(array.block_until_ready())

    table = ARCHITECTURES[type(module)][1] if type(module) in ARCHITECTURES else None
    standard = table.standard_name if table else str
    slots = {standard(name): slot for name, slot in find_slots(module).items()}
    fresh = sorted(name for name in slots if name.rpartition(".")[0] in new)
    names = by_standard_name(weights, table, bool(table and module.config.tie_word_embeddings))
    check_tensors({x: slot.header for x, slot in slots.items() if x not in fresh}, weights, names)

    places = {names[name]: slot for name, slot in slots.items() if name not in fresh}
    filled = {}
    for name, tensor in weights.read(places):
        slot = places[name]
        value = np.asarray(tensor.T if slot.transposed else tensor, slot.header.dtype)
        filled[slot.path] = placed(slot, value)
    for name in fresh:
        spread = 0 if name.endswith("bias") else module.config.initializer_range
        random = np.random.default_rng([seed, *name.encode()])
        value = random.normal(0, spread, slots[name].variable.shape)
        filled[slots[name].path] = placed(slots[name], value.astype("float32"))

    if fresh:
        report(f"These tensors are new, and have to be trained: {first_few(fresh)}.")
    if unused := sorted(set(names.values()) - places.keys()):
        report(f"{source} has tensors that this model does not use: {first_few(unused)}.")
    nnx.update(module, nnx.from_flat_state(filled))
    _start_generators(module)


def _start_generators(module: nnx.Module) -> None:
    """They are not saved, and in a module from `nnx.eval_shape` they are only shapes."""
    shapes, tree = jax.tree.flatten(nnx.state(module, nnx.RngState))

    def start(number: int, x: Any) -> Any:
        if not isinstance(x, jax.ShapeDtypeStruct):
            return x
        if jnp.issubdtype(x.dtype, jax.dtypes.prng_key):
            return jax.random.split(jax.random.key(number), x.shape)
        return jnp.zeros(x.shape, x.dtype)

    nnx.update(module, jax.tree.unflatten(tree, [start(*item) for item in enumerate(shapes)]))
