"""Plain text into paragraphs. The lines of a hard-wrapped text are joined again."""

import re
from collections.abc import Iterator
from itertools import pairwise
from statistics import median
from unicodedata import east_asian_width

LONG_PARAGRAPH = 2000  # characters
INDENT = re.compile("\u3000|\t| {2}")
ENDS_A_CLAUSE = re.compile("[，。！？；：…」』”）,.!?;:\"')]$")


def split_text(text: str) -> list[str]:
    """At blank lines; in a text with none, at each line. A wrapped one parts at indents too."""
    lines = [line.rstrip() for line in text.rstrip().split("\n")]
    if width := _wrapped_at(lines):
        text = "".join(_line_end(*pair, width) + pair[1] for pair in pairwise(["", *lines]))
    else:
        text = "\n".join(lines)
    parts = re.split(r"\n{2,}" if "\n\n" in text.strip() else r"\n", text.strip())
    return [piece.strip() for part in parts for piece in _shorten(part)]


def _wrapped_at(lines: list[str]) -> float:
    """The columns that a full line takes, or 0. Verse has even lines too, but they end clauses."""
    some = lines[:5000]
    continued = [a for a, b in pairwise(some) if a and b and not INDENT.match(b)]
    if len(continued) < 3:
        return 0
    usual = median(map(_columns, continued))
    full = [line for line in continued if abs(_columns(line) - usual) <= 0.2 * usual]
    broken = [line for line in full if not ENDS_A_CLAUSE.search(line)]
    has_indents = any(map(INDENT.match, some))
    # Between English words, a line end does no harm. So such a text needs its indents.
    is_prose = any("。" in line for line in some) or (has_indents and "" not in some[1:])
    is_marked = has_indents or "" in some[1:]  # or nothing would say where a paragraph ends
    is_even = len(full) >= 0.8 * len(continued) and len(broken) > len(full) / 2
    return 0.8 * usual if usual >= 36 and is_even and is_prose and is_marked else 0


def _line_end(line: str, after: str, full: float) -> str:
    if not after or INDENT.match(after) or _columns(line) < full:
        return "\n\n"
    return " " if line[-1].isascii() and after[0].isascii() else ""


def _columns(line: str) -> int:
    return len(line) + sum(east_asian_width(character) in "WFA" for character in line)


def _shorten(text: str) -> Iterator[str]:
    """Cut a long run of lines, or one stray blank line could have half of a file held out."""
    start = 0
    while (end := text.find("\n", start + LONG_PARAGRAPH)) >= 0:
        yield text[start:end]
        start = end + 1
    yield text[start:]
