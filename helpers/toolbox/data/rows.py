"""From paragraphs and questions to rows of text, and from those to a language model's blocks."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from transformers import PreTrainedTokenizerFast

from helpers._errors import CourseError
from helpers.blocks import Blocks, Tokens, cut, pack
from helpers.toolbox.data.paragraphs import Paragraph, Question, check_paragraph_texts
from helpers.toolbox.data.tokenizing import (
    ANSWER,
    END,
    QUESTION,
    TEXT_MARKERS,
    LiteralTokenizer,
    end_id,
    end_token,
    token_counter,
)
from helpers.toolbox.editions import gettext
from helpers.toolbox.notices import notice, waiting
from helpers.toolbox.options import LAYOUTS

SENTENCE_END = re.compile(r"""[。！？\n]+[」』”’）]*|[.!?]["')]*(?=\s)""")
CLAUSE_END = re.compile(r"[，；：、,;:]|(?=\s)")
CHARACTERS_PER_TOKEN = 12  # more than real text has: it bounds the search for a window's end


@dataclass(frozen=True)
class Row:
    """Some text, and the questions that follow it."""

    context: str
    questions: tuple[Question, ...] = ()
    # From a paragraph that has no questions. Only such a text may write the markers itself.
    is_plain: bool = field(default=False, repr=False, compare=False)

    def parts(self, end: str = END, asks: str = QUESTION, answers: str = ANSWER) -> list[str]:
        """The row in pieces that alternate: what a user would type, then the answer to it."""
        if not self.questions:
            # An EOS token in front as well: these rows teach the model how a text begins.
            return [end + self.context + end]
        parts = []
        for question in self.questions:
            parts += [asks + question.text + answers, question.answer + end]
        return [self.context + parts[0], *parts[1:]]

    @property
    def text(self) -> str:
        return "".join(self.parts())


def count_characters(row: Row) -> int:
    """A row's length in characters, where an EOS token counts as one."""
    return sum(map(len, row.parts(end="$")))


def question_rows(paragraphs: Sequence[Paragraph]) -> list[Row]:
    """The plain layout: the whole paragraph again for each of its questions."""
    check_paragraph_texts(paragraphs)
    rows = []
    for p in paragraphs:
        rows += [Row(p.context, (q,)) for q in p.questions] or [Row(p.context, is_plain=True)]
    return rows


def window_rows(
    paragraphs: Sequence[Paragraph], limit: int, length: Callable[[Row], int] = count_characters
) -> list[Row]:
    """Cut paragraphs into windows, each followed by the questions that are answered inside it.

    No row has a `length` over `limit`. A question that cannot fit beside its own answer is
    left out, with a notice.
    """
    check_paragraph_texts(paragraphs)
    every = waiting(paragraphs, gettext("Cutting paragraphs into windows"))
    rows = [row for p in every for row in _Windows(p, limit, length).rows()]
    lost = sum(len(p.questions) for p in paragraphs) - sum(len(row.questions) for row in rows)
    if lost:
        notice(f"{lost} question(s) left out: too long, with the answer, for a row of {limit}.")
    return rows


class _Windows:
    """The search for windows in one paragraph. Positions count characters."""

    def __init__(self, paragraph: Paragraph, limit: int, length: Callable[[Row], int]) -> None:
        self.text = paragraph.context
        self.limit = limit
        self.length = length
        self.is_plain = not paragraph.questions
        self.spans = []  # (start, end, question), in the order of the text
        for index, question in enumerate(paragraph.questions):
            start = question.answers[0].start if question.answers else None
            width = len(question.answer)
            if start is None:  # it belongs nowhere, so spread such questions over the windows
                start = len(self.text) * index // len(paragraph.questions)
                width = 1
            if length(Row(self.text[start : start + width], (question,))) <= limit:
                self.spans.append((start, start + width, question))
        self.spans.sort(key=lambda span: span[:2])
        self.inside_answers = {i for start, end, _ in self.spans for i in range(start + 1, end)}

    def rows(self) -> Iterator[Row]:
        start = 0
        while start < len(self.text):
            end = self.window_end(start)
            window = self.row(start, end)
            # Too many questions for one row: repeat the window.
            row = replace(window, questions=())
            for question in window.questions:
                longer = Row(row.context, (*row.questions, question))
                if row.questions and self.length(longer) > self.limit:
                    yield row
                    longer = Row(row.context, (question,))
                row = longer
            yield row
            start = end

    def row(self, start: int, end: int) -> Row:
        first, last = (bisect_left(self.spans, i, key=lambda span: span[0]) for i in (start, end))
        questions = tuple(q for _, stop, q in self.spans[first:last] if stop <= end)
        return Row(self.text[start:end], questions, self.is_plain)

    def window_end(self, start: int) -> int:
        """Whole sentences if they fit; failing that whole clauses; failing that, anywhere."""
        stop = min(len(self.text), start + self.limit * CHARACTERS_PER_TOKEN)

        def all_fit(end: int) -> bool:
            return self.length(self.row(start, end)) <= self.limit

        def each_fits(end: int) -> bool:
            row = self.row(start, end)
            singles = [Row(row.context, (q,)) for q in row.questions] or [row]
            return all(self.length(single) <= self.limit for single in singles)

        def cuts(pattern: re.Pattern[str]) -> list[int]:
            ends = {match.end() for match in pattern.finditer(self.text, start, stop)} | {stop}
            return sorted(ends - {start} - self.inside_answers.intersection(ends))

        sentences = cuts(SENTENCE_END)
        anywhere = range(start + 1, stop + 1)
        end = (
            _furthest(sentences, all_fit)
            or _furthest(sentences[:1], each_fits)
            or _furthest(cuts(CLAUSE_END), each_fits)
            or _furthest([i for i in anywhere if i not in self.inside_answers], each_fits)
            or _furthest(anywhere, each_fits)
        )
        if not end:
            raise CourseError(f"Rows of {self.limit} are too short to hold any text. Allow more.")
        return end


