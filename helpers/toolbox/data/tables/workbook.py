"""Excel's .xlsx files, with each cell as the sheet shows it."""

import re
import warnings
import zipfile
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from itertools import pairwise
from pathlib import Path
from typing import Any

from helpers._errors import CourseError
from helpers.toolbox.data.files import MAX_SHEET_ROWS, EmptyFileError, check_size
from helpers.toolbox.data.tables.table import Shown, Table, TableRow, choose_split, filled, table_of
from helpers.toolbox.notices import waiting

NEAR_COLUMNS = 100  # beyond these, empty columns are closed up: one stray cell would make 16,384
SHORT_DATES = {14: "", 22: " h:mm"}  # formats that Excel leaves to the machine's language
EAST_ASIAN = dict.fromkeys([*range(27, 37), *range(50, 59)], "[East Asian date]")
EAST_ASIAN[31] = 'yyyy"年"m"月"d"日"'  # the one that is the same in Taiwan, China and Japan


def workbook_tables(path: Path, split: str | None, all_sheets: bool) -> list[Table]:
    import openpyxl  # here, so that lessons which read no workbook start sooner

    try:
        with zipfile.ZipFile(path) as archive:
            check_size(path, sum(part.file_size for part in archive.infolist()))
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # about styles
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheets = {sheet.title: _rows_of(sheet, path) for sheet in book.worksheets}
    except CourseError:
        raise
    except Exception as error:  # openpyxl lets the errors of zip and XML parsers through
        raise CourseError(
            f"{path} is not a whole Excel workbook ({error}). Save it again as .xlsx or CSV."
        ) from None
    # A cover sheet, or one of notes, has no two rows of two cells.
    names = [name for name, rows in sheets.items() if sum(filled(row) > 1 for row in rows) > 1]
    names = names or [name for name, rows in sheets.items() if rows]
    if not names:
        raise EmptyFileError(f"{path} is empty. Give a file with some rows in it.")
    names = list(sheets) if all_sheets and not split else [choose_split(names, split, str(path))]
    hint = " Merged cells and errors count as empty, as do formulas until Excel has saved the file."
    of_all = {"on_blanks": hint, "is_sheet": True}
    return [table_of(f"{path}, sheet {x}", "row", sheets[x], sheet=x, **of_all) for x in names]


def _rows_of(sheet: Any, path: Path) -> list[TableRow]:
    sheet.reset_dimensions()  # some programs misstate them
    found: dict[int, dict[int, Any]] = {}  # by row, and then by column
    visited = 0
    every = waiting(sheet.iter_rows(), f"Reading {path.name}", bar_format="{desc}: {n:,} rows")
    for number, row in enumerate(every, 1):
        if number > MAX_SHEET_ROWS:
            raise CourseError(f"{path} goes past row {MAX_SHEET_ROWS:,}, which is Excel's last.")
        if row:
            visited += len(row)
            check_size(path, 0, visited)
            cells = {at: cell for at, cell in enumerate(row) if cell.value is not None}
            found[number] = {at: _text_of(cell, row) for at, cell in cells.items()}
    used = {at for cells in found.values() for at in cells}
    columns = [at for at in range(max(used, default=-1) + 1) if at < NEAR_COLUMNS or at in used]
    last = max((number for number, cells in found.items() if cells), default=0)
    check_size(path, 0, len(found) * len(columns))
    return [
        TableRow(n, [found[n].get(at) for at in columns] if found.get(n) else [])
        for n in range(1, last + 1)
    ]


def _text_of(cell: Any, row: tuple[Any, ...]) -> str:
    from openpyxl.utils.datetime import from_excel
    from openpyxl.utils.escape import unescape

    value = cell.value
    code = cell.number_format
    number = cell.style_array.numFmtId
    if cell.data_type == "e":
        text: str | None = ""
    elif isinstance(value, str):  # Excel stores a carriage return as _x000D_
        return unescape(value).replace("\r\n", "\n")
    elif isinstance(value, bool):
        text = str(value).upper()
    else:
        if number in SHORT_DATES:
            is_asian = any(re.search("[\u3040-\u9fff]", str(x.value)) for x in row)
            code = ("yyyy/m/d" if is_asian else "m/d/yyyy") + SHORT_DATES[number]
        elif number in EAST_ASIAN and code == "General":  # which openpyxl does not know
            code = EAST_ASIAN[number]
            value = from_excel(value, cell.parent.parent.epoch)
        text = shown(value, code)
    result = Shown(value if text is None else text)
    result.value = value
    result.code = code
    result.is_exact = text is not None
    return result


# A number or a date as a spreadsheet shows it, by its format code (ECMA-376, section 18.8.31).
#
# `openpyxl` gives only the value and the code. What is not followed here gives None: fractions,
# conditions, other calendars and other numerals.

