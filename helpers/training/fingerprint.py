"""Is this the run that was saved? Whatever decides a run's result, in a form that can be stored.

A setting is a plain value, or {"digest": ...} for what must be the same to the bit, or
{"about": [...]} for numbers that other hardware may round differently.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from helpers.data.loader import Batch
from helpers.models.config import FrozenConfig

Settings = dict[str, Any]
NO_EFFECT = {"transformers_version", "_name_or_path", "architectures", "dtype", "label2id"}


def describe_run(
    model: nnx.Module,
    batch_at: Callable[[int], Batch],
    optimizer: optax.GradientTransformation,
    steps: int,
    held_out: Iterable[Batch],
) -> Settings:
    params = nnx.state(model)
    weights = {name: np.asarray(x) for name, x in named_arrays(params).items()}
    settings: Settings = {"the number of steps": steps}
    if known := getattr(optimizer, "settings", None):  # it comes from make_optimizer
        settings |= {"the optimizer": "make_optimizer's", **known}
    else:
        settings["the optimizer"] = {"about": _try_out(optimizer, params, steps)}
    settings |= {
        "the batch size": len(jax.tree.leaves(batch_at(0))[0]),
        "the training data or its order": digest(map(batch_at, range(steps))),
        "the held-out data": digest(held_out),
        "the model's layout": digest([{name: x.shape for name, x in weights.items()}]),
        "the starting model": {
            "about": [float(np.abs(x).sum(dtype=float)) for x in weights.values()]
        },
    }
    for _, part in nnx.iter_graph(model):
        if isinstance(config := getattr(part, "config", None), FrozenConfig):
            options = config.to_dict().items()
            settings |= {f"the config's {x}": value for x, value in options if x not in NO_EFFECT}
    return settings


def as_stored(settings: Settings) -> Settings:
    """As they would come back from a file."""

    def plain(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else str(value)

    return json.loads(json.dumps(settings, default=plain))


def digest(batches: Iterable[Mapping[str, Any]]) -> Settings:
    total = hashlib.sha256()
    for batch in batches:
        for name, values in sorted(batch.items()):
            array = np.asarray(values)
            total.update(f"{name}{array.shape}".encode() + array.tobytes())
    return {"digest": total.hexdigest()}


def differences(before: Settings, now: Settings) -> list[str]:
    """In words. A setting that only one side has, as after an upgrade, cannot be compared."""
    found = []
    for name, new in now.items():
        old: Any = before.get(name, new)
        is_summary = [isinstance(x, dict) and x.keys() <= {"about", "digest"} for x in (old, new)]
        if all(is_summary) and "about" in old and "about" in new:
            same = are_close(old["about"], new["about"], 1e-4)
        else:
            same = old == new
        if not same:
            change = "differs" if any(is_summary) else f"was {old!r:.80} and is now {new!r:.80}"
            found.append(f"{name} {change}")
    return found


def are_close(old: list[float], new: list[float], tolerance: float) -> bool:
    return len(old) == len(new) and np.allclose(old, new, tolerance, 1e-12, equal_nan=True)


def named_arrays(tree: Any) -> dict[str, Any]:
    """A tree's arrays in order, by names like params.h.0.ln_1.scale in every version of Flax."""
    found = jax.tree.leaves_with_path(tree, is_leaf=lambda x: isinstance(x, nnx.Variable))
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): array
        for path, leaf in found
        for array in jax.tree.leaves(leaf)
    }


def _try_out(optimizer: optax.GradientTransformation, params: Any, steps: int) -> list[float]:
    """An Optax optimizer does not tell its settings. So see how far it moves a miniature model."""
    small = jax.tree.map(lambda x: np.ones(np.minimum(x.shape, 2).astype(int), x.dtype), params)

    def step(state: Any, number: Any) -> tuple[Any, Any]:
        size = 10.0 ** (number % 7 - 4)  # both below and above any level of clipping
        grads = jax.tree.map(lambda x: jnp.full_like(x, size), small)
        updates, state = optimizer.update(grads, state, small)
        return state, jnp.stack([jnp.abs(x).sum() for x in jax.tree.leaves(updates)])

    def run() -> Any:
        return jax.lax.scan(step, optimizer.init(small), jnp.arange(steps))[1]  # [steps, tensors]

    with jax.default_device(jax.local_devices(backend="cpu")[0]):
        moves = np.asarray(jax.jit(run)(), float)
    by_period = [part.sum() for part in np.array_split(moves, 16)]
    return [float(x) for x in (*moves.sum(axis=0), *by_period)]
