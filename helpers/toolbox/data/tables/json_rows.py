"""JSON and JSON Lines, in the layouts that programs and pandas write."""

from pathlib import Path
from typing import Any

from helpers._errors import CourseError
from helpers.toolbox.data.files import read_json
from helpers.toolbox.data.tables.table import Table, TableRow, choose_split, table_of


def json_table(text: str, path: Path, split: str | None) -> Table:
    records = read_json(text, path)
    if len(records) == 1:
        values, header = _unwrap(records[0][1], path, split)
        unit, numbered = "row", list(enumerate(values, 1))
    else:
        unit, header, numbered = "line", None, records

    if all(isinstance(value, list | None) for _, value in numbered):
        rows = [TableRow(number, value or []) for number, value in numbered]
    else:
        numbered = [(number, _flat(value)) for number, value in numbered]
        names: dict[str, str] = {}  # a row may spell a field's name in another case
        for number, value in numbered:
            if not isinstance(value, dict):
                raise CourseError(
                    f'{path}, {unit} {number}: expected an object such as {{"text": "...", '
                    f'"label": "..."}}, but found {ascii(value)[:40]}. Correct it there.'
                )
            for name in value:
                names.setdefault(name.strip().casefold(), name)
        header, rows = list(names.values()), []
        for number, value in numbered:
            fields = {name.strip().casefold(): cell for name, cell in value.items()}
            rows.append(TableRow(number, [fields.get(name) for name in names]))
    return table_of(str(path), unit, rows, header)


def _flat(row: Any) -> Any:
    """Label Studio keeps a task's fields under "data", and its labels deep in "annotations"."""
    match row:
        case {"data": dict(fields), "annotations": list(notes), **rest}:
            chosen = [
                choice
                for note in notes
                if isinstance(note, dict) and not note.get("was_cancelled")
                for result in note.get("result") or ()
                for choice in result.get("value", {}).get("choices", ())
            ]
            labels = {"label": list(dict.fromkeys(chosen))} if chosen else {}
            return {"id": rest.get("id"), "label": None} | fields | labels
        case str():  # a list of texts
            return {"text": row}
    return {} if row is None else row


def _unwrap(value: Any, path: Path, split: str | None) -> tuple[list[Any], list[str] | None]:
    """A file's one value as a list of rows, with their header if it is stored apart."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value], None
    if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):
        return value["data"], [str(name) for name in value["columns"]]
    if "annotations" in value and isinstance(value.get("data"), dict):  # Label Studio's one task
        return [value], None
    tables = [
        name
        for name, inside in value.items()
        if isinstance(inside, list) and inside and isinstance(inside[0], dict | list)
    ]
    if tables:  # {"data": [...]}, or a list for each split
        return value[choose_split(tables, split, str(path))], None
    kinds = {type(inside) for inside in value.values()}
    if kinds == {list}:  # a list for each column
        if len({len(column) for column in value.values()}) > 1:
            lengths = ", ".join(f"{name} has {len(column)}" for name, column in value.items())
            raise CourseError(f"{path}: the columns differ in length ({lengths}). Complete them.")
        return [list(cells) for cells in zip(*value.values(), strict=True)], list(value)
    if kinds == {dict}:  # {column: {row: cell}} or {row: {column: cell}}
        inner = list(dict.fromkeys(key for inside in value.values() for key in inside))
        if all(key.isdecimal() for key in inner):
            return [[column.get(key) for column in value.values()] for key in inner], list(value)
        return list(value.values()), None
    return [value], None
