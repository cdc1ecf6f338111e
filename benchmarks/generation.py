"""`helpers.generate` against PyTorch's `generate` on DistilGPT-2: greedy, float32, on the CPU.

Both go from texts to texts: prompts of 32 tokens, and 64 new ones. They take turns in one process,
so that a busy machine slows both. The first call, in which ours compiles, is reported apart.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import jax
import torch
import transformers

import helpers

NAME, PROMPT_TOKENS, NEW_TOKENS = "distilbert/distilgpt2", 32, 64


def timed(function: Callable[[], list[str]]) -> tuple[float, list[str]]:
    time.sleep(0.2)  # the other side's threads spin for a while after their work
    started, texts = time.perf_counter(), function()
    return time.perf_counter() - started, texts


def compare(batch_size: int, rounds: int) -> None:
    # Without an end token, both sides write all of the new tokens.
    ours, tokenizer = helpers.load_model(NAME, eos_token_id=None), helpers.load_tokenizer(NAME)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(NAME, attn_implementation="sdpa")
    theirs.generation_config.eos_token_id = None
    words = " ".join(helpers.sample_path("pirate_sample.txt").read_text("utf-8").split())
    ids = tokenizer.encode(words, verbose=False)
    prompts = [tokenizer.decode(ids[row * 50 :][:PROMPT_TOKENS]) for row in range(batch_size)]
    assert {len(tokenizer.encode(prompt)) for prompt in prompts} == {PROMPT_TOKENS}

    def in_pytorch() -> list[str]:
        with torch.inference_mode():
            inputs = tokenizer(prompts, return_tensors="pt")
            output = theirs.generate(**inputs, max_new_tokens=NEW_TOKENS, do_sample=False)
        return tokenizer.batch_decode(output[:, PROMPT_TOKENS:], skip_special_tokens=True)

    def in_jax() -> list[str]:
        return helpers.generate(ours, tokenizer, prompts, max_new_tokens=NEW_TOKENS)

    (first, our_texts), (their_first, their_texts) = timed(in_jax), timed(in_pytorch)
    assert our_texts == their_texts
    pairs = [(timed(in_jax)[0], timed(in_pytorch)[0]) for _ in range(rounds)]
    we, they = (statistics.median(side) for side in zip(*pairs, strict=True))
    ratios = sorted(b / a for a, b in pairs)
    print(
        f"batch {batch_size}: ours {we:.2f} s, PyTorch {they:.2f} s, ratio "
        f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f}). "
        f"First call: ours {first:.1f} s, PyTorch {their_first:.1f} s.",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    jax.config.update("jax_platforms", "cpu")
    transformers.logging.disable_progress_bar()
    print(f"jax {jax.__version__}, torch {torch.__version__}, {torch.get_num_threads()} threads")
    for batch_size in (1, 8):
        compare(batch_size, rounds)
