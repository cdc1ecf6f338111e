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

from helpers._errors import CourseError
from helpers._stored_names import stored_names
from helpers.config import FrozenConfig
from helpers.loaders import Batch
from helpers.mesh import named_arrays, to_host
from helpers.toolbox.devices import is_same_everywhere
from helpers.toolbox.notices import first_few, waiting

Fingerprint = dict[str, Any]
STEPS = "the number of steps"
DIRECTION = "whether a lower score is better"
OPTIONS = "the options"  # a command's, to resume with. What they lead to is compared, and not they
NO_EFFECT = {"transformers_version", "_name_or_path", "architectures", "dtype", "label2id"}
NO_EFFECT |= {"eos_token_id", "generation_defaults"}


def describe_run(
    model: nnx.Module,
    params: Any,  # those that are trained
    batch_at: Callable[[int], Batch],
    optimizer: optax.GradientTransformation,
    steps: int,
    held_out: Iterable[Batch],
) -> Fingerprint:
    weights = _by_stored_name(model, nnx.state(model))
    trained = _by_stored_name(model, params)
    settings: Fingerprint = {STEPS: steps}
    known = getattr(optimizer, "settings", None)
    if known:  # it comes from make_optimizer
        settings |= {"the optimizer": "make_optimizer's", **known}
    else:
        settings["the optimizer"] = {"about": _try_out(optimizer, model, params, steps)}
    settings |= {
        "the batch size": len(jax.tree.leaves(batch_at(0))[0]),
        "the training data or its order": digest(map(batch_at, waiting(range(steps), "Checking"))),
        "the held-out data": digest(held_out),
        "the model's layout": digest([{name: x.shape for name, x in weights.items()}]),
        "the choice of trained parameters": digest([dict.fromkeys(trained, True)]),
        "the starting model": {
            "about": [float(np.abs(to_host(x)).sum(dtype=float)) for x in weights.values()]
        },
    }
    # A checkpoint does not hold these, so a model that is merely close to them will not do.
    frozen = sorted(weights.keys() - trained.keys())
    if frozen:
        exact = ({name: np.asarray(to_host(weights[name]), np.float32)} for name in frozen)
        settings["the frozen part of the model"] = digest(exact)
    for _, part in nnx.iter_graph(model):
        config = getattr(part, "config", None)
        if isinstance(config, FrozenConfig):
            options = config.to_dict().items()
            settings |= {f"the config's {x}": value for x, value in options if x not in NO_EFFECT}
    return settings


def as_stored(settings: Fingerprint) -> Fingerprint:
    """As they would come back from a file."""

    def plain(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else str(value)

    return json.loads(json.dumps(settings, default=plain))


def digest(batches: Iterable[Mapping[str, Any]]) -> Fingerprint:
    total = hashlib.sha256()
    for batch in batches:
        for name, values in sorted(batch.items()):
            array = np.asarray(values)
            total.update(f"{name}{array.shape}".encode())
            total.update(array.tobytes())
    return {"digest": total.hexdigest()}


def differences(before: Fingerprint, now: Fingerprint) -> list[str]:
    """In words. A setting that only one side has, as after an upgrade, cannot be compared."""
    found = []
    # With another number of steps, these differ too, though the user has not touched them.
    following = "the schedule's length", "the training data or its order"
    now = {x: now[x] for x in now if x not in following or before.get(STEPS) == now.get(STEPS)}
    now.pop(OPTIONS, None)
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


def settings_of(record: Mapping[str, Any]) -> Fingerprint:
    """A stored run's. One that its release did not record has the value that it had then."""
    scores = next(iter(record["history"].get("scores", {}).values()), {"loss": 0})
    then = {"the patience": None, "the class weights": False}
    then[DIRECTION] = "loss" in next(iter(scores), "loss")
    return then | record["settings"]


def check_same_run(settings: Fingerprint) -> None:
    """Each process reads its own copy of the data, and nothing else would notice a difference."""
    ordered = sorted(x for x in settings.items() if x[0] != OPTIONS)  # their order decides nothing
    exact = {name: x for name, x in ordered if not (isinstance(x, dict) and "about" in x)}
    if not is_same_everywhere(exact):
        names = list(exact) if is_same_everywhere(list(exact)) else []
        apart = [name for name in names if not is_same_everywhere(exact[name])]
        raise CourseError(
            f"The processes differ in {first_few(apart) or 'their model or optimizer'}. "
            "Give every host the same command and the same files."
        )


def are_close(old: list[float], new: list[float], tolerance: float) -> bool:
    return len(old) == len(new) and np.allclose(old, new, tolerance, 1e-12, equal_nan=True)


def _by_stored_name(model: nnx.Module, tree: Any) -> dict[str, Any]:
    arrays = named_arrays(tree)
    return {stored: arrays[name] for name, stored in stored_names(model, arrays).items()}


def _try_out(
    optimizer: optax.GradientTransformation, model: nnx.Module, params: Any, steps: int
) -> list[float]:
    """An Optax optimizer does not tell its settings. So see how far it moves a miniature model."""
    small = jax.tree.map(lambda x: np.ones(np.minimum(x.shape, 2).astype(int), x.dtype), params)

    def step(state: Any, number: Any) -> tuple[Any, Any]:
        size = 10.0 ** (number % 7 - 4)  # both below and above any level of clipping
        grads = jax.tree.map(lambda x: jnp.full_like(x, size), small)
        updates, state = optimizer.update(grads, state, small)
        return state, jnp.stack(
            [jnp.abs(x).sum() for x in _by_stored_name(model, updates).values()]
        )

    def run() -> Any:
        return jax.lax.scan(step, optimizer.init(small), jnp.arange(steps))[1]  # [steps, tensors]

    with jax.default_device(jax.local_devices(backend="cpu")[0]):
        moves = np.asarray(jax.jit(run)(), float)
    by_period = [part.sum() for part in np.array_split(moves, 16)]
    return [float(x) for x in (*moves.sum(axis=0), *by_period)]
