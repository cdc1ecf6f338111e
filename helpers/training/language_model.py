"""The language model's task: its loss, and scores that can be compared."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array
from transformers import PreTrainedTokenizerFast

from helpers.data.loader import ordered_batches
from helpers.data.packing import scoring_blocks
from helpers.errors import CourseError
from helpers.models.gpt2 import GPT2
from helpers.runtime.devices import Devices
from helpers.training.cross_entropy import summed_cross_entropy
from helpers.training.evaluation import evaluate
from helpers.training.steps import Sums


def lm_loss(model: GPT2, batch: Any, dropout_keys: Array | None = None) -> Sums:
    """The cross-entropy of each next token, summed, and the number of tokens in the sum."""
    if not isinstance(model, GPT2):
        raise CourseError(
            f"lm_loss is for a GPT2, not a {type(model).__name__}. Lesson 4 writes the same loss "
            "for any model that gives logits."
        )
    places = batch["position_ids"], batch["segment_ids"]
    hidden = model.read(batch["input_ids"], None, *places, dropout_keys)  # [B,T,D]
    targets, weights = batch["targets"], batch["weights"]  # [B,T]
    loss = summed_cross_entropy(model.output, hidden, model.output_table(), targets, weights)
    return {"loss": loss, "count": jnp.sum(weights)}


@dataclass(frozen=True, repr=False)
class Scores:
    """How well a model predicts some text. Lower is better."""

    total_loss: float  # in nats
    tokens: int
    characters: int

    @property
    def perplexity(self) -> float:
        """Per token, so comparable only between models with the same tokenizer."""
        return math.exp(min(self.total_loss / self.tokens, 700))  # beyond, a float overflows

    @property
    def bits_per_character(self) -> float:
        """Comparable between any models that are scored on the same text."""
        return self.total_loss / math.log(2) / self.characters

    def __repr__(self) -> str:
        return (
            f"{self.bits_per_character:.2f} bits per character, perplexity {self.perplexity:,.2f} "
            f"({self.characters:,} characters, {self.tokens:,} tokens)"
        )


def score_texts(
    model: GPT2,
    tokenizer: PreTrainedTokenizerFast,
    texts: Sequence[str],
    *,
    block_size: int,
    batch_size: int = 4,
    devices: Devices | None = None,
    strategy: str | None = None,
) -> Scores:
    """Score every token of every text once. A long text is read one block at a time."""
    if isinstance(texts, str) or not any(texts):
        raise CourseError("There is nothing to score. Give a list of texts.")
    batches = ordered_batches(scoring_blocks(texts, tokenizer, block_size), batch_size)
    sums = evaluate(model, lm_loss, batches, devices=devices, strategy=strategy)
    return Scores(sums["loss"], int(sums["count"]), sum(map(len, texts)))
