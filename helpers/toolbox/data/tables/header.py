"""Telling a table's title, its header and its data apart."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from helpers._errors import CourseError
from helpers.toolbox.data.tables.table import (
    KNOWN_NAMES,
    Column,
    Table,
    TableRow,
    are_few,
    as_text,
    filled,
    is_blank,
    is_number,
    name_key,
    values_of,
)
from helpers.toolbox.notices import Report, first_few, notice, option

TITLE_ROWS = 20  # how far down a header is looked for


class UnclearHeaderError(CourseError):
    """The first row could be a header or data."""


def with_header(
    table: Table, text: Sequence[Column], label: Column | None, report: Report = notice
) -> Table:
    """The table with only data in its rows, all as wide as its header, which may be blank."""
    hint = ""
    if table.header is None:
        hint = " If it is the last column, naming it as the text is enough."
    if table.header is None and table.rows:
        table = _split_header(table, text, label)
    if not table.rows:
        raise CourseError(f"{table.source} has no rows of data. Give a file with some in it.")

    table = _with_whole_texts(table, text)
    span = range(table.rows[0].number, table.rows[-1].number)
    gaps = [row for row in table.whole if row.number in span and all(map(is_blank, row.cells))]
    gaps = [row for row in gaps if len(row.cells) > 1 or table.unit == "row"]
    if gaps:
        report(f"{len(gaps):,} blank row(s) are skipped. The first is {table.place(gaps[0])}.")
    usual = Counter(len(row.cells) for row in table.rows).most_common(1)[0][0]
    width = len(table.header) if table.header else usual
    if table.unit == "row":  # a sheet's cells cannot slip, but its rows end at their last cell
        width = max(width, *map(_extent, table.rows))
    for row in table.rows:
        if len(row.cells) > width and _extent(row) > width:
            raise CourseError(
                f"{table.place(row)} has {_extent(row)} cells, where the table has {width} "
                f"columns. If a text holds the separator, put that text in double quotes.{hint}"
            )
    rows = [row._replace(cells=(row.cells + [None] * width)[:width]) for row in table.rows]
    return replace(table, rows=rows, header=((table.header or []) + [""] * width)[:width])


def with_plain_header(table: Table) -> Table:
    """For a table of any columns. Its first full row is the header, if it is a row of names."""
    if table.header is None:
        usual = Counter(map(filled, table.rows[:2000])).most_common(1)[0][0]
        top = next((i for i, x in enumerate(table.rows[:TITLE_ROWS]) if filled(x) >= usual), 0)
        first = table.rows[top]
        names = [as_text(cell) for cell in first.cells]
        below = [row for row in table.rows[top + 1 :] if row.cells != first.cells]
        rest = replace(table, rows=below)
        is_data = _is_sentence(first) or any(
            len(name) > 40 or re.match(r"\W?\d", name) or name in values_of(rest, at)
            for at, name in enumerate(names)
        )
        is_named = filled(first) > 1 or bool(KNOWN_NAMES & set(map(name_key, names)))
        if below and is_named and not is_data:
            table = replace(rest, header=names, header_at=first.number)
        else:
            table = replace(table, header=[""] * max(len(row.cells) for row in table.rows))
    return with_header(table, [], None, report=lambda _: None)


def _with_whole_texts(table: Table, text: Sequence[Column]) -> Table:
    """If the last column is named as the text, the separators in it need no quotes."""
    width = len(table.header or min((row.cells for row in table.rows), key=len))
    names = {str(width), name_key((table.header or [""])[-1])} - {""}
    slipped = [row for row in table.rows if len(row.cells) > width and _extent(row) > width]
    if not (table.separator and slipped and names & set(map(name_key, text))):
        return table
    mended = {}
    for row in slipped:  # from the line itself, since the cells have lost their spaces
        cells = table.lines[row.number - 1].split(table.separator, width - 1)
        is_one_line = not any("\n" in cell for cell in row.cells)
        if is_one_line and all(
            a.strip(' "') == b.strip() for a, b in zip(cells[:-1], row.cells, strict=False)
        ):
            mended[row.number] = TableRow(row.number, [*row.cells[: width - 1], cells[-1]])
    notice(
        f"{len(mended):,} text(s) hold {table.separator!r} without quotes, and are read to the end "
        f"of their line. The first is in {table.place(slipped[0])}."
    )
    rows, whole = ([mended.get(row.number, row) for row in x] for x in (table.rows, table.whole))
    return replace(table, rows=rows, whole=whole)


def _split_header(table: Table, text: Sequence[Column], label: Column | None) -> Table:
    """Skip any title, and take the next row as the header if it is one."""
    rows = table.rows
    top = table.rows[:TITLE_ROWS]
    given = {name_key(column) for column in [*text, label] if not is_number(column)} - {""}
    # A familiar word that other rows hold too is a label or a text, and not a column's name.
    distinct = {frozenset(map(name_key, row.cells)) for row in rows[:2000]}
    uses = Counter(key for keys in distinct for key in keys)
    names = given | {name for name in KNOWN_NAMES if uses[name] == 1}
    found = [len(names & set(map(name_key, row.cells))) for row in top]

    usual = Counter(map(filled, rows[:2000])).most_common(1)[0][0]
    start = next((i for i, row in enumerate(top) if filled(row) > 1), 0)
    full = next((i for i, row in enumerate(top) if filled(row) >= usual), start)
    start = full if found[full] and not found[start] else start  # a title of several cells
    first = [as_text(cell) for cell in rows[start].cells]
    from_pandas = first == [str(number) for number in range(len(first))]  # its unnamed columns
    if max(found) > 1:
        start = found.index(max(found))
        has_header = True
    elif from_pandas or given & set(map(name_key, first)):
        has_header = True
    else:
        has_header = _is_header(replace(table, rows=rows[start:]), found[start] > 0, label)
        if has_header and not found[start]:
            listed = first_few([name for name in first if name])
            notice(f"{table.place(rows[start])} is taken as the header: {listed}.")

    if not has_header and start and _is_sentence(rows[start - 1]):
        start -= 1  # a text that has lost its label
    if start:
        title = " ".join(map(as_text, rows[0].cells)).strip()[:40]
        doubt = "" if has_header else " If it is data, give it a label."
        skipped = f"{start} {table.unit}(s) skipped as a title, from {title!r}."
        notice(f"{table.place(rows[0])}: {skipped}{doubt}")
    if not has_header:
        return replace(table, rows=rows[start:])
    # Files that were joined together repeat their header.
    data = [row for row in rows[start + 1 :] if row.cells != rows[start].cells]
    header = [as_text(cell) for cell in rows[start].cells]
    return replace(table, rows=data, header=header, header_at=rows[start].number)


def _is_header(table: Table, familiar: bool, label: Column | None) -> bool:
    """Whether the first row is unlike the rest: in a column of labels, its own is a stranger."""
    first = table.rows[0]
    rest = replace(table, rows=table.rows[1:])
    if not rest.rows:
        return familiar
    cells = [as_text(cell).casefold() for cell in first.cells]
    columns = [[value.casefold() for value in values_of(rest, at)] for at in range(len(cells))]
    pairs = [(cell, values) for cell, values in zip(cells, columns, strict=True) if cell and values]
    if _is_sentence(first) and not familiar:
        return False
    if any(all(map(is_number, values)) and not is_number(cell) for cell, values in pairs):
        return True
    if any(is_number(cell) or cell.startswith("__label__") for cell in cells):
        return False
    if any(cell in values and (are_few(values) or not familiar) for cell, values in pairs):
        return False
    if familiar or is_number(label):
        return familiar
    like_names = all(len(cell) <= 40 or cell.endswith("?") for cell in cells)
    if like_names and any(min(Counter(values).values()) > 2 for _, values in pairs):
        return True
    at = min(range(len(cells)), key=lambda at: len(cells[at]) or 999)  # labels are short
    raise UnclearHeaderError(
        f"{table.place(first)} could be a header or data. If it is a header, give the label's "
        f"column by name, as in {option('label', as_text(first.cells[at])[:40])}. If it is data, "
        f"give the column's number, as in {option('label', at + 1)}."
    )


def _is_sentence(row: TableRow) -> bool:
    """Whether a cell ends as only a text would. A question may well be a survey's header."""
    return any(
        re.search(r"(\s\S+\s.*\w ?[.!]|[。！])$", as_text(cell)[-200:]) for cell in row.cells
    )


def _extent(row: TableRow) -> int:
    return max((at + 1 for at, cell in enumerate(row.cells) if not is_blank(cell)), default=0)
