"""Answers from a span head, and SQuAD's scores."""

import html

import numpy as np
import pytest
from flax import nnx
from hypothesis import given
from hypothesis import strategies as st

import helpers
from helpers import Answer, CourseError, Paragraph, Question, find_answers
from tests.support import pointing_at_brackets


@pytest.fixture(scope="module")
def untrained(reader_folder):
    return helpers.load_model(reader_folder, task="question-answering", report=lambda _: None)


@pytest.fixture(scope="module")
def brackets(reader_folder, reader_tokenizer):
    return pointing_at_brackets(reader_folder, reader_tokenizer)


@given(st.integers(0, 90), st.integers(0, 90))
def test_the_answer_is_the_paragraphs_own_characters_in_any_window(
    brackets, reader_tokenizer, before, after
):
    answer = "(Film  𠮷É)"
    context = " ) " + "山 " * before + answer + "高" * after
    paragraph = Paragraph(context, (Question("(玉)?"),))
    (found,) = find_answers(brackets, reader_tokenizer, [paragraph], max_length=32)
    assert found.text == context[found.start : found.end] == answer and found.confidence > 0.99


def test_it_gives_no_answer_only_if_it_may(brackets, reader_tokenizer):
    contexts = "山" * 99, "山" * 99 + "(高)", " "
    paragraphs = [Paragraph(context, (Question("?"),)) for context in contexts]
    for may, texts in (True, ["", "(高)", ""]), (False, ["山", "(高)", ""]):
        found = find_answers(brackets, reader_tokenizer, paragraphs, max_length=32, may_abstain=may)
        assert [answer.text for answer in found] == texts


def test_batches_devices_and_strategies_change_nothing(course, untrained, reader_tokenizer, sample):
    def found(**options):
        answers = find_answers(untrained, reader_tokenizer, sample[:2], max_length=64, **options)
        return [answer[1:] for answer in answers]

    alone = found()
    np.testing.assert_allclose(found(devices=course.simulated[:3], batch_size=4), alone, rtol=1e-4)
    np.testing.assert_allclose(
        found(devices=course.simulated[:2], strategy="tensor"), alone, rtol=1e-4
    )
    context, question = sample[0].context, sample[0].questions[0].text
    asked = helpers.ask(untrained, reader_tokenizer, context, question, block_size=64)
    assert asked == context[alone[0][0] : alone[0][1]]


def test_a_model_without_the_head_is_refused(reader_folder, reader_tokenizer, sample):
    bare = helpers.load_model(reader_folder)
    with pytest.raises(CourseError, match="train-qa"):
        find_answers(bare, reader_tokenizer, sample)
    with pytest.raises(CourseError, match="question-answering"):
        helpers.span_loss(
            bare, helpers.training_windows(sample[:1], reader_tokenizer, 16, crop=True)
        )
    with pytest.raises(CourseError, match="labels= for a classifier"):
        helpers.load_model(reader_folder, task="question-answering", labels=2)


def test_padding_does_not_change_the_loss(untrained, reader_tokenizer, sample):
    batch = helpers.training_windows(sample[:1], reader_tokenizer, 32, crop=True)
    padded = {name: np.pad(x, [(0, 1), (0, 7)][: x.ndim]) for name, x in batch.items()}
    plain, more = (nnx.jit(helpers.span_loss)(untrained, x) for x in (batch, padded))
    assert more["loss"] == pytest.approx(float(plain["loss"]), rel=1e-5) and more["count"] == 4


@pytest.mark.parametrize(("prediction", "f1"), [("the full Moon!", 0.8), ("noom", 0), ("a", 0)])
def test_english_is_scored_by_its_words_even_beside_a_chinese_name(prediction, f1):
    question = Question("What rose?", (Answer("A bright, full moon", None),))
    paragraph = Paragraph("A bright, full moon (滿月) rose.", (question,))
    assert helpers.score_answers([paragraph], [prediction]).f1 == pytest.approx(f1)


def test_the_box_keeps_a_readers_text_as_text_and_shows_errors():
    def answer(paragraph, question):
        return paragraph.index("<i>"), paragraph.index("<i>") + 3, 0.5

    text, asked, button, output = helpers.answer_box(answer, "a<i>b", "?").children
    text.value, asked.value = "<script>$x$<i>&amp;", "<img src=x onerror=alert(1)>"
    button.click()
    assert "<script" not in output.value and "<img" not in output.value
    assert html.escape(asked.value) in output.value and "mathjax_ignore" in output.value
    assert "&lt;i&gt;</mark>&amp;amp;" in output.value and "50%" in output.value
    assert "overflow-wrap:anywhere" in output.value  # or a long string would run out of the box
    for text.value, message in ("", "Give a paragraph"), ("none", "substring not found"):
        button.click()
        assert message in output.value and not button.disabled


def test_the_box_answers_on_enter_and_outlives_the_stop_button():
    def answer(paragraph, question):
        if question == "slow":
            raise KeyboardInterrupt
        return 0, 1, 0.5

    _, asked, button, output = helpers.answer_box(answer, "ab", "first").children
    asked.value = "slow"
    button.click()
    assert "Stopped." in output.value and not button.disabled
    asked.value = "second"
    assert "second" not in output.value
    asked._handle_custom_msg({"event": "submit"}, [])  # what the browser sends
    assert "<b>second</b>" in output.value
    with pytest.raises(KeyboardInterrupt):  # so that "Run all" does not go on
        helpers.answer_box(answer, "ab", "slow")
