"""The records of DistilBERT, RoBERTa and XLM-RoBERTa: our BERT under other names.

The first layer of their classifiers does what BERT's pooler does, so our pooler holds it.
"""

from functools import partial
from typing import Any, ClassVar

import transformers

from helpers.toolbox.hub.bert_record import BERT_RECORD, layer_name
from helpers.toolbox.hub.record import Architecture, Head

ENCODER, CLASSIFIER, ANSWERER = BERT_RECORD.heads.values()
IN_A_DISTILLED_LAYER = {
    **{x: f"attention.{x[0]}_lin" for x in ("query", "key", "value")},
    "blend": "attention.out_lin",
    "attention_norm": "sa_layer_norm",
    "widen": "ffn.lin1",
    "narrow": "ffn.lin2",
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
    layer_norm_eps, type_vocab_size, has_pooler, pooler_act = 1e-12, None, False, "relu"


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
