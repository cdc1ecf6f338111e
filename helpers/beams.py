"""Beam search, which follows several texts at once and returns the likeliest that it finished.

It makes the choices that `transformers` makes. Shapes: B prompts, K beams, C candidates,
S columns, V vocabulary.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from helpers.decoding import EMPTY, Drafts, Rules, next_logits, penalise_repeats
from helpers.layers import CausalLM


class Search(NamedTuple):
    """Everything that changes from one token to the next."""

    column: Array  # where the next token goes
    ids: Array  # [B*K,S]: the beams, which are texts that have not ended
    cache: Any  # with a row for each beam
    totals: Array  # [B,K]: each beam's log-probability, falling
    finished: Array  # [B,K]: the scores of the best texts that have ended, falling
    best: Array  # [B,S]: the first of those
    done: Array  # [B]


def beam_search(
    model: CausalLM, drafts: Drafts, rules: Rules, *, beams: int, early_stopping: bool | str
) -> Array:  # [B,S]
    """A finished text's score is its log-probability over its length to the `length_penalty`."""
    (B, _), K, start = drafts.ids.shape, beams, drafts.column[0]
    C = K * max(2, 1 + len(rules.end_ids))  # so that K are left even if every beam can end
    prompt = jnp.arange(B)

    def score(total: Array, length: Array) -> Array:
        return total / length.astype(jnp.float32) ** rules.length_penalty

    def goes_on(s: Search) -> Array:
        return (s.column < rules.stop) & ~s.done.all()

    def extend(s: Search) -> Search:
        logits, cache = next_logits(model, s.ids, s.column, s.cache)
        log_probs = penalise_repeats(jax.nn.log_softmax(logits), s.ids, rules.repetition_penalty)
        V, length = log_probs.shape[1], s.column + 1 - start
        every = (s.totals[:, :, None] + log_probs.reshape(B, K, V)).reshape(B, K * V)
        totals, places = jax.lax.top_k(every, min(C, K * V))  # [B,C]
        parents, tokens = prompt[:, None] * K + places // V, places % V
        is_end = jnp.isin(tokens, rules.end_ids)
        ids = s.ids[parents].at[:, :, s.column].set(jnp.where(is_end, EMPTY, tokens))  # [B,C,S]
        ends = is_end | (s.column + 1 == rules.stop)

        # A candidate that ends counts only if it was good enough to have been a beam.
        scores = jnp.where(ends & ~s.done[:, None], score(totals, length), -jnp.inf)[:, :K]
        is_record = scores.max(axis=1) > s.finished[:, 0]
        best = jnp.where(is_record[:, None], ids[prompt, scores.argmax(axis=1)], s.best)
        finished = jax.lax.top_k(jnp.concatenate([s.finished, scores], axis=1), K)[0]

        totals, kept = jax.lax.top_k(jnp.where(ends, -jnp.inf, totals), K)  # the next beams
        ids, parents = ids[prompt[:, None], kept], parents[prompt[:, None], kept]
        cache = jax.tree.map(lambda x: x[parents.reshape(-1)], cache)

        # With K texts finished, stop at once, or when the best beam no longer beats the worst.
        if early_stopping == "never":  # ... even if it went on to the end at no cost
            length = jnp.where(rules.length_penalty > 0, rules.stop - start, length)
        hope = -jnp.inf if early_stopping is True else score(totals[:, 0], length)
        done = s.done | ((finished[:, -1] > -jnp.inf) & (hope <= finished[:, -1]))
        return Search(s.column + 1, ids.reshape(B * K, -1), cache, totals, finished, best, done)

    ids, cache = jax.tree.map(lambda x: jnp.repeat(x, K, axis=0), (drafts.ids, drafts.cache))
    nothing = jnp.full((B, K), -jnp.inf, jnp.float32)
    # The beams start out alike, so only the first may be extended.
    search = Search(start, ids, cache, nothing.at[:, 0].set(0), nothing, drafts.ids, drafts.done)
    return jax.lax.while_loop(goes_on, extend, search).best
