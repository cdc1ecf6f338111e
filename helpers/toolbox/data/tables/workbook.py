"""Excel's .xlsx files."""

import warnings
import zipfile
from pathlib import Path
from typing import Any

from helpers._errors import CourseError
from helpers.toolbox.data.files import check_size
from helpers.toolbox.data.tables.table import Table, TableRow, choose_split, filled, table_of
from helpers.toolbox.notices import waiting


def workbook_table(path: Path, split: str | None) -> Table:
    try:
        with zipfile.ZipFile(path) as archive:
            check_size(path, sum(part.file_size for part in archive.infolist()))
        sheets = _read_sheets(path)
    except CourseError:
        raise
    except Exception as error:  # openpyxl lets the errors of zip and XML parsers through
        raise CourseError(
            f"{path} is not a whole Excel workbook ({error}). Save it again as .xlsx or CSV. If it "
            "is a zip archive, unpack it."
        ) from None
    # A cover sheet, or one of notes, has no two rows of two cells.
    names = [name for name, rows in sheets.items() if sum(filled(row) > 1 for row in rows) > 1]
    if not (names := names or [name for name, rows in sheets.items() if rows]):
        raise CourseError(f"{path} is empty. Give a file with some rows in it.")
    name = choose_split(names, split, str(path))
    hint = " Merged cells count as empty, and so do formulas until Excel has saved the file."
    return table_of(f"{path}, sheet {name}", "row", sheets[name], on_blanks=hint)


def _read_sheets(path: Path) -> dict[str, list[TableRow]]:
    import openpyxl  # here, so that lessons which read no workbook start sooner
    from openpyxl.utils.escape import unescape

    def plain(cell: Any) -> Any:  # Excel stores a carriage return as _x000D_
        return unescape(cell).replace("\r\n", "\n") if isinstance(cell, str) else cell

    sheets = {}
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # those about styles
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # some programs misstate them
            cells = enumerate(sheet.iter_rows(values_only=True), 1)
            cells = waiting(cells, f"Reading {path.name}", bar_format="{desc}: {n:,} rows")
            rows = [TableRow(number, [plain(cell) for cell in row]) for number, row in cells]
            while rows and not filled(rows[-1]):  # formatted, but never used
                rows.pop()
            sheets[sheet.title] = rows
    return sheets
