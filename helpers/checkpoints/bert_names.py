"""How BERT's tensors are named in files. Its linear layers are stored [out, in]."""

import re

TRANSPOSED = True
TIED = {  # one tensor each, in the head for masked words, if the config ties them
    "cls.predictions.decoder.weight": "embeddings.word_embeddings.weight",
    "cls.predictions.decoder.bias": "cls.predictions.bias",
}
PREFIX = "bert."  # which these layers have in a model with a head
BODY = ("embeddings.", "encoder.", "pooler.")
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


def layer_name(path: tuple[str, ...]) -> str:
    """("layers", "0", "widen") is stored as encoder.layer.0.intermediate.dense."""
    if path[0] == "layers" and path[2] in IN_A_LAYER:
        return f"encoder.layer.{path[1]}.{IN_A_LAYER[path[2]]}"
    return ".".join([OUTSIDE_LAYERS.get(path[0], path[0]), *path[1:]])


def standard_name(name: str) -> str | None:
    """One spelling for all of a tensor's names, or None for the ids that older files keep."""
    if re.search(r"embeddings\.(position|token_type)_ids$", name):
        return None
    return name.removeprefix(PREFIX)
