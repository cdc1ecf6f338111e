"""Plain text into paragraphs. The lines of a hard-wrapped text are joined again."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from statistics import median
from unicodedata import east_asian_width

LONG_PARAGRAPH = 2000  # characters
INDENT = re.compile("\u3000|\t| {2}")
ENDS_A_CLAUSE = re.compile("[，。！？；：…」』”）,.!?;:\"')]$")


def split_text(text: str) -> list[str]:
    """At blank lines; in a text with none, at each line. A wrapped one parts at indents too."""
    lines = [line.rstrip() for line in text.rstrip().split("\n")]
    # Editors wrap by columns, of which a Chinese character takes two, and scripts by characters.
    found = [_full_lines(lines, _columns), _full_lines(lines, lambda line: 2 * len(line))]
    if tests := [is_full for is_full in found if is_full]:
        ends = (
            _line_end(a, b, any(is_full(a) for is_full in tests)) for a, b in pairwise(["", *lines])
        )
        text = "".join(end + line for end, line in zip(ends, lines, strict=True))
    else:
        text = "\n".join(lines)
    parts = re.split(r"\n{2,}" if "\n\n" in text.strip() else r"\n", text.strip())
    return [piece.strip() for part in parts for piece in _shorten(part)]


def _full_lines(lines: list[str], width: Callable[[str], int]) -> Callable[[str], bool] | None:
    """A test for a full line, if they are wrapped. Verse has even lines too, but ends clauses."""
    some = lines[:5000]
    continued = [a for a, b in pairwise(some) if a and b and not INDENT.match(b)]
    if len(continued) < 3:
        return None
    usual = median(map(width, continued))
    full = [line for line in continued if abs(width(line) - usual) <= 0.2 * usual]
    broken = [line for line in full if not ENDS_A_CLAUSE.search(line)]
    has_indents = any(map(INDENT.match, some))
    # Between English words, a line end does no harm. So such a text needs its indents.
    is_prose = any("。" in line for line in some) or (has_indents and "" not in some[1:])
    is_marked = has_indents or "" in some[1:]  # or nothing would say where a paragraph ends
    is_even = len(full) >= 0.8 * len(continued) and len(broken) > len(full) / 2
    is_wrapped = median(map(_columns, continued)) >= 36 and is_even and is_prose and is_marked
    return (lambda line: width(line) >= 0.8 * usual) if is_wrapped else None


def _line_end(line: str, after: str, is_full: bool) -> str:
    if not after or INDENT.match(after) or not is_full:
        return "\n\n"
    seam = line[-1] + after[0]
    return " " if seam.isascii() and not seam.isdecimal() else ""


def _columns(line: str) -> int:
    return len(line) + sum(east_asian_width(character) in "WFA" for character in line)


def _shorten(text: str) -> Iterator[str]:
    """Cut a long run of lines, or one stray blank line could have half of a file held out."""
    start = 0
    while (end := text.find("\n", start + LONG_PARAGRAPH)) >= 0:
        yield text[start:end]
        start = end + 1
    yield text[start:]
