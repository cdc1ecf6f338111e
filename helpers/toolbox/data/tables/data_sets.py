"""What the `datasets` library holds: Parquet files, saved folders, and data sets on the Hub."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from helpers._errors import CourseError
from helpers.toolbox.data.downloads import server_trouble
from helpers.toolbox.data.files import read_parquet
from helpers.toolbox.data.sources import TABLE_SUFFIXES
from helpers.toolbox.data.tables.table import Table, TableRow, choose_split, table_of
from helpers.toolbox.folders import data_folder
from helpers.toolbox.notices import option

SAVED = "state.json", "dataset_dict.json"  # what `save_to_disk` writes


def parquet_table(path: Path) -> Table:
    arrow = read_parquet(path)
    notes = json.loads((arrow.schema.metadata or {}).get(b"huggingface", "{}"))
    features = notes.get("info", {}).get("features", {})  # the Hub keeps the class names here
    classes = {
        name: kind["names"]
        for name, kind in features.items()
        if isinstance(kind, dict) and "names" in kind
    }
    return _table(str(path), arrow.to_pydict(), classes)


def is_data_set(folder: Path) -> bool:
    """Of Parquet files among other tables, the library would read only one kind."""
    suffixes = {path.suffix.lower() for pattern in ("*", "*/*") for path in folder.glob(pattern)}
    is_parquet = ".parquet" in suffixes and not suffixes & {*TABLE_SUFFIXES, ".jsonl"}
    return is_parquet or any((folder / name).exists() for name in SAVED)


def folder_table(folder: Path, subset: str | None, split: str | None) -> Table:
    """From `save_to_disk`, or from a copy of a data set's repository on the Hub."""
    import datasets  # here, so that lessons which need no data set start sooner

    if any((folder / name).exists() for name in SAVED):
        with _explained(str(folder)):
            return _from_data_set(datasets.load_from_disk(str(folder)), str(folder), split)
    return hub_table(str(folder), subset, split)


def hub_table(name: str, subset: str | None, split: str | None) -> Table:
    return _from_data_set(hub_splits(name, subset), f"{name} {subset or ''}".strip(), split)


def hub_splits(name: str, subset: str | None) -> Any:
    """Each split by its name. The rows stay on the disk until they are asked for."""
    import datasets

    with _explained(name):
        return datasets.load_dataset(name, subset, cache_dir=str(data_folder() / "datasets"))


def _from_data_set(found: Any, source: str, split: str | None) -> Table:
    if isinstance(found, dict):
        split = choose_split([str(name) for name in found], split, source)
        found, source = found[split], f"{source}, split {split}"
    elif split:
        raise CourseError(f"{source} holds one table, with no splits. Leave the split out.")
    classes = {name: kind.names for name, kind in found.features.items() if hasattr(kind, "names")}
    return _table(source, found.to_dict(), classes)


def _table(source: str, columns: dict[str, list[Any]], classes: dict[str, list[str]]) -> Table:
    rows = [
        TableRow(n, list(cells)) for n, cells in enumerate(zip(*columns.values(), strict=True), 1)
    ]
    return table_of(source, "row", rows, list(columns), classes=classes)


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
        if trouble := server_trouble(error):
            reason, remedy = trouble, "Then try again."
        elif "Config name is missing" in reason or "BuilderConfig" in reason:
            remedy = f"Choose one, as in {option('subset', 'mrpc')}."
        elif Path(name).is_dir():
            remedy = "Save or copy the folder again."
        else:
            remedy = "If it is a file, check the path. If it is on the Hub, check its name and "
            remedy += "the network; a private one needs `hf auth login`."
        raise CourseError(f"Cannot load the data set {name} ({reason}). {remedy}") from None
