"""What every kind of file is read into, and which of its columns hold what."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from helpers._errors import CourseError
from helpers.toolbox.data.files import HALF_CHARACTER, check_length, whole_characters
from helpers.toolbox.notices import Report, first_few, notice, option

Column = str | int  # its name, or its number from 1


class Reading(NamedTuple):
    """What a user may say about their files."""

    encoding: str | None = None
    subset: str | None = None
    split: str | None = None
    columns: Mapping[str, Column] | None = None  # for a field. "" says that it has none.
    blanks: str | None = None  # what a blank label or answer means
    report: Report | None = None  # is told which columns are taken


class Shown(str):
    """The text of a cell that holds something else, which is kept for writing the table again."""

    value: Any
    code: str
    is_exact: bool


class TableRow(NamedTuple):
    number: int  # as the user's editor or spreadsheet counts it
    cells: list[Any]
    outer: int = 0  # for a row from deep inside a JSON file, the line or row that holds it
    within: str = ""  # and the way from there, such as ", paragraphs[2], qas[0]"


@dataclass(frozen=True, eq=False)
class Table:
    source: str  # for messages
    unit: str  # what the numbers count: "line", "row" or "paragraph"
    rows: list[TableRow]
    header: list[str] | None = None  # None if it is among the rows, or if there is none
    classes: dict[str, list[str]] = field(default_factory=dict)  # of a column of class numbers
    on_blanks: str = ""  # why a cell of this kind of file may be blank without looking so
    whole: list[TableRow] = field(default_factory=list)  # with the blank rows, title and header
    header_at: int | None = None  # the number of the row that the header was
    lines: list[str] = field(default_factory=list)  # of a text, CSV or TSV, as they are written
    separator: str = ""
    sheet: str = ""  # its name in a workbook
    is_sheet: bool = False  # typed into a grid, so that every cell is text

    def place(self, row: TableRow) -> str:
        return f"{self.source}, {self.unit} {row.outer or row.number}{row.within}"


def table_of(
    source: str, unit: str, rows: list[TableRow], header: Any = None, **more: Any
) -> Table:
    """From all the rows of a file, blank ones too."""
    kept = [row for row in rows if not all(map(is_blank, row.cells))]
    return Table(source, unit, kept, header, whole=rows, **more)


def as_text(cell: Any) -> str:
    """A cell's text, without the space around it. An empty cell gives ""."""
    if cell is None or (isinstance(cell, float) and cell != cell):  # pandas writes NaN for empty
        return ""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return str(cell).strip().strip("\u200b\ufeff").strip()


def is_blank(cell: Any) -> bool:
    return not isinstance(cell, list | dict) and not as_text(cell)


def filled(row: TableRow) -> int:
    return sum(not is_blank(cell) for cell in row.cells)


def choose_split(names: Sequence[str], split: str | None, source: str) -> str:
    """The one that was asked for; or else the only one, or the one called train."""
    if split is None and len(names) == 1:
        return names[0]
    for name in names:
        if name.casefold() == (split or "train").casefold():
            return name
    problem = f"has no split or sheet called {split!r}" if split else "has several splits or sheets"
    raise CourseError(
        f"{source} {problem}. Choose from {first_few(names)}, as in {option('split', names[0])}."
    )


# Which of a table's columns hold the texts and the label, by their names and their values.