def _furthest(ends: Sequence[int], fits: Callable[[int], bool]) -> int | None:
    """The last of `ends` that fits, by binary search."""
    count = bisect_right(ends, False, key=lambda end: not fits(end))
    return ends[count - 1] if count else None


# From paragraphs and texts to the blocks that a language model trains on or is scored on.

TEXT_MARKER = re.compile("|".join(map(re.escape, TEXT_MARKERS)))


def training_blocks(
    paragraphs: Sequence[Paragraph],
    tokenizer: PreTrainedTokenizerFast,
    block_size: int,
    *,
    layout: str = "windows",
    answers_only: bool = False,
) -> Blocks:
    """Blocks of `block_size` tokens for `lm_loss`: a dict of arrays, with the keys of `pack`.

    - `layout`: "windows" packs whole rows, each a window and its questions. "joined" strings a row
      for each question together, and cuts wherever a block ends. Text with no questions is always
      joined.
    - `answers_only`: count only the answers in the loss.

    A paragraph without questions may write `<|endoftext|>`, `[問題]` and `[答案]` itself. Anything
    else that spells a special token is encoded as ordinary text.

    >>> tokenizer = helpers.load_tokenizer("distilbert/distilgpt2")
    >>> text = helpers.read_paragraphs(helpers.sample_path("pirate_sample.txt"))
    >>> helpers.training_blocks(text, tokenizer, 32)["input_ids"].shape[1]
    32
    """
    if layout not in LAYOUTS:
        raise CourseError(f"There is no layout {layout!r}. Choose {' or '.join(LAYOUTS)}.")
    has_questions = any(p.questions for p in paragraphs)
    if answers_only and not has_questions:
        raise CourseError("The loss is to count only answers, but this text has no questions.")
    literal = LiteralTokenizer(tokenizer)
    if layout == "windows" and has_questions:
        count = token_counter(literal)
        parts_of = _row_parts(literal)
        rows = window_rows(paragraphs, block_size, lambda row: sum(map(count, parts_of(row))))
        runs = _encode_rows(rows, literal, answers_only)
    else:
        stream = _join(_encode_rows(question_rows(paragraphs), literal, answers_only), tokenizer)
        runs = cut(stream, block_size)
    return pack([run for run in runs if any(run.scored[1:])], block_size)


def scoring_blocks(
    texts: Sequence[str],
    tokenizer: PreTrainedTokenizerFast,
    block_size: int,
    *,
    markers: bool = True,
) -> Blocks:
    """Blocks in which each text follows an EOS token, and each of its tokens is a target once."""
    end = end_id(tokenizer)
    literal = LiteralTokenizer(tokenizer, keep=TEXT_MARKERS if markers else ())
    whole = [Tokens([end, *ids], [True] * (1 + len(ids))) for ids in literal.encode(texts)]
    return pack([part for tokens in whole for part in cut(tokens, block_size)], block_size)


def _row_parts(literal: LiteralTokenizer) -> Callable[[Row], list[str]]:
    markers = [literal.control(x) for x in (end_token(literal.tokenizer), QUESTION, ANSWER)]

    def parts_of(row: Row) -> list[str]:
        if row.is_plain:
            row = Row(TEXT_MARKER.sub(lambda match: literal.control(match[0]), row.context))
        return row.parts(*markers)

    return parts_of


def _encode_rows(
    rows: Sequence[Row], literal: LiteralTokenizer, answers_only: bool
) -> list[Tokens]:
    """Encode each answer apart from its prompt, which is how the model will meet them later."""
    parts = list(map(_row_parts(literal), rows))
    encoded = iter(literal.encode([part for row in parts for part in row]))
    runs = [Tokens([], []) for _ in rows]
    for run, row in zip(runs, parts, strict=True):
        for index, ids in enumerate(islice(encoded, len(row))):
            run.ids.extend(ids)
            run.scored.extend([index % 2 == 1 or not answers_only] * len(ids))
    return runs


def _join(runs: Sequence[Tokens], tokenizer: PreTrainedTokenizerFast) -> Tokens:
    stream = Tokens([], [])
    end = end_id(tokenizer)
    for run in runs:
        skip = int(bool(stream.ids) and run.ids[0] == end)  # one EOS token between rows will do
        stream.ids.extend(run.ids[skip:])
        stream.scored.extend(run.scored[skip:])
    return stream
