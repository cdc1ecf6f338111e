from html.parser import HTMLParser

import pytest

import helpers
from helpers.data.paragraphs import Answer, Question

MARKUP = "<img src=x>&amp;"


class Page(HTMLParser):
    def __init__(self, view):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(view._repr_html_())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(
    "show", [helpers.show_paragraph, lambda p: helpers.show_rows(helpers.question_rows([p]))]
)
def test_markup_in_a_paragraph_stays_text(show):
    question = Question(MARKUP, (Answer(MARKUP, len(MARKUP)),))
    page = Page(show(helpers.Paragraph(MARKUP * 3, (question,))))
    assert "img" not in page.tags and page.text.count(MARKUP) == 5


def test_markup_in_a_token_stays_text():
    tokenizer = helpers.train_tokenizer(["<!--", "<!--"], 300)
    assert Page(helpers.show_tokens(tokenizer, "<!--")).text.startswith("<!--")


@pytest.mark.parametrize("sideways", [False, True])
def test_markup_in_a_table_stays_text(sideways):
    page = Page(helpers.show_table({MARKUP: [MARKUP, 1], "b": [2, 3]}, sideways=sideways))
    assert "img" not in page.tags
    assert page.text == (f"{MARKUP}{MARKUP}1b23" if sideways else f"{MARKUP}b{MARKUP}213")


def test_overlapping_answers_do_not_repeat_text():
    answers = [Answer("bcd", 1), Answer("c", 2), Answer("de", 3)]
    paragraph = helpers.Paragraph("abcdef", tuple(Question("?", (a,)) for a in answers))
    assert Page(helpers.show_paragraph(paragraph)).text.startswith("abcdef?")


def test_parts_of_a_character_show_as_hex(tokenizer):
    labels = helpers.token_labels(tokenizer, tokenizer.encode("的😀"))
    assert labels == ["的", "‹f0›", "‹9f›", "‹98›", "‹80›"]


@pytest.mark.parametrize("method", ["greedy", "sampling", "4 beams"])
def test_the_playground_keeps_prompts_and_errors_as_text(model, tokenizer, method):
    form = helpers.playground(model, tokenizer, "<img src=x>")
    box, methods, length, *_, temperature, _, _, button, output = form.children
    methods.value, length.value = method, 5
    button.click()
    assert "&lt;img src=x&gt;</span>" in output.value and "<img" not in output.value
    assert temperature.disabled == (method != "sampling")
    box.value = "😀" * 40
    button.click()
    assert "128 positions" in output.value and not button.disabled