# Names as `name_key` spells them. A "category" is often a label, but often only something else.
SURE_LABELS = {"label", "labels", "class", "target", "sentiment", "polarity", "goldlabel"}
SURE_LABELS |= {"isduplicate", "標籤", "标签", "情感"}
LIKELY_LABELS = {"category", "rating", "stars", "star", "score", "quality", "intent", "topic"}
LIKELY_LABELS |= {"類別", "类别", "分類", "分类", "評分", "评分", "星等", "星級", "星级"}
TEXT_NAMES = {"text", "texts", "sentence", "review", "reviewtext", "content", "comment"}
TEXT_NAMES |= {"commenttext", "body", "message", "tweet", "文本", "文字", "內容", "内容"}
TEXT_NAMES |= {"評論", "评论", "留言", "句子"}
PAIR_NAMES = [
    ("text", "textpair"),
    ("premise", "hypothesis"),
    ("question", "sentence"),
    ("1string", "2string"),
    *(
        (stem + first, stem + second)
        for stem in ("text", "sentence", "question", "句子", "文本")
        for first, second in ("12", "ab")
    ),
]
ANY_TEXT_NAME = TEXT_NAMES | {name for pair in PAIR_NAMES for name in pair}
KNOWN_NAMES = SURE_LABELS | LIKELY_LABELS | ANY_TEXT_NAME
DATE = re.compile(r"\d{1,4}[-/.年]\d{1,2}[-/.月]\d{1,4}.{0,24}")
# Two words with a space between them, or a run of letters in a script that has no spaces.
PROSE = re.compile(r"[^\W\d]\W*\s.*[^\W\d]|[\u0e00-\u0eff\u3040-\u9fff]{3}", re.S)


def find_columns(
    table: Table, text: Sequence[Column], label: Column | None
) -> tuple[list[int], int]:
    """The places of the text columns and of the label: as given, or else as is likely."""
    texts = [look_up(table, column) for column in text]
    at = _find_label(table, texts) if label is None else look_up(table, label)
    texts = texts or find_texts(table, at)
    if len({*texts, at}) <= len(texts):
        raise CourseError(f"One column of {table.source} is chosen twice. {listing(table)}")
    return texts, at


def look_up(table: Table, column: Column) -> int:
    header = table.header or []
    if isinstance(column, str) and column:
        key = name_key(column) or column
        places = [at for at, name in enumerate(header) if name == column]
        places = places or [at for at, name in enumerate(header) if name_key(name) == key]
        if len(places) > 1:
            raise CourseError(f"{table.source} has several columns {column!r}. {listing(table)}")
        if places:
            return places[0]
    if str(column).isdecimal() and 1 <= int(column) <= len(header):
        return int(column) - 1
    raise CourseError(f"{table.source} has no column {column!r}. {listing(table)}")


def _find_label(table: Table, texts: list[int]) -> int:
    header = table.header or []
    keys = {at: name_key(name) for at, name in enumerate(header) if at not in texts}
    sure = (
        [at for at, key in keys.items() if key == "label"]
        or [at for at in keys if header[at] in table.classes]
        or [at for at, key in keys.items() if key in SURE_LABELS]
    )
    if len(sure) == 1:
        return sure[0]

    values = {at: values_of(table, at) for at in keys if keys[at] not in ANY_TEXT_NAME}
    values = {at: x for at, x in values.items() if x and not are_dates(x)}
    if not texts and not ANY_TEXT_NAME & set(keys.values()):  # the longest prose is text
        prose = {at: len("".join(x)) for at, x in values.items() if are_prose(x)}
        values = {at: x for at, x in values.items() if prose.get(at) != max([0, *prose.values()])}
    found = sure or [
        at
        for at, x in values.items()
        if keys[at] in LIKELY_LABELS
        or (are_few(x) and len(set(x)) > 1 and not (are_prose(x) and max(map(len, x)) > 40))
    ]
    # In a very short table, no label need come twice.
    found = found or [at for at, x in values.items() if len(set(x)) <= 10 and not are_prose(x)]
    if len(found) != 1:
        rarest = min(found or keys, key=lambda at: len(set(values_of(table, at))), default=None)
        raise _ask(table, "label", rarest)
    return found[0]


