"""Direct preference optimisation (DPO): make a chosen reply likelier than a rejected one.

A row holds a prompt, its chosen reply and its rejected reply. Each reply sees the prompt, and not
the other reply, so the prompt is computed once for both.

Shapes: B pairs, T tokens, S scored tokens, D width, V vocabulary.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax import Array

from helpers._errors import CourseError
from helpers.blocks import Tokens
from helpers.layers import CausalLM, positions_and_mask
from helpers.loaders import Batch
from helpers.lora import without_lora
from helpers.losses import Sums
from helpers.speedups import only_scored

PROMPT, CHOSEN, REJECTED = range(3)  # the parts of a row
FIELDS = ("input_ids", "targets", "weights", "position_ids", "parts")
COLUMNS_AT_ONCE = 64  # of logits


class Pair(NamedTuple):
    """Two sequences that begin with the same prompt. In each, the reply is scored."""

    chosen: Tokens
    rejected: Tokens

    @property
    def shared(self) -> int:
        """How many inputs the two share. The next one has a reply's first token as its target."""
        first_scored = min(tokens.scored.index(True) for tokens in self)
        # A reply's first characters can change how the end of its prompt is tokenized.
        is_same = np.equal(self.chosen.ids[:first_scored], self.rejected.ids[:first_scored])
        return int(is_same[:-1].cumprod().sum())

    @property
    def length(self) -> int:
        """Of its row. A sequence's last token is only a target."""
        return sum(len(tokens.ids) - 1 for tokens in self) - self.shared


def pair_rows(pairs: Sequence[tuple[Tokens, Tokens]], length: int) -> Batch:
    """A row of `length` for each pair: a prompt with its chosen reply, and with its rejected one.

    The arrays are those of `pack`, with `parts` in place of `segment_ids`. It is 0 for the prompt,
    which is there once, 1 for the chosen reply and 2 for the rejected one.

    >>> chosen = helpers.Tokens([5, 6, 7], scored=[False, False, True])
    >>> rejected = helpers.Tokens([5, 6, 8], scored=[False, False, True])
    >>> helpers.pair_rows([(chosen, rejected)], 4)["targets"].tolist()
    [[6, 7, 8, 0]]
    """
    rows = {name: np.zeros((len(pairs), length), np.int32) for name in FIELDS}
    for row, pair in enumerate(map(Pair._make, pairs)):
        if pair.length > length:
            raise CourseError(f"A pair of {pair.length} tokens does not fit a row of {length}.")
        pieces = (
            (PROMPT, pair.chosen, np.arange(pair.shared)),
            (CHOSEN, pair.chosen, np.arange(pair.shared, len(pair.chosen.ids) - 1)),
            (REJECTED, pair.rejected, np.arange(pair.shared, len(pair.rejected.ids) - 1)),
        )
        start = 0
        for part, tokens, positions in pieces:
            here = row, slice(start, start + len(positions))
            rows["input_ids"][here] = np.take(tokens.ids, positions)
            rows["targets"][here] = np.take(tokens.ids, positions + 1)
            rows["weights"][here] = np.take(tokens.scored, positions + 1)
            rows["position_ids"][here] = positions
            rows["parts"][here] = part
            start += len(positions)
    return rows


def reply_log_probs(model: CausalLM, batch: Any, most_scored: int) -> tuple[Array, Array]:
    """The log-probability of each chosen reply and of each rejected one: [B] and [B]."""
    parts = batch["parts"]  # [B,T]
    positions, mask = positions_and_mask(parts.shape[1], None, batch["position_ids"], None)
    is_other_reply = (parts[:, :, None] == REJECTED) & (parts[:, None, :] == CHOSEN)  # [B,T,T]
    hidden, _ = model.hidden_states(batch["input_ids"], positions, mask & ~is_other_reply)
    signs = batch["weights"] * jnp.where(parts == CHOSEN, 1.0, -1.0)  # and 0 if it is not scored
    hidden, targets, signs = only_scored(most_scored, hidden, batch["targets"], signs)

    @jax.checkpoint  # so that the logits are not kept for the gradient
    def score_column(column: tuple[Array, Array]) -> Array:
        hidden, targets = column  # [B,D] and [B]
        logits = model.logits(hidden).astype(jnp.float32)  # [B,V]
        return -optax.softmax_cross_entropy_with_integer_labels(logits, targets)

    columns = hidden.swapaxes(0, 1), targets.T
    log_probs = jax.lax.map(score_column, columns, batch_size=COLUMNS_AT_ONCE).T  # [B,S]
    chosen = jnp.sum(log_probs * jnp.maximum(signs, 0), axis=1)
    rejected = jnp.sum(log_probs * jnp.maximum(-signs, 0), axis=1)
    return chosen, rejected


def dpo_loss(
    model: Any,
    batch: Any,
    dropout_keys: Array | None = None,
    *,
    beta: float = 0.1,
    sft_weight: float = 1.0,
    most_scored: int = 0,
) -> Sums:
    """DPO's loss, summed over a batch of `pair_rows`. The reference is `model` with its LoRA off.

    DPO is content if both replies become unlikely, as long as the rejected one falls further. So
    `sft_weight` adds the chosen reply's mean cross-entropy. A row with no rejected reply has only
    that, at full weight. There is never dropout, whose noise would count as a margin.
    `most_scored` is as for `lm_loss`, and counts both replies.
    """
    if not nnx.state(model, nnx.LoRAParam):
        raise CourseError("DPO's reference is the model without its adapter. Use add_lora first.")
    most_scored = most_scored or batch["weights"].shape[1]
    chosen, rejected = reply_log_probs(model, batch, most_scored)  # [B] each
    reference_chosen, reference_rejected = reply_log_probs(without_lora(model), batch, most_scored)
    margin = beta * ((chosen - reference_chosen) - (rejected - reference_rejected))
    chosen_tokens, rejected_tokens = (
        jnp.sum(batch["weights"] * (batch["parts"] == part), axis=1) for part in (CHOSEN, REJECTED)
    )
    is_real = chosen_tokens > 0  # an empty row only fills up the batch
    sft_loss = -chosen / jnp.where(is_real, chosen_tokens, 1)
    pair_loss = -jax.nn.log_sigmoid(margin) + sft_weight * sft_loss
    by_row = {
        "loss": jnp.where(rejected_tokens > 0, pair_loss, sft_loss),
        "count": 1.0,
        "reward_accuracy": (jnp.sign(margin) + 1) / 2,  # a tie, as before training, counts half
        "chosen_is_likelier": jnp.float32(chosen > rejected),
        "chosen_log_prob": chosen,
        "rejected_log_prob": rejected,
    }
    return {name: jnp.sum(value * is_real) for name, value in by_row.items()}
