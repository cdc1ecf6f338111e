"""Rows that are objects: JSON as programs and pandas write it, Parquet, and Arrow."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow.compute
import pyarrow.parquet

from helpers._errors import CourseError
from helpers.toolbox.data.files import check_size, read_json
from helpers.toolbox.data.tables.table import Table, TableRow, choose_split, table_of

NESTING = "data", "paragraphs", "qas"  # SQuAD's, from the outside in
MESSAGE_KEYS = {"role", "content", "from", "value", "name", "weight", "loss", "train"}
ROW_KEYS = "context", "context_text", "question", "instruction", "prompt", "text"


def json_table(text: str, path: Path, split: str | None, first_line: int = 1) -> Table:
    values = read_json(text, path, first_line)
    if len(values) == 1 and first_line == 1:
        return object_table(str(path), "row", enumerate(_unwrap(values[0][1], path, split), 1))
    return object_table(str(path), "line", values)


def object_table(source: str, unit: str, numbered: Iterable[tuple[int, Any]], **more: Any) -> Table:
    """A column for every field that some row has. Nested questions get a row each."""
    found = [(n, within, x) for n, value in numbered for within, x in _rows_in(_flat(value))]
    if all(isinstance(value, list) or not value for _, _, value in found):
        rows = [TableRow(number, value or []) for number, _, value in found]
        return table_of(source, unit, rows, **more)
    spellings: dict[str, str] = {}  # a row may spell a field's name in another case
    names: dict[str, str] = {}
    for number, within, value in found:
        if not isinstance(value, dict):
            raise CourseError(
                f"{source}, {unit} {number}{within}: expected an object such as "
                f'{{"text": "..."}}, but found {ascii(value)[:40]}. Correct it there.'
            )
        for name in value:
            if name not in spellings:
                spellings[name] = names.setdefault(name.strip().casefold(), name)
    header = list(names.values())
    is_nested = any(within for _, within, _ in found)
    rows = []
    for count, (number, within, value) in enumerate(found, 1):
        fields = {spellings[name]: cell for name, cell in value.items()}
        cells = [fields.get(name) for name in header]
        rows.append(TableRow(count if is_nested else number, cells, number, within))
    return table_of(source, unit, rows, header, **more)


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
        case list() if _are_messages(row):
            return {"messages": row}
        case [dict(), *_]:  # a line that holds several rows
            return {"data": row}
    return {} if row is None else row


def _rows_in(value: Any, levels: tuple[str, ...] = NESTING) -> Iterator[tuple[str, Any]]:
    """Each innermost object after the way to it, with the fields of those around it."""
    key = next((x for x in levels if isinstance(value, dict) and _are_objects(value.get(x))), None)
    if key is None:
        yield "", value
        return
    around = {name: x for name, x in value.items() if name not in (key, "id") and key != "data"}
    untitled = ""
    for index, item in enumerate(value[key]):
        for within, row in _rows_in(item, levels[levels.index(key) + 1 :]):
            if key == "paragraphs":  # an article without a title still stays together
                untitled = untitled or str(row.get("context") or row.get("context_text") or "")[:40]
                row = row | {"title": around.get("title") or row.get("title") or untitled}
            yield f", {key}[{index}]{within}", around | row


def _are_objects(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(x, dict) for x in value)


def _are_lists(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(x, list) for x in value)


def _are_messages(value: Any) -> bool:
    keys = value[0].keys() if _are_objects(value) else set()
    return bool(keys & {"role", "from"}) and keys <= MESSAGE_KEYS


def _unwrap(value: Any, path: Path, split: str | None) -> list[Any]:
    """A file's one value as a list of rows."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) and not _are_messages(value) else [value]
    if isinstance(value.get("columns"), list) and _are_lists(value.get("data")):
        names = [str(name) for name in value["columns"]]
        return [dict(zip(names, row, strict=False)) for row in value["data"]]
    lists = {name: inside for name, inside in value.items() if isinstance(inside, list)}
    if (
        any(isinstance(value.get(name), str) for name in ROW_KEYS)
        or lists.keys() & {"paragraphs", "qas", "messages", "conversations"}
        or any(map(_are_messages, lists.values()))
        or ("annotations" in lists and isinstance(value.get("data"), dict))
    ) and not any(_are_lists(lists.get(name)) for name in ("messages", "conversations")):
        return [value]  # it is one row
    tables = [name for name, x in lists.items() if x and isinstance(x[0], dict | list)]
    are_columns = len(lists) == len(value) and len(tables) < len(lists)
    if tables and not (are_columns and len(set(map(len, lists.values()))) == 1):
        return value[choose_split(tables, split, str(path))]  # {"data": [...]}, or splits
    if value and are_columns:
        if len(set(map(len, lists.values()))) > 1:
            lengths = ", ".join(f"{name} has {len(column)}" for name, column in value.items())
            raise CourseError(f"{path}: the columns differ in length ({lengths}). Complete them.")
        return [dict(zip(value, x, strict=True)) for x in zip(*value.values(), strict=True)]
    if {type(inside) for inside in value.values()} == {dict}:
        inner = list(dict.fromkeys(key for inside in value.values() for key in inside))
        if all(key.isdecimal() for key in inner):  # {column: {row: cell}}
            return [{name: column.get(key) for name, column in value.items()} for key in inner]
        return list(value.values())  # {row: {column: cell}}
    return [value]


