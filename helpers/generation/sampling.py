"""From the logits of the next token to those that it is drawn from.

Shapes: B rows, S tokens so far, V vocabulary.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


def penalise_repeats(scores: Array, ids: Array, penalty: Any) -> Array:  # [B,V], [B,S] -> [B,V]
    """Make each token in `ids` less likely, however often it is there. Negative ids are padding."""
    rows, ids = jnp.arange(len(ids))[:, None], jnp.where(ids < 0, scores.shape[1], ids)
    seen = scores[rows, ids]
    return scores.at[rows, ids].set(
        jnp.where(seen < 0, seen * penalty, seen / penalty), mode="drop"
    )


def filter_logits(
    logits: Any, *, temperature: float = 1.0, top_k: int | None = 50, top_p: float = 1.0
) -> Array:
    """Logits [..., V] whose softmax `generate` samples from: minus infinity for what is cut."""
    logits = jnp.asarray(logits)
    size = logits.shape[-1]
    top_k = min(top_k or size, size)
    return keep_likeliest(logits, temperature, top_k, top_p, tokens_to_rank(top_k, top_p, size))


def tokens_to_rank(top_k: int, top_p: float, vocabulary: int) -> int:
    """Sorting a whole vocabulary is slow. This is rounded up, as each value compiles again."""
    if top_k >= vocabulary:
        return vocabulary if top_p < 1 else 0
    return min(128 if top_k <= 128 else 1 << (top_k - 1).bit_length(), vocabulary)


def keep_likeliest(logits: Array, temperature: Any, top_k: Any, top_p: Any, ranked: int) -> Array:
    """Temperature, then top-k, then top-p. Only `ranked` has to be known when compiling."""
    # With the largest at 0, a tiny temperature cannot overflow.
    logits = (logits - logits.max(axis=-1, keepdims=True)) / jnp.maximum(temperature, 1e-30)
    if not ranked:
        return logits
    best = jax.lax.top_k(logits, ranked)[0]  # [..., ranked], falling
    logits = jnp.where(logits < best[..., top_k - 1, None], -jnp.inf, logits)

    shares = jnp.exp(best - jax.nn.logsumexp(logits, axis=-1, keepdims=True))
    is_needed = shares.cumsum(axis=-1) - shares < top_p  # those before it do not yet make up top_p
    least = jnp.where(is_needed, best, 0).min(axis=-1, keepdims=True)
    return jnp.where((logits < least) & (top_p < 1), -jnp.inf, logits)
