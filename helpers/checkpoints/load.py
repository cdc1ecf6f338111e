"""Loading a model or a tokenizer from the Hub or from a folder."""

from collections.abc import Sequence
from typing import Any

from flax import nnx
from transformers import AutoTokenizer, BertConfig, GPT2Config, PreTrainedTokenizerFast

from helpers.checkpoints import bert_names
from helpers.checkpoints.hub import (
    CONFIG_FILES,
    TOKENIZER_FILES,
    VOCABULARY_FILES,
    find_folder,
    read_json_object,
)
from helpers.checkpoints.matching import check_sizes
from helpers.checkpoints.names import check_module
from helpers.checkpoints.reading import Report, open_weights
from helpers.checkpoints.weights import fill
from helpers.errors import CourseError, notice
from helpers.models.bert import Bert, BertClassifier
from helpers.models.config import FrozenConfig
from helpers.models.gpt2 import GPT2
from helpers.models.layers import Model
from helpers.models.options import BERT_REFUSED, check_bert_options, check_gpt2_options
from helpers.runtime.devices import Devices
from helpers.runtime.folders import PathLike, utf8_path
from helpers.sharding.layout import Layout, mesh_layout

MODEL_TYPES: dict[str, Any] = {  # the config's class, its check, and a model to suggest
    "gpt2": (GPT2Config, check_gpt2_options, "distilbert/distilgpt2"),
    "bert": (BertConfig, check_bert_options, "google-bert/bert-base-cased"),
}
MAX_LABELS = 100_000


def load_config(name_or_folder: PathLike, wanted: str | None = None, **changes: Any) -> Any:
    """A config of the `wanted` type, or of any that we have, with `changes` such as `n_layer=2`."""
    path = find_folder(name_or_folder, CONFIG_FILES) / "config.json"
    if not path.exists():
        raise CourseError(f"{name_or_folder} has no config.json, so it is not a model's folder.")
    options, allowed = read_json_object(path), [wanted] if wanted else list(MODEL_TYPES)
    if options.get("model_type") not in allowed:
        choices = (f"{kind!r}, such as {MODEL_TYPES[kind][2]}" for kind in allowed)
        raise CourseError(
            f"{name_or_folder} has the model_type {options.get('model_type')!r}. "
            f"Choose a model of the type {', or '.join(choices)}."
        )
    config_class, check_options, _ = MODEL_TYPES[options["model_type"]]
    # `transformers` reads some options that its config classes do not list.
    options |= {name: changes.pop(name) for name in BERT_REFUSED.keys() & changes.keys()}
    try:
        if options.get("num_labels", 0) > MAX_LABELS:  # `transformers` would make a name for each
            raise CourseError(f"num_labels = {options['num_labels']:,} cannot be right.")
        config = FrozenConfig(config_class.from_dict(options)).replace(**changes)
        check_options(FrozenConfig(config))
    except Exception as error:  # `transformers` has error classes of its own for wrong types
        raise CourseError(f"{path}: {error}") from None
    return config


def load_model(
    name_or_folder: PathLike,
    *,
    labels: Sequence[object] | int | None = None,
    seed: int = 0,
    report: Report = notice,
    strategy: str | None = None,
    devices: Devices | None = None,
    **changes: Any,
) -> Any:
    """A `GPT2`, a `BertClassifier` or a bare `Bert` with its trained weights, in float32.

    `labels`, the names of the classes or their number, puts a new classifier on a BERT, drawn
    from `seed`. `report` is told of new and unused tensors. `changes` override config options.
    With a mesh `strategy`, each tensor goes straight into its shards on `devices`.
    """
    if "num_labels" in changes:
        raise CourseError("For a new classifier, pass labels= in place of num_labels=.")
    if labels is not None:
        changes |= _label_options(labels)
    config = load_config(name_or_folder, None if labels is None else "bert", **changes)
    weights = open_weights(name_or_folder, report)
    check_sizes(config, weights)

    kind: Any = GPT2
    new = [] if labels is None else ["classifier"]
    if config.model_type == "bert":
        stored = set(map(bert_names.standard_name, weights.tensors))
        # Heads for other tasks are called "classifier" too, so the config has the first word.
        named = config.architectures and "BertForSequenceClassification" in config.architectures
        has_head = named or (not config.architectures and "classifier.weight" in stored)
        kind = BertClassifier if has_head or new else Bert
        if not has_head and not stored & {"pooler.dense.weight", "pooler.dense.bias"}:
            new.append("pooler.dense")  # a BERT that was only trained on masked words has none

    # Shapes only: random weights would cost time, and could hide a missing tensor.
    model = nnx.eval_shape(lambda: kind(config, rngs=nnx.Rngs(0)))
    fill(model, weights, str(name_or_folder), report, new, seed, _layout(model, strategy, devices))
    return model


def load_weights(
    module: Model, folder: PathLike, *, strategy: str | None = None, devices: Devices | None = None
) -> Model:
    """Put the weights that `save_model` wrote into any NNX module, and return that module."""
    check_module(module)
    layout = _layout(module, strategy, devices)
    fill(module, open_weights(folder, notice), str(folder), notice, layout=layout)
    return module


def load_tokenizer(name_or_folder: PathLike) -> PreTrainedTokenizerFast:
    """The tokenizer of a model on the Hub or in a folder. It pads and cuts only when asked."""
    folder = find_folder(name_or_folder, CONFIG_FILES + TOKENIZER_FILES)
    if not any((folder / file).exists() for file in VOCABULARY_FILES):
        # `transformers` would make an empty tokenizer, which encodes everything to [].
        raise CourseError(
            f"{name_or_folder} has no tokenizer ({' or '.join(VOCABULARY_FILES)}). "
            "Save the model's tokenizer into it."
        )
    try:
        with utf8_path(folder) as spelled:
            tokenizer: Any = AutoTokenizer.from_pretrained(spelled, trust_remote_code=False)
        tokenizer.backend_tokenizer.no_padding()
        tokenizer.backend_tokenizer.no_truncation()
    except Exception as error:  # `tokenizers` raises plain Exceptions
        raise CourseError(
            f"The tokenizer files in {name_or_folder} cannot be read ({error}). "
            "Copy or download them again."
        ) from None
    return tokenizer


def _layout(model: nnx.Module, strategy: str | None, devices: Devices | None) -> Layout | None:
    if strategy is None and devices is not None:
        raise CourseError('devices= needs a strategy for them, such as strategy="fsdp".')
    return None if strategy in (None, "pmap") else mesh_layout(model, str(strategy), devices)


def _label_options(labels: Sequence[object] | int) -> dict[str, Any]:
    names = [str(name) for name in (range(labels) if isinstance(labels, int) else labels)]
    if isinstance(labels, str) or len(names) < 2 or len(set(names)) < len(names):
        raise CourseError(
            "labels must list two or more classes, each once, such as ['bad', 'good']. "
            f"It is {labels!r:.200}."
        )
    return {
        "id2label": dict(enumerate(names)),
        "label2id": {name: number for number, name in enumerate(names)},
        "problem_type": "single_label_classification",
    }
