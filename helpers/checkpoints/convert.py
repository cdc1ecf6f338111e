"""From one format or shard size to another, tensor by tensor. No model is built."""

import json
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from flax import nnx

from helpers.checkpoints import card
from helpers.checkpoints.formats.header import Header
from helpers.checkpoints.hub import CONFIG_FILES, TOKENIZER_FILES, find_folder, read_json_object
from helpers.checkpoints.load import MODEL_TYPES
from helpers.checkpoints.matching import SIZES, by_standard_name, check_sizes, check_tensors
from helpers.checkpoints.names import ARCHITECTURES, find_slots
from helpers.checkpoints.reading import Weights, formats_in, open_weights
from helpers.checkpoints.replacing import replacing
from helpers.checkpoints.save import SETTINGS_FILES, check_destination, mention_old_tokenizer
from helpers.checkpoints.writing import check_request, write_weights, written_dtype
from helpers.errors import CourseError, notice
from helpers.models.bert import Bert, BertClassifier
from helpers.models.gpt2 import GPT2
from helpers.runtime.folders import PathLike

CLASSES = re.compile(  # those of `transformers`
    "(GPT2|Bert)(Model|LMHeadModel|DoubleHeadsModel|For(PreTraining|MaskedLM|MultipleChoice|"
    "NextSentencePrediction|QuestionAnswering|(Sequence|Token)Classification))"
)


def convert(
    source: PathLike,
    folder: PathLike,
    *,
    format: str = "safetensors",
    max_shard_size: int | str = "5GB",
    source_format: str | None = None,
) -> Path:
    """Write the model in `source` into `folder`, which may be the same, in another format.

    Any head and the precision are kept, and the configs, tokenizer and card are copied.
    `source_format` chooses the weights to read, if `source` has several formats.
    """
    shard_bytes, folder = check_request(format, max_shard_size), check_destination(folder)
    origin = find_folder(source, [*SETTINGS_FILES, *TOKENIZER_FILES, "README.md"])
    in_place = folder.exists() and folder.samefile(origin)
    if in_place and not source_format and len(formats_in(folder)) > 1:
        raise CourseError(
            f"{folder} has weights in several formats ({', '.join(formats_in(folder))}), and only "
            "one would be left. Choose it with --from or source_format=, or use another folder."
        )
    weights = open_weights(source, notice, source_format)
    has_config = (origin / CONFIG_FILES[0]).exists()
    options = read_json_object(origin / CONFIG_FILES[0]) if has_config else {}
    names = _names_to_write(weights, options, origin, format)  # the name in `weights`: the new one
    headers = {new: weights.tensors[old].header for old, new in names.items()}

    def fetch(wanted: list[str]) -> Iterator[tuple[str, np.ndarray]]:
        olds = [old for old, new in names.items() if new in wanted]
        return ((names[old], tensor) for old, tensor in weights.read(olds))

    copied = [x for x in SETTINGS_FILES + TOKENIZER_FILES if (origin / x).exists()]
    has_tokenizer = not set(copied).isdisjoint(TOKENIZER_FILES)
    outdated = SETTINGS_FILES + (TOKENIZER_FILES if has_tokenizer else [])
    with replacing(folder, outdated + ([] if in_place else card.ours_in(folder))) as draft:
        write_weights(headers, fetch, draft, format, shard_bytes)
        for name in copied:
            shutil.copyfile(origin / name, draft / name)
        if has_config:
            _correct_dtype(draft / CONFIG_FILES[0], options, headers, format)
        if not in_place and (origin / "README.md").exists():
            card.place(Path(shutil.copyfile(origin / "README.md", draft / "README.md")), folder)
        mention_old_tokenizer(draft, folder)
    return folder


def _names_to_write(
    weights: Weights, options: dict[str, Any], origin: Path, format: str
) -> dict[str, str]:
    kind = options.get("model_type")
    architecture = str((options.get("architectures") or [""])[0])
    if kind is not None and kind not in list(MODEL_TYPES):
        renamed = any(name != x.name_in_file for name, x in weights.tensors.items())
        if renamed or format in ("flax", "tf"):
            raise CourseError(
                f"{origin} has the model_type {kind!r}. Only {' and '.join(MODEL_TYPES)} can be "
                "converted to or from the tensor names of Flax and TensorFlow."
            )
    if kind not in list(MODEL_TYPES) or (architecture and not CLASSES.fullmatch(architecture)):
        return {name: name for name in weights.tensors}  # a module of the reader's own

    model = _shapes_only(weights, options, origin, architecture)
    table = ARCHITECTURES[type(model)][1]
    names = by_standard_name(weights, table, options.get("tie_word_embeddings", True))
    wanted = {table.standard_name(x): slot.header for x, slot in find_slots(model).items()}
    if isinstance(model, Bert) and not any(name.startswith("pooler.") for name in names):
        wanted = {name: x for name, x in wanted.items() if not name.startswith("pooler.")}
    check_tensors(wanted, weights, names)

    # TensorFlow has the prefix even in a model without a head.
    is_bare = architecture in ("GPT2Model", "BertModel") and format != "tf"
    bare = {old: name.removeprefix(table.PREFIX) for name, old in names.items()}
    return {
        old: table.PREFIX + name if name.startswith(table.BODY) and not is_bare else name
        for old, name in bare.items()
    }


def _shapes_only(weights: Weights, options: dict[str, Any], origin: Path, architecture: str) -> Any:
    """Our model in the config's sizes. Its other options change no tensor, so none is refused."""
    config_class, check_options, _ = MODEL_TYPES[options["model_type"]]
    sizes = [*SIZES, "num_hidden_layers", "num_attention_heads", "id2label"]
    sizes += [*config_class.attribute_map.values(), "tie_word_embeddings"]
    kind: Any = GPT2 if options["model_type"] == "gpt2" else Bert
    if architecture == "BertForSequenceClassification":
        kind = BertClassifier
    given = {name: options[name] for name in sizes if name in options}
    if kind is GPT2 and "Head" not in architecture:
        given["tie_word_embeddings"] = True  # so that no lm_head is asked for
    try:
        config = config_class.from_dict(given | {"bos_token_id": None, "eos_token_id": None})
        check_options(config)
    except Exception as error:  # `transformers` has error classes of its own for wrong types
        raise CourseError(f"{origin / CONFIG_FILES[0]}: {error}") from None
    if "id2label" not in options and "classifier.bias" in weights.tensors:
        config.num_labels = weights.tensors["classifier.bias"].header.size
    check_sizes(config, weights)
    return nnx.eval_shape(lambda: kind(config, rngs=nnx.Rngs(0)))


def _correct_dtype(
    path: Path, options: dict[str, Any], headers: dict[str, Header], format: str
) -> None:
    """`transformers` 5 rounds the weights to the config's dtype, so that has to be the files'."""
    dtypes = {written_dtype(header.dtype, format).name for header in headers.values()}
    floats = {name for name in dtypes if "float" in name}
    dtype = floats.pop() if len(floats) == 1 else "float32"
    wrong = {key: dtype for key in ("dtype", "torch_dtype") if options.get(key, dtype) != dtype}
    if wrong:
        path.write_text(json.dumps(options | wrong, indent=2) + "\n", "utf-8")
