"""The batches that everybody trains on."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import helpers
from helpers.optimizer import make_schedule
from helpers.preferences import Pair
from helpers.toolbox.data.examples import Examples
from helpers.toolbox.folders import data_folder
from helpers.toolbox.sizes import SIZES

DISTILGPT2 = "distilbert/distilgpt2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
ANSWERER = SIZES["laptop"].answerer
BERT_ROWS = 32
REPLY_TOKENS = 5
LEARNING_RATE = 1e-4
HELD = "BENCHMARK_HELD_TO_AVX2"  # a variable that --avx2 sets


def text_batches(rows: int, tokens: int) -> Callable[[int], Any]:
    """Random tokens and no padding. The last has no target, as in `transformers`."""
    ids = np.random.default_rng(0).integers(50_257, size=(64 * rows, tokens), dtype=np.int32)
    places = np.broadcast_to(np.arange(tokens, dtype=np.int32), ids.shape)
    blocks = {"input_ids": ids, "targets": np.roll(ids, -1, axis=1), "position_ids": places}
    blocks |= {"segment_ids": np.ones_like(ids), "weights": np.int32(places < tokens - 1)}
    return helpers.shuffled_batches(blocks, rows)


def chat_batches(rows: int, tokens: int) -> Callable[[int], Any]:
    """The same in SmolLM2's vocabulary, and only a short reply at the end is scored."""
    text_at, is_reply = text_batches(rows, tokens), np.arange(tokens) >= tokens - REPLY_TOKENS

    def batch_at(step: int) -> Any:
        batch = text_at(step)
        ids = {name: batch[name] % 49_152 for name in ("input_ids", "targets")}
        return batch | ids | {"weights": batch["weights"] * is_reply}

    return batch_at


def preferences(rows: int, prompt: int, reply: int) -> list[dict[str, list[int]]]:
    """Pairs of random tokens, with TRL's names for their parts."""
    random = np.random.default_rng(0)
    lengths = {"prompt_ids": prompt, "chosen_ids": reply, "rejected_ids": reply}
    return [
        {name: random.integers(20, 49_152, length).tolist() for name, length in lengths.items()}
        for _ in range(rows)
    ]


def pair_rows(pairs: list[dict[str, list[int]]]) -> Any:
    """The same pairs, as one of our batches."""

    def tokens(prompt: list[int], reply: list[int]) -> helpers.Tokens:
        return helpers.Tokens(prompt + reply, [False] * len(prompt) + [True] * len(reply))

    replies = "chosen_ids", "rejected_ids"
    ours = [Pair(*(tokens(pair["prompt_ids"], pair[x]) for x in replies)) for pair in pairs]
    return helpers.pair_rows(ours, max(pair.length for pair in ours))


def span_batches(rows: int, tokens: int) -> Callable[[int], Any]:
    """Random tokens of bert-base-chinese and no padding, as in a crop. The answer is anywhere."""
    random = np.random.default_rng(0)
    ids = random.integers(1, 21_128, size=(64 * rows, tokens), dtype=np.int32)
    starts, ends = np.sort(random.integers(tokens, size=(2, len(ids)), dtype=np.int32), axis=0)
    crops = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    crops |= {"starts": starts, "ends": ends, "weights": np.ones_like(starts)}
    return helpers.shuffled_batches(crops, rows)


def sst2(model: str) -> Examples:
    """The 6,920 whole sentences of SST-2's training split."""
    file = data_folder() / "sst2" / "train.tsv"
    source = file if file.exists() else "SetFit/sst2"
    columns = {} if file.exists() else {"text": "text", "label": "label"}
    data = helpers.read_labelled(source, **columns)
    return helpers.encode_examples(data, helpers.load_tokenizer(model), 128)


def steps_in_epoch(examples: Examples) -> int:
    return math.ceil(len(examples) / BERT_ROWS)


def rates(steps: int) -> list[float]:
    """Our schedule, for the peers to follow."""
    return np.asarray(make_schedule(LEARNING_RATE, steps)(np.arange(steps))).tolist()
