"""Translating the comments and strings of a piece of code, and nothing else of it.

A string goes into the catalogue as it is written, with its quotes and its `f`. It has one
translation in a lesson, so a label that is also a dictionary's key changes everywhere or nowhere.
"""

import ast
import io
import re
import tokenize
from collections.abc import Iterator
from itertools import accumulate

from tools.translate.catalogue import Catalogue

Span = tuple[int, int]
MAGIC = re.compile(r"^( *)%%?[a-z].*", re.M)
WORD = re.compile("[A-Za-z]{2}")


def translate_code(source: str, catalogue: Catalogue) -> str:
    pieces = []
    done = 0
    for start, end in spans(source):
        english = source[start:end]
        # An entry whose context is this very line is an exception to the lesson's one translation.
        context = line_around(source, start, end)
        chinese = catalogue.say(english, context if catalogue.has(english, context) else None)
        pieces += [source[done:start], chinese]
        done = end
    return "".join(pieces) + source[done:]


def line_around(source: str, start: int, end: int) -> str:
    """Such as `axes.plot(scores["loss"], label=…)`."""
    before = source[:start].rpartition("\n")[2]
    after = source[end:].partition("\n")[0]
    return f"{before}…{after}".strip()


def spans(source: str) -> list[Span]:
    """Where the strings and comments are that may hold words."""
    python = _without_magic(source)
    strings = list(_strings(python))
    comments = [x for x in _comments(python) if not any(a <= x[0] < b for a, b in strings)]
    return sorted(strings + comments)


def parse(source: str) -> ast.Module:
    return ast.parse(_without_magic(source))


def _without_magic(source: str) -> str:
    """A line such as `%pip install` becomes Python of the same length."""
    return MAGIC.sub(lambda line: f"{line[1]}0".ljust(len(line[0])), source)


def _line_starts(python: str) -> list[int]:
    return [0, *accumulate(len(line) + 1 for line in python.split("\n"))]


def _strings(python: str) -> Iterator[Span]:
    lines = python.split("\n")
    starts = _line_starts(python)

    def index(line: int, column: int) -> int:  # `ast` counts a column in bytes
        return starts[line - 1] + len(lines[line - 1].encode()[:column].decode())

    nodes: list[ast.AST] = [ast.parse(python)]
    while nodes:
        node = nodes.pop()
        is_plain = isinstance(node, ast.Constant) and isinstance(node.value, str)
        if isinstance(node, ast.JoinedStr) or (is_plain and WORD.search(node.value)):
            yield index(node.lineno, node.col_offset), index(node.end_lineno, node.end_col_offset)
        else:
            nodes += ast.iter_child_nodes(node)


def _comments(python: str) -> Iterator[Span]:
    """Comments that fill neighbouring lines are one text."""
    starts = _line_starts(python)
    found: list[Span] = []
    is_open = False
    for token in tokenize.generate_tokens(io.StringIO(python).readline):
        if token.type == tokenize.COMMENT:
            start = starts[token.start[0] - 1] + token.start[1]
            end = start + len(token.string)
            if is_open and re.fullmatch(r"\n *", python[found[-1][1] : start]):
                start = found.pop()[0]
            found.append((start, end))
            is_open = token.line.lstrip().startswith("#")
    for start, end in found:
        if re.search("[a-z]{2}", python[start:end]) and not python.startswith("# noqa", start):
            yield start, end
