"""The lessons' data sets: from the data folder, else downloaded, else the course's own samples."""

import io
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow.parquet

from helpers._errors import CourseError
from helpers.toolbox.data.downloads import NoNetworkError, blob_id, fetch_file
from helpers.toolbox.data.examples import split_by_label
from helpers.toolbox.data.labelled import as_data_set, read_labelled
from helpers.toolbox.data.paragraphs import Corpus, Paragraph
from helpers.toolbox.data.readers import read_qa
from helpers.toolbox.data.sources import hub_splits
from helpers.toolbox.data.tables.table import as_text
from helpers.toolbox.editions import gettext
from helpers.toolbox.folders import data_folder, sample_path, write_whole
from helpers.toolbox.notices import first_few, notice, notice_of_sample, waiting
from helpers.toolbox.sizes import Size

if TYPE_CHECKING:
    from datasets import Dataset

# Getting DRCD: from the data folder, else from GitHub, else the course's own sample.

COMMIT = "b944790de5af02c5fbb7cd9cb1473d27d169eebf"
URL = f"https://raw.githubusercontent.com/DRCKnowledgeTeam/DRCD/{COMMIT}"
BLOB_IDS = {  # git's checksum of each file at that commit
    "training": "35480d22ed6449adeb1bece5ae27d0889bf8b7af",
    "dev": "daa42e47130e8d5b907b87e75cecc8fb807fd4f5",
    "test": "341eda001e27a375f14e6b40976b2492b925eae2",
}
SPARES = ("dev", "test", "training")  # any of them is better than the sample; the smallest first
CREDIT = "Delta Research Center, Shao et al. 2018, CC BY-SA 3.0"


def load_drcd(size: Size) -> Corpus:
    """The DRCD files that this size uses. Says so if it has to make do with less."""
    found: dict[str, list[Paragraph]] = {}
    problems: list[CourseError] = []
    spares = [x for x in SPARES if size.drcd_splits and x not in size.drcd_splits]
    for split in [*size.drcd_splits, *spares]:
        is_offline = any(isinstance(problem, NoNetworkError) for problem in problems)
        if (found and split in spares) or (is_offline and not _path_of(split).exists()):
            continue
        try:
            found[split] = read_qa(fetch_drcd(split))
        except CourseError as problem:
            problems.append(problem)
    if found:
        for message in problems:
            notice(f"{message} Going on with the {' and '.join(found)} split only.")
        pooled = [paragraph for part in found.values() for paragraph in part]
        source = gettext("DRCD, {} split ({})").format(" + ".join(found), CREDIT)
        return Corpus(pooled, source, official=found)
    if problems:
        notice_of_sample("DRCD", str(problems[0]))
    sample = read_qa(sample_path("qa_sample.json"))
    source = gettext("the course's small model-written sample, NOT DRCD")
    return Corpus(sample, source, is_sample=True)


def fetch_drcd(split: str) -> Path:
    """The path of one verified DRCD file, which is downloaded unless it is already there."""
    path = _path_of(split)
    return fetch_file(f"{URL}/{path.name}", path, lambda raw: blob_id(raw) == BLOB_IDS[split])


def _path_of(split: str) -> Path:
    return data_folder() / "drcd" / f"DRCD_{split}.json"


# Getting the Tang poems: from the data folder, else from GitHub, else the course's own sample.

POEMS_COMMIT = "99ebbef7e1345c0985c44b9fd96a3f9e776f117b"
POEMS_URL = f"https://raw.githubusercontent.com/chinese-poetry/chinese-poetry/{POEMS_COMMIT}/全唐诗"
POEM_FILES = [f"poet.tang.{first}.json" for first in range(0, 58_000, 1000)]


@dataclass(frozen=True)
class Poems:
    """Poems as they were published, and where they came from in words for a model card."""

    texts: list[str] = field(repr=False)  # each poem as one string, with no title or author
    source: str
    is_sample: bool = False


def load_poems(size: Size) -> Poems:
    """The Complete Tang Poems, not cleaned. At `tiny`, or if they cannot be had, a sample."""
    if size.name != "tiny":
        try:
            texts = [text for path in fetch_poems() for text in _poems_in(path.read_bytes())]
            source = gettext("Complete Tang Poems (public domain; from chinese-poetry, MIT)")
            return Poems(texts, source)
        except CourseError as problem:
            notice_of_sample("the Tang poems", str(problem))
    sample = sample_path("poems_sample.txt").read_text("utf-8").splitlines()
    source = gettext("the course's small model-written sample, NOT Tang poems")
    return Poems(sample, source, is_sample=True)


def fetch_poems() -> list[Path]:
    """The paths of all the files. Only those that are missing or damaged are downloaded."""
    folder = data_folder() / "tang"
    return [
        fetch_file(f"{POEMS_URL}/{name}", folder / name, lambda raw: bool(_poems_in(raw)))
        for name in waiting(POEM_FILES, gettext("Getting the Tang poems"))
    ]


