"""A document as sections: each has a title, and paragraphs of sentences that know their places."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

from helpers.toolbox.data.files import read_text
from helpers.toolbox.data.readers import TEXTS
from helpers.toolbox.data.records import columns_by_name, tables_in
from helpers.toolbox.data.sources import MARKDOWN_SUFFIXES
from helpers.toolbox.data.tables.header import with_plain_header
from helpers.toolbox.data.tables.table import Reading, Table, TableRow, as_text, checked_cell
from helpers.toolbox.editions import gettext
from helpers.toolbox.notices import notice

NOT_A_TITLE = r"(?<!\b[A-Z])(?<!\b(?:Mr|Ms|Dr|St))(?<!\bMrs)(?<!\bProf)"
# The space before a sentence is part of it. A text with no full stops is cut all the same.
SENTENCE = re.compile(
    rf"""\s*(?:.{{0,400}}?(?:[。！？]+[」』”’）]*|{NOT_A_TITLE}[.!?]+["'”’)]*(?=\s)|$)"""
    r"|.{200,400}(?:[，；、,;]|(?=\s))|.{400})",
    re.MULTILINE,
)
SEAM_IN_CHINESE = re.compile(r"(?<=[\u3000-\u9fff\uff00-\uffef])\n(?=[\u3000-\u9fff\uff00-\uffef])")
# Of a file with too few lines to show its width, those that end in the middle of a sentence.
WRAP_IN_ENGLISH = re.compile(r"(?<=.{40}[\w,])\n(?=[a-z])")
WRAP_IN_CHINESE = re.compile(r"(?<=.{20}[\u3400-\u9fff，、])\n(?=[\u3400-\u9fff])")


class Sentence(NamedTuple):
    text: str
    place: str  # such as "line 12"


Section = tuple[str, list[list[Sentence]]]


def sections_of(path: Path, reading: Reading) -> Iterator[Section]:
    if path.suffix.lower() in MARKDOWN_SUFFIXES:
        yield from _markdown_sections(read_text(path, reading.encoding))
        return
    for table in tables_in(path, reading, one_column=True, is_prose=True, all_sheets=True):
        if table.unit == "paragraph":
            texts = [WRAP_IN_ENGLISH.sub(" ", row.cells[0]) for row in table.rows]
            texts = [WRAP_IN_CHINESE.sub("", text) for text in texts]
            yield "", list(_with_lines(texts, table.lines, 1))
        elif table.rows:
            yield from _row_sections(with_plain_header(table))


def _sentences(paragraph: str) -> list[str]:
    return [text for text in SENTENCE.findall(paragraph) if text.strip()]


def _with_lines(paragraphs: list[str], lines: list[str], first: int) -> Iterator[list[Sentence]]:
    """`lines` differ from `paragraphs` only in white space, so the other characters find a line."""
    line_ends = list(accumulate(len("".join(line.split())) for line in lines))
    seen = 0
    for paragraph in paragraphs:
        sentences = []
        for text in _sentences(paragraph):
            sentences.append(Sentence(text, _line(first + bisect_right(line_ends, seen))))
            seen += len("".join(text.split()))
        yield sentences


def _markdown_sections(text: str) -> Iterator[Section]:
    """What a reader of the page sees: no stars, and no addresses of links."""
    from markdown_it import MarkdownIt  # here, so that other commands start sooner
    from markdown_it.tree import SyntaxTreeNode

    headings: dict[str, str] = {}  # by their tags, h1 to h6
    paragraphs: list[list[Sentence]] = []
    has_body = False
    for node in SyntaxTreeNode(MarkdownIt().enable("table").parse(text)).walk(include_self=False):
        if node.type == "heading":
            if has_body:
                yield "\n".join(headings.values()), paragraphs
                paragraphs = []
            headings = {tag: x for tag, x in headings.items() if tag < node.tag}
            headings[node.tag] = _visible(node)
        found = _markdown_paragraphs(node)
        if found:
            paragraphs += found
            has_body = node.type != "heading"
    yield "\n".join(headings.values()), paragraphs


def _markdown_paragraphs(node: Any) -> list[list[Sentence]]:
    if node.type == "table":
        rows = [row for part in node.children for row in part.children]
        header, *body = ([_visible(cell) for cell in row.children] for row in rows)
        texts = [_row_text(header, cells) for cells in body] or [" ".join(header)]
        places = [_line(row.map[0] + 1) for row in rows[1:] or rows]
        return [_at_one_place(*both) for both in zip(texts, places, strict=True)]
    if node.type in ("heading", "paragraph"):
        wrapped = _visible(node)
        text = SEAM_IN_CHINESE.sub("", wrapped).replace("\n", " ")
        return list(_with_lines([text], wrapped.split("\n"), node.map[0] + 1))
    if node.type in ("fence", "code_block", "html_block"):
        first = node.map[0] + (2 if node.type == "fence" else 1)
        return list(_with_lines([node.content], node.content.split("\n"), first))
    return []


def _visible(node: Any) -> str:
    return "".join(
        "\n" if x.type.endswith("break") else x.content
        for x in node.walk()
        if x.type in ("text", "code_inline", "html_inline", "softbreak", "hardbreak")
    )


def _row_sections(table: Table) -> Iterator[Section]:
    """Each row is a document. A long one is cut, and its title goes with every part."""
    header = table.header or []
    found = columns_by_name(header, TEXTS)
    texts = found.get("context", []) + found.get("text", [])
    titles = found.get("title", [])
    used = list(range(len(header)))
    if "question" in found and ("context" in found or {"text", "answer"} <= found.keys()):
        used = texts  # or every question would find itself, and the answer beside it
        notice(f"{table.source} has questions about paragraphs. Only the paragraphs are read.")
    names = ["" if at in texts else header[at] for at in used]
    seen = set()

    def sentences_of(row: TableRow, names: list[str], cells: list[Any]) -> list[Sentence]:
        text = _row_text(names, [_cell_text(checked_cell(table, row, x, None)) for x in cells])
        return _at_one_place(text, _row_place(table, row))

    # A header with no known name, above no number, may be the first row of a table that has none.
    is_surely_header = bool(found) or bool(re.search(r"\d", str(table.rows[0].cells)))
    above = [row for row in table.whole if row.number < table.rows[0].number]
    caption = [as_text(x) for row in above if row.number != table.header_at for x in row.cells]
    for row in above:  # a title or a note, which the table's columns do not describe
        if row.number != table.header_at or not is_surely_header:
            yield "", [sentences_of(row, [""] * len(row.cells), row.cells)]
    for row in table.rows:
        title = " ".join(filter(None, [*caption, *(as_text(row.cells[at]) for at in titles)]))
        sentences = sentences_of(row, names, [row.cells[at] for at in used])
        key = title, *(sentence.text for sentence in sentences)
        if key not in seen:
            seen.add(key)
            yield title, [sentences]


def _cell_text(cell: Any) -> str:
    if isinstance(cell, dict):
        return _row_text(list(map(str, cell)), list(map(_cell_text, cell.values())))
    return ", ".join(map(_cell_text, cell)) if isinstance(cell, list) else as_text(cell)


def _row_text(names: list[str], texts: list[str]) -> str:
    pairs = zip(names, texts, strict=True)
    return "; ".join(f"{name}: {text}" if name else text for name, text in pairs if text)


def _at_one_place(text: str, place: str) -> list[Sentence]:
    return [Sentence(sentence, place) for sentence in _sentences(text)]


def _row_place(table: Table, row: TableRow) -> str:
    number = row.outer or row.number
    place = _line(number) if table.unit == "line" else gettext("row {}").format(number)
    place += row.within.partition(", qas[")[0]  # a paragraph's place, and not its first question's
    return gettext("sheet {}, {}").format(table.sheet, place) if table.sheet else place


def _line(number: int) -> str:
    return gettext("line {}").format(number)
