"""Pieces that any transformer needs.

Shapes: B rows, T tokens, S tokens attended to, D width, H heads, K = D / H, V vocabulary.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from helpers.errors import CourseError

Model = TypeVar("Model", bound=nnx.Module)

_tanh_gelu = partial(jax.nn.gelu, approximate=True)
_exact_gelu = partial(jax.nn.gelu, approximate=False)
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {  # by their names in a Hub config
    "gelu": _exact_gelu,
    "gelu_python": _exact_gelu,
    "gelu_new": _tanh_gelu,
    "gelu_fast": _tanh_gelu,
    "gelu_pytorch_tanh": _tanh_gelu,
    "quick_gelu": lambda x: x * jax.nn.sigmoid(1.702 * x),
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "swish": jax.nn.silu,
    "tanh": jnp.tanh,
}


class Linear(nnx.Linear):
    """On a CPU it multiplies [B,T,D] as one matrix [B*T,D], which spares the gradient a transpose.

    For that, a TPU's compiler would plan a third more memory.
    """

    def __call__(self, x: Array) -> Array:  # type: ignore[override]
        if jax.default_backend() != "cpu":
            return super().__call__(x)
        return super().__call__(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], -1)


def linear(inputs: int, outputs: int, std: float, rngs: nnx.Rngs) -> Linear:
    return Linear(inputs, outputs, kernel_init=nnx.initializers.normal(std), rngs=rngs)


def layer_norm(width: int, epsilon: float, rngs: nnx.Rngs) -> nnx.LayerNorm:
    return nnx.LayerNorm(width, epsilon=epsilon, use_fast_variance=False, rngs=rngs)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def wide_einsum(axes: str, a: Array, b: Array) -> Array:
    """A product that comes out in float32, even if a and b are bfloat16."""
    return jnp.einsum(axes, a, b, preferred_element_type=jnp.float32)


@wide_einsum.defjvp
def _narrow_gradient(axes: str, inputs: Any, changes: Any) -> tuple[Array, Array]:
    """Otherwise the gradient would arrive in float32, and the backward pass multiply in that."""
    _, change = jax.jvp(partial(jnp.einsum, axes), inputs, changes)
    return wide_einsum(axes, *inputs), change.astype(jnp.float32)


def attention_weights(query: Array, key: Array, allowed: Array, scale: float) -> Array:
    """How much each token takes from each other: [B,H,T,K], [B,H,S,K], [B,T,S] -> [B,H,T,S]."""
    scores = wide_einsum("bhtk,bhsk->bhts", query, key) * scale
    # Not minus infinity: a row that is all padding would then give NaN.
    return jax.nn.softmax(jnp.where(allowed[:, None], scores, -1e30))


class OutputLayer(nnx.Module):
    """Scores each token of the vocabulary by its dot product with the hidden state."""

    def __init__(self) -> None:
        self.dtype = jnp.float32

    def __call__(self, hidden: Array, table: Array) -> Array:  # [..., D], [V, D] -> [..., V]
        # As a plain matrix: in bfloat16, jax 0.7 has no CPU kernel for more axes.
        rows = hidden.reshape(-1, hidden.shape[-1]).astype(self.dtype)
        table = table.astype(self.dtype)
        # GPT-2's logits lie near -100, where bfloat16 has steps of 0.5. So sum in float32.
        product = partial(wide_einsum, "ad,bd->ab")
        if len(rows) > 64:
            logits = product(rows, table)
        else:  # In generation, a CPU is twice as fast this way round. XLA would turn it back.
            logits = jax.lax.optimization_barrier(product(table, rows)).T
        return logits.reshape(*hidden.shape[:-1], len(table))


def with_compute_dtype(model: Model, dtype: Any) -> Model:
    """The same weights, multiplied in `dtype`. Weights, norms and softmax stay in float32."""
    model = nnx.clone(model)
    for _, layer in nnx.iter_graph(model):
        if isinstance(layer, nnx.Linear | OutputLayer):
            layer.dtype = dtype
    return model


def check_length(input_ids: Any, positions: int) -> None:
    shape = list(input_ids.shape)
    if len(shape) != 2:
        raise CourseError(f"input_ids must have the shape [rows, tokens], not {shape}.")
    if shape[1] > positions:
        raise CourseError(
            f"A row of {shape[1]} tokens is longer than the model's {positions} positions. "
            f"Use {positions} at most."
        )


def check_range(name: str, values: Any, limit: int, what: str) -> None:
    """JAX raises nothing for an index out of range, so look while the values are still known."""
    if values is None or isinstance(values, jax.core.Tracer):
        return
    values = np.asarray(values)
    outside = values[(values < 0) | (values >= limit)]
    if outside.size:
        raise CourseError(f"{name} holds {outside[0]}, but the model has {what} 0 to {limit - 1}.")