TOKEN = re.compile(
    r'"[^"]*"|[\\_*].|\[[^]]*\]|AM/PM|上午/下午|General|E[+-]0+|([ymdhs])\1*|.', re.I
)
COLOUR = re.compile(r"\[(black|blue|cyan|green|magenta|red|white|yellow|color ?\d+)\]", re.I)
DIGITS = "0", "#", "?"
DATE_PARTS = {"yy": "%y", "yyyy": "%Y", "mm": "%m", "mmm": "%b", "mmmm": "%B", "dd": "%d"}
DATE_PARTS |= {"ddd": "%a", "dddd": "%A", "ss": "%S", "nn": "%M", "am/pm": "%p"}  # n: minutes


def shown(value: Any, code: str) -> str | None:
    sections: list[list[str]] = [[]]  # for positive numbers, negative ones and zero
    for match in TOKEN.finditer(COLOUR.sub("", code)):
        if match[0] == ";":
            sections.append([])
        else:
            sections[-1].append(match[0])
    if isinstance(value, date | time | timedelta):
        parts = _date(value, sections[0])
    else:
        at = 1 if value < 0 else 2 if value == 0 else 0
        has_own = at < len(sections) and "@" not in sections[at]
        sign = "-" if value < 0 and not has_own else ""
        parts = [sign, *_number(abs(value), sections[at if has_own else 0])]
    return None if None in parts else "".join(map(str, parts)).strip()


def _literal(token: str) -> str | None:
    if token[0] in '"\\':
        return token[1:].removesuffix('"' * (token[0] == '"'))
    if token[0] in "_*":  # which pad the cell
        return ""
    currency = re.fullmatch(r"\[\$([^-]*)(-[0-9A-F]{1,4}|-[a-z]+-\w+)?\]", token, re.I)
    if currency:
        return currency[1]
    return None if re.match(r"[A-Za-z\[]", token) else token


def _number(value: float, tokens: list[str]) -> list[str | None]:
    places = [at for at, token in enumerate(tokens) if token in DIGITS]
    plain = str(value) if isinstance(value, int) else f"{value:.15g}"
    parts = [plain if x.lower() in ("general", "@") else _literal(x) for x in tokens]
    if not places:
        return parts
    if "/" in tokens[places[0] : places[-1] + 2] and "?" in tokens:
        return [None]
    point = tokens.index(".") if "." in tokens else len(tokens)
    before = [at for at in places if at < point]
    after = [at for at in places if at > point]
    number = Decimal(plain).scaleb(2 * tokens.count("%"))
    for at, token in enumerate(tokens):
        if token == ",":  # between digits it groups them, and after the last it means thousands
            parts[at] = ""
            number = number.scaleb(-3 * (at > places[-1]))
        elif re.fullmatch(r"E[+-]0+", token, re.I) and len(before) == 1:
            digits, _, power = f"{float(number):.{len(after)}E}".partition("E")
            number = Decimal(digits)
            parts[at] = f"E{int(power):{token[1]}0{len(token) - 1}}"
    number = number.quantize(Decimal(1).scaleb(-len(after)), ROUND_HALF_UP, Context(prec=400))
    whole, _, fraction = f"{number:f}".partition(".")

    whole = whole.lstrip("0").zfill(sum(tokens[at] == "0" for at in before))
    if before and "," in tokens[before[0] : before[-1]]:
        whole = re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", whole)
    for at in reversed(before[1:]):  # from the right, around any marks as in 000-0000
        parts[at] = whole[-1:]
        whole = whole[:-1]
    parts[before[0] if before else point] = whole if before else f"{whole}."
    fraction = fraction.rstrip("0").ljust(sum(tokens[at] == "0" for at in after), "0")
    for index, at in enumerate(after):
        parts[at] = fraction[index : index + 1]
    return parts


def _date(value: date | time | timedelta, tokens: list[str]) -> list[str | None]:
    start = datetime(1899, 12, 30)  # a sheet's day 0
    if isinstance(value, timedelta):
        moment = start + value
    elif isinstance(value, time):
        moment = datetime.combine(start, value)
    else:
        moment = datetime.fromisoformat(value.isoformat())
    moment += timedelta(seconds=0.5)  # seconds are rounded
    names = [token.lower() for token in tokens]
    letters = [at for at, name in enumerate(names) if re.fullmatch(r"\[?[ymdhs]+\]?", name)]
    for first, second in pairwise(letters):  # m beside h or s is minutes
        if "h" in names[first]:
            names[second] = names[second].replace("m", "n")
        if "s" in names[second]:
            names[first] = names[first].replace("m", "n")
    hour = (moment.hour - 1) % 12 + 1 if {"am/pm", "上午/下午"} & set(names) else moment.hour
    parts: dict[str, object] = {name: moment.strftime(x) for name, x in DATE_PARTS.items()}
    parts |= {"m": moment.month, "d": moment.day, "n": moment.minute, "s": moment.second}
    parts |= {"h": hour, "hh": f"{hour:02}", "[h]": (moment - start) // timedelta(hours=1)}
    parts["上午/下午"] = "上午" if moment.hour < 12 else "下午"
    parts["@"] = ""
    return [
        str(parts[name]) if name in parts else None if name == "0" else _literal(token)
        for name, token in zip(names, tokens, strict=True)
    ]
