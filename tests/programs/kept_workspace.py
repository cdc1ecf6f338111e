"""Train on two shapes. Print each step's loss, the pages fetched so far, and the memory in use.

Between steps, small blocks are taken and kept, as any program does. Some land in the way.
"""

import json
import resource
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import psutil
from flax import nnx

import helpers

helpers.setup(simulate=sys.argv[1] == "simulate")
model, steps, clutter = nnx.Linear(4, 4096, rngs=nnx.Rngs(0)), [], []


def batch_at(step):
    return {"x": np.ones((8192 if step % 2 else 6144, 4), np.float32)}


def loss(model, batch, keys):
    return {"loss": jnp.tanh(model(batch["x"])).mean(), "count": 1}


def on_step(history):
    clutter.extend(np.ones(size, np.int8) for size in range(1, 100_000, 9973))
    pages = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    steps.append([history.loss[history.step], pages, psutil.Process().memory_info().rss])


job = model, loss, batch_at, optax.sgd(0.1), 40
helpers.train(*job, on_step=on_step)
after = psutil.Process().memory_info().rss
working = helpers.step_memory(model, loss, batch_at(1), optax.sgd(0.1)).working
facts = {"devices": len(jax.devices()), "working": working, "after": after, "steps": steps}
print(json.dumps(facts))
