"""Llama, and Qwen 2 and 3: GPT-2 with RMSNorm, rotary positions, grouped queries and SwiGLU.

The layers carry the names that they have in checkpoints on the Hub.

Shapes: B sequences, T tokens, S tokens attended to, D width, H heads of queries, G heads of keys
and values, K numbers in a head, V vocabulary.
"""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from transformers import PreTrainedConfig

from helpers._checks import check_llama_options, check_tokens
from helpers.config import FrozenConfig
from helpers.layers import (
    ACTIVATIONS,
    KeysValues,
    OutputLayer,
    WithBlocks,
    attention_weights,
    dropout,
    embedding,
    fold,
    linear,
    positions_and_mask,
)

Turn = tuple[Array, Array]  # the cosine and the sine of each token's angles: [B,1,T,K/2] each


def head_size(config: Any) -> int:
    """K. Qwen 3 chooses it freely, so that H K need not be D."""
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


def rotary_speeds(config: FrozenConfig) -> np.ndarray:  # [K/2]
    """The angle by which each pair of a head's numbers turns, from one position to the next."""
    rope, K = config.rope_parameters, head_size(config)
    speeds = float(rope["rope_theta"]) ** -(np.arange(0, K, 2) / K)
    if rope["rope_type"] == "llama3":  # for longer texts, the slow pairs are slowed further
        circles = speeds * rope["original_max_position_embeddings"] / (2 * math.pi)
        slow, fast = rope["low_freq_factor"], rope["high_freq_factor"]
        speeds *= np.interp(circles, [slow, fast], [1 / rope["factor"], 1])
    return speeds.astype(np.float32)


def rotate(x: Array, turn: Turn) -> Array:  # [B,H,T,K]
    """Turn each pair. The Hub's weights pair number i with i + K/2, and not with its neighbour."""
    (a, b), (cos, sin) = jnp.split(x, 2, axis=-1), turn
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1)


def rms_norm(width: int, config: FrozenConfig, rngs: nnx.Rngs) -> nnx.RMSNorm:
    """Layer normalisation without the mean and the bias. It works in float32 on any input."""
    return nnx.RMSNorm(width, epsilon=config.rms_norm_eps, dtype=jnp.float32, rngs=rngs)


