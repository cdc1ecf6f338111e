"""From the cells of a label column to class numbers and names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from helpers._errors import CourseError
from helpers.toolbox.data.tables.columns import is_number
from helpers.toolbox.data.tables.table import Table, TableRow, as_text
from helpers.toolbox.notices import first_few, notice

MAX_CLASSES = 1000
NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")
NO_VALUE = {"na", "n/a", "nan", "inf", "null", "none", "-", "?"}  # if the others are numbers
EXCEL_ERRORS = {"#N/A", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"}


def number_labels(
    columns: Sequence[tuple[Table, int]], known: Sequence[object] | None
) -> tuple[list[int], list[str]]:
    """Each row's class, and the names of the classes: the `known` ones, or else those found.

    `columns` has each file's table, and the place of its labels.
    """
    first, stored = columns[0][0], stored_classes(*columns[0])
    rows = [(table, row) for table, _ in columns for row in table.rows]
    spelled = [name for table, at in columns for name in spelled_labels(table, at)]
    counts = Counter(spelled)
    words = {name for name in counts if name and not NUMBER.fullmatch(name)} - EXCEL_ERRORS
    only_numbers = len(words) < len(counts) and {word.casefold() for word in words} <= NO_VALUE
    blanks = {"", *EXCEL_ERRORS, *(words if only_numbers else ())}
    if blank := [row for row, name in zip(rows, spelled, strict=True) if name in blanks]:
        table, row = blank[0]
        others = f" That is so of {len(blank):,} in all." if blank[1:] else ""
        raise CourseError(
            f"{table.place(row)} has no label.{others} Fill it in, or remove the {table.unit}."
            + table.on_blanks
        )

    names = [str(name) for name in known] if known else stored or _find_names(counts, first)
    numbered = class_numbers(spelled, names)
    if -1 in numbered:
        (table, row), name = rows[numbered.index(-1)], spelled[numbered.index(-1)]
        raise CourseError(
            f"{table.place(row)}: the label {name[:40]!r} is not among the known ones "
            f"({first_few(names)}). Correct it, or remove the {table.unit}."
        )
    if not known and not stored:
        _mention_odd_classes(rows, numbered, names)
    return numbered, names


def stored_classes(table: Table, at: int) -> list[str] | None:
    return table.classes.get((table.header or [])[at])


def spelled_labels(table: Table, at: int) -> list[str]:
    stored = stored_classes(table, at)
    return [_spell(table, row, row.cells[at], stored) for row in table.rows]


def class_numbers(spelled: Sequence[str], names: Sequence[str]) -> list[int]:
    """-1 for a label that is not among the `names`."""
    numbers = {_folded(_tidy(name)): number for number, name in enumerate(names)}
    numbers |= {name: number for number, name in enumerate(names)}  # the exact spelling wins
    classes = {name: numbers.get(name, numbers.get(_folded(name), -1)) for name in set(spelled)}
    return [classes[name] for name in spelled]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def _mention_odd_classes(
    rows: list[tuple[Table, TableRow]], numbered: list[int], names: list[str]
) -> None:
    sizes, source = Counter(numbered), rows[0][0].source
    are_fractions = any("." in name or "," in name for name in names)
    if (
        all(map(is_number, names))
        and len(names) > 10
        and (are_fractions or len(names) > len(rows) / 5)
    ):
        notice(
            f"{source}: the {len(names):,} different labels look like measurements. Each becomes a "
            f"class, so {names[0]} is as far from {names[1]} as from {names[-1]}. Round them to a "
            "few classes first, such as whole stars, or low and high."
        )
        return
    # A class of one row is likely to be a typing error, a second header or a line of totals.
    strays = [
        f"{names[n][:40]!r} ({table.place(row).removeprefix(f'{source}, ')})"
        for (table, row), n in zip(rows, numbered, strict=True)
        if sizes[n] == 1
    ]
    if strays and (max(sizes.values()) > 2 or len(strays) > 3):
        notice(f"{source}: check the labels that occur only once: {first_few(strays)}.")


def _spell(table: Table, row: TableRow, cell: object, stored: list[str] | None) -> str:
    if isinstance(cell, list) and len(cell) < 2:  # as doccano exports it
        cell = cell[0] if cell else None
    if isinstance(cell, list | dict):
        raise CourseError(
            f"{table.place(row)}: the label is a list or an object, {cell!r:.60}. Give one label."
        )
    if not stored or cell is None:
        return _tidy(as_text(cell))
    if isinstance(cell, int) and 0 <= cell < len(stored):
        return stored[cell]
    raise CourseError(
        f"{table.place(row)} has no label: it holds {cell}. Test splits often keep their labels "
        "secret in this way, so use the split called validation."
    )


@lru_cache(maxsize=MAX_CLASSES)
def _tidy(name: str) -> str:
    """One spelling for 1, 1.0, a Chinese keyboard's １, and fastText's __label__1."""
    name = " ".join(unicodedata.normalize("NFC", name).removeprefix("__label__").split())
    plain = unicodedata.normalize("NFKC", name)
    if re.fullmatch(r"-?\d(\.\d+[eE][-+]?|[eE][-+])\d\d?", plain):  # as NumPy and Excel save it
        return as_text(float(plain))
    whole = re.fullmatch(r"([-+]?\d+)(\.0+|,00?)?", plain)
    return whole[1] if whole else name


def _find_names(counts: Counter[str], table: Table) -> list[str]:
    """In the order of their values or of the alphabet, so that the rows' order does not matter."""
    spellings: dict[str, list[str]] = {}
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        spellings.setdefault(_folded(name), []).append(name)
    if len(spellings) > MAX_CLASSES:
        raise CourseError(
            f"{table.source} has {len(spellings):,} different labels, and the limit is "
            f"{MAX_CLASSES:,}. If that is the wrong column, choose one with label= or --label."
        )
    if merged := [" = ".join(same) for same in spellings.values() if len(same) > 1]:
        notice(f"{table.source}: labels that differ in case or width are one: {first_few(merged)}.")
    names = [same[0] for same in spellings.values()]
    return sorted(names, key=float if all(map(NUMBER.fullmatch, names)) else str.casefold)
