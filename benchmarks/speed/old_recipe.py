"""A worker: the recipe that circulates as a Colab tutorial, on `transformers` 4.

A tokenizer of 50,257 tokens, a row for each question, rows joined and cut into blocks, and random
weights in DistilGPT-2's shape. Two of its slips are put right, so that there is something to race:
the tokenizer sees every row, and the trained weights are the ones that are saved.
"""

import itertools
import time
from typing import Any

import jax
import numpy as np
import optax
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoConfig, FlaxGPT2LMHeadModel, PreTrainedTokenizerFast
from turns import job, tell

EPOCHS = 10  # over which its learning rate falls


def main(model: str, rows: list[str], shape: list[int], seconds: float, out: str) -> None:
    bpe, special = ByteLevelBPETokenizer(), ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    bpe.train_from_iterator(rows, 50_257, 2, show_progress=False, special_tokens=special)
    ids = np.concatenate([row.ids for row in bpe.encode_batch(rows)])
    blocks = ids[: len(ids) // shape[1] * shape[1]].reshape(-1, shape[1])
    per_epoch = len(blocks) // shape[0]
    network = FlaxGPT2LMHeadModel(AutoConfig.from_pretrained(model), seed=0)
    rate = optax.linear_schedule(3e-4, 0, EPOCHS * per_epoch)
    optimizer = optax.adamw(rate, b1=0.9, b2=0.98, eps=1e-8, weight_decay=0.01)

    def loss_of(params: Any, ids: jax.Array, key: jax.Array) -> jax.Array:
        logits = network(ids, params=params, dropout_rng=key, train=True).logits[:, :-1]
        return optax.softmax_cross_entropy(logits, jax.nn.one_hot(ids[:, 1:], 50_257)).mean()

    @jax.jit
    def step(params: Any, state: Any, ids: jax.Array, key: jax.Array) -> Any:
        updates, state = optimizer.update(jax.grad(loss_of)(params, ids, key), state, params)
        return optax.apply_updates(params, updates), state

    random, params, state = np.random.default_rng(0), network.params, optimizer.init(network.params)
    orders = (random.permutation(len(blocks))[: per_epoch * shape[0]] for _ in range(EPOCHS))
    batches = itertools.chain.from_iterable(order.reshape(per_epoch, -1) for order in orders)
    started = time.perf_counter()
    for steps, chosen in enumerate(batches, 1):
        key = jax.random.key(steps)
        params, state = jax.block_until_ready(step(params, state, blocks[chosen], key))
        if (spent := time.perf_counter() - started) >= seconds:
            break
    network.save_pretrained(out, params=params)
    PreTrainedTokenizerFast(tokenizer_object=bpe._tokenizer, eos_token="</s>").save_pretrained(out)
    tell(steps=steps, seconds=spent)


if __name__ == "__main__":
    main(**job())
