"""From what `--data` names, files, folders or data sets, to a list of files."""

import contextlib
import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from helpers._errors import CourseError
from helpers.toolbox.data.files import check_file, check_size
from helpers.toolbox.data.tables.table import Reading, choose_split
from helpers.toolbox.folders import PathLike, data_folder
from helpers.toolbox.notices import first_few, notice, option, server_trouble

Paths = PathLike | Sequence[PathLike]
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls", ".ods", ".numbers")
DATA_SUFFIXES = (*JSON_SUFFIXES, *TABLE_SUFFIXES, ".txt", ".parquet")

PROSE_SUFFIXES = (".md",)
MARKDOWN_SUFFIXES = (".md", ".markdown")
RUN_FOLDER = "training-checkpoints"  # Jupyter's file pane cannot open one called checkpoints

# What a saved model or a run leaves in its folder, and would pass for data.
MODEL_MARKS = [
    "*.safetensors",
    "pytorch_model*.bin",
    "flax_model*.msgpack",
    "tf_model*.h5",
    "tokenizer_config.json",
    RUN_FOLDER,
    "checkpoints/step-*/run.json",
]
MODEL_FILES = re.compile(
    r"((\w+_)?config|tokenizer|vocab|added_tokens|special_tokens_map|[\w.]+\.index)\.json"
    rf"|vocab\.txt|merges\.txt|MODEL_CARD\.md|logs/history\.\w+|({RUN_FOLDER}|checkpoints)/.*"
)
FOR_SCORING = re.compile(
    r"(?<![a-z])(test|dev|val|valid|validation|eval|evaluation)(ing|set|data)?(?![a-z])"
    r"|測試|测试|驗證|验证"
)
FOR_TRAINING = re.compile(r"(?<![a-z])train|訓練|训练")


def listed(given: Paths) -> list[PathLike]:
    paths = [given] if isinstance(given, str | os.PathLike) else list(given)
    if not paths:
        raise CourseError("The list of files is empty. Give at least one.")
    return paths


def data_files(
    given: Paths,
    reading: Reading,
    *,
    suffixes: Sequence[str] = (),  # of more kinds of file to take from a folder
    to_score: bool = False,
    out: Path | None = None,
    as_documents: bool = False,  # of which a README is one
) -> list[Path]:
    """Each file once, in the order given. A data set gives the files of one split.

    A folder's models are left out, and so are its test and dev files, unless it is read `to_score`.
    In `out`, where a run is about to save, other files stay data once the model lies beside them.
    """
    found = []
    for path in (Path(path).expanduser() for path in listed(given)):
        if is_data_set(path, reading, is_prose=bool(suffixes)):
            found += data_set_files(path, reading)
        elif reading.subset and not to_score and path.suffix != ".arrow":
            raise CourseError(f"{path} is no data set, and has no subsets. Leave the subset out.")
        elif path.is_dir():
            found += _inside(path, (*DATA_SUFFIXES, *suffixes), to_score, out, as_documents)
        elif path.exists() or path.suffix or path.parent != Path():
            found.append(path)
        else:
            raise CourseError(
                f"{path}: there is no such file or folder. Check the path. A data set on the Hub "
                "needs its owner's name too, as in Yelp/yelp_review_full."
            )
    files = list({check_file(file).resolve(): file for file in found}.values())
    if len(files) < len(found):
        notice(f"{len(found) - len(files):,} file(s) are named twice, and read once.")
    return files


def within_limit(files: list[Path]) -> list[Path]:
    """For files that will all be in memory at once."""
    name = files[0] if len(files) == 1 else f"{files[0]}, with {len(files) - 1:,} more file(s),"
    check_size(name, total_bytes(files))
    return files


def total_bytes(files: Sequence[Path]) -> int:
    return sum(file.stat().st_size for file in files)


def _inside(
    folder: Path, suffixes: Collection[str], to_score: bool, out: Path | None, as_documents: bool
) -> list[Path]:
    def in_reading_order(path: Path) -> list[str]:  # chapter 2 before chapter 10
        return [re.sub("[0-9]+", lambda number: number[0].zfill(20), x) for x in path.parts]

    def is_hidden(path: Path) -> bool:  # ~$ is Excel's mark of a file that is open
        return any(x.startswith((".", "~$", "__MACOSX")) for x in path.relative_to(folder).parts)

    files = [path for path in folder.rglob("*") if not path.is_dir() and not is_hidden(path)]
    files = _without_models(files, folder, out)
    names = {path: str(path.relative_to(folder)) for path in sorted(files, key=in_reading_order)}
    kept = [x for x in names if x.suffix.lower() in suffixes]
    kept = [x for x in kept if as_documents or x.stem.lower() != "readme"]
    if not kept:
        raise CourseError(
            f"{folder} is a folder with no data in it ({', '.join(suffixes)}). Name the files."
        )
    others = [names[path] for path in sorted(names.keys() - set(kept))]
    scoring = [] if to_score else [x for x in kept if _is_for_scoring(names[x])]
    if 0 < len(scoring) < len(kept):
        kept = [path for path in kept if path not in scoring]
        notice(
            f"{folder}: left out as data for scoring: {first_few([names[x] for x in scoring])}. "
            "To read such a file, give its own name."
        )
    if others or not as_documents:
        read = first_few([names[x] for x in kept], limit=5)
        left = f" Left out are {len(others):,}: {first_few(others, limit=5)}." if others else ""
        notice(f"{folder}: reading {len(kept):,} file(s), {read}.{left}")
    return kept


