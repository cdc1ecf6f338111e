"""Answers from a model with a span head: every window is read, and the best span wins."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from transformers import PreTrainedTokenizerFast

from helpers._checks import check_count, usable_positions
from helpers._errors import CourseError
from helpers.loaders import Batch, ordered_batches
from helpers.losses import span_logits
from helpers.spans import WindowLogits, best_span, span_margins, window_starts
from helpers.toolbox.data.paragraphs import Paragraph
from helpers.toolbox.data.unanswerable import asks_for_another
from helpers.toolbox.data.windows import EncodedQuestion, encode_questions, window_batch
from helpers.toolbox.devices import Devices
from helpers.toolbox.hub.vocabulary import check_fit
from helpers.toolbox.notices import in_notebook, notice, waiting
from helpers.toolbox.runs.memory import READING_ADVICE, advice_if_out_of_memory
from helpers.toolbox.runs.prepared import Prepared

LONGEST_ANSWER = 30  # tokens, as in BERT's own scripts
PAD_TO = 128  # each multiple is a shape to compile


class FoundAnswer(NamedTuple):
    """`text` is `context[start:end]`. It is empty if the model finds that there is no answer."""

    text: str
    start: int
    end: int
    confidence: float  # its share of the probability of all the paragraph's spans, and of none


def span_settings(paragraphs: Sequence[Paragraph], windows: Batch) -> dict[str, Any]:
    """For the config of a model that trains on these: the defaults of `find_answers`."""
    lengths = (windows["ends"] - windows["starts"] + 1)[windows["starts"] > 0]
    return {
        "max_answer_tokens": max(LONGEST_ANSWER, math.ceil(np.percentile(lengths, 99))),
        "may_abstain": any(not q.answers for p in paragraphs for q in p.questions),
    }


def has_span_head(model: Any) -> bool:
    return hasattr(model, "qa_outputs")


def check_span_head(model: Any) -> None:
    if not has_span_head(model):
        raise CourseError(f"A {type(model).__name__} has no span head. Train one with train-qa.")


def mention_if_it_cannot_decline(model: Any) -> None:
    if not getattr(model.config, "may_abstain", False):
        notice(
            "This model is not known to have learned to decline. It points at something even if "
            "a text holds no answer, and may be sure of it. train-qa teaches a model to decline."
        )


def find_answers(
    model: Any,
    tokenizer: PreTrainedTokenizerFast,
    paragraphs: Sequence[Paragraph],
    *,
    max_length: int | None = None,
    max_answer_tokens: int | None = None,
    may_abstain: bool | None = None,
    batch_size: int | None = None,
    devices: Devices | None = None,
    strategy: str | None = None,
) -> list[FoundAnswer]:
    """The best span for each question of each paragraph, in order. Known answers are not read.

    - `max_length`: tokens in a window. By default, the tokenizer's `model_max_length`.
    - `max_answer_tokens`, `may_abstain`: the longest answer, and whether there may be none. By
      default the config's, where `train-qa` records what suits the data, or else 30 and False.
    - `batch_size`: windows at once. By default 32 for each accelerator, and 1 on a CPU.

    >>> name = "distilbert/distilbert-base-cased-distilled-squad"
    >>> model, tokenizer = helpers.load_model(name), helpers.load_tokenizer(name)
    >>> path = helpers.sample_path("qa_sample.json")
    >>> helpers.find_answers(model, tokenizer, helpers.read_qa(path)[:1])
    """
    config = getattr(model, "config", None)
    may_abstain = getattr(config, "may_abstain", False) if may_abstain is None else may_abstain
    threshold = getattr(config, "no_answer_threshold", 0.0) if may_abstain else -math.inf
    where: dict[str, Any] = {"batch_size": batch_size, "devices": devices, "strategy": strategy}
    read = read_margins(
        model, tokenizer, paragraphs, max_length, max_answer_tokens, may_abstain, **where
    )
    found = [in_characters(asked, *best_span(margins, threshold)) for asked, margins in read]
    if not may_abstain:
        return found
    pairs = zip(found, ruled_out(paragraphs), strict=True)
    return [FoundAnswer("", 0, 0, 1.0) if is_out else answer for answer, is_out in pairs]


def ruled_out(paragraphs: Sequence[Paragraph]) -> list[bool]:
    """For each question, whether it has no answer whatever the model finds."""
    return [
        asks_for_another(question.text, f"{paragraph.title}\n{paragraph.context}")
        for paragraph in paragraphs
        for question in paragraph.questions
    ]


@advice_if_out_of_memory(READING_ADVICE)
def read_margins(
    model: Any,
    tokenizer: PreTrainedTokenizerFast,
    paragraphs: Sequence[Paragraph],
    max_length: int | None = None,
    max_answer_tokens: int | None = None,
    may_abstain: bool = False,
    *,
    batch_size: int | None = None,
    devices: Devices | None = None,
    strategy: str | None = None,
) -> Iterator[tuple[EncodedQuestion, np.ndarray]]:
    """Each question, with the margins [P,L] of its spans."""
    check_span_head(model)
    config = model.config
    check_fit(config, tokenizer)
    if max_answer_tokens is None:
        max_answer_tokens = getattr(config, "max_answer_tokens", LONGEST_ANSWER)
    check_count("max_answer_tokens", max_answer_tokens)
    has_null = may_abstain or getattr(config, "may_abstain", False)  # or else [CLS] means nothing
    length = min(max_length or tokenizer.model_max_length, usable_positions(config))
    questions = encode_questions(paragraphs, tokenizer, length)
    overlap = max(length // 4, max_answer_tokens)
    windows = [(x, at) for x in questions for at in window_starts(len(x.ids), x.room, overlap)]

    ready = Prepared(model, strategy, devices)
    read = defaultdict(list)
    if batch_size is None:  # a CPU is no faster with more, and pays for each row of padding
        batch_size = ready.where.batch_parts * (
            1 if ready.where.devices[0].platform == "cpu" else 32
        )
    batches = list(_by_length(windows, length, batch_size))
    batches = waiting(batches, "Answering", disable=in_notebook())
    for outputs in ready.outputs(_rows_and_span_logits, batches):
        for row, weight, start, end in zip(*outputs, strict=True):
            if weight:
                asked, at = windows[row]
                own = slice(len(asked.before), asked.length(at) - len(asked.after))
                null_score = start[0] + end[0] if has_null else 0.0
                read[id(asked)].append(WindowLogits(at, start[own], end[own], null_score))
    return ((x, span_margins(read[id(x)], len(x.ids), max_answer_tokens)) for x in questions)


def _by_length(
    windows: list[tuple[EncodedQuestion, int]], length: int, batch_size: int
) -> Iterator[Batch]:
    padded = np.array([min(-(-x.length(at) // PAD_TO) * PAD_TO, length) for x, at in windows])
    for shape in np.unique(padded):
        rows = np.flatnonzero(padded == shape).astype(np.int32)
        data = window_batch([windows[row] for row in rows], shape)
        yield from ordered_batches(data | {"rows": rows, "weights": np.ones_like(rows)}, batch_size)


def _rows_and_span_logits(model: Any, batch: Any) -> tuple[Any, ...]:
    return batch["rows"], batch["weights"], *span_logits(model, batch)


def in_characters(
    asked: EncodedQuestion, span: tuple[int, int] | None, confidence: float
) -> FoundAnswer:
    """By offsets. Decoding the tokens would add spaces, and lose capitals and rare characters."""
    start, end = (
        (int(asked.offsets[span[0], 0]), int(asked.offsets[span[1], 1])) if span else (0, 0)
    )
    text = asked.context[start:end]  # a SentencePiece token begins with the space before its word
    start += len(text) - len(text.lstrip())
    return FoundAnswer(asked.context[start:end], start, end, confidence)