# Parquet files, and the Arrow files in which the `datasets` library keeps a data set.

BATCH_ROWS = 200


def arrow_tables(path: Path, in_pieces: bool) -> Iterator[Table]:
    """One table, or with `in_pieces` one for every few rows."""
    batches: list[Any] = []
    size = 0
    first_row = 1
    for batch in _batches(path, in_pieces):
        size += sum(map(_unpacked_bytes, batch.columns))
        check_size(path, size)
        batches.append(batch)
        if in_pieces:
            yield _table(path, [batches.pop()], first_row)
            first_row += len(batch)
            size = 0
    if not in_pieces:
        yield _table(path, batches, first_row)


def _batches(path: Path, in_pieces: bool) -> Iterator[Any]:
    try:
        with path.open("rb") as file:
            is_arrow = path.suffix == ".arrow"
            yield from pyarrow.ipc.open_stream(file) if is_arrow else _parquet(file, in_pieces)
    except (pyarrow.ArrowException, OSError):
        kind = "Arrow" if path.suffix == ".arrow" else "Parquet"
        raise CourseError(f"{path} is not a whole {kind} file. Download it again.") from None


def _parquet(file: BinaryIO, in_pieces: bool) -> Iterator[Any]:
    metadata = pyarrow.parquet.read_metadata(file)
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = [group.column(at) for group in groups for at in range(group.num_columns)]
    if not in_pieces:
        size = sum(chunk.total_uncompressed_size for chunk in chunks)
        check_size(file.name, size, sum(chunk.num_values for chunk in chunks))
    # A text that is stored once may stand in every row. It stays so until it has been measured.
    shared = {chunk.path_in_schema for chunk in chunks if chunk.has_dictionary_page}
    options = {"read_dictionary": sorted(shared), "buffer_size": 2**19, "pre_buffer": False}
    reader = pyarrow.parquet.ParquetFile(file, **options)
    for group in range(metadata.num_row_groups):  # each has a dictionary of its own
        yield from reader.iter_batches(BATCH_ROWS if in_pieces else 2**16, [group])


def _unpacked_bytes(array: Any) -> int:
    kind = array.type
    if pyarrow.types.is_dictionary(kind) and kind.value_type in (
        "string",
        "large_string",
        "binary",
    ):
        lengths = pyarrow.compute.binary_length(array.dictionary).take(array.indices)
        return pyarrow.compute.sum(lengths).as_py() or 0
    if pyarrow.types.is_struct(kind):
        return sum(map(_unpacked_bytes, array.flatten()))
    if pyarrow.types.is_list(kind) or pyarrow.types.is_large_list(kind):
        return _unpacked_bytes(array.flatten())
    return array.nbytes


def _table(path: Path, batches: list[Any], first_row: int) -> Table:
    notes = batches[0].schema.metadata if batches else None
    info = json.loads((notes or {}).get(b"huggingface", "{}")).get("info", {})
    kinds = info.get("features", {}).items()  # the Hub keeps the classes' names here
    classes = {name: x["names"] for name, x in kinds if isinstance(x, dict) and "names" in x}
    rows = (row for batch in batches for row in batch.to_pylist())
    return object_table(str(path), "row", enumerate(rows, first_row), classes=classes)
