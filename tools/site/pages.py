"""What a rendered page needs, so that a screen reader and a phone can show it."""

import re
from pathlib import Path

import nbformat
from bs4 import BeautifulSoup

CHINESE = "zh-Hant-TW"


def describe_plots(body: BeautifulSoup, lesson: Path) -> None:
    """Gives each plot the text that its cell has for it, as `alt` in the cell's metadata."""
    cells = nbformat.read(lesson, as_version=4).cells
    texts = [text for cell in cells for text in cell.metadata.get("alt", [])]
    plots = body.select(".cell_output img")
    if len(plots) != len(texts):
        raise ValueError(f"{lesson.name} has {len(plots)} plots, and alt texts for {len(texts)}.")
    for plot, text in zip(plots, texts, strict=True):
        plot["alt"] = text


def mark_chinese(body: BeautifulSoup) -> None:
    """On an English page, so that a browser picks Taiwan's forms and a screen reader its voice."""
    for part in body.select("p, td"):
        text = part.get_text()
        if len(re.findall("[一-鿿]", text)) > len(re.findall("[A-Za-z]+", text)):
            part["lang"] = CHINESE


def translate_prompts(body: BeautifulSoup) -> None:
    for state, text in {"collapsed": "顯示環境設定的儲存格", "expanded": "隱藏這個儲存格"}.items():
        for prompt in body.select(f"details.hide > summary .{state}"):
            prompt.string = text


def fit_a_phone(body: BeautifulSoup) -> None:
    # Shrunk to a phone's width, a picture's labels are too small to read. So it scrolls.
    for picture in body.select("img"):
        picture.wrap(body.new_tag("span", attrs={"class": "picture", "tabindex": "0"}))
    # A long name may break at its dots, or it would squeeze a table's other columns.
    for name in body.select("span.pre"):
        if len(name.get_text()) >= 30:
            first, *others = re.split(r"(?<=\w)(?=\.[A-Za-z])", name.get_text())
            name.string = first
            name.extend([x for other in others for x in (body.new_tag("wbr"), other)])
