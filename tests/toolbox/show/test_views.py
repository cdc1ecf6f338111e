import base64
import io
import re
from html.parser import HTMLParser

import matplotlib
import matplotlib.pyplot as plt
import pytest
from flax import nnx
from fontTools.ttLib import TTFont
from matplotlib import font_manager

import helpers
from helpers import Answer, Question
from helpers.toolbox.show import fonts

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


def test_overlapping_answers_do_not_repeat_text():
    answers = [Answer("bcd", 1), Answer("c", 2), Answer("de", 3)]
    paragraph = helpers.Paragraph("abcdef", tuple(Question("?", (a,)) for a in answers))
    assert Page(helpers.show_paragraph(paragraph)).text.startswith("abcdef?")


def test_a_view_carries_a_font_for_its_own_chinese():
    html = helpers.show_paragraph(helpers.Paragraph("臺灣 b 简体，碁"))._repr_html_()
    name, data = re.search(r"font-family:([\w-]+);src:url\(.*?base64,(.*?)\)", html).groups()
    font = TTFont(io.BytesIO(base64.b64decode(data)))
    assert set(map(chr, font.getBestCmap())) == set("臺灣简体，碁") and f',{name}">' in html
    assert "font" not in helpers.show_paragraph(helpers.Paragraph("English"))._repr_html_()


@pytest.mark.filterwarnings("error:Glyph")  # matplotlib's warning that it has drawn a box
def test_plots_draw_chinese_on_a_machine_with_no_font_for_it(monkeypatch, caplog):
    own = [x for x in font_manager.fontManager.ttflist if x.name == "DejaVu Sans"]
    monkeypatch.setattr(font_manager.fontManager, "ttflist", own)
    with matplotlib.rc_context({"font.family": ["sans-serif"]}):
        left, right = helpers.figure("臺灣", "簡體")
        helpers.plot_attention(left, [[1, 0], [0.5, 0.5]], ["住宿", "餐饮"])
        helpers.plot_bars(right, {"交通": 1}, "則")
        left.figure.savefig(io.BytesIO())
    plt.close(left.figure)
    assert [x.get_text() for x in left.get_yticklabels()] == ["住宿", "餐饮"]
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


def test_the_font_has_every_character_of_the_samples():
    samples = [path for path in helpers.sample_path("").rglob("*") if path.is_file()]
    text = "".join(path.read_text("utf-8") for path in samples)
    usual = font_manager.findfont("DejaVu Sans")
    known = TTFont(fonts.FONT).getBestCmap() | TTFont(usual).getBestCmap()
    assert [x for x in set(text) if x > "~" and ord(x) not in known] == []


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


@pytest.mark.parametrize("method", ["greedy", "sampling", "4 beams"])
def test_the_playground_says_when_the_model_ends_the_text_at_once(model, tokenizer, method):
    def shown_when_the_likeliest_is(token):
        certain = helpers.GPT2(model.config, rngs=nnx.Rngs(0))
        certain.ln_f.bias[...] += 1  # so every final vector adds up to the width
        certain.wte.embedding[...] = certain.wte.embedding[...].at[token].set(10)
        form = helpers.playground(certain, tokenizer, "<img src=x>")
        _, methods, length, *_, button, output = form.children
        methods.value, length.value = method, 5
        button.click()
        return output.value

    assert "added nothing" in shown_when_the_likeliest_is(tokenizer.eos_token_id)
    written = shown_when_the_likeliest_is(tokenizer.convert_tokens_to_ids("a"))
    assert "aaaaa</mark>" in written and "added nothing" not in written


@pytest.mark.parametrize(
    ("error", "shown"),
    [
        (KeyboardInterrupt(), "upon</mark></div><i>Stopped."),
        (RuntimeError("<out> of memory"), "&lt;out&gt; of memory"),
        (MemoryError(), "MemoryError"),
    ],
)
def test_the_playground_says_why_it_stopped(monkeypatch, error, shown):
    def stream(*_, **__):
        yield "upon"
        raise error

    monkeypatch.setitem(helpers.playground.__globals__, "stream", stream)
    *_, button, output = helpers.playground(None, None, "Once").children
    button.click()
    assert shown in output.value and not button.disabled
