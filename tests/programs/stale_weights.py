"""Prints what `x @ w` gives as a donated w of ones goes up by one. It should be 1, 2, 3."""

import sys

import jax
import numpy as np

if sys.argv[1] == "late":
    jax.jit(abs)(1)  # XLA has now read its flags

import helpers


def step(w, x, gather=None):
    y = (x @ w)[0, 0] / len(w)
    return w + 1 + 0 * (x @ w).sum(), y


x, w = np.ones((1280, 1000), np.float32), jax.numpy.ones((1000, 64)) + 0
if sys.argv[1] == "late":
    compiled = helpers.mesh_step(step, helpers.mesh_layout(None, "data"), w)
else:
    compiled = jax.jit(step, donate_argnums=0)
for _ in range(3):
    w, y = compiled(w, x)
    print(float(y))
