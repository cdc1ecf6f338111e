"""From any source to records: the fields that a task wants, each row with its place in its file."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from helpers._errors import CourseError
from helpers.toolbox.data.files import LOOKS_LIKE_JSON, MAX_CELL_CHARACTERS, read_text, text_pieces
from helpers.toolbox.data.sources import (
    JSON_SUFFIXES,
    PROSE_SUFFIXES,
    TABLE_SUFFIXES,
    Paths,
    data_files,
    within_limit,
)
from helpers.toolbox.data.tables.header import TITLE_ROWS, with_header
from helpers.toolbox.data.tables.objects import arrow_tables, json_table
from helpers.toolbox.data.tables.table import (
    Column,
    Reading,
    Table,
    TableRow,
    as_text,
    checked_cell,
    is_blank,
    is_number,
    listing,
    look_up,
    name_key,
    say_columns,
)
from helpers.toolbox.data.tables.text import delimited_table, split_text
from helpers.toolbox.data.tables.workbook import workbook_tables
from helpers.toolbox.devices import say
from helpers.toolbox.notices import first_few, notice

Found = dict[str, list[int]]  # for each field, the columns that may be it


class Wanted(NamedTuple):
    """What a task takes from a table."""

    # For each field, patterns of its usual names as `name_key` spells them. The first that any
    # column has decides.
    names: dict[str, Sequence[str]]
    needed: Sequence[set[str]]  # any one of these sets of fields will do
    # Changes what was found, or refuses.
    settle: Callable[[Table, Found, set[str]], None] = lambda table, found, given: None
    several: Sequence[str] = ()  # the fields that take a list of all their columns' cells
    is_prose: bool = False
    one_column: bool = False  # a CSV may have just one, as for prose


class Record(NamedTuple):
    """One row of a file."""

    table: Table
    row: TableRow
    fields: dict[str, Any]  # without those that are blank

    @property
    def place(self) -> str:
        return self.table.place(self.row)

    def structure(self, cell: Any) -> Any:
        """A list or an object, which a sheet can hold only as JSON. Any other cell as it is."""
        if not (self.table.is_sheet and re.match(r"\[\]$|[\[{][\[{]?\s*['\"]|array\(", cell)):
            return cell
        try:
            return json.loads(cell)
        except (ValueError, RecursionError):
            raise CourseError(
                f"{self.place}: {cell[:40]!r} is a list or an object as Python prints it, which "
                "cannot be read back safely. Save the data as JSON Lines or Parquet."
            ) from None


@dataclass(frozen=True)
class Source:
    """The files of `--data` or of `--eval-data`, as a task is given them."""

    name: str  # for messages and the card
    files: list[Path]  # each of a folder's, and none twice
    reading: Reading  # the encoding, the split and the columns that the user gave

    def texts(self) -> Iterator[tuple[Path, str]]:
        """Each file with its text, for a format that the task parses itself."""
        for path in within_limit(self.files):
            if self.reading.split:
                raise CourseError(f"{path} has no splits. Leave the split out.")
            yield path, read_text(path, self.reading.encoding)

    def records(self, fields: Wanted | Sequence[str]) -> Iterator[Record]:
        """The rows of any table that has these columns, each with its `.fields` and `.place`."""
        if not isinstance(fields, Wanted):
            fields = Wanted({name: [name_key(name)] for name in fields}, [set(fields)])
        return read_records(self.files, fields, self.reading)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """A `with` block in which any `CourseError` begins with the source's name."""
        try:
            yield
        except CourseError as error:
            raise CourseError(f"{self.name}: {error}") from None


def reading_of(options: Mapping[str, Any]) -> Reading:
    """From a command's options. A command prints which columns it takes."""
    pairs = (text.split("=", 1) for text in options.get("columns") or ())
    given = {name: options.get(name) for name in ("encoding", "subset", "split", "blanks")}
    return Reading(**given, columns=dict(pairs), report=say)


def read_records(
    source: Paths, wanted: Wanted, reading: Reading, in_pieces: bool = False
) -> Iterator[Record]:
    """Of files, folders and data sets. `in_pieces`, no more than a piece is in memory at once."""
    unknown = sorted((reading.columns or {}).keys() - wanted.names.keys())
    if unknown:
        raise CourseError(f"There is no field {unknown[0]!r}. There are {', '.join(wanted.names)}.")
    files = data_files(source, reading, suffixes=PROSE_SUFFIXES if wanted.is_prose else ())
    one_column = wanted.is_prose or wanted.one_column
    kinds = {"one_column": one_column, "is_prose": wanted.is_prose, "in_pieces": in_pieces}
    said: set[str] = set()
    for path in files if in_pieces else within_limit(files):
        for table in tables_in(path, reading, **kinds):
            if table.unit == "paragraph":
                yield from (Record(table, row, {"text": row.cells[0]}) for row in table.rows)
            elif table.rows or not in_pieces:
                given = dict(reading.columns or {})
                table = _below_header(table, wanted, given)
                found = _find_columns(table, wanted, given)
                rows = table.rows if table.is_sheet or table.header_at else table.whole
                records = [Record(table, x, _fields_of(table, x, found, wanted)) for x in rows]
                say_columns(table, found, reading, said)
                yield from records


def which_column(table: Table, field: str, problem: str) -> CourseError:
    return CourseError(
        f"{problem} {listing(table)} Choose with --columns {field}=NAME (in Python, "
        f"columns={{{field!r}: NAME}}). To take none, give --columns {field}="
    )


