"""Save in the first process only, as one would in PyTorch."""

import sys

import jax
from flax import nnx

import helpers

if jax.process_index() == 0:
    helpers.save_model(nnx.Linear(2, 2, rngs=nnx.Rngs(0)), sys.argv[1])
