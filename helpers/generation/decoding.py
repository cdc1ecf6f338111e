"""The prefill, which reads the prompts, and the loop that adds one token to each at a time.

Each row is a fixed number of columns: padding, the prompt, and room for the new tokens. Padding
goes on the left, so that every row's next token lands in the same column.

Shapes: B rows, T columns for the prompt, S columns in all, V vocabulary.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from helpers.generation.sampling import keep_likeliest, penalise_repeats
from helpers.models.gpt2 import GPT2, KeysValues

EMPTY = -1  # padding, or a column that has not been written


class Rows(NamedTuple):
    """Everything that changes from one token to the next."""

    ids: Array  # [B,S]
    column: Array  # [B]: where the next token goes. It is the same for all rows on a device.
    done: Array  # [B]
    cache: list[KeysValues]


class Settings(NamedTuple):
    """These are arrays when the loop runs, so a new value does not compile it again."""

    stop: Any  # the column to stop at
    end_ids: Any  # any number of tokens that end a text
    repetition_penalty: Any
    temperature: Any
    top_k: Any
    top_p: Any
    length_penalty: Any


def read(model: GPT2, ids: Array, start: Any, width: int, cache: Any) -> tuple[Array, Any]:
    """Put `width` columns from `start` into the cache, and give their hidden states."""
    real, columns = ids != EMPTY, start + jnp.arange(width)
    positions = jnp.maximum(real.cumsum(axis=1) - 1, 0)  # padding takes up no positions
    allowed = real[:, None, :] & (jnp.arange(ids.shape[1]) <= columns[:, None])  # [B,width,S]
    tokens = jnp.maximum(ids[:, columns], 0)
    return model.hidden_states(tokens, positions[:, columns], allowed, cache=cache, at=start)


def next_logits(model: GPT2, ids: Array, column: Array, cache: Any) -> tuple[Array, Any]:
    """Read the token before `column`, and score each candidate for that column: [B,V]."""
    hidden, cache = read(model, ids, column - 1, 1, cache)
    return model.logits(hidden[:, 0]), cache


def prefill(model: GPT2, prompts: Array, *, room: int) -> Rows:  # prompts [B,T]
    """Fill the cache with all of the prompts at once."""
    B, T = prompts.shape
    ids = jnp.pad(prompts, ((0, 0), (0, room)), constant_values=EMPTY)
    _, cache = read(model, ids, 0, T, model.empty_cache(B, T + room))
    return Rows(ids, jnp.full(B, T), prompts[:, -1] == EMPTY, cache)  # rows that only fill are done


def decode(
    model: GPT2,
    rows: Rows,
    keys: Array | None,  # [B,2]: the raw keys to sample with. None takes the likeliest token.
    permitted: Array | None,  # [B,V]: if given, only these tokens may be chosen
    settings: Settings,
    *,
    ranked: int,
) -> Rows:
    """Add tokens until the column `settings.stop`, or until every row has had an end token."""

    def goes_on(rows: Rows) -> Array:
        return (rows.column[0] < settings.stop) & ~rows.done.all()

    def add_token(rows: Rows) -> Rows:
        logits, cache = next_logits(model, rows.ids, rows.column[0], rows.cache)
        logits = penalise_repeats(logits, rows.ids, settings.repetition_penalty)
        if permitted is not None:
            logits = jnp.where(permitted, logits, -jnp.inf)
        if keys is None:
            token = logits.argmax(axis=-1)
        else:
            s, lengths = settings, (rows.ids != EMPTY).sum(axis=1)
            logits = keep_likeliest(logits, s.temperature, s.top_k, s.top_p, ranked)
            # A new key for each token. With one key throughout, the same luck would repeat.
            fresh = jax.vmap(jax.random.fold_in)(jax.random.wrap_key_data(keys), lengths)
            token = jax.vmap(jax.random.categorical)(fresh, logits)
        done = rows.done | jnp.isin(token, settings.end_ids)
        ids = rows.ids.at[:, rows.column[0]].set(jnp.where(done, EMPTY, token))
        return Rows(ids, rows.column + 1, done, cache)

    return jax.lax.while_loop(goes_on, add_token, rows)
