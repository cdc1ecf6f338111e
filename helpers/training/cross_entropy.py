"""A language model's cross-entropy, without holding the logits of the whole batch.

The logits [B,T,V] are the largest array of a step: 412 MB for 4 x 512 tokens of GPT-2's 50,257,
and their gradient is as large again. Shapes: B rows, T tokens, D width, V vocabulary.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

LOGITS_AT_ONCE = 2**25  # 134 MB. Smaller pieces cost time, since each reads the whole table.
MOST_PIECES = 8

Output = Callable[[Array, Array], Array]  # hidden states [B,T,D] and a table [V,D] -> [B,T,V]


def summed_cross_entropy(
    output: Output, hidden: Array, table: Array, targets: Array, weights: Array
) -> Array:
    """The loss of each target [B,T] times its weight [B,T], summed."""

    def loss(table: Array, hidden: Array, targets: Array, weights: Array) -> Array:
        logits = output(hidden, table)
        return jnp.sum(optax.softmax_cross_entropy_with_integer_labels(logits, targets) * weights)

    weights = jnp.asarray(weights, jnp.float32)
    pieces = min(math.ceil(targets.size * len(table) / LOGITS_AT_ONCE), MOST_PIECES)
    if pieces <= 1:
        return loss(table, hidden, targets, weights)

    def cut(x: Array) -> Array:  # [B,T,...] -> [pieces,B,t,...]. Rows stay on their devices.
        x = jnp.pad(x, [(0, 0), (0, -x.shape[1] % pieces), *[(0, 0)] * (x.ndim - 2)])
        return x.reshape(len(x), pieces, -1, *x.shape[2:]).swapaxes(0, 1)

    return _sum_of_pieces(loss, table, cut(hidden), cut(targets), cut(weights))


# Left to itself, jax.grad would keep every piece's logits for the backward pass. custom_vjp has it
# use our _forward and _backward instead. The first works out the gradient at once, while a piece's
# logits are there anyway, and the second only hands it on.
@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _sum_of_pieces(loss: Callable[..., Array], table: Array, *pieces: Array) -> Array:
    return jax.lax.map(lambda piece: loss(table, *piece), pieces).sum()


def _forward(loss: Callable[..., Array], table: Array, *pieces: Array) -> tuple[Array, Any]:
    def add_piece(so_far: Array, piece: Any) -> tuple[Array, Any]:
        gradient = jax.value_and_grad(loss, argnums=(0, 1, 3))  # all but the targets
        value, (for_table, *for_piece) = gradient(table, *piece)
        return so_far + for_table, (value, *for_piece)

    scanned = jax.lax.scan(add_piece, jnp.zeros_like(table), pieces)
    for_table, (values, for_hidden, for_weights) = scanned
    return values.sum(), (for_table, for_hidden, None, for_weights)


def _backward(_: Callable[..., Array], grads: Any, scale: Array) -> Any:
    return jax.tree.map(lambda grad: grad * scale, grads)


_sum_of_pieces.defvjp(_forward, _backward)
