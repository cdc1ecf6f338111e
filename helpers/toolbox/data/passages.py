"""From a user's documents to passages: short enough to read, and each sentence with its place."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from helpers._errors import CourseError
from helpers.toolbox.data.files import EmptyFileError
from helpers.toolbox.data.sections import Sentence, sections_of
from helpers.toolbox.data.sources import total_bytes
from helpers.toolbox.data.tables.table import Reading
from helpers.toolbox.editions import gettext
from helpers.toolbox.notices import first_few, notice, waiting

# In bytes of UTF-8, by which Chinese and English have about as many tokens: one in 3 to 5.
SHORT_PASSAGE = 600  # it takes in the next paragraph too
LONG_PASSAGE = 2400  # it ends even inside a paragraph
MAX_DOCUMENT_BYTES = 100_000_000


class SourcedAnswer(NamedTuple):
    """An answer from documents. If they hold none, its texts are all empty."""

    text: str = ""
    confidence: float = 0.0
    source: str = ""  # the file
    place: str = ""  # a line of it, or a row
    sentence: str = ""
    start: int = 0  # of `text` in `sentence`

    def __repr__(self) -> str:
        if not self.text:
            return gettext("The documents hold no answer.")
        sure = gettext("(confidence {:.0%})").format(self.confidence)
        found = gettext("{}, {}: {}").format(self.source, self.place, self.sentence)
        return f"{self.text} {sure}\n{found}"


@dataclass(frozen=True)
class Passage:
    """A few sentences in a row. Its `title` has the headings above them."""

    source: str
    title: str
    sentences: tuple[Sentence, ...]

    @property
    def text(self) -> str:
        return "".join(sentence.text for sentence in self.sentences)

    def cite(self, start: int, end: int, confidence: float) -> SourcedAnswer:
        """`text[start:end]` as an answer, with its file, its place and the sentence around it."""
        starts = [0, *accumulate(len(sentence.text) for sentence in self.sentences)]
        first = bisect_right(starts, start) - 1
        around = self.text[starts[first] : starts[bisect_right(starts, end - 1)]]
        offset = start - starts[first] - (len(around) - len(around.lstrip()))
        place = self.sentences[first].place
        answer = self.text[start:end]
        return SourcedAnswer(answer, float(confidence), self.source, place, around.strip(), offset)


def read_passages(files: list[Path], reading: Reading) -> list[Passage]:
    size = total_bytes(files)
    _check_size(size)
    passages = []
    empty = []
    size = 0  # again, since a workbook or a Parquet file is larger unpacked
    for path in waiting(files, gettext("Reading")):
        try:
            for title, paragraphs in sections_of(path, reading):
                for sentences in _packed(paragraphs):
                    passages.append(Passage(str(path), title, sentences))
                    size += _bytes(sentences)
                    _check_size(size)
        except EmptyFileError:
            empty.append(str(path))
    if not passages:
        raise CourseError(f"There is no text in {first_few(list(map(str, files)), limit=3)}.")
    if empty:
        notice(f"{len(empty):,} file(s) are empty: {first_few(empty, limit=3)}.")
    return passages


def _check_size(size: int) -> None:
    if size > MAX_DOCUMENT_BYTES:
        raise CourseError(
            f"The documents hold {size:,} bytes or more, and the limit is {MAX_DOCUMENT_BYTES:,} "
            "because their index is kept in memory. Give a part of them."
        )


def _bytes(sentences: Iterable[Sentence]) -> int:
    return sum(len(sentence.text.encode()) for sentence in sentences)


def _packed(paragraphs: Iterable[list[Sentence]]) -> Iterator[tuple[Sentence, ...]]:
    passage: list[Sentence] = []
    size = 0
    for paragraph in filter(None, paragraphs):
        if size >= SHORT_PASSAGE:
            yield tuple(passage)
            passage = []
            size = 0
        first = paragraph[0]
        for sentence in [first._replace(text="\n" * bool(passage) + first.text), *paragraph[1:]]:
            if passage and size + _bytes([sentence]) > LONG_PASSAGE:
                yield tuple(passage)
                passage = passage[1:][-1:]  # a sentence often leans on the one before it
                size = _bytes(passage)
            passage.append(sentence)
            size += _bytes([sentence])
    if passage:
        yield tuple(passage)
