"""BERT: an encoder, and two heads for it: one that classifies and one that extracts answers.

With a few options it is also DistilBERT, RoBERTa and XLM-RoBERTa.

Shapes: B sequences, T tokens, D width, H heads, K = D / H, C classes, N texts in a packed row.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array
from transformers import BertConfig

from helpers._checks import check_bert_options, check_range, check_tokens, first_position
from helpers.config import FrozenConfig
from helpers.layers import (
    ACTIVATIONS,
    BlockStack,
    attention_weights,
    dropout,
    embedding,
    fold_in,
    layer_norm,
    linear,
)


class BertOutput(NamedTuple):
    """What the encoder makes of a batch, under the names that `transformers` uses."""

    last_hidden_state: Array  # [B,T,D]: a vector for each token
    pooler_output: Any  # [B,D]: one for the whole sequence, made from the first token's


class BertLayer(nnx.Module):
    """Attention, then an MLP. Unlike GPT-2, each normalises x after adding its result to it."""

    def __init__(self, config: FrozenConfig, rngs: nnx.Rngs) -> None:
        width = config.hidden_size
        inner = config.intermediate_size
        std = config.initializer_range
        self.query = linear(width, width, std, rngs)
        self.key = linear(width, width, std, rngs)
        self.value = linear(width, width, std, rngs)
        self.out_proj = linear(width, width, std, rngs)
        self.attention_norm = layer_norm(width, config.layer_norm_eps, rngs)
        self.up_proj = linear(width, inner, std, rngs)
        self.down_proj = linear(inner, width, std, rngs)
        self.mlp_norm = layer_norm(width, config.layer_norm_eps, rngs)
        self.config = config

    def __call__(
        self,
        x: Array,  # [B,T,D]
        mask: Array,  # [B,T,T]
        dropout_keys: Array | None,
        columns: Array | None = None,  # [B,N]: work out only these tokens, and give [B,N,D]
    ) -> Array:
        rate = self.config.hidden_dropout_prob
        activation = ACTIVATIONS[self.config.hidden_act]
        context = x
        if columns is not None:
            x = jnp.take_along_axis(x, columns[..., None], axis=1)
            mask = jnp.take_along_axis(mask, columns[..., None], axis=1)
        attended = self.attend(x, context, mask, fold_in(dropout_keys, 0))
        x = self.attention_norm(x + dropout(attended, rate, fold_in(dropout_keys, 1)))
        mlp_output = self.down_proj(activation(self.up_proj(x)))
        return self.mlp_norm(x + dropout(mlp_output, rate, fold_in(dropout_keys, 2)))

    def attend(self, x: Array, context: Array, mask: Array, dropout_keys: Array | None) -> Array:
        B, T, D = x.shape
        H = self.config.num_attention_heads

        def split_heads(y: Array) -> Array:  # [B,T,D] -> [B,H,T,K]
            return y.reshape(B, -1, H, D // H).transpose(0, 2, 1, 3)

        query = split_heads(self.query(x))
        key = split_heads(self.key(context))
        value = split_heads(self.value(context))
        weights = attention_weights(query, key, mask, 1 / math.sqrt(D // H))  # [B,H,T,T]
        rate = self.config.attention_probs_dropout_prob
        weights = dropout(weights.astype(value.dtype), rate, dropout_keys)
        heads = weights @ value  # [B,H,T,K]
        return self.out_proj(heads.transpose(0, 2, 1, 3).reshape(B, T, D))


def unpack(text_starts: Array, T: int) -> tuple[Array, Array]:  # [B,N]
    """For rows of several texts: each token's position [B,T], and who shares its text [B,T,T]."""
    columns = jnp.arange(T)
    starts = text_starts[:, None, :]  # [B,1,N]
    own_start = jnp.where(starts <= columns[:, None], starts, 0).max(axis=-1)  # [B,T]
    return columns - own_start, own_start[:, :, None] == own_start[:, None, :]


