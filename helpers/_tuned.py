"""Faster or leaner ways to compute what the other files say plainly. You can skip this one.

Each docstring begins with the plain code that gives the same result.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import jaxlib.version
import numpy as np
import optax
from flax import nnx
from jax import Array

LOGITS_AT_ONCE = 2**25  # 134 MB. Smaller pieces cost time, since each reads the whole table.
MOST_PIECES = 8


class FlatLinear(nnx.Linear):
    """`nnx.Linear`. A CPU takes [B,T,D] as one matrix, which spares the gradient a transpose.

    For that, a TPU's compiler would plan a third more memory.
    """

    def __call__(self, x: Array) -> Array:  # type: ignore[override]
        if jax.default_backend() != "cpu":
            return super().__call__(x)
        return super().__call__(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], -1)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def wide_einsum(axes: str, a: Array, b: Array) -> Array:
    """`jnp.einsum(axes, a, b)`, which comes out in float32 even if a and b are bfloat16."""
    return jnp.einsum(axes, a, b, preferred_element_type=jnp.float32)


@wide_einsum.defjvp
def _einsum_gradient(axes: str, inputs: Any, changes: Any) -> tuple[Array, Array]:
    """Otherwise the gradient would arrive in float32, and the backward pass multiply in that."""
    _, change = jax.jvp(partial(jnp.einsum, axes), inputs, changes)
    return wide_einsum(axes, *inputs), change.astype(jnp.float32)


@jax.custom_vjp
def widen(thin: Array, matrix: Array) -> Array:
    """`thin @ matrix`, for [...,rank] and [rank,outputs]. Its gradient transposes the thin side.

    JAX's own would transpose the wide one, which takes a CPU a fifth of a step with LoRA.
    """
    return thin @ matrix


def _widen_gradient(inputs: tuple[Array, Array], wide: Array) -> tuple[Array, Array]:
    thin, matrix = inputs
    return wide @ matrix.T, jnp.tensordot(jnp.moveaxis(thin, -1, 0), wide, wide.ndim - 1)


widen.defvjp(lambda *inputs: (widen.fun(*inputs), inputs), _widen_gradient)


def exact_gelu(x: Array) -> Array:
    """`jax.nn.gelu(x, approximate=False)`. For the gradient, a CPU keeps x and nothing else."""
    if jax.default_backend() != "cpu" or x.dtype != jnp.float32:
        return jax.nn.gelu(x, approximate=False)
    return jax.checkpoint(lambda x: x / 2 * (1 + jax.lax.erf(x / math.sqrt(2))))(x)


def clip_by_global_norm(most: float) -> optax.GradientTransformation:
    """`optax.clip_by_global_norm(most)`, for which a CPU would make a copy of every gradient."""

    def clip(grads: Any, _: Any) -> Any:
        norm = optax.tree.norm(grads)
        factor = jnp.where(norm < most, 1, most / norm)
        return jax.tree.map(lambda grad: grad * factor.astype(grad.dtype), grads)

    return optax.stateless(clip)


def dot_with_rows(x: Array, table: Array) -> Array:
    """`x @ table.T`, in float32."""
    rows = x.reshape(-1, x.shape[-1])  # in bfloat16, jax 0.7 has no CPU kernel for more axes
    if len(rows) > 64:
        products = wide_einsum("ad,bd->ab", rows, table)
    else:  # In generation, a CPU is twice as fast this way round. XLA would turn it back.
        products = jax.lax.optimization_barrier(wide_einsum("ad,bd->ab", table, rows)).T
    return products.reshape(*x.shape[:-1], len(table))


def coin_flips(keys: Array, rate: float, shape: tuple[int, ...]) -> Array:
    """Like `jax.random.bernoulli(key, 1 - rate, shape)` for each key, with a cheaper hash."""

    def mix(x: Array) -> Array:  # MurmurHash3's last stage: any bit of x flips half of the result's
        x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
        x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
        return x ^ (x >> 16)

    places = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    bits = jax.vmap(lambda key: mix(mix(places + key[0]) ^ key[1]))(jax.random.key_data(keys))
    return bits >= np.uint32(rate * 2**32)


def only_scored(most: int, *inputs: Array) -> list[Array]:
    """`hidden, targets, weights`, cut down to `most` tokens a row by leaving out unscored ones.

    A row that scores more gets weights of NaN, so that no token is lost unnoticed.
    """
    is_scored, rows = inputs[-1] != 0, jnp.arange(len(inputs[-1]))[:, None]
    places = jnp.argsort(~is_scored, axis=1)[:, :most]  # [B,most]: the scored ones come first
    *kept, weights = (jnp.asarray(x)[rows, places] for x in inputs)
    return [*kept, jnp.where(is_scored.sum(axis=1, keepdims=True) > most, jnp.nan, weights)]


def sum_in_pieces(loss: Callable[..., Array], vocabulary: int, *inputs: Array) -> Array:
    """`loss(hidden, targets, weights)`, a few tokens at a time so that all logits never exist.

    They are a step's largest array: 412 MB for 4 x 512 tokens of GPT-2, and again for the gradient.
    """
    pieces = min(math.ceil(inputs[1].size * vocabulary / LOGITS_AT_ONCE), MOST_PIECES)
    if pieces <= 1:
        return loss(*inputs)

    def deal(x: Array) -> Array:  # [B,T,...] -> [pieces,B,t,...]. Sequences stay on their devices.
        x = jnp.pad(x, [(0, 0), (0, -x.shape[1] % pieces), *[(0, 0)] * (x.ndim - 2)])
        return x.reshape(len(x), pieces, -1, *x.shape[2:]).swapaxes(0, 1)

    dealt = [deal(x) for x in inputs]
    # The parameters that `loss` uses become arguments, or they could not be given a gradient.
    pure, params = jax.closure_convert(loss, *(x[0] for x in dealt))
    return _sum_of_pieces(lambda params, *piece: pure(*piece, *params), params, *dealt)


# Left to itself, jax.grad would keep every piece's logits for the backward pass. So our forward
# pass works out the gradient at once, while they are there anyway, and the backward hands it on.
@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _sum_of_pieces(loss: Callable[..., Array], params: Any, *pieces: Array) -> Array:
    return jax.lax.map(lambda piece: loss(params, *piece), pieces).sum()


def _sum_with_gradient(loss: Callable[..., Array], params: Any, *pieces: Array) -> Any:
    def add_piece(so_far: Any, piece: Any) -> Any:
        gradient = jax.value_and_grad(loss, argnums=(0, 1, 3))  # all but the targets
        value, (for_params, *for_piece) = gradient(params, *piece)
        return optax.tree.add(so_far, for_params), (value, *for_piece)

    scanned = jax.lax.scan(add_piece, optax.tree.zeros_like(params), pieces)
    for_params, (values, for_hidden, for_weights) = scanned
    return values.sum(), (for_params, for_hidden, None, for_weights)


_sum_of_pieces.defvjp(_sum_with_gradient, lambda _, grads, scale: optax.tree.scale(scale, grads))


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def rematerialised(graph: Any, params: Any, x: Array, rest: Any) -> Any:
    """`jax.checkpoint` of a block. With that, a CPU may run every repeat early and save nothing."""
    return nnx.merge(graph, params)(x, *rest)


def _repeat_block(graph: Any, inputs: Any, grads: Any) -> Any:
    params, x, rest = inputs
    # Now the repeat has to wait for the gradient. XLA leaves this in, for 0 * inf is not 0.
    x = x + 0 * jax.tree.leaves(grads)[0]
    _, pull_back = jax.vjp(lambda params, x: nnx.merge(graph, params)(x, *rest), params, x)
    return *pull_back(grads), None


rematerialised.defvjp(lambda *call: (rematerialised.fun(*call), call[1:]), _repeat_block)


_block_runner: ContextVar[Any] = ContextVar("block_runner", default=None)


def call_block(block: Any, x: Array, *rest: Any) -> Any:
    """`block(x, *rest)`."""
    run = _block_runner.get()
    return run(*nnx.split(block), x, rest) if run else block(x, *rest)


@contextmanager
def tracing_blocks_once() -> Iterator[None]:
    """Nothing. But equal blocks then share one trace, which XLA copies: thirty cost as one.

    Blocks must not change their own state. A new `jit` each time knows no earlier model.
    """
    run = jax.jit(lambda graph, state, x, rest: nnx.merge(graph, state)(x, *rest), static_argnums=0)
    earlier = _block_runner.set(run if jax.default_backend() == "cpu" else None)
    try:
        yield
    finally:
        _block_runner.reset(earlier)


def compiler_options(devices: Any) -> dict[str, bool] | None:
    """None. But with an old jaxlib, no XNNPACK: __init__.py's flag is too late once JAX runs."""
    is_affected = jaxlib.version.__version_info__ < (0, 8, 2) and devices[0].platform == "cpu"
    return {"xla_cpu_use_xnnpack": False} if is_affected else None