def columns_by_name(header: Sequence[Any], wanted: Wanted) -> Found:
    keys = [name_key(name) for name in header]
    found = {}
    for field, patterns in wanted.names.items():
        for pattern in reversed(patterns):
            places = [at for at, key in enumerate(keys) if re.fullmatch(pattern, key)]
            if places:
                found[field] = places
    return found


def _below_header(table: Table, wanted: Wanted, given: dict[str, Column]) -> Table:
    """A sheet's header is its first row that names what is needed. Any above it are a title."""
    if table.header is not None or not table.rows:
        return with_header(table, [], None, report=lambda _: None)
    numbered = {field for field, column in given.items() if is_number(column)}
    is_all_numbered = any(fields <= numbered for fields in wanted.needed)
    for top, row in enumerate(table.rows[: 1 if is_all_numbered else TITLE_ROWS]):
        keys = set(map(name_key, row.cells)) - {""}
        named = {field for field in given.keys() - numbered if name_key(given[field]) in keys}
        named |= columns_by_name(row.cells, wanted).keys()
        if named and any(fields <= named | numbered for fields in wanted.needed):
            rest = [x for x in table.rows[top + 1 :] if x.cells != row.cells]  # as in joined files
            header = list(map(as_text, row.cells))
            return with_header(
                replace(table, rows=rest, header=header, header_at=row.number), [], None
            )
    first = table.rows[0]
    if is_all_numbered:
        notice(f"{table.place(first)} is taken as data. If it is a header, give columns by name.")
        return with_header(replace(table, header=[""] * len(first.cells), header_at=-1), [], None)
    raise _lacking(table, wanted, [as_text(cell) for cell in first.cells], set())


def _find_columns(table: Table, wanted: Wanted, given: dict[str, Column]) -> Found:
    chosen = {field: [look_up(table, column)] for field, column in given.items() if column != ""}
    found = {}
    for field, places in columns_by_name(table.header or [], wanted).items():
        free = [at for at in places if [at] not in chosen.values()]
        if free and field not in given:
            found[field] = free
    found |= chosen
    wanted.settle(table, found, set(given))
    if not any(fields <= found.keys() for fields in wanted.needed):
        raise _lacking(table, wanted, table.header or [], set(found))
    return found


def _lacking(table: Table, wanted: Wanted, names: list[str], has: set[str]) -> CourseError:
    needed = ", or ".join(" and ".join(sorted(fields)) for fields in wanted.needed)
    example = " ".join(f"{field}=NAME" for field in sorted(wanted.needed[0] - has))
    return CourseError(
        f"{table.source}: no header names the columns {needed} (it has "
        f"{first_few([repr(name[:20]) for name in names])}). Say which they are, by name or by "
        f"number from 1, as in --columns {example} (in Python, columns=)."
    )


def _fields_of(table: Table, row: TableRow, found: Found, wanted: Wanted) -> dict[str, Any]:
    """Two columns may both be a field, as long as no row has different things in them."""
    fields = {}
    for field, places in found.items():
        cells = [row.cells[at] for at in places if not is_blank(row.cells[at])]
        limit = None if field == "text" else MAX_CELL_CHARACTERS  # plain text is cut later
        cells = [checked_cell(table, row, cell, limit) for cell in cells]
        if cells and field in wanted.several:
            fields[field] = cells
        elif any(cell != cells[0] for cell in cells[1:]):
            problem = f"{table.place(row)}: it is not clear which column holds the {field}."
            raise which_column(table, field, problem)
        elif cells:
            fields[field] = cells[0]
    return fields


# From a file of any kind to a table. This is the one place that tells the kinds apart.


def tables_in(
    path: Path,
    reading: Reading,
    *,
    one_column: bool = False,  # a CSV may have just one
    is_prose: bool = False,  # plain text is paragraphs, and not a table
    in_pieces: bool = False,  # several tables, where the kind of file allows it
    all_sheets: bool = False,  # of a workbook, unless one is asked for
) -> Iterator[Table]:
    suffix = path.suffix.lower()
    with path.open("rb") as file:
        start = file.read(4)
    if start == b"\xd0\xcf\x11\xe0" or suffix in (".ods", ".numbers"):
        raise CourseError(
            f"{path} is in another spreadsheet format, or has a password. Save it as .xlsx or CSV."
        )
    if start == b"PK\x03\x04" and suffix in (*TABLE_SUFFIXES, ".xlsm", ""):
        yield from workbook_tables(path, reading.split, all_sheets)
        return
    if reading.split and suffix not in (".json", ".arrow"):
        raise CourseError(f"{path} holds one table, with no splits. Leave the split out.")
    if start == b"PAR1" or suffix in (".parquet", ".arrow"):
        yield from arrow_tables(path, in_pieces)
        return

    is_prose = is_prose and suffix not in TABLE_SUFFIXES
    if in_pieces and is_prose and suffix != ".json":
        pieces = text_pieces(path, reading.encoding)
    else:
        pieces = iter([(1, read_text(path, reading.encoding))])
    is_json = suffix in JSON_SUFFIXES
    count = 0
    for line, text in pieces:
        is_json = is_json or (line == 1 and bool(LOOKS_LIKE_JSON.match(text)))
        if is_json:
            yield json_table(text, path, reading.split, line)
        elif is_prose:
            rows = [
                TableRow(n, [x]) for n, x in enumerate(filter(None, split_text(text)), count + 1)
            ]
            count += len(rows)
            yield Table(str(path), "paragraph", rows, ["text"], whole=rows, lines=text.split("\n"))
        else:
            yield delimited_table(text, path, one_column)
