"""Training LoRA with one block under `lax.scan`, in place of a copy of it for each layer.

The compiler then has one block to work on, however deep the model is. `scan` needs the layers'
arrays stacked along a first axis. They are so only while the steps run: hooks, checkpoints and
the trained model have a block for each layer.
"""

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np
import optax
from flax import nnx

from helpers._errors import CourseError
from helpers.llama import Llama
from helpers.loop import History, Hook, run_steps
from helpers.mesh import to_host
from helpers.steps import TrainState
from helpers.toolbox.devices import Devices, from_each, is_sharded
from helpers.toolbox.runs.hooks import WithStateAs
from helpers.toolbox.runs.memory import free_memory
from helpers.toolbox.runs.placement import Placement
from helpers.toolbox.runs.prepared import Prepared

ROOM = 4  # times the model's size. The stacked weights are a second copy, and the step needs more.


class ScannedLlama(Llama):
    """It has one block, whose arrays are [layers, ...]. It keeps no cache, so it cannot write."""

    def run_block(self, block: Any, x: jax.Array, *rest: Any) -> Any:
        graph, stacked = nnx.split(block)

        def one_layer(x: jax.Array, params: Any) -> tuple[jax.Array, None]:
            x, _ = Llama.run_block(self, nnx.merge(graph, params), x, *rest)
            return x, None

        return jax.lax.scan(one_layer, x, stacked)


def should_scan(model: Any, trainable: Any, strategy: str | None, devices: Devices) -> bool:
    """Whether it can be done, with memory to spare in every process."""
    if _obstacle(model, trainable, strategy):
        return False
    size = sum(x.nbytes for x in jax.tree.leaves(nnx.state(model)))
    return all(from_each(int(ROOM * size < (free_memory(devices) or 0))))


def scanned(ready: Prepared, trainable: Any, optimizer: optax.GradientTransformation) -> Prepared:
    """The same, for a `ScannedLlama`. Its frozen weights are on the devices already."""
    obstacle = _obstacle(ready.model, trainable, ready.strategy)
    if obstacle:
        raise CourseError(f"scan=True needs {obstacle}.")
    if not hasattr(optimizer, "settings"):  # Adafactor, say, would take thirty matrices for one
        raise CourseError("scan=True needs an optimizer from make_optimizer.")
    model = nnx.merge(ready.graph, ready.params, ready.frozen)
    model.layers = nnx.data(model.layers[:1])
    model.__class__ = ScannedLlama
    stacked = copy.copy(ready)
    stacked.graph = nnx.graphdef(model)
    stacked.params = _map_layers(_stack, ready.params)
    stacked.frozen = ready.where.place(_map_layers(_stack, ready.frozen))
    return stacked


def run_scanned(
    where: Placement,
    step: Callable[..., Any],
    state: TrainState,
    batches: Iterable[Any],
    history: History,
    hooks: Sequence[Hook],
) -> TrainState:
    """`run_steps`, for a step of what `scanned` gave."""

    def by_layer(state: TrainState) -> TrainState:
        return where.place(_map_layers(_unstack, where.one_copy(state)))

    state = where.place(_map_layers(_stack, where.one_copy(state)))
    hooks = [WithStateAs(by_layer, hook) for hook in hooks]
    return by_layer(run_steps(step, state, batches, history, hooks))


def _obstacle(model: Any, trainable: Any, strategy: str | None) -> str:
    if type(model) is not Llama or trainable is not nnx.LoRAParam:
        return "a Llama with trainable=nnx.LoRAParam"
    if is_sharded(strategy):
        return f"whole weights on each device, and not the strategy {strategy}"
    if model.config.attention_dropout:  # every layer would draw the same masks
        return "a model without attention_dropout"
    forms = [(graph, jax.tree.map(np.shape, x)) for graph, x in map(nnx.split, model.layers)]
    if any(form != forms[0] for form in forms):
        return "layers that are all alike, each with the same LoRA"
    return ""


def _stack(layers: dict[int, Any]) -> dict[int, Any]:
    in_order = (layers[number] for number in range(len(layers)))
    return {0: jax.tree.map(lambda *arrays: np.stack([to_host(x) for x in arrays]), *in_order)}


def _unstack(layers: dict[int, Any]) -> dict[int, Any]:
    stacked, structure = jax.tree.flatten(layers[0])
    copies = [to_host(x).copy() for x in stacked]  # the next step reuses their memory
    by_layer = enumerate(zip(*copies, strict=True))
    return {number: jax.tree.unflatten(structure, arrays) for number, arrays in by_layer}


def _map_layers(change: Callable[[Any], Any], tree: Any) -> Any:
    """Change the layers in some parameters, or in a `TrainState`, where Adam has its own too."""

    def changed(x: Any) -> Any:
        if not isinstance(x, nnx.State):
            return x
        return nnx.State({**x.raw_mapping, "layers": change(x.raw_mapping["layers"])})

    return jax.tree.map(changed, tree, is_leaf=lambda x: isinstance(x, nnx.State))
