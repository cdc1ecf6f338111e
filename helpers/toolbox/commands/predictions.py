"""The command that runs a classifier over a table, and writes it again with the predictions."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from helpers._errors import CourseError
from helpers.toolbox.commands.using import load_both
from helpers.toolbox.data.labelled import class_numbers, spelled_labels, text_columns, texts_of
from helpers.toolbox.data.records import reading_of, tables_in
from helpers.toolbox.data.sources import data_files, within_limit
from helpers.toolbox.data.tables.header import UnclearHeaderError, with_header
from helpers.toolbox.data.tables.table import (
    SURE_LABELS,
    Column,
    Table,
    find_texts,
    look_up,
    name_key,
    say_columns,
)
from helpers.toolbox.data.tables.write import check_new_table, joined, write_table
from helpers.toolbox.notices import first_few, notice
from helpers.toolbox.text.labels import (
    ONE_LABEL,
    SEVERAL_LABELS,
    classify,
    confusion_text,
    mention_missed_classes,
    output_kind,
    score_labels,
)


def label_file(
    folder: str, data: str, out: str, text: list[str] | None, label: str | None, **options: Any
) -> None:
    """Every row and column is kept. If some rows have labels, their scores are printed."""
    path = check_new_table(Path(out).expanduser())
    chosen = text_columns(text)
    reading = reading_of(options)
    files = within_limit(data_files(data, reading, to_score=True))
    tables = (table for file in files for table in tables_in(file, reading, one_column=True))
    table = joined([_with_any_header(table, chosen, label) for table in tables])
    model, tokenizer = load_both(folder)
    if not hasattr(model, "labels"):
        raise CourseError(f"{folder} is not a classifier. Make one with train-classifier.")
    columns = [look_up(table, column) for column in chosen]
    has_classes = output_kind(model) == ONE_LABEL
    if label and not has_classes:
        raise CourseError(f"{folder} chooses no one class, so it cannot be scored. Drop --label.")
    at = look_up(table, label) if label else _find_labels(table, columns, model.labels)
    columns = columns or find_texts(table, at)
    say_columns(table, {"text": columns} | ({} if at is None else {"label": [at]}), reading, set())
    texts = [texts_of(table, column) for column in columns]

    places = [place for place, cells in enumerate(zip(*texts, strict=True)) if any(cells)]
    some = [[column[place] for place in places] for column in texts]
    names, cells = _new_columns(model, tokenizer, some)
    added = {table.rows[place].number: row for place, row in zip(places, cells, strict=True)}
    write_table(table, names, added, path)
    empty = len(table.rows) - len(places)
    if empty:
        notice(f"{empty:,} row(s) have no text. They are kept, with no prediction.")
    if at is not None and has_classes:
        spelled = spelled_labels(table, at)
        _print_scores([spelled[place] for place in places], [x[0] for x in cells], model.labels)
    print(f"{len(places):,} text(s) are labelled, in {path}")


def _new_columns(
    model: Any, tokenizer: Any, texts: list[list[str]]
) -> tuple[list[str], list[list[Any]]]:
    """Their names, and each row's cells."""
    if len(model.labels) == 1:
        return ["score"], [[round(x, 4)] for x in classify(model, tokenizer, *texts)]
    chances = classify(model, tokenizer, *texts, probabilities=True)
    if output_kind(model) == SEVERAL_LABELS:
        return model.labels, [[round(x, 4) for x in row.values()] for row in chances]
    cells = [[max(row, key=row.get), round(max(row.values()), 4)] for row in chances]
    return ["prediction", "confidence"], cells


def _with_any_header(table: Table, text: list[Column], label: str | None) -> Table:
    """With no labels to go by, the way in which the text is named says whether there is one."""
    is_lines = table.separator == "\0" and table.source.lower().endswith(".txt")
    try:
        decider = label or (text[0] if text else 1 if is_lines else None)
        return with_header(table, text, decider, report=lambda _: None)  # blank rows are kept
    except UnclearHeaderError:
        raise CourseError(
            f"{table.place(table.rows[0])} could be a header or data. If it is a header, give the "
            "text's column by name, as in --text review. If it is data, by number: --text 1."
        ) from None


def _find_labels(table: Table, texts: list[int], names: list[str]) -> int | None:
    """The column that is called a label, or else the only one that holds all the model's names."""
    header = table.header or []
    named = []
    fitting = []
    if len(header) < 2:
        return None
    for at in sorted(set(range(len(header))) - set(texts)):
        with suppress(CourseError):  # as for lists, or the hidden labels of a test split
            found = sorted(set(spelled_labels(table, at)) - {""})
            if found and name_key(header[at]) in SURE_LABELS:
                named.append(at)
            is_earlier = name_key(header[at]).startswith("prediction")
            is_known = found[1:] and -1 not in class_numbers(found, names)
            if is_known and not is_earlier:
                fitting.append(at)
    if named or len(fitting) != 1:
        return next(iter([at for at in named if at in fitting] or named), None)
    name = header[fitting[0]] or fitting[0] + 1
    notice(f"Column {name!r} is taken as the true labels. To choose another, use --label.")
    return fitting[0]


def _print_scores(true: list[str], said: list[str], names: list[str]) -> None:
    numbers = class_numbers(true, names)
    strangers = [name for name, number in zip(true, numbers, strict=True) if number < 0]
    if strangers:
        kinds = first_few([repr(name[:20]) if name else "blank" for name in sorted(set(strangers))])
        notice(
            f"{len(strangers):,} row(s) have no label of the model's, and are not scored: {kinds}."
        )
    pairs = [(n, names.index(name)) for n, name in zip(numbers, said, strict=True) if n >= 0]
    if pairs:
        scores = score_labels([n for n, _ in pairs], [n for _, n in pairs], names)
        usual = scores.confusion.sum(axis=1).max() / len(pairs)
        print(f"Against the file's labels: {scores}")
        print(f"Always the commonest label: accuracy {usual:.1%}\n\n{confusion_text(scores)}\n")
        mention_missed_classes(scores)
