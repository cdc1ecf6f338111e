"""Dropout with a key for each row, so that a row has the same mask on any device."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from helpers.errors import CourseError


def fold(keys: Array | None, number: int) -> Array | None:
    """Fresh keys [B] for the place with this number. No keys means no dropout."""
    return None if keys is None else jax.vmap(jax.random.fold_in, (0, None))(keys, number)


def dropout(x: Array, rate: float, keys: Array | None) -> Array:
    """Set a share `rate` of x [B,...] to zero, and scale up the rest. `keys` is [B], or None."""
    if keys is None or rate == 0:
        return x
    if not 0 < rate < 1:
        raise CourseError(f"A dropout rate has to be at least 0 and below 1, not {rate}.")
    # Each number's place is hashed with the row's key. jax.random.bernoulli does that too, with a
    # hash that has many more rounds than a mask needs, and that a CPU runs as a loop of its own.
    places = jnp.arange(math.prod(x.shape[1:]), dtype=jnp.uint32).reshape(x.shape[1:])
    bits = jax.vmap(lambda key: _mix(_mix(places + key[0]) ^ key[1]))(jax.random.key_data(keys))
    return jnp.where(bits >= np.uint32(rate * 2**32), x / (1 - rate), 0)


def _mix(x: Array) -> Array:
    """The last stage of MurmurHash3: flipping any bit of x flips about half of the result's."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)
