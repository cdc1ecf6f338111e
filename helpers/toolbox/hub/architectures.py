"""What loading, saving, converting and sharding know about each architecture: one record.

Append a record to `ARCHITECTURES`, and your own model is treated like ours.
"""

import re
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, ClassVar, NamedTuple

import transformers
from flax import nnx
from jax.sharding import PartitionSpec as P
from transformers import BertConfig, GPT2Config, LlamaConfig, Qwen2Config, Qwen3Config

from helpers._checks import check_bert_options, check_gpt2_options, check_llama_options
from helpers._errors import CourseError
from helpers.bert import Bert, BertAnswerer, BertClassifier
from helpers.gpt2 import GPT2
from helpers.layers import ACTIVATIONS
from helpers.llama import Llama, head_size
from helpers.mesh import Partitions

TEXT_GENERATION = "text-generation"
TEXT_CLASSIFICATION = "text-classification"
QUESTION_ANSWERING = "question-answering"


class Head(NamedTuple):
    """One of an architecture's model classes. Only the first five fields matter to `add_head`."""

    model_class: Any  # made by model_class(config, rngs=...), and it keeps the config as .config
    task: str  # as the Hub calls it
    title: str  # for the model card
    caution: str = ""  # for the card too
    layer: str = ""  # the linear layer that it adds to the body, if any
    needs: tuple[str, ...] = ()  # those of the body's optional layers that it uses
    renamed: Mapping[str, str] = {}  # how its tensors' names begin here, and how in files
    labels: tuple[str, ...] = ()  # of its outputs, if they are always the same
    problem_type: str | None = None  # in the config of a new one


class Names(NamedTuple):
    """How the body's tensors are named in files. By default, by their attribute paths."""

    layer_name: Callable[[tuple[str, ...]], str] = ".".join  # from a layer's attribute path
    transposed: bool = True  # linear layers are stored [out, in]
    prefix: str = ""  # which the body's tensors have in a model with a head
    body: tuple[str, ...] = ()  # how their names begin without it
    tied: Mapping[str, str] = {}  # a tensor, and the one that it is if the config ties them
    ignored: str = "$^"  # a pattern for the buffers that older files keep
    optional: tuple[str, ...] = ()  # linear layers that a file may lack, unless its head uses them

    def standard(self, name: str) -> str | None:
        """One spelling for all of a tensor's names, or None if it is to be ignored."""
        return None if re.search(self.ignored, name) else name.removeprefix(self.prefix)

    def prefixed(self, name: str) -> str:
        return self.prefix + name if name.startswith(self.body) else name


class Architecture(NamedTuple):
    """Its config has vocab_size, hidden_size and num_hidden_layers, if only by attribute_map."""

    config_class: Any  # a `transformers` config, whose model_type is the architecture's name
    heads: dict[str, Head]  # by their names in `transformers`. The others hold the first.
    names: Names = Names()
    partitions: Partitions = {}  # noqa: RUF012 (it is never changed)
    special_ids: tuple[str, ...] = ()  # the config's options that follow a tokenizer's EOS token
    token_tables: tuple[str, ...] = ()  # the embeddings that have a row for each token
    check_options: Callable[[Any], None] = lambda config: None
    measure: Callable[[Any], dict[str, Any]] = lambda body: {}  # the sizes that it now has
    marks: tuple[str, ...] = ()  # the options that give away a config with no model_type
    example: str = "one of your own"  # a model to suggest

    @property
    def plain(self) -> Head:
        return next(iter(self.heads.values()))

    def head_for(self, task: str) -> Head | None:
        return next((head for head in self.heads.values() if head.task == task), None)

    def absent_layers(self, head: Head | None, stored: Collection[str | None]) -> list[str]:
        """The optional layers that a file with this head and these tensors is right to lack."""
        optional = [x for x in self.names.optional if not (head and x in head.needs)]
        return [x for x in optional if not {f"{x}.weight", f"{x}.bias"} & set(stored)]


# GPT-2's record. Its layers have their names on the Hub already.