def _poems_in(raw: bytes) -> list[str]:
    """The poems of one file, or none if it is damaged. Its `paragraphs` are couplets."""
    try:
        return ["".join(poem["paragraphs"]) for poem in json.loads(raw)]
    except (ValueError, KeyError, TypeError):
        return []


# Getting lesson 05's data: from the data folder, else from the Hub, else the course's samples.

PARAPHRASE = ["different", "paraphrase"]


class Source(NamedTuple):
    credit: str
    files: tuple[str, ...]  # in the data folder: to train on, and to score
    hub_name: str
    subset: str | None
    scored_split: str


SOURCES = {
    "Yelp": Source(
        "Zhang et al. 2015, under Yelp's data set agreement: academic, non-commercial use only",
        (),
        "Yelp/yelp_review_full",
        None,
        "test",
    ),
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
    stars = [gettext("1 star"), *(gettext("{} stars").format(count) for count in range(2, 6))]
    return _load(size.classifier.review_sets, "reviews_sample.csv", stars, size)


def load_pairs(size: Size) -> LabelledSet:
    """Pairs of sentences that do or do not say the same thing: MRPC."""
    return _load(() if size.name == "tiny" else ("MRPC",), "pairs_sample.tsv", PARAPHRASE, size)


def fetch_labelled(name: str) -> None:
    """See to it that one of the `SOURCES` is in the data folder, in files that need no network."""
    if _read_files(name) is None:
        for part, path in zip(_download(name), _fetched_paths(name), strict=True):
            file = io.BytesIO()
            pyarrow.parquet.write_table(part, file)
            path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(path, file.getvalue())


def _load(choices: tuple[str, ...], sample: str, names: list[str], size: Size) -> LabelledSet:
    problems: list[str] = []
    for name in choices:
        try:
            parts = _read_files(name) or _download(name)
            train = _data_set(parts[0], names, size.classifier.training_rows)
            held_out = _data_set(parts[1], names, size.classifier.scored_rows)
        except CourseError as problem:
            problems.append(str(problem))
            continue
        if problems:
            notice(f"{problems[0]} {name} stands in for {choices[0]}.")
        return LabelledSet(train, held_out, f"{name} ({SOURCES[name].credit})")
    if problems:
        notice_of_sample(choices[0], problems[0])
    whole = _data_set(read_labelled(sample_path(sample)).data.table, names)
    train, held_out = split_by_label(whole, 0.25, seed=0)
    source = gettext("the course's small model-written sample")
    return LabelledSet(train, held_out, source, is_sample=True)


def _read_files(name: str) -> list[pyarrow.Table] | None:
    """The authors' own files, or else fetched ones."""
    paths = [data_folder() / file for file in SOURCES[name].files]
    if paths and paths[0].exists():
        train = read_labelled(paths[0])
        held_out = read_labelled(paths[1], labels=train.features["label"].names)
        return [train.data.table, held_out.data.table]
    if all(path.exists() for path in _fetched_paths(name)):
        try:
            return [pyarrow.parquet.read_table(path) for path in _fetched_paths(name)]
        except (pyarrow.ArrowException, OSError):
            raise CourseError(
                f"{_fetched_paths(name)[0].parent} is damaged. Fetch again."
            ) from None
    return None


def _download(name: str) -> list[pyarrow.Table]:
    source = SOURCES[name]
    splits = hub_splits(source.hub_name, source.subset)
    columns = (
        {"sentence1": "text", "sentence2": "text_pair"} if name == "MRPC" else {"text": "text"}
    )
    try:
        parts = [
            splits[x].data.table.select([*columns, "label"]) for x in ("train", source.scored_split)
        ]
    except KeyError as error:
        raise CourseError(f"{source.hub_name} has changed its layout ({error}).") from None
    return [x.rename_columns([*columns.values(), "label"]).replace_schema_metadata() for x in parts]


def _fetched_paths(name: str) -> list[Path]:
    folder = data_folder() / name.lower().replace("-", "")
    return [folder / "train.parquet", folder / "held_out.parquet"]


def _data_set(table: pyarrow.Table, names: list[str], most: int | None = None) -> "Dataset":
    """At `most` rows, under our `names`: the sources agree only on the order of the classes."""
    classes = set(table["label"].unique().to_pylist())
    if classes != set(range(len(names))):
        found = first_few(sorted(map(str, classes)))
        raise CourseError(f"The data has the classes {found}, where {len(names)} were expected.")
    if most is not None and len(table) > most:  # first, for Yelp has 650,000 rows
        table = table.take(np.random.default_rng(0).permutation(len(table))[:most])
    texts = {
        x: list(map(as_text, table[x].to_pylist())) for x in table.column_names if x != "label"
    }
    return as_data_set(texts, table["label"].to_pylist(), names)
