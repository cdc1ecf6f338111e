"""Replacing the model in a folder, so that a save which dies at any moment loses nothing.

No system can swap several files at once. But a loader starts from one file, the whole weights or
the index, so that one leaves first and arrives last, and nobody can load half of each model:

1. The new files are written to .saving/new. For each that has no namesake in the folder, an empty
   one is made in .saving/added.
2. The earlier model's files move to .saving/earlier, and the new ones move in.
3. .saving is removed.

If a save dies in step 2, the next load or save moves the earlier files back, unless some other
program has saved a model there since.
"""

import filecmp
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from helpers._errors import CourseError
from helpers.toolbox.folders import flush, locked
from helpers.toolbox.hub.formats import ENTRY_FILES, WEIGHT_FILES

WORK = ".saving"


class WriteError(CourseError):
    problem = ""  # without the remedy, for a caller that knows a better one


@contextmanager
def replacing(folder: Path, outdated: Iterable[str] = ()) -> Iterator[Path]:
    """Gives an empty folder, whose files then replace `folder`'s weights and `outdated` files."""
    work = folder / WORK
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder):
            _tidy(folder)
            try:
                for part in ("new", "added", "earlier"):
                    (work / part).mkdir(parents=True)
                yield work / "new"
                _swap(folder, [*WEIGHT_FILES, *outdated])
            finally:
                _tidy(folder)
    except OSError as error:
        raise cannot_write(folder, error) from None


def recover(folder: Path) -> None:
    """Bring back the earlier model, if a save died while it was moving files."""
    if any(folder.glob(f"{WORK}/earlier/*")):
        try:
            with locked(folder):  # waits for a save that is still alive
                _tidy(folder)
        except OSError as error:
            if _is_half_done(folder):
                raise CourseError(
                    f"A save in {folder} was cut short, and the earlier files cannot be moved back "
                    f"from {WORK}/earlier ({error.strerror}). Load a copy of the folder."
                ) from None


def cannot_write(folder: Path, error: OSError) -> WriteError:
    problem = f"Cannot write to {folder}: {error.strerror or error}. What was there is unchanged."
    failure = WriteError(f"{problem} Make room, or choose another folder.")
    failure.problem = problem
    return failure


def _swap(folder: Path, outdated: list[str]) -> None:
    work = folder / WORK
    new = {file.name for file in (work / "new").iterdir()}
    old = {file.name for pattern in [*outdated, *new] for file in folder.glob(pattern)}
    old = {name for name in old if not (folder / name).is_dir()}
    for name in new:
        if (folder / name).is_dir():
            raise CourseError(f"{folder / name} is a folder, and is in the way. Move it.")
        flush(work / "new" / name)
    for name in new - old:
        (work / "added" / name).touch()

    (entry,) = new.intersection(ENTRY_FILES)
    texts = {name for name in (new & old) - {entry} if name.endswith((".json", ".txt", ".jinja"))}
    same = {name for name in texts if filecmp.cmp(folder / name, work / "new" / name, False)}
    new, old = new - same, old - same
    if all(name == entry or name.endswith(".md") for name in new | old):
        old.discard(entry)  # the usual case, one file of new weights, leaves no gap at all
    for name in reversed(_entries_last(old)):
        (folder / name).replace(work / "earlier" / name)
    for name in _entries_last(new):
        (work / "new" / name).replace(folder / name)


def _tidy(folder: Path) -> None:
    work = folder / WORK
    if any(path.is_symlink() for path in (work, work / "earlier", work / "added")):
        raise CourseError(f"{work} holds a link, so it is not ours. Remove it.")
    if _is_half_done(folder):
        for file in work.glob("added/*"):
            (folder / file.name).unlink(missing_ok=True)
        for name in _entries_last(file.name for file in work.glob("earlier/*")):
            (work / "earlier" / name).replace(folder / name)
    if work.exists():
        shutil.rmtree(work)


def _is_half_done(folder: Path) -> bool:
    work = folder / WORK
    if not any(work.glob("earlier/*")) and not any(work.glob("added/*")):
        return False
    entries = [folder / name for name in ENTRY_FILES if (folder / name).exists()]
    saved_since = any(entry.stat().st_mtime > work.stat().st_mtime for entry in entries)
    return not saved_since and any((work / "new" / name).exists() for name in ENTRY_FILES)


def _entries_last(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda x: (ENTRY_FILES.index(x) if x in ENTRY_FILES else -1, x))
