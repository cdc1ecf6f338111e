"""`helpers.generate` against PyTorch's `generate` and Ollama: greedy, float32, on the CPU.

All go from texts to texts: prompts of 32 tokens, and 64 new ones. They take turns, so that a busy
machine slows them alike. The first call, in which ours compiles, is reported apart.
"""

import operator
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch
import transformers
import work
from flax import nnx
from in_ollama import KINDS, NO_NETWORK
from to_gguf import write_gguf
from turns import Worker, heading, row, spread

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


def compare(name: str, batch_size: int, rounds: int, ollama: dict[str, str] | None) -> None:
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
    entrants = {"Ours": lambda: timed(in_jax)[0], "PyTorch": lambda: timed(in_pytorch)[0]}
    entrants["Reading the weights"] = lambda: NEW_TOKENS * size / reading_rate(matrix)
    if ollama:
        job = ollama | {"prompts": prompts, "tokens": NEW_TOKENS}
        worker = Worker("in_ollama.py", under=NO_NETWORK, **job)
        entrants |= {f"Ollama, {kind}": partial(ollamas_turn, worker, kind) for kind in KINDS}
    turns = [{who: seconds() for who, seconds in entrants.items()} for _ in range(rounds)]
    title = f"{name}, {batch_size} x {NEW_TOKENS} tokens. Our first call took {first:.1f} s."
    heading(title, "", "Seconds", "Our lead")
    for who in entrants:
        lead = "" if who == "Ours" else spread([turn[who] / turn["Ours"] for turn in turns])
        row(who, f"{statistics.median(turn[who] for turn in turns):.2f}", lead)
    if ollama:
        worker.close()
        same = (sum(map(operator.eq, worker.facts[f"{x} texts"], our_texts)) for x in KINDS)
        print(f"\nOllama's texts that are the same as ours: {dict(zip(KINDS, same, strict=True))}")


def ollamas_turn(worker: Worker, kind: str) -> float:
    worker.take_turn(1)
    return worker.facts[kind]


def against_peers(rounds: int, program: str | None, scratch: str) -> None:
    transformers.logging.disable_progress_bar()
    ollama = None
    if program:
        ollama = {"program": str(Path(program).resolve()), "home": scratch}
        tokenizer = helpers.load_tokenizer(work.SMOLLM2)
        folder = Path(scratch, "for-gguf")
        helpers.save_model(helpers.load_model(work.SMOLLM2), folder, tokenizer=tokenizer)
        for kind in KINDS:
            write_gguf(folder, Path(scratch, f"{kind}.gguf"), kind)
    for name in work.DISTILGPT2, work.SMOLLM2:
        for batch_size in (1, 8):
            compare(name, batch_size, rounds, ollama if name == work.SMOLLM2 else None)