def find_texts(table: Table, label: int | None) -> list[int]:
    keys = {at: name_key(name) for at, name in enumerate(table.header or []) if at != label}
    values = {at: values_of(table, at) for at in keys}
    prose = [at for at, x in values.items() if are_prose(x)]
    prose = [at for at in prose if not are_few(values[at])] or prose
    worded = [at for at, x in values.items() if not all(map(is_number, x)) and not are_dates(x)]
    pairs = [
        [at for name in pair for at in keys if keys[at] == name]
        for pair in PAIR_NAMES
        if set(pair) <= set(keys.values())
    ]
    named = [at for at in keys if keys[at] in TEXT_NAMES]
    if any(are_few(values[at]) and not are_prose(values[at]) for at in named):
        named += [at for at in prose if at not in named]  # as when "content" is video or article
    choices = pairs or [[at] for at in named or prose or worded]
    if len(choices) != 1 or len(choices[0]) > 2:
        raise _ask(table, "text", max(keys, key=lambda at: len("".join(values[at])), default=None))
    return choices[0]


def say_columns(
    table: Table, taken: dict[str, list[int]], reading: Reading, said: set[str]
) -> None:
    """Once for files that are alike. With no `report`, only if some prose is left out."""
    used = {at for places in taken.values() for at in places}
    values = {at: values_of(table, at) for at in range(len(table.header or [])) if at not in used}
    left = [at for at in values if values[at]]
    message = "; ".join(
        f"{field} from {' and '.join(_describe(table, at) for at in places)}"
        for field, places in taken.items()
    )
    if left:
        message += f". Left out: {first_few([_describe(table, at) for at in left])}"
    if message not in said and (reading.report or any(are_prose(values[at]) for at in left)):
        (reading.report or notice)(f"Columns of {Path(table.source).name}: {message}.")
    said.add(message)


def checked_cell(table: Table, row: TableRow, cell: Any, limit: int | None) -> Any:
    """A cell that is about to be used. A sheet's loses the space around it."""
    if not isinstance(cell, str):
        return cell
    if isinstance(cell, Shown):
        if not cell.is_exact:
            raise CourseError(
                f"{table.place(row)}: it is not known how the sheet shows {cell} in the format "
                f"{cell.code}. Give the column a simpler format, or save the sheet as CSV UTF-8."
            )
        return cell
    if (limit and len(cell) > limit) or HALF_CHARACTER.search(cell):
        check_length(table.place(row), cell, limit or len(cell))
        whole_characters(cell, table.place(row))
    return as_text(cell) if table.is_sheet else cell


def _ask(table: Table, role: str, likeliest: int | None) -> CourseError:
    if likeliest is None:
        return CourseError(f"{table.source} has one column. It needs a text and a label.")
    pair = " For pairs, give two: text=[1, 2], or --text 1 2." if role == "text" else ""
    return CourseError(
        f"It is not clear which column of {table.source} holds the {role}, if any. "
        f"{listing(table)} Choose one, as in {option(role, likeliest + 1)}.{pair}"
    )


def listing(table: Table) -> str:
    columns = [_describe(table, at) for at in range(len(table.header or []))]
    return f"Its columns, by number and name, are: {first_few(columns, limit=30)}."


def _describe(table: Table, at: int) -> str:
    name = (table.header or [])[at]
    if name:
        return f"{at + 1} {name[:30]!r}"
    return f"{at + 1} (as in {next(iter(values_of(table, at)), '')[:20]!r})"


def name_key(name: object) -> str:
    """A name in lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]", "", as_text(name)[:100].casefold())


def values_of(table: Table, at: int) -> list[str]:
    """What a column holds, in rows from all over the table, which may be sorted."""
    rows = table.rows[:: 1 + len(table.rows) // 5000]
    texts = (as_text(row.cells[at]) for row in rows if at < len(row.cells))
    return [text for text in texts if text]


def is_number(value: object) -> bool:
    return bool(re.fullmatch(r"[-+]?\d+([.,]\d+)?([eE][-+]?\d+)?", str(value)))


def are_dates(values: list[str]) -> bool:
    return sum(bool(DATE.fullmatch(value)) for value in values) > len(values) / 2


def are_prose(values: list[str]) -> bool:
    worded = sum(bool(PROSE.search(value[:200])) for value in values)
    return worded > len(values) / 2 and not are_dates(values)


def are_few(values: list[str]) -> bool:
    """Whether the same values keep coming, as labels do."""
    return len(set(values)) <= len(values) / 2
