"""From what `--data` names, a file, several or a folder, to a list of files."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from helpers._errors import CourseError
from helpers.toolbox.data.files import check_file, check_size
from helpers.toolbox.folders import PathLike
from helpers.toolbox.notices import first_few, notice

Paths = PathLike | Sequence[PathLike]
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls", ".ods", ".numbers")
DATA_SUFFIXES = (*JSON_SUFFIXES, *TABLE_SUFFIXES, ".txt", ".parquet")


def listed(given: Paths) -> list[PathLike]:
    if not (paths := [given] if isinstance(given, str | os.PathLike) else list(given)):
        raise CourseError("The list of files is empty. Give at least one.")
    return paths


def data_files(given: Paths, suffixes: Collection[str] = DATA_SUFFIXES) -> list[Path]:
    """Each file once, in the order given. Of a folder, those with one of these `suffixes`."""
    paths = [Path(path).expanduser() for path in listed(given)]
    found = [x for path in paths for x in (_inside(path, suffixes) if path.is_dir() else [path])]
    files = list({check_file(file, limit=False).resolve(): file for file in found}.values())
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


def _inside(folder: Path, suffixes: Collection[str]) -> list[Path]:
    def in_reading_order(path: Path) -> list[str]:  # chapter 2 before chapter 10
        return [re.sub("[0-9]+", lambda number: number[0].zfill(20), x) for x in path.parts]

    def is_hidden(path: Path) -> bool:  # ~$ is Excel's mark of a file that is open
        return any(x.startswith((".", "~$", "__MACOSX")) for x in path.relative_to(folder).parts)

    files = [path for path in folder.rglob("*") if not path.is_dir() and not is_hidden(path)]
    # An earlier run's output is not data, and would make the same command read something else.
    runs = [x for x in folder.rglob("checkpoints") if x.with_name("logs").is_dir()]
    files = [path for path in files if not any(x.parent in path.parents for x in runs)]
    names = {path: str(path.relative_to(folder)) for path in sorted(files, key=in_reading_order)}
    kept = [x for x in names if x.suffix.lower() in suffixes and x.stem.lower() != "readme"]
    if not kept:
        raise CourseError(
            f"{folder} is a folder with no data in it ({', '.join(suffixes)}). Name the files."
        )
    others = [names[path] for path in sorted(names.keys() - set(kept))]
    notice(
        f"{folder}: reading {len(kept):,} file(s), {first_few([names[x] for x in kept], limit=5)}."
        + (f" Left out are {len(others):,}: {first_few(others, limit=5)}." if others else "")
    )
    return kept
