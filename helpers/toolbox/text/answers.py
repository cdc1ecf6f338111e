"""Asking any model about a paragraph, and scoring its answers by DRCD's rules or by SQuAD's."""

import re
import string
from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from transformers import PreTrainedTokenizerFast

from helpers._errors import CourseError
from helpers.toolbox.data.paragraphs import Paragraph, Question, check_paragraphs, overlap
from helpers.toolbox.data.rows import CLAUSE_END, SENTENCE_END
from helpers.toolbox.data.tokenizing import ANSWER, QUESTION, Backed, LiteralTokenizer, encode
from helpers.toolbox.devices import Devices
from helpers.toolbox.editions import gettext
from helpers.toolbox.hub.vocabulary import separator_ends
from helpers.toolbox.text.generation import (
    check_contents,
    check_generator,
    check_text,
    continuation,
    encode_prompts,
    generate_ids,
)
from helpers.toolbox.text.generators import checked_options
from helpers.toolbox.text.spans import find_answers, has_span_head

LEAST_WINDOW = 16  # tokens of the paragraph, however long the question is


def ask(
    model: Any,
    tokenizer: PreTrainedTokenizerFast,
    context: str,
    question: str,
    **options: Any,
) -> str:
    """The answer to one question about `context`. It takes the options of `answer_questions`.

    `context` is the text itself. The name of a file or a folder is refused.

    >>> name = "distilbert/distilbert-base-cased-distilled-squad"
    >>> model, tokenizer = helpers.load_model(name), helpers.load_tokenizer(name)
    >>> helpers.ask(model, tokenizer, "The ship sailed in May.", "When did it sail?")
    """
    check_contents("paragraph", context, "To search files, use ask_documents.")
    check_text("question", question)
    paragraph = Paragraph(context, (Question(question),))
    return answer_questions(model, tokenizer, [paragraph], **options)[0]


