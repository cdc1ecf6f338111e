"""Getting every model and data set beforehand, into one folder, for a room with no network."""

import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from helpers._errors import CourseError
from helpers.toolbox.data.lesson_data import fetch_drcd, fetch_labelled, fetch_poems
from helpers.toolbox.folders import data_folder
from helpers.toolbox.hub.find import (
    README,
    SETTINGS_FILES,
    TOKENIZER_FILES,
    fetched_folder,
    find_tokenizer,
)
from helpers.toolbox.hub.load import load_config, load_tokenizer
from helpers.toolbox.hub.replacing import files_matching
from helpers.toolbox.hub.weights import open_weights
from helpers.toolbox.notices import notice
from helpers.toolbox.sizes import SIZES, Size, named_size
from helpers.toolbox.tasks.starts import CHINESE_BERT, ENGLISH_BERT, base_model


def fetch_everything(size: str | None = None) -> None:
    """Try for all that a size uses, and then raise an error if anything is missing."""
    chosen = named_size(size) or SIZES["laptop"]
    if chosen.name == "tiny":
        print("Size tiny downloads nothing.")
        return
    print(f"Fetching what size {chosen.name} uses into {data_folder()}", flush=True)
    missing = []
    for name, fetch in _needs(chosen).items():
        try:
            fetch()
            print(f"  ready    {name}", flush=True)
        except (CourseError, OSError) as problem:
            print(f"  MISSING  {name}: {problem}", flush=True)
            missing.append(name)
    if missing:
        raise CourseError(f"Still missing: {', '.join(missing)}. The same command carries on.")
    print(f"Size {chosen.name} now runs offline: here, and wherever COURSE_DATA names a copy.")


def fetch_model(name: str) -> None:
    """Plain files, since the links in the Hub's own cache do not survive a USB stick."""
    target = fetched_folder(name)
    try:
        weights = open_weights(name, notice)  # these three download, and check what they find
        load_config(name)
        load_tokenizer(name)
    except CourseError as problem:
        more = f" To fetch it afresh, delete {target}." if target.exists() else ""
        raise CourseError(f"{problem}{more}") from None
    if target.exists():
        return
    source = find_tokenizer(name)
    files = files_matching(source, [*SETTINGS_FILES, *TOKENIZER_FILES, README])  # for the licence
    files |= {weights.entry.name, *(tensor.file.name for tensor in weights.tensors.values())}
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".fetching-", dir=target.parent) as scratch:
        whole = Path(scratch, "model")
        for file in files:
            (whole / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / file, whole / file)
        whole.rename(target)


def _needs(size: Size) -> dict[str, Callable[[], object]]:
    bert = size.classifier
    models = [base_model(size), bert.model, bert.own_data_model, size.chat.model]
    models += [SIZES["laptop"].chat.model]  # lesson 11a builds it at size full too
    models += ["Qwen/Qwen3-0.6B"] if size.name == "full" else []  # for lessons 12 and 13
    models += ["sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"]  # for lesson 10b
    models += [CHINESE_BERT, ENGLISH_BERT]  # for Chinese labels, and for train-qa
    return {
        **{f"DRCD, {split} split": partial(fetch_drcd, split) for split in size.drcd_splits},
        "the Tang poems": fetch_poems,
        **{name: partial(fetch_labelled, name) for name in (bert.review_sets[0], "MRPC")},
        **{name: partial(fetch_model, name) for name in models if name},
    }
