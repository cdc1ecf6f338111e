"""A worker: the Flax GPT-2 of `transformers` 4, in its own environment, with a well-made step."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from transformers import FlaxGPT2LMHeadModel
from turns import Clock, job


def main(model: str, batches: list[Any], rates: list[float], dropout: bool) -> None:
    network, params = FlaxGPT2LMHeadModel.from_pretrained(model, _do_init=False)
    matrices = jax.tree.map(lambda p: p.ndim > 1, params)
    adamw = optax.adamw(lambda n: jnp.array(rates)[n], b2=0.98, weight_decay=0.01, mask=matrices)
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), adamw)

    def loss_of(params: Any, ids: jax.Array, key: jax.Array) -> jax.Array:
        logits = network(ids, params=params, dropout_rng=key, train=dropout).logits
        targets = jnp.roll(ids, -1, axis=1)  # rather than slice the logits, which copies them
        return optax.softmax_cross_entropy_with_integer_labels(logits, targets)[:, :-1].mean()

    @partial(jax.jit, donate_argnums=(0, 1))
    def step(params: Any, state: Any, ids: jax.Array, key: jax.Array) -> Any:
        loss, grads = jax.value_and_grad(loss_of)(params, ids, key)
        updates, state = optimizer.update(grads, state, params)
        return optax.apply_updates(params, updates), state, loss

    params, rows = jax.tree.map(jnp.array, params), [jnp.array(x["input_ids"]) for x in batches]
    clock, state = Clock(), optimizer.init(params)
    for number, ids in enumerate(rows):
        params, state, loss = jax.block_until_ready(
            step(params, state, ids, jax.random.key(number))
        )
        clock.tick(float(loss))


if __name__ == "__main__":
    main(**job())
