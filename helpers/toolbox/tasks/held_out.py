"""Keeping the data that a run is scored on apart from the data that it trains on."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from helpers._errors import CourseError
from helpers.toolbox.data.corpus import TrainingText
from helpers.toolbox.data.examples import split_by_label
from helpers.toolbox.data.files import checked_texts
from helpers.toolbox.data.paragraphs import Paragraph, count_questions, split_by_article
from helpers.toolbox.data.preferences import EncodedPreference
from helpers.toolbox.data.readers import QUESTIONS, TEXTS, paragraphs_of
from helpers.toolbox.data.records import Source, reading_of
from helpers.toolbox.data.sources import Paths, data_files, listed
from helpers.toolbox.data.templates import EncodedChat
from helpers.toolbox.folders import PathLike
from helpers.toolbox.hub.card import our_cards_in
from helpers.toolbox.hub.find import short_name
from helpers.toolbox.notices import first_few, notice
from helpers.toolbox.tasks.task import TrainingOptions

if TYPE_CHECKING:
    from datasets import Dataset

Row = TypeVar("Row")
Talk = TypeVar("Talk", EncodedChat, EncodedPreference)
Texts = tuple[str, ...]  # an example's text, or its pair
Paragraphs = list[Paragraph]


def find_sources(
    options: TrainingOptions, out: Path, suffixes: Sequence[str]
) -> tuple[Source, Source | None]:
    """The files to train on; and those of `--eval-data`, or else of `--eval-split`, or none."""
    reading = reading_of(vars(options))
    files = data_files(options.data, reading, suffixes=suffixes, out=out)
    name = _name_of(options.data, options.subset, options.split)
    training = Source(name, _not_scored(files, options), reading)
    if not options.has_eval_data:
        return training, None

    reading = reading._replace(split=options.eval_split)
    if options.eval_data:
        files = data_files(options.eval_data, reading, suffixes=suffixes, to_score=True)
    else:
        files = data_files(options.data, reading, suffixes=suffixes, out=out)
    name = _name_of(options.eval_data or options.data, options.eval_split)
    return training, Source(name, files, reading._replace(subset=None))


def _name_of(data: Paths, *parts: str | None) -> str:
    first, *others = map(short_name, listed(data))
    name = f"{first} and {len(others):,} more" if others else first
    return " ".join([name, *filter(None, parts)])


def _not_scored(files: list[Path], options: TrainingOptions) -> list[Path]:
    given = [Path(path).expanduser().resolve() for path in options.eval_data or ()]
    takes_a_part = options.split or options.eval_split

    def is_scored(file: Path) -> bool:
        if file.suffix == ".arrow":  # of a data set, whose splits may share a folder
            return False
        if takes_a_part and file.resolve() in given:  # as when a workbook has a sheet for each
            return file not in {Path(path).expanduser() for path in options.data}
        return any(file.resolve().is_relative_to(path) for path in given)

    scored = [file for file in files if is_scored(file)]
    if scored == files:
        raise CourseError(
            "Every file of --data is in --eval-data too, so nothing is left to train on. Without "
            "--eval-data, a tenth is held out."
        )
    if scored:
        notice(f"Scored on, and so not trained on: {first_few([file.name for file in scored])}.")
    return [file for file in files if file not in scored]


def unseen(trained: Sequence[object], scored: Sequence[object], things: str) -> list[int]:
    """The places in `scored` of what is not in `trained`. The others would flatter the score."""
    seen = set(trained)
    places = [place for place, thing in enumerate(scored) if thing not in seen]
    if not places:
        raise CourseError(
            f"All the {things} to score on are trained on too. Give others, or none: then a tenth "
            "is held out."
        )
    if len(places) < len(scored):
        shared = len(scored) - len(places)
        notice(f"{shared:,} of the {things} to score on are trained on too, and are not scored.")
    return places


def hold_out(
    rows: Sequence[Row], given: Sequence[Row] | None = None, *, key: Callable[[Row], str]
) -> tuple[list[Row], list[Row]]:
    """Rows to train on, and others to score on. No text that `key` gives is on both sides.

    Those to score on are the `given` ones. With none given, they are a tenth of the rows, chosen
    by a hash of that text, so that neither a seed nor the order of the file changes the split.

    >>> helpers.hold_out(["a", "b"], ["b", "c"], key=str)
    (['a', 'b'], ['c'])
    """
    if given is not None:
        places = unseen([key(row) for row in rows], [key(row) for row in given], "rows")
        return list(rows), [given[place] for place in places]
    hashes = {key(row): hashlib.sha256(key(row).encode()).digest() for row in rows}
    if len(hashes) < 2:
        raise CourseError(
            "There are no two different rows, so none can be held out for scoring. Add others, or "
            "give --eval-data."
        )
    drawn = set(sorted(hashes, key=hashes.__getitem__)[: max(len(hashes) // 10, 1)])
    held_out = sorted((row for row in rows if key(row) in drawn), key=lambda row: hashes[key(row)])
    return [row for row in rows if key(row) not in drawn], held_out


def split_chats(
    chats: list[Talk], given: list[Talk] | None, data_name: str, things: str
) -> tuple[list[Talk], list[Talk]]:
    """No first prompt is on both sides; or, of the `given` ones, no series of prompts."""
    if given is not None:
        seen = [chat.prompts[: end + 1] for chat in chats for end in range(len(chat.prompts))]
        places = unseen(seen, [chat.prompts for chat in given], things)
        return chats, [given[place] for place in places]
    if len({chat.opening for chat in chats}) < 2:
        raise CourseError(
            f"All {things} in {data_name} begin alike, so none can be held out for scoring. "
            "Add others, or give --eval-data."
        )
    return hold_out(chats, key=lambda chat: chat.opening)


def split_text(text: TrainingText, evaluation: Source | None) -> tuple[Paragraphs, Paragraphs]:
    if not evaluation:
        return split_by_article(text.paragraphs)
    given = paragraphs_of(evaluation.records(TEXTS), evaluation.reading.blanks)
    scored = [paragraph.context for paragraph in given]
    if not text.large:
        places = unseen([paragraph.context for paragraph in text.paragraphs], scored, "texts")
        return text.paragraphs, [given[place] for place in places]
    # All of a large text is never at hand. So there, what is scored is left out of the training.
    left_out = set(scored)
    sample = [paragraph for paragraph in text.paragraphs if paragraph.context not in left_out]
    if not sample:
        raise CourseError("All the texts to score on are trained on too. Give others, or none.")
    return sample, given


def split_questions(
    paragraphs: Paragraphs, evaluation: Source | None, data_name: str
) -> tuple[Paragraphs, Paragraphs]:
    if evaluation:
        records = evaluation.records(QUESTIONS)
        given = paragraphs_of(records, evaluation.reading.blanks, may_only_ask=True)
        if not any(question.answers for p in given for question in p.questions):
            raise CourseError("The evaluation data has no answers to score against. Leave it out.")
        return paragraphs, _not_asked(paragraphs, given)
    if len({paragraph.context for paragraph in paragraphs}) > 1:
        trained, held_out = split_by_article(paragraphs)
        if count_questions(trained) and set(_asked(held_out)) - set(_asked(trained)):
            return trained, _not_asked(trained, held_out)
    raise CourseError(
        f"{data_name} has too few paragraphs with questions to hold some out for scoring. Add "
        "some, or give --eval-data."
    )


def _not_asked(trained: Paragraphs, held_out: Paragraphs) -> Paragraphs:
    """`held_out`, without the questions that training asks about the same paragraph."""
    scored = _asked(held_out)
    new = {scored[place] for place in unseen(_asked(trained), scored, "questions")}
    return [
        replace(p, questions=tuple(q for q in p.questions if (p.context, q.text) in new))
        for p in held_out
    ]


def _asked(paragraphs: Paragraphs) -> list[tuple[str, str]]:
    return [(p.context, q.text) for p in paragraphs for q in p.questions]


def split_examples(
    data: "Dataset", given: "Dataset | None", seed: int | None, data_name: str
) -> tuple["Dataset", "Dataset", str]:
    """Examples to train on, others to score on, and for the card, how those were chosen."""
    checked_texts(data[:]["text"])  # now, while its rows have the numbers that the user knows
    if len(set(data[:]["label"])) < 2:
        raise CourseError(
            f"{data_name}: every row has the same label. A classifier needs two or more. If that "
            "is the wrong column, choose one with label= or --label."
        )
    if given is None and seed is not None:
        return *split_by_label(data, 0.1, seed), f"a tenth of each class, drawn with seed {seed}"
    if given is None:
        return *split_by_hash(data), "about a tenth of each class, by a hash of the text"
    if given.column_names != data.column_names:
        raise CourseError("Either both the data and the evaluation data hold pairs, or neither.")
    names = data.features["label"].names
    if given.features["label"].names != names:
        raise CourseError(f"The evaluation data has other classes. Read it with labels={names}.")
    places = unseen(texts_by_row(data), texts_by_row(given), "texts")
    return data, given.select(places), "the data that was given to score on"


def texts_by_row(data: "Dataset") -> list[Texts]:
    columns = data[:]
    return list(zip(*(columns[x] for x in ("text", "text_pair") if x in columns), strict=True))


def split_by_hash(data: "Dataset") -> tuple["Dataset", "Dataset"]:
    """Examples to train on, and about a tenth of each class to hold out.

    A text's hash decides its side. So what one run has trained on is not scored by the next, with
    any seed and whatever has been added. A class with two texts or more is on both sides.
    """

    def place(texts: Texts) -> float:  # from 0 to 1
        return int.from_bytes(hashlib.sha256(json.dumps(texts).encode()).digest()[:6]) / 2**48

    rows = texts_by_row(data)
    classes: dict[int, dict[Texts, float]] = defaultdict(dict)
    for texts, label in dict(zip(rows, data[:]["label"], strict=True)).items():
        classes[label][texts] = place(texts)
    drawn: set[Texts] = set()
    for places in classes.values():
        least = min(max(round(len(places) / 10), 1), 3)  # chance could leave a small class none
        count = max(least, sum(x < 0.1 for x in places.values()))
        drawn.update(sorted(places, key=places.__getitem__)[: min(count, len(places) - 1)])
    if not drawn:
        raise CourseError(
            "No label has two different texts, so none can be held out. Add examples, or check "
            "that the right column is the label."
        )
    to_train = [number for number, texts in enumerate(rows) if texts not in drawn]
    to_score = [number for number, texts in enumerate(rows) if texts in drawn]
    return data.select(to_train), data.select(to_score)


def split_seed_of(base: PathLike) -> int | None:
    """Up to version 0.2, a seed drew the held-out rows. Such a classifier has seen all others."""
    folder = Path(base).expanduser()
    for name in our_cards_in(folder):
        card = (folder / name).read_text("utf-8", "replace")
        row = "Held out" if "| Held out |" in card else "Training"
        seed = re.search(rf"^\| {row} \|.* seed (\d+)", card, re.M)
        if seed and "| Truncated |" in card:  # a row that only train-classifier writes
            return int(seed[1])
    return None