class Bert(BlockStack):
    """The encoder. Every token sees the whole sequence, to its left and to its right."""

    def __init__(
        self, config: BertConfig | FrozenConfig, *, rngs: nnx.Rngs, pooler: bool | None = None
    ) -> None:
        config = FrozenConfig(config)
        self.config = config
        check_bert_options(config, ACTIVATIONS)
        width = config.hidden_size
        std = config.initializer_range
        pooler = getattr(config, "has_pooler", True) if pooler is None else pooler
        self.tokens = embedding(config.vocab_size, width, std, rngs)
        self.positions = embedding(config.max_position_embeddings, width, std, rngs)
        types = config.type_vocab_size  # the first or the second text of a pair. DistilBERT: None.
        self.token_types = embedding(types, width, std, rngs) if types else None
        self.embedding_norm = layer_norm(width, config.layer_norm_eps, rngs)
        self.layers = nnx.data([BertLayer(config, rngs) for _ in range(config.num_hidden_layers)])
        self.pooler = linear(width, width, std, rngs) if pooler else None

    def __call__(
        self,
        input_ids: Any,  # [B,T]
        attention_mask: Any = None,  # [B,T]: 0 for padding, which goes on the right
        token_type_ids: Any = None,  # [B,T]: 1 in the second text of a pair
        *,
        text_starts: Any = None,  # [B,N]: if a row holds several texts, the column of each
        dropout_keys: Array | None = None,  # [B]: without them there is no dropout
    ) -> BertOutput:
        """Its `last_hidden_state` [B,T,D] and its `pooler_output` [B,D].

        With `text_starts`, both are [B,N,D]: only for the first token of each text.
        """
        ids = jnp.asarray(input_ids)
        types = jnp.zeros_like(ids) if token_type_ids is None else jnp.asarray(token_type_ids)
        is_real = jnp.ones_like(ids) if attention_mask is None else jnp.asarray(attention_mask)
        self.check_batch({"input_ids": ids, "token_type_ids": types})
        positions = jnp.arange(ids.shape[1])
        mask = is_real[:, None, :] > 0  # [B,1,T]: the same for every query
        if text_starts is not None:
            positions, is_same_text = unpack(jnp.asarray(text_starts), ids.shape[1])
            mask &= is_same_text

        x = self.tokens(ids)
        if self.config.pad_token_id is not None:  # as in PyTorch, its embedding is not trained
            x = jnp.where(ids[..., None] == self.config.pad_token_id, jax.lax.stop_gradient(x), x)
        if self.token_types:
            x = x + self.token_types(types)
        x = x + self.positions(first_position(self.config) + positions)
        x = dropout(
            self.embedding_norm(x), self.config.hidden_dropout_prob, fold_in(dropout_keys, 0)
        )
        for number, layer in enumerate(self.layers, 1):
            keys = fold_in(dropout_keys, number)
            if text_starts is not None and number == len(self.layers):
                x = layer(x, mask, keys, text_starts)  # nothing would read the other tokens
            else:
                x = self.run_block(layer, x, mask, keys)
        first = x[:, 0] if text_starts is None else x
        activation = ACTIVATIONS[getattr(self.config, "pooler_act", "tanh")]
        return BertOutput(x, activation(self.pooler(first)) if self.pooler else None)

    def check_batch(self, batch: Mapping[str, Any]) -> None:
        check_tokens(self.config, {"input_ids": batch["input_ids"]})
        types = self.config.type_vocab_size
        if types:
            check_range("token_type_ids", batch.get("token_type_ids"), types, "types")


class BertClassifier(nnx.Module):
    """The encoder and a head: one linear layer from the pooled vector to a score for each class."""

    def __init__(self, config: BertConfig | FrozenConfig, *, rngs: nnx.Rngs) -> None:
        self.bert = Bert(config, rngs=rngs, pooler=True)
        config = self.bert.config
        self.config = config
        self.classifier = linear(
            config.hidden_size, config.num_labels, config.initializer_range, rngs
        )

    @property
    def labels(self) -> list[str]:
        """The names of the classes, in the order of the logits."""
        return [str(name) for _, name in sorted(self.config.id2label.items())]

    def __call__(
        self,
        input_ids: Any,
        attention_mask: Any = None,
        token_type_ids: Any = None,
        *,
        text_starts: Any = None,
        dropout_keys: Array | None = None,
    ) -> Array:
        """Logits [B,C], or [B,N,C] for packed rows."""
        inputs = input_ids, attention_mask, token_type_ids
        keys = fold_in(dropout_keys, 0)
        _, pooled = self.bert(*inputs, text_starts=text_starts, dropout_keys=keys)
        rate = self.config.classifier_dropout
        rate = self.config.hidden_dropout_prob if rate is None else rate
        return self.classifier(dropout(pooled, rate, fold_in(dropout_keys, 1))).astype(jnp.float32)

    def check_batch(self, batch: Mapping[str, Any]) -> None:
        """Refuse a label that has no logit. JAX would count -1 as the last class."""
        check_range("labels", batch.get("labels"), self.config.num_labels, "classes")


class BertAnswerer(nnx.Module):
    """The encoder and a span head: each token's score as an answer's start, and as its end."""

    def __init__(self, config: BertConfig | FrozenConfig, *, rngs: nnx.Rngs) -> None:
        self.bert = Bert(config, rngs=rngs, pooler=False)
        config = self.bert.config
        self.config = config
        width = config.hidden_size
        outputs = config.num_labels  # 2, unless the config is wrong
        self.qa_outputs = linear(width, outputs, config.initializer_range, rngs)

    def __call__(
        self,
        input_ids: Any,
        attention_mask: Any = None,
        token_type_ids: Any = None,
        *,
        dropout_keys: Array | None = None,
    ) -> tuple[Array, Array]:
        """Start logits and end logits, [B,T] each."""
        x, _ = self.bert(input_ids, attention_mask, token_type_ids, dropout_keys=dropout_keys)
        start, end = jnp.unstack(self.qa_outputs(x).astype(jnp.float32), axis=-1)  # from [B,T,2]
        return start, end

    def check_batch(self, batch: Mapping[str, Any]) -> None:
        for name in ("starts", "ends"):
            check_range(name, batch.get(name), batch["input_ids"].shape[1], "places")