class GroupedAttention(nnx.Module):
    """H / G heads of queries share one head of keys and values, which makes the cache smaller."""

    def __init__(self, config: FrozenConfig, rngs: nnx.Rngs) -> None:
        D, H, G = config.hidden_size, config.num_attention_heads, config.num_key_value_heads
        self.head_size = K = head_size(config)
        layer = partial(linear, std=config.initializer_range, rngs=rngs)
        is_qwen2 = config.model_type == "qwen2"  # which always has these three biases
        bias = is_qwen2 or config.attention_bias
        self.q_proj = layer(D, H * K, bias=bias)
        self.k_proj, self.v_proj = layer(D, G * K, bias=bias), layer(D, G * K, bias=bias)
        self.o_proj = layer(H * K, D, bias=bias and not is_qwen2)
        if config.model_type == "qwen3":
            self.q_norm, self.k_norm = rms_norm(K, config, rngs), rms_norm(K, config, rngs)
        self.dropout_rate = config.attention_dropout or 0

    def __call__(
        self,
        x: Array,  # [B,T,D]
        turn: Turn,
        allowed: Array,  # [B,T,S]
        dropout_keys: Array | None,  # [B]
        past: KeysValues | None,
        at: Any,
    ) -> tuple[Array, KeysValues]:
        (B, T, _), K = x.shape, self.head_size
        query, key, value = (  # [B,H,T,K], and [B,G,T,K] twice
            layer(x).reshape(B, T, -1, K).swapaxes(1, 2)
            for layer in (self.q_proj, self.k_proj, self.v_proj)
        )
        if hasattr(self, "q_norm"):
            query, key = self.q_norm(query), self.k_norm(key)
        query, key = (rotate(y, turn).astype(value.dtype) for y in (query, key))
        if past is not None:  # write the new tokens into the cache, and attend to all of it
            key = jax.lax.dynamic_update_slice_in_dim(past[0], key, at, axis=2)
            value = jax.lax.dynamic_update_slice_in_dim(past[1], value, at, axis=2)
        # A group's queries go one below the other, so its keys and values need no copies.
        H, G = query.shape[1], key.shape[1]
        query, allowed = query.reshape(B, G, H // G * T, K), jnp.tile(allowed, (1, H // G, 1))
        weights = attention_weights(query, key, allowed, 1 / math.sqrt(K))  # [B,G,H/G T,S]
        weights = dropout(weights.astype(value.dtype), self.dropout_rate, dropout_keys)
        gathered = (weights @ value).reshape(B, H, T, K).swapaxes(1, 2).reshape(B, T, H * K)
        return self.o_proj(gathered), (key, value)


class SwiGLU(nnx.Module):
    """An MLP that widens x twice. One copy is a gate: it decides how much of the other passes."""

    def __init__(self, config: FrozenConfig, rngs: nnx.Rngs) -> None:
        width, inner = config.hidden_size, config.intermediate_size
        bias = config.model_type == "llama" and config.mlp_bias
        layer = partial(linear, std=config.initializer_range, rngs=rngs, bias=bias)
        self.gate_proj, self.up_proj = layer(width, inner), layer(width, inner)
        self.down_proj, self.activation = layer(inner, width), config.hidden_act

    def __call__(self, x: Array) -> Array:
        return self.down_proj(ACTIVATIONS[self.activation](self.gate_proj(x)) * self.up_proj(x))


class LlamaBlock(nnx.Module):
    """Attention, then the MLP. Each reads a normalised copy of x and adds its result to x."""

    def __init__(self, config: FrozenConfig, rngs: nnx.Rngs) -> None:
        self.input_layernorm = rms_norm(config.hidden_size, config, rngs)
        self.self_attn = GroupedAttention(config, rngs)
        self.post_attention_layernorm = rms_norm(config.hidden_size, config, rngs)
        self.mlp = SwiGLU(config, rngs)

    def __call__(self, x: Array, *for_attention: Any) -> tuple[Array, KeysValues]:
        gathered, past = self.self_attn(self.input_layernorm(x), *for_attention)
        x = x + gathered
        return x + self.mlp(self.post_attention_layernorm(x)), past


class Llama(WithBlocks):
    """A causal language model, from a `LlamaConfig`, a `Qwen2Config` or a `Qwen3Config`."""

    def __init__(self, config: PreTrainedConfig | FrozenConfig, *, rngs: nnx.Rngs) -> None:
        self.config = config = FrozenConfig(config)
        check_llama_options(config, ACTIVATIONS, head_size)
        table = partial(embedding, config.vocab_size, config.hidden_size, config.initializer_range)
        self.embed_tokens = table(rngs)  # and no table of positions
        self.layers = nnx.data([LlamaBlock(config, rngs) for _ in range(config.num_hidden_layers)])
        self.norm = rms_norm(config.hidden_size, config, rngs)
        self.output = OutputLayer()
        if not config.tie_word_embeddings:
            self.lm_head = table(rngs)

    def __call__(
        self,
        input_ids: Any,  # [B,T]
        attention_mask: Any = None,  # [B,T]: 0 for padding
        *,
        position_ids: Any = None,  # [B,T]
        segment_ids: Any = None,  # [B,T]: a token sees only tokens with its own number
        dropout_keys: Array | None = None,  # [B]: without them there is no dropout
    ) -> Array:
        """Logits [B,T,V], as from `GPT2`."""
        input_ids = jnp.asarray(input_ids)
        self.check_batch({"input_ids": input_ids, "position_ids": position_ids})
        T = input_ids.shape[1]
        positions, allowed = positions_and_mask(T, attention_mask, position_ids, segment_ids)
        hidden, _ = self.hidden_states(input_ids, positions, allowed, dropout_keys=dropout_keys)
        return self.logits(hidden)

    def hidden_states(
        self,
        input_ids: Array,  # [B,T]
        positions: Array,  # [B,T]
        allowed: Array,  # [B,T,S]
        *,
        dropout_keys: Array | None = None,
        cache: list[KeysValues] | None = None,
        at: Any = 0,  # the place in the cache where these tokens go
    ) -> tuple[Array, list[KeysValues]]:  # [B,T,D], and the cache with these tokens in it
        # In float32: bfloat16 cannot tell position 256 from 257.
        angles = positions[:, None, :, None] * rotary_speeds(self.config)  # [B,1,T,K/2]
        x, turn, new_cache = self.embed_tokens(input_ids), (jnp.cos(angles), jnp.sin(angles)), []
        for layer, block in enumerate(self.layers):
            keys, past = fold(dropout_keys, layer), cache[layer] if cache else None
            x, past = self.run_block(block, x, turn, allowed, keys, past, at)
            new_cache.append(past)
        return self.norm(x), new_cache

    def logits(self, hidden: Array) -> Array:  # [...,D] -> [...,V]
        table = self.embed_tokens if self.config.tie_word_embeddings else self.lm_head
        return self.output(hidden, table.embedding[...])

    def empty_cache(self, rows: int, length: int) -> list[KeysValues]:
        shape = rows, self.config.num_key_value_heads, length, head_size(self.config)
        dtype = self.output.dtype
        return [(jnp.zeros(shape, dtype), jnp.zeros(shape, dtype)) for _ in self.layers]

    def check_batch(self, batch: Mapping[str, Any]) -> None:
        check_tokens(self.config, batch)
