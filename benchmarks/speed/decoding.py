"""`helpers.generate` against PyTorch's `generate`: greedy, float32, on the CPU.

Both go from texts to texts: prompts of 32 tokens, and 64 new ones. They take turns in one process,
so that a busy machine slows both. The first call, in which ours compiles, is reported apart.
"""

import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch
import transformers
import work
from flax import nnx
from turns import heading, row, spread

import helpers

PROMPT_TOKENS, NEW_TOKENS = 32, 64


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    time.sleep(0.2)  # the other side's threads spin for a while after their work
    started, texts = time.perf_counter(), function()
    return time.perf_counter() - started, texts


def reading_rate(matrix: jax.Array) -> float:
    """Bytes a second from memory: the quickest of three ways to read a large matrix once."""
    same, ones = np.asarray(matrix), np.ones(matrix.shape[1], np.float32)
    ways = matrix.sum, lambda: matrix @ ones, lambda: same @ ones
    seconds = [timed(lambda way=way: [np.asarray(way()) for _ in range(8)])[0] for way in ways]
    return 8 * matrix.nbytes / min(seconds)


def compare(name: str, batch_size: int, rounds: int) -> None:
    # Without an end token, both sides write all of the new tokens.
    ours, tokenizer = helpers.load_model(name, eos_token_id=None), helpers.load_tokenizer(name)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(
        name, attn_implementation="sdpa", dtype=torch.float32
    )
    theirs.generation_config.eos_token_id = None
    words = " ".join(helpers.sample_path("pirate_sample.txt").read_text("utf-8").split())
    ids = tokenizer.encode(words, verbose=False)
    prompts = [tokenizer.decode(ids[n * 50 :][:PROMPT_TOKENS]) for n in range(batch_size)]
    assert {len(tokenizer.encode(prompt)) for prompt in prompts} == {PROMPT_TOKENS}

    def in_pytorch() -> list[str]:
        with torch.inference_mode():
            inputs = tokenizer(prompts, return_tensors="pt")
            output = theirs.generate(**inputs, max_new_tokens=NEW_TOKENS, do_sample=False)
        return tokenizer.batch_decode(output[:, PROMPT_TOKENS:], skip_special_tokens=True)

    def in_jax() -> list[str]:
        return helpers.generate(ours, tokenizer, prompts, max_new_tokens=NEW_TOKENS)

    (first, our_texts), (_, their_texts) = timed(in_jax), timed(in_pytorch)
    assert our_texts == their_texts
    # Each new token reads all of the weights.
    size = sum(x.nbytes for x in jax.tree.leaves(nnx.state(ours)))
    matrix = jax.numpy.ones((size // 4096, 1024))
    turns = [
        (timed(in_jax)[0], timed(in_pytorch)[0], NEW_TOKENS * size / reading_rate(matrix))
        for _ in range(rounds)
    ]
    medians = (f"{statistics.median(side):.2f}" for side in zip(*turns, strict=True))
    lead, short = spread([they / we for we, they, _ in turns]), name.partition("/")[2]
    row(short, batch_size, *medians, lead, f"{first:.1f}")


def against_pytorch(rounds: int) -> None:
    transformers.logging.disable_progress_bar()
    columns = (
        "Model",
        "Prompts",
        "Ours",
        "PyTorch",
        "Reading the weights",
        "Our lead",
        "Our first call",
    )
    heading(f"Seconds to write {NEW_TOKENS} tokens", *columns)
    for name in work.DISTILGPT2, work.SMOLLM2:
        for batch_size in (1, 8):
            compare(name, batch_size, rounds)