def _without_models(files: list[Path], folder: Path, out: Path | None) -> list[Path]:
    """Or the same command would read something else the second time."""
    places = {parent for path in files for parent in path.parents if parent.is_relative_to(folder)}
    models = {place for place in places if any(any(place.glob(x)) for x in MODEL_MARKS)}
    shared = {x for x in models if x == folder or (out and x.resolve() == out.resolve())}

    def is_part(path: Path, model: Path) -> bool:
        return model not in shared or bool(
            MODEL_FILES.fullmatch(path.relative_to(model).as_posix())
        )

    return [path for path in files if not any(is_part(path, x) for x in models & {*path.parents})]


def _is_for_scoring(name: str) -> bool:
    return bool(FOR_SCORING.search(name.lower())) and not FOR_TRAINING.search(name.lower())


# Data sets that are saved in a folder or lie on the Hub, as the Arrow files that hold them.

SAVED = "state.json", "dataset_dict.json"  # what `save_to_disk` writes


def is_data_set(path: Path, reading: Reading, is_prose: bool) -> bool:
    if not path.exists():  # a mistyped path should get its error at once, and not go to the Hub
        name = re.fullmatch(r"(\w[\w.-]*)/[\w.-]+", path.as_posix(), re.ASCII)
        is_file = re.fullmatch(r"\.[a-z]{2,7}", path.suffix, re.I)
        return bool(name and not is_file and not Path(name[1]).is_dir())
    if any((path / name).exists() for name in SAVED):
        return True
    # A copy of a repository on the Hub. Plain text need not go through the library's cache.
    card = path / "README.md"
    has_subsets = card.is_file() and b"\nconfigs:" in card.read_bytes() and not is_prose
    return bool(reading.split or reading.subset or has_subsets) and any(path.glob("**/*.parquet"))


def data_set_files(path: Path, reading: Reading) -> list[Path]:
    import datasets  # here, so that lessons which need no data set start sooner

    if any((path / name).exists() for name in SAVED):
        with _explained(str(path)):
            found = datasets.load_from_disk(str(path))
    else:
        found = hub_splits(path.as_posix(), reading.subset)
    if isinstance(found, dict):
        found = found[choose_split([str(name) for name in found], reading.split, str(path))]
    elif reading.split:
        raise CourseError(f"{path} holds one table, with no splits. Leave the split out.")
    return [Path(file["filename"]) for file in found.cache_files]


def hub_splits(name: str, subset: str | None) -> Any:
    """Each split by its name. The rows stay on the disk until they are asked for."""
    import datasets

    with _explained(name):
        cache = str(data_folder() / "datasets")
        builder = datasets.load_dataset_builder(name, subset, cache_dir=cache)
        check_size(name, builder.info.download_size or 0)  # as its card states it
        builder.download_and_prepare()
        return builder.as_dataset()


@contextlib.contextmanager
def without_bars() -> Iterator[None]:
    """The library's progress bars are widgets."""
    import datasets

    had_bars = datasets.is_progress_bar_enabled()
    datasets.disable_progress_bars()
    try:
        yield
    finally:
        if had_bars:
            datasets.enable_progress_bars()


@contextlib.contextmanager
def _explained(name: str) -> Iterator[None]:
    """Turns the library's errors into ours."""
    try:
        with without_bars():
            yield
    except CourseError:
        raise
    except Exception as error:  # it lets through those of HTTP, Arrow and JSON libraries
        reason = " ".join(str(error).partition("Example of usage")[0].split())[:400]
        trouble = server_trouble(error)
        if trouble:
            reason = trouble
            remedy = "Then try again."
        elif "Config name is missing" in reason or "BuilderConfig" in reason:
            remedy = f"Choose one, as in {option('subset', 'mrpc')}."
        elif Path(name).is_dir():
            remedy = "Save or copy the folder again."
        else:
            remedy = "If it is a file, check the path. If it is on the Hub, check its name and "
            remedy += "the network; a private one needs `hf auth login`."
        raise CourseError(f"Cannot load the data set {name} ({reason}). {remedy}") from None
