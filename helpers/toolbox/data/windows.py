"""Questions for a model with a span head: tokens with their offsets, cut into windows or crops."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from transformers import PreTrainedTokenizerFast

from helpers._errors import CourseError
from helpers.loaders import Batch
from helpers.spans import window_starts
from helpers.toolbox.data.examples import check_known_tokens
from helpers.toolbox.data.paragraphs import Paragraph, Question, check_paragraphs, overlap
from helpers.toolbox.data.tokenizing import LiteralTokenizer, encodings
from helpers.toolbox.editions import gettext
from helpers.toolbox.notices import Report, notice, waiting

SHORTEST_WINDOW = 16
OVERLAP = 128  # tokens, of windows to train on, as in BERT's own scripts
INSIDE_A_WORD = re.compile("[0-9A-Za-z]{2}")
SURROUNDINGS = 40  # characters on each side of an answer, where its evidence usually is


@dataclass(frozen=True)
class EncodedQuestion:
    """A question and its paragraph as tokens. A window is `before`, some of `ids`, and `after`."""

    question: Question
    context: str
    before: np.ndarray  # [CLS], the question, [SEP]
    ids: np.ndarray  # [P]
    after: np.ndarray  # [SEP]
    offsets: np.ndarray  # [P,2]: token i is context[offsets[i, 0] : offsets[i, 1]]
    token_type: int  # of the paragraph
    room: int  # the paragraph's tokens that fit in a window

    def length(self, at: int) -> int:
        return len(self.before) + len(self.ids[at : at + self.room]) + len(self.after)


def encode_questions(
    paragraphs: Sequence[Paragraph],
    tokenizer: PreTrainedTokenizerFast,
    length: int,
    report: Report = notice,
) -> list[EncodedQuestion]:
    """For windows of `length` tokens. A question may take half of them."""
    check_paragraphs(paragraphs)
    if length < SHORTEST_WINDOW:
        raise CourseError(f"{length} tokens leave no room for text. Use {SHORTEST_WINDOW} or more.")
    paragraphs = [p for p in paragraphs if p.questions]
    found = []
    shortened = 0
    literal = LiteralTokenizer(tokenizer)
    # A paragraph is encoded once. Beside each question, one letter holds its place.
    contexts = encodings(literal, [p.context for p in paragraphs], True, add_special_tokens=False)
    frames = encodings(literal, [(q.text, "a") for p in paragraphs for q in p.questions])
    has_types = "token_type_ids" in tokenizer("a")
    for paragraph, context in zip(paragraphs, contexts, strict=True):
        ids = np.array(context.ids, np.int32)
        offsets = np.fromiter(chain.from_iterable(context.offsets), np.int32).reshape(-1, 2)
        for question, frame in zip(paragraph.questions, frames, strict=False):
            around = np.array(frame.ids, np.int32)
            owners = frame.sequence_ids
            asking = [at for at, owner in enumerate(owners) if owner == 0]
            before = around[: owners.index(1)]
            after = around[owners.index(1) + owners.count(1) :]
            if len(before) + len(ids) + len(after) > length and len(asking) > length // 2:
                # English asks at the start of a question and Chinese at its end: the middle goes.
                before = np.delete(before, asking[length // 4 : len(asking) - length // 4])
                shortened += 1
            kind = frame.type_ids[-1] if has_types else 0
            room = length - len(before) - len(after)
            found.append(
                EncodedQuestion(
                    question, paragraph.context, before, ids, after, offsets, kind, room
                )
            )
    if shortened:
        message = gettext("{:,} long question(s) lost their middle, to fit in {} tokens.")
        report(message.format(shortened, length))
    check_known_tokens([asked.ids for asked in found], tokenizer)
    return found


def window_batch(windows: Sequence[tuple[EncodedQuestion, int]], length: int) -> Batch:
    """The model's inputs [windows, length]. A window is a question and its first token's place."""
    ids = np.zeros((len(windows), length), np.int32)
    mask, types = np.zeros((2, len(windows), length), np.int8)
    for row, (asked, at) in enumerate(windows):
        end = asked.length(at)
        ids[row, :end] = np.concatenate([asked.before, asked.ids[at:][: asked.room], asked.after])
        mask[row, :end] = 1
        types[row, len(asked.before) : end] = asked.token_type
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}


def training_windows(
    paragraphs: Sequence[Paragraph],
    tokenizer: PreTrainedTokenizerFast,
    length: int,
    *,
    crop: bool = False,
    hard_negatives: bool = True,
    seed: int = 0,
    report: Report = notice,
) -> Batch:
    """Arrays for `shuffled_batches` and `span_loss`: every window of every question.

    A window that does not hold all of an answer points at its first token, [CLS].

    - `crop`: a question has only one window, which holds its answer.
    - `hard_negatives`: the crop of a question with no answer is among the tenth that are most like
      the question, and not just in the better half.
    - `report`: is told what is cut or skipped.
    """
    random = np.random.default_rng(seed)
    skipped = Counter[str]()
    windows = []
    targets = []
    for asked in waiting(
        encode_questions(paragraphs, tokenizer, length, report), gettext("Cutting")
    ):
        span = answer_tokens(asked)
        P = len(asked.ids)
        room = asked.room
        starts = range(max(P - room, 0) + 1) if crop else window_starts(P, room, OVERLAP)
        first, last = span or (-1, -1)
        holding = starts[bisect_right(starts, last - room) : bisect_right(starts, first)]
        if asked.question.answers and not holding:
            why = f"no window of {length} tokens holds all of it" if span else "it is not there"
            skipped[why] += 1
            continue
        quantile = 0.9 if hard_negatives and not holding else 0.5
        for at in [_draw_crop(asked, holding or starts, quantile, random)] if crop else starts:
            windows.append((asked, at))
            shift = len(asked.before) - at
            targets.append((span[0] + shift, span[1] + shift) if span and at in holding else (0, 0))
    for why, count in skipped.items():
        report(
            f"{count:,} question(s) are skipped: the paragraph should have the answer, but {why}."
        )
    if not any(start for start, _ in targets):
        raise CourseError("No question has an answer in its paragraph, so nothing can be learned.")
    longest = max(asked.length(at) for asked, at in windows)
    starts_and_ends = dict(zip(("starts", "ends"), np.array(targets, np.int32).T, strict=True))
    inputs = window_batch(windows, min(-(-longest // 16) * 16, length))
    return inputs | starts_and_ends | {"weights": np.ones(len(windows), np.float32)}


def answer_tokens(asked: EncodedQuestion) -> tuple[int, int] | None:
    """The first and last token of the first answer that stands in the paragraph."""
    for start, end in _answer_characters(asked):
        touched = np.flatnonzero((asked.offsets[:, 1] > start) & (asked.offsets[:, 0] < end))
        if len(touched):
            return int(touched[0]), int(touched[-1])
    return None


def _answer_characters(asked: EncodedQuestion) -> Iterator[tuple[int, int]]:
    def likelihood(place: tuple[int, int]) -> tuple[bool, int]:
        """The answer 4 is not the 4 in 1949, and it stands near the question's words."""
        start, end = place
        near = asked.context[max(start - SURROUNDINGS, 0) : end + SURROUNDINGS]
        edges = (asked.context[max(at - 1, 0) : at + 1] for at in place)
        return not any(map(INSIDE_A_WORD.fullmatch, edges)), overlap(near, asked.question.text)

    for answer in asked.question.answers:
        if answer.start is not None:
            places = [(answer.start, answer.start + len(answer.text))]
            if answer.was_searched_for:
                places += [x.span() for x in re.finditer(re.escape(answer.text), asked.context)]
            yield max(places, key=likelihood) if places[1:] else places[0]


def _draw_crop(
    asked: EncodedQuestion, starts: Sequence[int], quantile: float, random: np.random.Generator
) -> int:
    """One of those that share most tokens with the question, so that it holds the evidence too."""
    is_shared = (asked.ids[:, None] == asked.before).any(axis=1)
    so_far = np.concatenate([[0], np.cumsum(is_shared)])
    places = np.array(starts)
    shared = so_far[np.minimum(places + asked.room, len(asked.ids))] - so_far[places]
    best = places[shared >= np.sort(shared)[int(quantile * len(shared))]]
    return int(best[random.integers(len(best))])