GPT2_RECORD = Architecture(
    GPT2Config,
    heads={
        "GPT2LMHeadModel": Head(
            GPT2,
            TEXT_GENERATION,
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


# The records of Llama, Qwen 2 and Qwen 3, which are one model class with three configs.

WIDENING = "q_proj", "k_proj", "v_proj", "gate_proj", "up_proj"


def _measure(llama: Llama) -> dict[str, Any]:
    layers = len(llama.layers)
    sizes = {"num_hidden_layers": layers, "vocab_size": llama.embed_tokens.embedding.shape[0]}
    has_types = getattr(llama.config, "layer_types", None)  # Qwen's config lists each layer
    return sizes | ({"layer_types": ["full_attention"] * layers} if has_types else {})


def _record(config_class: Any, example: str) -> Architecture:
    family = config_class.__name__.removesuffix("Config")
    title = f"A {family} language model"
    caution = "What it writes need not be true."
    return Architecture(
        config_class,
        heads={f"{family}ForCausalLM": Head(Llama, TEXT_GENERATION, title, caution)},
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


# BERT's record, with the names that its layers have on the Hub.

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
    "out_proj": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "up_proj": "intermediate.dense",
    "down_proj": "output.dense",
    "mlp_norm": "output.LayerNorm",
}


def layer_name(path: tuple[str, ...], stack: str = "encoder", inside: Any = IN_A_LAYER) -> str:
    """("layers", "0", "up_proj") is stored as encoder.layer.0.intermediate.dense."""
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
            TEXT_CLASSIFICATION,
            "A BERT classifier",
            "It gives any text one of its labels, even a text that none of them fits.",
            layer="classifier",
            needs=("pooler.dense",),
            problem_type="single_label_classification",
        ),
        "BertForQuestionAnswering": Head(
            BertAnswerer,
            QUESTION_ANSWERING,
            "A BERT that answers questions",
            "It points at a part of the paragraph that it is given, and can be confidently wrong.",
            layer="qa_outputs",
            labels=("start", "end"),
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
        **{f"{x}.kernel": P("data", "model") for x in ("query", "key", "value", "up_proj")},
        **{f"{x}.bias": P("model") for x in ("query", "key", "value", "up_proj")},
        **{f"{x}.kernel": P("model", "data") for x in ("out_proj", "down_proj")},
    },
    check_options=lambda config: check_bert_options(config, ACTIVATIONS),
    measure=lambda bert: {
        "num_hidden_layers": len(bert.layers),
        "vocab_size": bert.tokens.embedding.shape[0],
    },
    marks=("hidden_size", "intermediate_size", "type_vocab_size"),
    example="google-bert/bert-base-cased",
)


# The records of DistilBERT, RoBERTa and XLM-RoBERTa: our BERT under other names.
#
# The first layer of their classifiers does what BERT's pooler does, so our pooler holds it.

ENCODER, CLASSIFIER, ANSWERER = BERT_RECORD.heads.values()
IN_A_DISTILLED_LAYER = {
    **{x: f"attention.{x[0]}_lin" for x in ("query", "key", "value")},
    "out_proj": "attention.out_lin",
    "attention_norm": "sa_layer_norm",
    "up_proj": "ffn.lin1",
    "down_proj": "ffn.lin2",
    "mlp_norm": "output_layer_norm",
}


class DistilBertConfig(transformers.DistilBertConfig):
    """It answers to BERT's names too, and says what its own files take for granted."""

    attribute_map: ClassVar = transformers.DistilBertConfig.attribute_map | {
        "intermediate_size": "hidden_dim",
        "hidden_act": "activation",
        "hidden_dropout_prob": "dropout",
        "attention_probs_dropout_prob": "attention_dropout",
        "classifier_dropout": "seq_classif_dropout",
    }
    layer_norm_eps = 1e-12
    type_vocab_size = None
    has_pooler = False
    pooler_act = "relu"


def _heads(name: str, title: str, prefix: str, pooler: str, last: str) -> dict[str, Head]:
    renamed = {"bert.pooler.dense.": f"{pooler}.", "bert.": prefix, "classifier.": f"{last}."}
    heads = {
        "Model": ENCODER,
        "ForSequenceClassification": CLASSIFIER._replace(layer=last, needs=(pooler,)),
        "ForQuestionAnswering": ANSWERER,
    }
    return {
        name + kind: head._replace(title=head.title.replace("A BERT", title), renamed=renamed)
        for kind, head in heads.items()
    }


def _roberta(config_class: Any, title: str, example: str) -> Architecture:
    name = config_class.__name__.removesuffix("Config")
    return BERT_RECORD._replace(
        config_class=config_class,
        heads=_heads(name, title, "roberta.", "classifier.dense", "classifier.out_proj"),
        names=BERT_RECORD.names._replace(
            prefix="roberta.",
            tied={
                "lm_head.decoder.weight": "embeddings.word_embeddings.weight",
                "lm_head.decoder.bias": "lm_head.bias",
            },
            optional=("pooler.dense", "classifier.dense"),
        ),
        marks=(),
        example=example,
    )


BERT_RELATIVES = [
    BERT_RECORD._replace(
        config_class=DistilBertConfig,
        heads=_heads("DistilBert", "A DistilBERT", "distilbert.", "pre_classifier", "classifier"),
        names=BERT_RECORD.names._replace(
            layer_name=partial(layer_name, stack="transformer", inside=IN_A_DISTILLED_LAYER),
            prefix="distilbert.",
            body=("embeddings.", "transformer."),
            tied={"vocab_projector.weight": "embeddings.word_embeddings.weight"},
            optional=("pre_classifier",),
        ),
        marks=("dim", "hidden_dim", "n_layers"),
        example="distilbert/distilbert-base-uncased",
    ),
    _roberta(transformers.RobertaConfig, "A RoBERTa", "FacebookAI/roberta-base"),
    _roberta(transformers.XLMRobertaConfig, "An XLM-RoBERTa", "FacebookAI/xlm-roberta-base"),
]


ARCHITECTURES = [GPT2_RECORD, BERT_RECORD, *BERT_RELATIVES, *LLAMA_RECORDS]
# A `PartitionSpec` by the end of a parameter's path. An architecture's own entry comes first.
PARTITIONS = {path: cut for record in ARCHITECTURES for path, cut in record.partitions.items()}


def architecture_named(model_type: object) -> Architecture | None:
    return next((x for x in ARCHITECTURES if x.config_class.model_type == model_type), None)


def architecture_of(config: Any) -> Architecture:
    architecture = architecture_named(getattr(config, "model_type", None))
    if architecture:
        return architecture
    raise CourseError("This needs a model that load_model can load, and not a class of your own.")


def bodies_in(module: Any) -> list[tuple[tuple[Any, ...], Any, Architecture]]:
    """Each model of a known architecture that is the module or a part of it, after its path."""
    return [
        (path, part, architecture)
        for path, part in nnx.iter_graph(module)
        for architecture in ARCHITECTURES
        if isinstance(part, architecture.plain.model_class) and _is_of(architecture, part)
    ]


def name_of_class(module: Any) -> str | None:
    """In `transformers`, if the module is of one of the table's own classes."""
    heads = (item for x in ARCHITECTURES if _is_of(x, module) for item in x.heads.items())
    return next((name for name, head in heads if head.model_class is type(module)), None)


def head_of(module: Any) -> Head | None:
    name = name_of_class(module)
    return architecture_of(module.config).heads[name] if name else None


def add_head(name: str, head: Head) -> None:
    """Let `load_model` and `save_model` treat a head of your own on a `Bert` as they treat ours.

    `name` is how its class's name ends in `transformers`, such as "ForTokenClassification". Your
    class keeps the encoder as `.bert`, and names its own layer as that class does. It then works
    on DistilBERT, RoBERTa and XLM-RoBERTa too.
    """
    for architecture in ARCHITECTURES:
        if architecture.plain.model_class is Bert:
            family = architecture.config_class.__name__.removesuffix("Config")
            renamed = {"bert.": architecture.names.prefix}
            architecture.heads[family + name] = head._replace(renamed=renamed)


def _is_of(architecture: Architecture, module: Any) -> bool:
    """Architectures may share a class, and then only the config tells them apart."""
    model_type = getattr(getattr(module, "config", None), "model_type", None)
    return model_type == architecture.config_class.model_type


def abstract_model(head: Head, config: Any) -> Any:
    """A model of shapes only: random weights would cost time, and could hide a missing tensor."""

    def build() -> Any:
        rngs: Any = nnx.Rngs(0)
        key = rngs.params()
        rngs.params = lambda: key  # to trace a new key for each tensor would take most of the time
        model = head.model_class(config, rngs=rngs)
        del rngs.params
        return model

    return nnx.eval_shape(build)
