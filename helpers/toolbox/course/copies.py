"""Copying the lessons out of the installed package, for a reader who has no clone."""

import sys
from pathlib import Path

from helpers._errors import CourseError
from helpers.toolbox.folders import PathLike, bundled, write_whole
from helpers.toolbox.notices import first_few, notice

# What to copy, where it goes, and how its links change now that the notebooks are on top.
PARTS = [
    ("notebooks", "*.ipynb", ".", (b"](../", b"](")),
    ("docs", "*.*", "docs", (b"../notebooks/", b"../")),
    ("data", "*.*", "data", None),
]


def copy_lessons(folder: PathLike) -> None:
    """The notebooks, with the manual and the samples that they link to. No file is overwritten."""
    folder, kept = Path(folder).expanduser(), []
    if folder.exists() and not folder.is_dir():
        raise CourseError(f"{folder} is a file. Name a folder for the lessons.")
    for part, pattern, place, links in PARTS:
        (folder / place).mkdir(parents=True, exist_ok=True)
        for source in sorted(bundled(part).glob(pattern)):
            content, target = source.read_bytes(), folder / place / source.name
            if links and source.suffix in (".ipynb", ".md"):
                content = content.replace(*links)
            if not target.exists():
                write_whole(target, content)  # half a file would pass for the reader's work
            elif target.read_bytes() != content:
                kept.append(source.name)
    if kept:
        notice(
            f"These differ from the course's, and were left as they are: {first_few(kept)}. "
            "To get a fresh one, move it away and run this again."
        )
    print(f"The lessons are in {folder}. Go there and run: {sys.executable} -m jupyterlab")
