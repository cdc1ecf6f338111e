"""The records of Llama, Qwen 2 and Qwen 3, which are one model class with three configs."""

from typing import Any

from jax.sharding import PartitionSpec as P
from transformers import LlamaConfig, Qwen2Config, Qwen3Config

from helpers._checks import check_llama_options
from helpers.layers import ACTIVATIONS
from helpers.llama import Llama, head_size
from helpers.toolbox.hub.record import WRITES_TEXT, Architecture, Head, Names

WIDENING = "q_proj", "k_proj", "v_proj", "gate_proj", "up_proj"


def _measure(llama: Llama) -> dict[str, Any]:
    layers = len(llama.layers)
    sizes = {"num_hidden_layers": layers, "vocab_size": llama.embed_tokens.embedding.shape[0]}
    has_types = getattr(llama.config, "layer_types", None)  # Qwen's config lists each layer
    return sizes | ({"layer_types": ["full_attention"] * layers} if has_types else {})


def _record(config_class: Any, example: str) -> Architecture:
    family = config_class.__name__.removesuffix("Config")
    title, caution = f"A {family} language model", "What it writes need not be true."
    return Architecture(
        config_class,
        heads={f"{family}ForCausalLM": Head(Llama, WRITES_TEXT, title, caution)},
        names=Names(
            layer_name=lambda path: ".".join(path if path[0] == "lm_head" else ["model", *path]),
            prefix="model.",
            body=("layers.", "embed_tokens.", "norm."),
            tied={"lm_head.weight": "embed_tokens.weight"},
            ignored=r"rotary_emb\.inv_freq$",
        ),
        partitions={
            **{f"{x}.embedding": P("model", "data") for x in ("embed_tokens", "lm_head")},
            **{f"{x}.kernel": P("data", "model") for x in WIDENING},
            **{f"{x}.bias": P("model") for x in WIDENING},
            **{f"{x}.kernel": P("model", "data") for x in ("o_proj", "down_proj")},
        },
        special_ids=("bos_token_id", "eos_token_id", "pad_token_id"),
        token_tables=("embed_tokens", "lm_head"),
        check_options=lambda config: check_llama_options(config, ACTIVATIONS, head_size),
        measure=_measure,
        example=example,
    )


LLAMA_RECORDS = [
    _record(LlamaConfig, "HuggingFaceTB/SmolLM2-135M-Instruct"),
    _record(Qwen2Config, "Qwen/Qwen2.5-0.5B-Instruct"),
    _record(Qwen3Config, "Qwen/Qwen3-0.6B"),
]