def answer_questions(
    model: Any,
    tokenizer: PreTrainedTokenizerFast,
    paragraphs: Sequence[Paragraph],
    *,
    block_size: int | None = None,
    max_new_tokens: int = 32,
    batch_size: int = 32,
    devices: Devices | None = None,
) -> list[str]:
    """An answer for each question of each paragraph, in order. The known answers are not read.

    `block_size` is that of the training, by default the tokenizer's `model_max_length`. Of a
    paragraph that is too long for it, the model is shown the part most like the question.
    A model with a span head always copies, and reads all of a paragraph, as in `find_answers`.
    """
    if has_span_head(model):
        found = find_answers(model, tokenizer, paragraphs, max_length=block_size, devices=devices)
        return [answer.text for answer in found]
    check_generator(model, tokenizer)
    check_paragraphs(paragraphs)
    checked_options({"max_new_tokens": max_new_tokens})
    positions = model.config.max_position_embeddings
    block_size = min(block_size or tokenizer.model_max_length, positions)
    max_new_tokens = min(max_new_tokens, positions // 4)
    literal = LiteralTokenizer(tokenizer)
    prompts = []
    for paragraph in paragraphs:
        for question in paragraph.questions:
            asked = literal.control(QUESTION) + question.text + literal.control(ANSWER)
            (ids,) = encode_prompts(model, tokenizer, [asked], literal)
            # An eighth of the block is left for the answer, which is enough for nearly all.
            room = max(block_size * 7 // 8 - len(ids), LEAST_WINDOW)
            room = min(room, positions - max_new_tokens - len(ids) - 2)  # 2 for the seam
            if room < 4:  # what one character can take
                raise CourseError(
                    f"The question {question.text!r:.60} has {len(ids):,} tokens, which leaves no "
                    f"room in the model's {positions:,} positions. Shorten it."
                )
            prompts.append(best_window(paragraph.context, question.text, literal, room) + asked)

    encoded = encode_prompts(model, tokenizer, prompts, literal)
    written = generate_ids(
        model,
        encoded,
        batch_size=batch_size,
        devices=devices,
        ends=separator_ends(tokenizer),
        max_new_tokens=max_new_tokens,
    )
    return [continuation(tokenizer, *both) for both in zip(encoded, written, strict=True)]


def best_window(context: str, question: str, tokenizer: Backed, room: int) -> str:
    """The stretch of at most `room` tokens that shares most with the question."""

    def fits(start: int, end: int) -> bool:
        return end - start <= 20 * room and len(encode(tokenizer, [context[start:end]])[0]) <= room

    def furthest(start: int, ends: Sequence[int]) -> int:
        count = bisect_right(ends, False, key=lambda end: not fits(start, end))
        return ends[count - 1] if count and fits(start, ends[count - 1]) else start

    if fits(0, len(context)):
        return context
    # As in training: whole sentences if they fit; failing that clauses; failing that, anything.
    cuts = [0]
    for sentence_end in ends_of(SENTENCE_END, context):
        if fits(cuts[-1], sentence_end):
            cuts.append(sentence_end)
            continue
        for end in [cuts[-1] + i for i in ends_of(CLAUSE_END, context[cuts[-1] : sentence_end])]:
            while cuts[-1] < end:
                cuts.append(max(furthest(cuts[-1], range(cuts[-1] + 1, end + 1)), cuts[-1] + 1))
    spans = [(x, furthest(x, cuts[i + 1 : i + 1 + room])) for i, x in enumerate(cuts[:-1])]
    return max((context[start:end] for start, end in spans), key=lambda x: overlap(x, question))


def ends_of(pattern: re.Pattern[str], text: str) -> list[int]:
    return sorted({match.end() for match in pattern.finditer(text)} - {0} | {len(text)})


# The two scores for answers, by DRCD's rules or by SQuAD's, and a baseline that needs no model.

DRCD_IGNORES = "《》？，。、；："  # as well as the ASCII punctuation that SQuAD ignores
UNSPACED = "\u0e00-\u0eff\u3040-\u9fff"  # Thai, Lao, Japanese and Chinese


@dataclass(frozen=True, repr=False)
class AnswerScores:
    """Means over the questions, from 0 to 1. Higher is better."""

    exact_match: float
    f1: float
    questions: int

    @property
    def metrics(self) -> dict[str, float]:
        return {"f1": self.f1, "exact_match": self.exact_match}

    def __repr__(self) -> str:
        scores = gettext("exact match {:.1%}, F1 {:.1%} ({:,} questions)")
        return scores.format(self.exact_match, self.f1, self.questions)


def score_answers(paragraphs: Sequence[Paragraph], predictions: Sequence[str]) -> AnswerScores:
    """One prediction for each question, in order. The known answer that suits it best counts.

    F1 counts characters in a language without spaces, as DRCD does, and elsewhere words.

    >>> paragraphs = helpers.read_qa(helpers.sample_path("qa_sample.json"))
    >>> known = [q.answer for p in paragraphs for q in p.questions]
    >>> helpers.score_answers(paragraphs, known).exact_match
    1.0
    """
    check_paragraphs(paragraphs)
    questions = []
    for paragraph in paragraphs:
        unspaced = _is_unspaced(paragraph)
        questions += [(question, unspaced) for question in paragraph.questions]
    if not questions:
        raise CourseError("There are no questions to score.")
    are_texts = not isinstance(predictions, str | Mapping) and all(
        isinstance(prediction, str) for prediction in predictions
    )
    if not are_texts or len(predictions) != len(questions):
        raise CourseError(f"Give a list of {len(questions):,} texts, one for each question.")
    exact = 0
    f1 = 0.0
    for (question, unspaced), prediction in zip(questions, predictions, strict=True):
        ours, *known = (
            _normal(x, unspaced) for x in (prediction, *(a.text for a in question.answers))
        )
        # A question that its paragraph does not answer is rightly answered by nothing.
        known = [answer for answer in known if answer] or [""]
        exact += ours in known
        f1 += max(_f1(ours, answer, unspaced) for answer in known)
    return AnswerScores(exact / len(questions), f1 / len(questions), len(questions))


def guess_answers(paragraphs: Sequence[Paragraph]) -> list[str]:
    """A baseline: for each question, the clause of its paragraph that shares most with it."""
    check_paragraphs(paragraphs)
    guesses = []
    for paragraph in paragraphs:
        clauses = re.split(r"[，。！？；\n]|[,.!?;](?=\s|$)", paragraph.context)
        for question in paragraph.questions:
            guesses.append(max(clauses, key=lambda x: overlap(x, question.text)).strip())
    return guesses


def _is_unspaced(paragraph: Paragraph) -> bool:
    """By most of its text, since an English paragraph may quote a Chinese name."""
    text = " ".join([paragraph.context, *(q.text + q.answer for q in paragraph.questions)])
    return len(re.findall(f"[{UNSPACED}]", text)) > len(re.findall(rf"[^\W\d{UNSPACED}]+", text))


def _normal(text: str, unspaced: bool) -> str:
    ignored = string.punctuation + (DRCD_IGNORES if unspaced else "")
    kept = "".join(character for character in text.lower() if character not in ignored)
    return " ".join(re.sub(r"\b(a|an|the)\b", " ", kept).split())


def _f1(prediction: str, answer: str, unspaced: bool) -> float:
    ours, theirs = (
        Counter(x.replace(" ", "") if unspaced else x.split()) for x in (prediction, answer)
    )
    both = ours.total() + theirs.total()
    return 2 * (ours & theirs).total() / both if both else 1.0
