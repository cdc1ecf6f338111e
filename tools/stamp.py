"""Writing a repository's address into its lessons, so that each can install the course.

In a clone: `python -m tools.stamp https://github.com/OWNER/NAME`.
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import nbformat

from helpers._errors import CourseError
from helpers.toolbox.folders import write_whole
from helpers.toolbox.notices import notice

COLAB = "https://colab.research.google.com"
BADGE = f"[![Open in Colab]({COLAB}/assets/colab-badge.svg)]"
SOURCE_LINE = re.compile(r'^SOURCE = ".*"$', re.M)
OLD_HEADER = re.compile(rf"{re.escape(BADGE)}.*\n\n")
LESSON_IN_TABLE = re.compile(
    rf"^(\| \[.*?\]\(notebooks/((?:zh-TW/)?\w+\.ipynb)\))(?: {re.escape(BADGE)}\(\S*\))?", re.M
)


def stamp(address: str, branch: str | None = None) -> None:
    """Stamp the clone in the current folder. A second stamp replaces the first."""
    address, branch = _checked(address), branch or _current_branch()
    if not re.fullmatch(r"\w[\w./-]*", branch, re.ASCII):
        raise CourseError(f"{branch!r} is not a branch's name. Give one such as main.")
    books = {path: _read(path) for path in _lessons()}
    if not books:
        raise CourseError("There are no lessons in notebooks/. Run this in the course's clone.")
    on_github = re.fullmatch(r"https://github\.com/([^/]+/[^/]+)", address)

    def badge(lesson: str) -> str:
        if not on_github:
            return ""
        return f"{BADGE}({COLAB}/github/{on_github[1]}/blob/{branch}/notebooks/{lesson})"

    for path, book in books.items():
        title, _, rest = OLD_HEADER.sub("", book.cells[0].source).partition("\n\n")
        # A notebook on Colab is alone, and its links to other files lead nowhere.
        more = f"[The other lessons and the manual]({address})"
        if path.parent.name == "zh-TW":
            more = f"[其他課程與使用手冊]({address}/blob/{branch}/README.zh-TW.md)"
        header = f"{badge(path.relative_to('notebooks').as_posix())} · {more}\n\n"
        book.cells[0].source = f"{title}\n\n{header if on_github else ''}{rest}"
        for cell in book.cells:
            cell.source = SOURCE_LINE.sub(f'SOURCE = "git+{address}@{branch}"', cell.source)
        write_whole(path, f"{nbformat.writes(book)}\n".encode())
    for path in Path().glob("README*.md"):
        text = path.read_bytes().decode("utf-8")
        text = LESSON_IN_TABLE.sub(lambda row: f"{row[1]} {badge(row[2])}".rstrip(), text)
        write_whole(path, text.encode())
    if not on_github:
        notice("Colab opens notebooks only from github.com, so there are no badges.")
    print(f"Stamped {len(books)} notebooks with {address}, branch {branch}. Commit and push them.")


def stamp_again() -> None:
    """Give every lesson and page the address that the first lesson has, if it has one."""
    if found := re.search(r'SOURCE = "git\+(.*)@(.*)"', _read(_lessons()[0]).cells[1].source):
        stamp(found[1], found[2])


def _lessons() -> list[Path]:
    folder = Path("notebooks")
    return [*sorted(folder.glob("[0-9]*.ipynb")), *sorted(folder.glob("zh-TW/[0-9]*.ipynb"))]


def unstamped(text: str) -> str:
    """A cell or a page as it was before any stamp."""
    text = SOURCE_LINE.sub('SOURCE = ""', OLD_HEADER.sub("", text))
    return LESSON_IN_TABLE.sub(r"\1", text)


def _current_branch() -> str:
    with suppress(OSError, subprocess.CalledProcessError):  # no git, or a folder from a zip
        ask = ["git", "branch", "--show-current"]
        if name := subprocess.check_output(ask, encoding="utf-8", stderr=subprocess.PIPE).strip():
            return name
    return "main"


def _checked(address: str) -> str:
    """An address that anybody's pip can use, from any of the forms that GitHub offers to copy."""
    address = re.sub(r"^git\+|/*([?#].*)?$", "", address.strip())
    address = re.sub(
        r"^(?:git@|ssh://git@|https?://)?(?:www\.)?github\.com[:/](.*?)(?:\.git)?$",
        r"https://github.com/\1",
        address,
        flags=re.I,
    )
    if re.match(r"\w+://[^/]*@", address):  # not quoted back, since it may hold a token
        raise CourseError("The address holds a user or a password, which would be published.")
    if not re.fullmatch(r"(https://[\w.:-]+|file://)/[\w./:~%+-]+", address, re.ASCII):
        raise CourseError(
            f"{address!r} is not a repository's address. Give https://github.com/OWNER/NAME, "
            "or another that starts with https:// or file://."
        )
    if "/-/" in address or (urlsplit(address).hostname == "github.com" and address.count("/") != 4):
        raise CourseError("Give the repository's own address, and any branch with --branch.")
    return address


def _read(path: Path) -> nbformat.NotebookNode:
    try:
        book = nbformat.read(path, as_version=4)
    except (ValueError, nbformat.ValidationError):
        raise CourseError(f"{path} is not a whole notebook. Restore it, or move it.") from None
    if not any(SOURCE_LINE.search(cell.source) for cell in book.cells):
        raise CourseError(f"{path} has no set-up cell. Copy the first code cell of another lesson.")
    return book


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address", help="such as https://github.com/OWNER/NAME")
    parser.add_argument("--branch", help="default: the one that is checked out")
    try:
        stamp(**vars(parser.parse_args(arguments)))
    except (CourseError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
