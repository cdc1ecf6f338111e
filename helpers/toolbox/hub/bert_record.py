"""BERT's record, with the names that its layers have on the Hub."""

from typing import Any

from jax.sharding import PartitionSpec as P
from transformers import BertConfig

from helpers._checks import check_bert_options
from helpers.bert import Bert, BertAnswerer, BertClassifier
from helpers.layers import ACTIVATIONS
from helpers.toolbox.hub.record import CLASSIFIES, POINTS, Architecture, Head, Names

OUTSIDE_LAYERS = {
    "tokens": "embeddings.word_embeddings",
    "positions": "embeddings.position_embeddings",
    "token_types": "embeddings.token_type_embeddings",
    "embedding_norm": "embeddings.LayerNorm",
    "pooler": "pooler.dense",
}
IN_A_LAYER = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "blend": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "widen": "intermediate.dense",
    "narrow": "output.dense",
    "mlp_norm": "output.LayerNorm",
}


def layer_name(path: tuple[str, ...], stack: str = "encoder", inside: Any = IN_A_LAYER) -> str:
    """("layers", "0", "widen") is stored as encoder.layer.0.intermediate.dense."""
    if path[0] == "layers" and path[2] in inside:
        return f"{stack}.layer.{path[1]}.{inside[path[2]]}"
    return ".".join([OUTSIDE_LAYERS.get(path[0], path[0]), *path[1:]])


BERT_RECORD = Architecture(
    BertConfig,
    heads={
        "BertModel": Head(
            Bert, "feature-extraction", "A BERT encoder", "It turns text into vectors."
        ),
        "BertForSequenceClassification": Head(
            BertClassifier,
            CLASSIFIES,
            "A BERT classifier",
            "It gives any text one of its labels, even a text that none of them fits.",
            layer="classifier",
            needs=("pooler.dense",),
        ),
        "BertForQuestionAnswering": Head(
            BertAnswerer,
            POINTS,
            "A BERT that answers questions",
            "It points at a part of the paragraph that it is given, and can be confidently wrong.",
            layer="qa_outputs",
        ),
    },
    names=Names(
        layer_name=layer_name,
        prefix="bert.",
        body=("embeddings.", "encoder.", "pooler."),
        tied={
            "cls.predictions.decoder.weight": "embeddings.word_embeddings.weight",
            "cls.predictions.decoder.bias": "cls.predictions.bias",
        },
        ignored=r"embeddings\.(position|token_type)_ids$",
        optional=("pooler.dense",),  # a BERT that was only trained on masked words has none
    ),
    partitions={
        "tokens.embedding": P("model", "data"),
        **{f"{x}.kernel": P("data", "model") for x in ("query", "key", "value", "widen")},
        **{f"{x}.bias": P("model") for x in ("query", "key", "value", "widen")},
        **{f"{x}.kernel": P("model", "data") for x in ("blend", "narrow")},
    },
    check_options=lambda config: check_bert_options(config, ACTIVATIONS),
    measure=lambda bert: {
        "num_hidden_layers": len(bert.layers),
        "vocab_size": bert.tokens.embedding.shape[0],
    },
    marks=("hidden_size", "intermediate_size", "type_vocab_size"),
    example="google-bert/bert-base-cased",
)
