"""Getting lesson 05's data: from the data folder, else from the Hub, else the course's samples."""

import io
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pyarrow.parquet

from helpers.data.stratify import split_by_label
from helpers.data.tables.read import read_labelled
from helpers.errors import CourseError, notice, notice_of_sample
from helpers.runtime.folders import data_folder, sample_path, write_whole
from helpers.runtime.sizes import Size

if TYPE_CHECKING:
    from datasets import Dataset

Parts = tuple["Dataset", "Dataset"]  # to train on, and to score
STARS = ["1 star", "2 stars", "3 stars", "4 stars", "5 stars"]
PARAPHRASE = ["different", "paraphrase"]


class Source(NamedTuple):
    credit: str
    files: tuple[str, ...]  # in the data folder: to train on, and to score
    hub_name: str
    subset: str | None
    scored_split: str


SOURCES = {
    "Yelp": Source("Zhang et al. 2015", (), "Yelp/yelp_review_full", None, "test"),
    "SST-5": Source(
        "Socher et al. 2013",
        ("sst5/sst_train.txt", "sst5/sst_dev.txt"),
        "SetFit/sst5",
        None,
        "validation",
    ),
    "MRPC": Source(
        "Dolan and Brockett 2005",
        ("mrpc/msr_paraphrase_train.txt", "mrpc/msr_paraphrase_test.txt"),
        "nyu-mll/glue",
        "mrpc",
        "validation",  # GLUE's test splits may hide their labels
    ),
}


@dataclass(frozen=True)
class LabelledSet:
    """Examples to train on and to score, and where they came from in words for a model card."""

    train: "Dataset" = field(repr=False)
    held_out: "Dataset" = field(repr=False)
    source: str
    is_sample: bool = False

    @property
    def labels(self) -> list[str]:
        return list(self.train.features["label"].names)


def load_reviews(size: Size) -> LabelledSet:
    """Reviews with one to five stars: SST-5 at size `laptop`, and Yelp at `full`."""
    return _load(size.classifier.review_sets, "reviews_sample.csv", STARS, size)


def load_pairs(size: Size) -> LabelledSet:
    """Pairs of sentences that do or do not say the same thing: MRPC."""
    return _load(() if size.name == "tiny" else ("MRPC",), "pairs_sample.tsv", PARAPHRASE, size)


def fetch_labelled(name: str) -> None:
    """See to it that one of the `SOURCES` is in the data folder, in files that need no network."""
    if _read_files(name) is None:
        for part, path in zip(_download(name), _fetched_paths(name), strict=True):
            pyarrow.parquet.write_table(part.data.table, file := io.BytesIO())
            path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(path, file.getvalue())


def _load(choices: tuple[str, ...], sample: str, names: list[str], size: Size) -> LabelledSet:
    problems: list[str] = []
    for name in choices:
        try:
            train, held_out = (_renamed(part, names) for part in _find(name))
        except CourseError as problem:
            problems.append(str(problem))
            continue
        if problems:
            notice(f"{problems[0]} {name} stands in for {choices[0]}.")
        train = _at_most(train, size.classifier.training_rows)
        held_out = _at_most(held_out, size.classifier.scored_rows)
        return LabelledSet(train, held_out, f"{name} ({SOURCES[name].credit})")
    if problems:
        notice_of_sample(choices[0], problems[0])
    train, held_out = split_by_label(_renamed(read_labelled(sample_path(sample)), names), 0.25)
    return LabelledSet(train, held_out, "the course's small model-written sample", is_sample=True)


def _find(name: str) -> Parts:
    return _read_files(name) or _download(name)


def _read_files(name: str) -> Parts | None:
    """The authors' own files, or else fetched ones."""
    paths = [data_folder() / file for file in SOURCES[name].files]
    if paths and paths[0].exists():
        train = read_labelled(paths[0])
        return train, read_labelled(paths[1], labels=train.features["label"].names)
    if all(path.exists() for path in _fetched_paths(name)):
        text = ["text", "text_pair"] if name == "MRPC" else ["text"]
        train, held_out = (read_labelled(x, text=text, label="label") for x in _fetched_paths(name))
        return train, held_out
    return None


def _download(name: str) -> Parts:
    source, text = SOURCES[name], ["sentence1", "sentence2"] if name == "MRPC" else ["text"]
    train, held_out = (
        read_labelled(source.hub_name, text=text, subset=source.subset, split=split)
        for split in ("train", source.scored_split)
    )
    return train, held_out


def _fetched_paths(name: str) -> list[Path]:
    folder = data_folder() / name.lower().replace("-", "")
    return [folder / "train.parquet", folder / "held_out.parquet"]


def _renamed(data: "Dataset", names: list[str]) -> "Dataset":
    """The sources agree on the order of the classes, but not on their names."""
    import datasets

    if (count := data.features["label"].num_classes) != len(names):
        raise CourseError(f"The data has {count} classes, where {len(names)} were expected.")
    features = datasets.Features(data.features | {"label": datasets.ClassLabel(names=names)})
    return datasets.Dataset.from_dict(data[:], features=features)


def _at_most(data: "Dataset", rows: int | None) -> "Dataset":
    return data if rows is None or len(data) <= rows else data.shuffle(seed=0).select(range(rows))
