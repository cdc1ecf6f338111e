"""Loading a model or a tokenizer from the Hub or from a folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from flax import nnx
from transformers import AutoTokenizer, BertTokenizer, PreTrainedTokenizerFast

from helpers._checks import BERT_ONLY, FIXED_OPTIONS, check_dtype, usable_positions
from helpers._errors import CourseError
from helpers.config import FrozenConfig
from helpers.layers import Model
from helpers.mesh import Layout
from helpers.toolbox.data.files import read_json_object
from helpers.toolbox.devices import Devices
from helpers.toolbox.folders import PathLike, utf8_path
from helpers.toolbox.hub.architectures import (
    ARCHITECTURES,
    TEXT_CLASSIFICATION,
    Head,
    abstract_model,
    architecture_named,
    architecture_of,
)
from helpers.toolbox.hub.configs import (
    borrows_bert_tokenizer,
    check_unambiguous,
    config_path,
    defaults_without,
    generation_options,
    stored_options,
)
from helpers.toolbox.hub.find import (
    ADAPTER_CONFIG,
    VOCABULARY_FILES,
    at_revision,
    find_settings,
    find_tokenizer,
)
from helpers.toolbox.hub.slots import check_module, check_sizes, fill
from helpers.toolbox.hub.strategies import mesh_layout
from helpers.toolbox.hub.weights import open_weights
from helpers.toolbox.notices import Report, notice

MAX_LABELS = 100_000
OTHER_HEADS = "Classification", "QuestionAnswering", "MultipleChoice"  # as their classes' names end
# `transformers` reads some options that its config classes do not list, and so does `find_answers`.
UNLISTED_OPTIONS = {*FIXED_OPTIONS, *BERT_ONLY, "text_pairs"}
UNLISTED_OPTIONS |= {"may_abstain", "no_answer_threshold", "max_answer_tokens"}
# A stored config may ask PyTorch to return these beside the logits, which they do not change.
EXTRA_OUTPUTS = "output_attentions", "output_hidden_states"


def load_config(name_or_folder: PathLike, task: str | None = None, **changes: Any) -> Any:
    """The config, with `changes` such as `n_layer=2`. Its architecture has a head for `task`."""
    folder = find_settings(name_or_folder)
    path = config_path(folder)
    if not path:
        _refuse_adapter(folder)
        raise CourseError(
            f"{name_or_folder} has no config.json, so load_model cannot tell what it holds. If it "
            "is a module that you built or changed, build one like it and use load_weights."
        )
    options = stored_options(folder)
    check_unambiguous(folder)
    suitable = [x for x in ARCHITECTURES if task is None or x.head_for(task)]
    if not suitable:
        tasks = dict.fromkeys(head.task for x in ARCHITECTURES for head in x.heads.values())
        raise CourseError(f"There is no head for task={task!r}. There are {', '.join(tasks)}.")
    architecture = architecture_named(options.get("model_type"))
    if architecture not in suitable:
        choices = (f"{x.config_class.model_type!r}, such as {x.example}" for x in suitable)
        raise CourseError(
            f"{name_or_folder} has the model_type {options.get('model_type')!r}. "
            f"Choose a model of the type {', or '.join(choices)}."
        )
    if options.get("per_layer_config"):
        raise CourseError(f"{path}: per_layer_config is not supported. All layers must be alike.")
    options = {name: x for name, x in options.items() if name not in EXTRA_OUTPUTS}
    if architecture.special_ids:
        options |= generation_options(folder, options)
    options |= {name: changes.pop(name) for name in sorted(changes.keys() & UNLISTED_OPTIONS)}
    try:
        if options.get("num_labels", 0) > MAX_LABELS:  # `transformers` would make a name for each
            raise CourseError(f"num_labels = {options['num_labels']:,} cannot be right.")
        config = FrozenConfig(architecture.config_class.from_dict(options)).replace(**changes)
        config.update(defaults_without(config, changes))
        architecture.check_options(config)
    except Exception as error:  # `transformers` has error classes of its own for wrong types
        raise CourseError(f"{path}: {error}") from None
    return config


def load_positions(name_or_folder: PathLike, task: str) -> int:
    """The most tokens that the model reads at once. It is an error if it does not suit the task."""
    return usable_positions(load_config(name_or_folder, task))


def load_model(
    name_or_folder: PathLike,
    *,
    labels: Sequence[object] | int | None = None,
    task: str | None = None,
    seed: int = 0,
    report: Report = notice,
    strategy: str | None = None,
    devices: Devices | None = None,
    param_dtype: Any = "float32",
    revision: str | None = None,
    **changes: Any,
) -> Any:
    """A `GPT2`, a `Llama`, or a `Bert` with any head that we have, from the Hub or a folder.

    - `labels`: the classes' names, or their number, for a new head on a BERT: by default, a
      classifier.
    - `task`: "question-answering" gives a BERT a span head, unless it has one. The task of a head
      from `add_head` gives it that one.
    - `seed`: draws a new head.
    - `report`: a function that is told of new and unused tensors.
    - `strategy`, `devices`: as in `mesh_layout`. Each tensor goes straight into its shards.
    - `param_dtype`: "bfloat16" halves the memory of weights that will not be trained.
    - `revision`: a branch, a tag or a commit on the Hub. "name@revision" means the same.
    - `changes`: config options to override.

    >>> name = "google/bert_uncased_L-2_H-128_A-2"
    >>> helpers.load_model(name, labels=["bad", "good"]).labels
    ['bad', 'good']
    """
    name_or_folder = at_revision(name_or_folder, revision)
    if "num_labels" in changes:
        raise CourseError("For a new classifier, pass labels= in place of num_labels=.")
    if labels is not None:
        task = task or TEXT_CLASSIFICATION
    config = load_config(name_or_folder, task, **changes)
    weights = open_weights(name_or_folder, report)
    check_sizes(config, weights)

    architecture = architecture_of(config)
    stored = set(map(architecture.names.standard, weights.tensors))
    # Heads for other tasks may have the same layers, so the config has the first word.
    named = [
        head for name, head in architecture.heads.items() if name in (config.architectures or ())
    ]
    seen = [head for head in architecture.heads.values() if f"{head.layer}.weight" in stored]
    head = next(iter(named if config.architectures else seen), architecture.plain)
    new = architecture.absent_layers(head, stored)
    wanted = architecture.head_for(task) if task else None
    if wanted and (labels is not None or head != wanted):
        head = wanted
        new.append(head.layer)
        config.update(_label_options(head, labels))
    model = abstract_model(head, config)
    layout = _layout(model, strategy, devices)
    dtype = check_dtype(param_dtype)
    fill(model, weights, str(name_or_folder), report, new, seed, layout, dtype)
    saved_as = (config.architectures or [""])[0]
    if saved_as.endswith(OTHER_HEADS) and architecture.heads.get(saved_as) != head:
        report(f"{name_or_folder} is a {saved_as}. That head is dropped, and the body is kept.")
    return model


def load_weights(
    module: Model, folder: PathLike, *, strategy: str | None = None, devices: Devices | None = None
) -> Model:
    """Put the weights that `save_model` wrote into any NNX module, and return that module."""
    check_module(module)
    layout = _layout(module, strategy, devices)
    fill(module, open_weights(folder, notice), str(folder), notice, layout=layout)
    return module


def load_tokenizer(
    name_or_folder: PathLike, *, revision: str | None = None
) -> PreTrainedTokenizerFast:
    """The tokenizer of a model on the Hub or in a folder. It pads and cuts only when asked.

    `revision` is as in `load_model`.

    >>> tokenizer = helpers.load_tokenizer("distilbert/distilgpt2")
    >>> tokenizer.decode(tokenizer.encode("Ahoy!"))
    'Ahoy!'
    """
    name_or_folder = at_revision(name_or_folder, revision)
    folder = find_tokenizer(name_or_folder)
    if not any((folder / file).exists() for file in VOCABULARY_FILES):
        _refuse_adapter(folder)
        # `transformers` would make an empty tokenizer, which encodes everything to [].
        raise CourseError(
            f"{name_or_folder} has no tokenizer ({' or '.join(VOCABULARY_FILES)}). "
            "Save the model's tokenizer into it."
        )
    kind: Any = BertTokenizer if borrows_bert_tokenizer(folder) else AutoTokenizer
    try:
        with utf8_path(folder) as spelled:
            tokenizer = kind.from_pretrained(spelled, trust_remote_code=False)
        tokenizer.backend_tokenizer.no_padding()
        tokenizer.backend_tokenizer.no_truncation()
    except Exception as error:  # `tokenizers` raises plain Exceptions
        raise CourseError(
            f"The tokenizer files in {name_or_folder} cannot be read ({error}). "
            "Copy or download them again."
        ) from None
    return tokenizer


def _refuse_adapter(folder: Path) -> None:
    if (folder / ADAPTER_CONFIG).exists():
        base = read_json_object(folder / ADAPTER_CONFIG).get("base_model_name_or_path")
        which = f"the model {base!r}" if base else "a model that it does not name"
        raise CourseError(
            f"{folder} holds only an adapter, for {which}. Give the merged model's "
            "folder, or in Python load that model and pass it to helpers.load_adapter."
        )


def _layout(model: nnx.Module, strategy: str | None, devices: Devices | None) -> Layout | None:
    if strategy is None and devices is not None:
        raise CourseError('devices= needs a strategy for them, such as strategy="fsdp".')
    return None if strategy in (None, "pmap") else mesh_layout(model, str(strategy), devices)


def _label_options(head: Head, labels: Sequence[object] | int | None) -> dict[str, Any]:
    """`transformers` gives a head an output for each label, whatever they were before."""
    if labels is not None and (head.labels or not head.layer):
        raise CourseError(
            f"task={head.task!r} takes no labels. Give only labels= for a classifier."
        )
    labels = head.labels if labels is None else labels
    names = [str(name) for name in (range(labels) if isinstance(labels, int) else labels)]
    if isinstance(labels, str) or len(names) < 2 or len(set(names)) < len(names):
        raise CourseError(
            "labels must list two or more classes, each once, such as ['bad', 'good']. "
            f"It is {labels!r:.200}."
        )
    return {
        "id2label": dict(enumerate(names)),
        "label2id": {name: number for number, name in enumerate(names)},
        "problem_type": head.problem_type,
    }
