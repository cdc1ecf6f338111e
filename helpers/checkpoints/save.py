"""Saving a folder that `transformers` loads."""

import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import jax
import numpy as np
from flax import nnx
from transformers import GenerationConfig, PreTrainedTokenizerFast

from helpers.checkpoints import bert_names, card
from helpers.checkpoints.hub import (
    CONFIG_FILES,
    TOKENIZER_FILES,
    VOCABULARY_FILES,
    read_json_object,
)
from helpers.checkpoints.names import ARCHITECTURES, check_module, find_slots
from helpers.checkpoints.replacing import cannot_write, replacing
from helpers.checkpoints.writing import check_request, write_weights
from helpers.errors import CourseError, notice
from helpers.models.bert import Bert
from helpers.models.config import FrozenConfig
from helpers.models.gpt2 import GPT2
from helpers.models.vocabulary import check_fit
from helpers.runtime.folders import PathLike, utf8_path
from helpers.runtime.processes import is_first, to_first, wait_for_all

SETTINGS_FILES = [*CONFIG_FILES, "generation_config.json"]


def save_model(
    model: nnx.Module,
    folder: PathLike,
    *,
    tokenizer: PreTrainedTokenizerFast | None = None,
    max_shard_size: int | str = "5GB",
    format: str = "safetensors",
    facts: Mapping[str, object] | None = None,
) -> Path:
    """Write any NNX module's weights into `folder`, with its configs, tokenizer and model card.

    `format` is "safetensors", "pytorch", "flax" or "tf". `facts`, such as the data and the scores,
    go into the card. An earlier model in the folder is replaced once the new one is complete;
    other files are left alone. Of several processes, all have to call it, and the first writes.
    """
    check_module(model)
    shard_bytes, folder = check_request(format, max_shard_size), Path(folder).expanduser()
    if jax.process_count() > 1:
        model = nnx.clone(model)
        nnx.update(model, to_first(nnx.state(model, nnx.Not(nnx.RngState))))
    if is_first():
        _write_model(model, check_destination(folder), tokenizer, format, shard_bytes, facts)
    wait_for_all()
    return folder


def _write_model(
    model: nnx.Module,
    folder: Path,
    tokenizer: PreTrainedTokenizerFast | None,
    format: str,
    shard_bytes: int,
    facts: Mapping[str, object] | None,
) -> None:
    # A module of the reader's own is saved with the config of the model of ours that it holds.
    inner = [part for _, part in nnx.iter_graph(model) if isinstance(part, GPT2 | Bert)]
    if tokenizer is not None and len(inner) == 1:
        check_fit(inner[0], tokenizer)
    if not (slots := find_slots(model)):
        raise CourseError(f"This {type(model).__name__} has no weights to save.")
    if format == "tf" and isinstance(model, Bert):  # TensorFlow has the prefix even without a head
        slots = {bert_names.PREFIX + name: slot for name, slot in slots.items()}
    headers = {name: slot.header for name, slot in slots.items()}
    # GPT-2's lm_head is a table here, and a linear layer in `transformers`.
    tables = {x for x, slot in slots.items() if slot.path[-1] == "embedding"} - {"lm_head.weight"}
    size = f"{sum(header.size for header in headers.values()):,} parameters"
    if len(inner) == 1:
        config = inner[0].config
        size += f": {config.num_hidden_layers} layers of width {config.hidden_size}"
        size += f", {config.vocab_size:,} tokens"

    def fetch(names: list[str]) -> Iterator[tuple[str, np.ndarray]]:
        return ((name, slots[name].tensor()) for name in names)

    with replacing(folder, SETTINGS_FILES + (TOKENIZER_FILES if tokenizer else [])) as draft:
        write_weights(headers, fetch, draft, format, shard_bytes, tables)
        facts = facts or {"Data and scores": "not recorded"}
        card.write_card(draft, model, {"Size": size, **facts})
        card.place(draft / "README.md", folder)
        if len(inner) == 1:
            _write_configs(model, inner[0].config, draft)
        if tokenizer is not None:
            save_tokenizer(tokenizer, draft)
        mention_old_tokenizer(draft, folder)


def save_tokenizer(tokenizer: PreTrainedTokenizerFast, folder: PathLike) -> None:
    """Write a tokenizer so that `AutoTokenizer` gives back exactly the same one."""
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
        with utf8_path(Path(folder)) as spelled:
            tokenizer.save_pretrained(spelled)
    except Exception as error:  # `tokenizers` reports a full disk as a plain Exception
        raise OSError(None, getattr(error, "strerror", None) or str(error)) from error
    # `transformers` 5 writes a class name that version 4 does not know.
    path = Path(folder) / "tokenizer_config.json"
    text = path.read_text("utf-8").replace('"TokenizersBackend"', '"PreTrainedTokenizerFast"')
    path.write_text(text, "utf-8")


def check_destination(folder: PathLike) -> Path:
    """Find out now, and not after the training, whether a model can be saved here."""
    folder = Path(folder).expanduser()
    config = folder / "config.json"
    try:
        if config.exists() and "model_type" not in read_json_object(config):
            raise CourseError(f"{config} is not a model's, and would be lost. Use another folder.")
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        if not nearest.is_dir():
            raise CourseError(f"{nearest} is a file. Give a folder to save the model in.")
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise cannot_write(folder, error) from None
    return folder


def mention_old_tokenizer(draft: Path, folder: Path) -> None:
    """A tokenizer that is not replaced stays, since it may be the only copy. But it may not fit."""
    has_one = [any((place / x).exists() for x in VOCABULARY_FILES) for place in (folder, draft)]
    configs = [place / "config.json" for place in (folder, draft)]
    if has_one == [True, False] and all(path.exists() for path in configs):
        old, new = map(read_json_object, configs)
        if any(old.get(key) != new.get(key) for key in ("model_type", "vocab_size")):
            notice(f"The tokenizer in {folder} is the earlier model's, and does not fit this one.")


def _write_configs(model: nnx.Module, config: FrozenConfig, folder: Path) -> None:
    kind = type(model)
    architecture = ARCHITECTURES[kind][0] if kind in ARCHITECTURES else kind.__name__
    config.replace(architectures=[architecture], dtype="float32").save_pretrained(folder)
    if isinstance(model, GPT2):
        ids = {f"{x}_token_id": getattr(config, f"{x}_token_id") for x in ("bos", "eos", "pad")}
        GenerationConfig(**ids, use_cache=config.use_cache).save_pretrained(folder)
