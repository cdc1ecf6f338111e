"""The options that a run records, and resumes with wherever its command gives none.

So a default can change without stranding a run. Options that only suit the run to a machine, such
as `accumulate`, are not recorded: it may resume on another.
"""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from helpers.toolbox.options import about
from helpers.toolbox.runs.checkpoint_files import newest_record
from helpers.toolbox.runs.fingerprint import OPTIONS, settings_of
from helpers.toolbox.sizes import SIZES, Size, named_size
from helpers.toolbox.tasks.run_folder import RunFolder
from helpers.toolbox.tasks.task import Task, TrainingOptions

Stored = dict[str, Any]  # options, as a run's JSON has them

# Runs of version 0.2 and before recorded no options. Most can be told from their settings.
OPTION_OF_SETTING = {
    "the seed": "seed",
    "dropout": "dropout",
    "the number of steps": "steps",
    "the learning rate": "learning_rate",
    "the batch size": "batch_size",
    "the patience": "patience",
    "the number of evaluations": "evaluations",
    "the start": "start",
    "the block size": "block_size",
    "the layout": "layout",
    "answers only": "answers_only",
    "the max length": "max_length",
    "the class weights": "class_weights",
    "the crop": "crop",
    "LoRA's rank": "lora_rank",
}
# For the rest, these were the defaults. A model is told by its type, width and vocabulary.
MODELS_THEN: dict[tuple[Any, ...], str] = {
    ("bert", 768, 21128): "google-bert/bert-base-chinese",
    ("bert", 768, 30522): "google-bert/bert-base-uncased",
    ("bert", 768, 28996): "google-bert/bert-base-cased",
    ("bert", 384, 30522): "sentence-transformers/all-MiniLM-L6-v2",
    ("gpt2", 768, None): "distilbert/distilgpt2",
    ("llama", 576, 49152): "HuggingFaceTB/SmolLM2-135M-Instruct",
    ("qwen3", 1024, 151936): "Qwen/Qwen3-0.6B",
}
CHAT_BLOCKS_THEN = {"tiny": (128, 1024), "laptop": (128, 512), "full": (768, 1024)}


def with_recorded(
    task: Task, given: TrainingOptions, folder: RunFolder, size: Size | None
) -> TrainingOptions:
    """What was given; else what the run in `folder` recorded; else an option's own default."""
    size = size or named_size(given.size)
    record = {} if given.restart else newest_record(folder.checkpoints)
    stored: Stored = {}
    if record:
        stored = record["settings"].get(OPTIONS) or _options_then(record, folder, size)
    if stored.get("task") != task.name:
        stored = {}
    stored = _with_paths(stored, lambda x: _from_stored(x, folder.path))
    if given.epochs:
        stored.pop("steps", None)
    # Another size stands for all the options that a user could give.
    is_other_size = size is not None and size != SIZES.get(stored.get("size", ""))
    defaults = {}
    for entry in fields(given):
        is_kept = entry.name in stored and not (is_other_size and about(entry).help)
        defaults[entry.name] = stored[entry.name] if is_kept else about(entry).default
    return given.with_defaults(**defaults)


def as_recorded(task: Task, options: TrainingOptions, folder: RunFolder) -> Stored:
    names = [entry.name for entry in fields(options) if about(entry).is_recorded]
    stored = {name: getattr(options, name) for name in names if getattr(options, name) is not None}
    return {"task": task.name} | _with_paths(stored, lambda x: _as_stored(x, folder.path))


def _with_paths(options: Stored, change: Callable[[Any], Any]) -> Stored:
    changed = dict(options)
    if options.get("base"):
        changed["base"] = change(options["base"])
    if options.get("eval_data"):
        changed["eval_data"] = list(map(change, options["eval_data"]))
    return changed


def _as_stored(name_or_path: Any, out: Path) -> Any:
    """A path is stored as the way to it from `out`, so that it holds when both are moved."""
    path = Path(name_or_path).expanduser()
    if not path.exists():
        return str(name_or_path)  # a name on the Hub
    path = path.resolve()
    out = out.resolve()
    return {"path": os.path.relpath(path, out) if path.anchor == out.anchor else str(path)}


def _from_stored(stored: Any, out: Path) -> str:
    return stored if isinstance(stored, str) else str((out.resolve() / stored["path"]).resolve())


def _options_then(record: Mapping[str, Any], folder: RunFolder, size: Size | None) -> Stored:
    settings = settings_of(record)
    config = {x.removeprefix("the config's "): settings[x] for x in settings if "config's" in x}
    options = {name: settings[x] for x, name in OPTION_OF_SETTING.items() if x in settings}
    options.setdefault("evaluations", 4)
    options["blanks"] = "unanswerable"
    by_device = "laptop" if record["platform"].startswith("cpu") else "full"
    options["size"] = size.name if size and size.name in SIZES else by_device
    kind = config.get("model_type"), config.get("hidden_size", config.get("n_embd"))
    options["base"] = MODELS_THEN.get((*kind, config.get("vocab_size")))
    if "start" in options:
        options["task"] = "train-lm"
        options["base"] = MODELS_THEN.get((*kind, None))
        options["is_streamed"] = "the files" in settings
        options["is_sampled"] = "the tokenizer's sample" in settings
        if options["start"] != "same-tokenizer":
            options["vocab_size"] = config["vocab_size"]
    elif "crop" in options:
        options["task"] = "train-qa"
        options["decline"] = False
        options["layers"] = config["num_hidden_layers"]
        options["frozen_layers"] = _frozen_layers(folder, options["layers"])
        options["is_all_trained"] = options["frozen_layers"] is None
        longest = 128 if options["size"] == "tiny" else 512
        options["max_length"] = min(longest, config["max_position_embeddings"])
    elif "lora_rank" in options:
        options["task"] = "train-chat"
        shortest, largest = CHAT_BLOCKS_THEN[options["size"]]
        options |= {"shortest_block": shortest, "largest_block": largest, "narrow": True}
    elif "max_length" in options:
        options["task"] = "train-classifier"
        options["split_seed"] = options["seed"]
        options["is_packed"] = False
    return options


def _frozen_layers(folder: RunFolder, layers: int) -> int | None:
    """A checkpoint holds only what is trained, and Orbax lists it."""
    lists = sorted(folder.checkpoints.glob("step-*/state/_METADATA"))
    names = "".join(path.read_text("utf-8", "replace") for path in lists)
    if re.search(r"params\.bert\.(?!layers)", names):  # the embeddings
        return None
    return min(map(int, re.findall(r"params\.bert\.layers\.(\d+)", names)), default=layers)
