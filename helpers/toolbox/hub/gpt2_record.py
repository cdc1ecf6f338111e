"""GPT-2's record. Its layers have their names on the Hub already."""

from jax.sharding import PartitionSpec as P
from transformers import GPT2Config

from helpers._checks import check_gpt2_options
from helpers.gpt2 import GPT2
from helpers.layers import ACTIVATIONS
from helpers.toolbox.hub.record import WRITES_TEXT, Architecture, Head, Names

GPT2_RECORD = Architecture(
    GPT2Config,
    heads={
        "GPT2LMHeadModel": Head(
            GPT2,
            WRITES_TEXT,
            "A GPT-2 language model",
            "It continues text, and what it writes need not be true.",
        )
    },
    names=Names(
        layer_name=lambda path: ".".join(path if path[0] == "lm_head" else ["transformer", *path]),
        transposed=False,
        prefix="transformer.",
        body=("h.", "wte.", "wpe.", "ln_f."),
        tied={"lm_head.weight": "wte.weight"},
        ignored=r"\.attn\.(masked_)?bias$",
    ),
    # A kernel is [inputs, outputs]. A layer that is cut by its outputs feeds one that is cut by its
    # inputs, so the devices need not talk between the two.
    partitions={
        "wte.embedding": P("model", "data"),
        "lm_head.embedding": P("model", "data"),
        "c_attn.kernel": P("data", "model"),
        "c_attn.bias": P("model"),
        "c_fc.kernel": P("data", "model"),
        "c_fc.bias": P("model"),
        "c_proj.kernel": P("model", "data"),
    },
    special_ids=("bos_token_id", "eos_token_id", "pad_token_id"),
    token_tables=("wte", "lm_head"),
    check_options=lambda config: check_gpt2_options(config, ACTIVATIONS),
    measure=lambda gpt2: {"n_layer": len(gpt2.h), "vocab_size": gpt2.wte.embedding.shape[0]},
    marks=("n_embd", "n_layer", "n_head"),
    example="distilbert/distilgpt2",
)
