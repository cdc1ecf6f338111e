"""LoRA: leave a layer's matrix W as it is, and train a small correction, W + scale A B."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from helpers._checks import check_lora
from helpers._stored_names import stored_attribute
from helpers.layers import Model
from helpers.speedups import low_rank_matmul


class LoRALinear(nnx.Linear):
    """A linear layer with two more matrices: A is [inputs, rank], and B is [rank, outputs]."""

    def __init__(self, layer: nnx.Linear, rank: int, scale: float, rngs: nnx.Rngs) -> None:
        inputs, outputs = layer.kernel.shape
        super().__init__(inputs, outputs, kernel_init=nnx.initializers.zeros, rngs=rngs)
        self.kernel = layer.kernel
        self.bias = layer.bias
        self.use_bias = layer.use_bias
        a = jax.random.uniform(rngs(), (inputs, rank), minval=-1) / inputs**0.5
        # With B at zero, training starts from the model as it was.
        self.lora_a = nnx.LoRAParam(a)
        self.lora_b = nnx.LoRAParam(jnp.zeros((rank, outputs)))
        self.scale = scale

    def __call__(self, x: Array) -> Array:  # type: ignore[override]
        y = super().__call__(x)
        a = self.lora_a[...].astype(y.dtype)
        b = self.lora_b[...].astype(y.dtype)
        # (x A) B, and never A B itself, which is as large as W.
        return y + low_rank_matmul(x.astype(y.dtype) @ a * self.scale, b)

    def merged(self) -> nnx.Linear:
        """A plain layer that does the same. In float32: bfloat16 would round the change away."""
        change = jnp.matmul(self.lora_a[...] * self.scale, self.lora_b[...], precision="highest")
        layer = self.base()
        layer.kernel = nnx.Param(self.kernel[...] + change)
        return layer

    def base(self) -> nnx.Linear:
        """The layer as it was without LoRA. It shares this one's weights."""
        inputs, outputs = self.kernel.shape[-2:]  # under `scan`, a first axis counts the layers
        layer = nnx.Linear(inputs, outputs, kernel_init=nnx.initializers.zeros, rngs=nnx.Rngs(0))
        layer.kernel = self.kernel
        layer.bias = self.bias
        layer.use_bias = self.use_bias
        layer.dtype = self.dtype
        layer.dot_general = self.dot_general
        return layer


def add_lora(
    model: Model,
    rank: int = 8,
    *,
    alpha: float | None = None,
    layers: Collection[str] | None = None,
    seed: int = 0,
) -> Model:
    """A model that shares `model`'s weights, and has LoRA. Train it with trainable=nnx.LoRAParam.

    The scale is alpha / rank, and 2 by default. `layers` are names such as "q_proj". By default,
    every linear layer of every block gets LoRA. `seed` draws the new matrices.

    >>> model = helpers.load_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    >>> model = helpers.add_lora(model, rank=4, layers=["q_proj", "v_proj"])
    """
    check_lora(model, rank, alpha, layers)
    scale = 2.0 if alpha is None else alpha / rank
    rngs = nnx.Rngs(seed)

    def adapted(path: tuple[Any, ...], layer: nnx.Linear) -> nnx.Linear:
        is_in_block = any(isinstance(x, int) for x in path)  # blocks are numbered, as in h.0.attn
        is_chosen = path[-1] in layers if layers else is_in_block
        return LoRALinear(layer, rank, scale, rngs) if is_chosen else layer

    return map_linears(model, adapted)


def merge_lora(model: Model) -> Model:
    """An ordinary model that computes what `model` does, with no extra work for each token."""
    return map_linears(model, lambda _, x: x.merged() if isinstance(x, LoRALinear) else x)


def without_lora(model: Model) -> Model:
    """The model with its adapter off. It shares the weights, and so takes no more memory."""
    return map_linears(model, lambda _, x: x.base() if isinstance(x, LoRALinear) else x)


def map_linears(model: Model, change: Callable[[tuple[Any, ...], Any], nnx.Linear]) -> Model:
    """A copy of the model, with `change(path, layer)` in the place of each named linear layer."""
    model = nnx.clone(model)
    for path, parent in list(nnx.iter_graph(model)):
        if not isinstance(parent, nnx.Module):
            continue
        # In a fixed order, so that a seed always draws the same matrices.
        for name in sorted(vars(parent), key=partial(stored_attribute, parent)):
            layer = getattr(parent, name)
            if isinstance(layer, nnx.Linear):
                setattr(parent, name, change((*path, name), layer))
    return model
