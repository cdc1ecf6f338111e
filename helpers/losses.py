"""The losses. To the steps and the loop, a task is nothing but its loss function.

Shapes: B sequences, T tokens, D width, V vocabulary, C classes.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import optax
from jax import Array

from helpers._checks import check_causal_lm, check_tokens
from helpers._errors import CourseError
from helpers.layers import CausalLM, positions_and_mask
from helpers.speedups import chunked_loss, only_scored

# A loss function takes a model, a batch, and dropout keys or None. It returns sums over the batch:
# "loss", and "count", the number of things that the loss was summed over.
Sums = dict[str, Array]
LossFunction = Callable[[Any, Any, Array | None], Sums]


def lm_loss(
    model: CausalLM, batch: Any, dropout_keys: Array | None = None, *, most_scored: int = 0
) -> Sums:
    """The cross-entropy of each next token, summed, and the number of tokens in the sum.

    If no sequence scores more than `most_scored` tokens, as in chats, the others need no logits.
    """
    check_causal_lm(model)
    ids = jnp.asarray(batch["input_ids"])  # [B,T]
    targets = jnp.asarray(batch["targets"])
    weights = jnp.asarray(batch["weights"], jnp.float32)
    positions = batch.get("position_ids")  # only packed blocks have these two
    segments = batch.get("segment_ids")
    check_tokens(model.config, {"input_ids": ids, "position_ids": positions})
    positions, mask = positions_and_mask(ids.shape[1], None, positions, segments)
    hidden, _ = model.hidden_states(ids, positions, mask, dropout_keys=dropout_keys)  # [B,T,D]

    def summed(hidden: Array, targets: Array, weights: Array) -> Array:
        logits = model.logits(hidden).astype(jnp.float32)  # [B,T,V]
        return jnp.sum(optax.softmax_cross_entropy_with_integer_labels(logits, targets) * weights)

    count = jnp.sum(weights)
    if most_scored:
        hidden, targets, weights = only_scored(most_scored, hidden, targets, weights)
    loss = chunked_loss(summed, model.config.vocab_size, hidden, targets, weights)
    return {"loss": loss, "count": count}


def classifier_loss(model: Any, batch: Any, dropout_keys: Array | None = None) -> Sums:
    """The cross-entropy of each example's label, summed, and the number of real examples."""
    logits = class_logits(model, batch, dropout_keys)  # [B,C], or [B,texts,C] for packed rows
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch["labels"])  # [B]
    return {"loss": jnp.sum(losses * batch["weights"]), "count": jnp.sum(batch["weights"])}


def class_logits(model: Any, batch: Any, dropout_keys: Array | None = None) -> Array:
    inputs = batch["input_ids"], batch["attention_mask"], batch["token_type_ids"]
    packing = {"text_starts": batch["text_starts"]} if "text_starts" in batch else {}
    logits = model(*inputs, dropout_keys=dropout_keys, **packing)
    if getattr(logits, "ndim", None) != (3 if packing else 2):
        raise CourseError("This model gives no class scores. Load it with labels=[...].")
    return logits.astype(jnp.float32)


def span_loss(model: Any, batch: Any, dropout_keys: Array | None = None) -> Sums:
    """The mean of two cross-entropies over a window's tokens: of the start, and of the end."""
    start, end = span_logits(model, batch, dropout_keys)  # [B,T] each
    start_loss = optax.softmax_cross_entropy_with_integer_labels(start, batch["starts"])  # [B]
    end_loss = optax.softmax_cross_entropy_with_integer_labels(end, batch["ends"])
    losses = (start_loss + end_loss) / 2
    return {"loss": jnp.sum(losses * batch["weights"]), "count": jnp.sum(batch["weights"])}


def span_logits(model: Any, batch: Any, dropout_keys: Array | None = None) -> list[Array]:
    inputs = batch["input_ids"], batch["attention_mask"], batch["token_type_ids"]
    logits = model(*inputs, dropout_keys=dropout_keys)
    if not isinstance(logits, tuple) or logits[0].ndim != 2:
        raise CourseError('This model has no span head. Load it with task="question-answering".')
    # Padding is left out of the softmax, or the loss would depend on how much there is.
    return [jnp.where(batch["attention_mask"], x.astype(jnp.float32), -1e30) for x in logits]
