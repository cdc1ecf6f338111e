"""The texts that `static/search.js` searches: an entry for each section of each page."""

import json
import shutil
from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import Path

from bs4 import BeautifulSoup, Tag
from opencc import OpenCC

from tools.site.navigation import in_chinese, is_chinese

Entry = dict[str, str]
BLOCKS = "p, li, td, th, pre, summary, h1, h2, h3, h4"
NOT_PROSE = ".headerlink, .downloads, .cell_output, .tag_hide-input, .math, .switch"


def write_index(site: Path, pages: Sequence[str]) -> None:
    """As a script, because a page that is opened from a disk may not fetch a file."""
    entries = [entry for page in pages for entry in _sections(site, page)]
    sections = json.dumps(entries, ensure_ascii=False)
    # Texts and queries are both matched in Simplified characters, so either kind finds the other.
    convert = OpenCC("tw2s").convert
    simplified = {x: convert(x) for x in sorted(set(sections)) if convert(x) != x}
    script = f"const SECTIONS = {sections}, SIMPLIFIED = {json.dumps(simplified)};"
    (site / "_static/sections.js").write_text(script, "utf-8")
    engine = files("mkdocs") / "contrib/search/templates/search/lunr.js"
    shutil.copyfile(str(engine), site / "_static/lunr.js")
    (site / "searchindex.js").unlink()  # Sphinx's own


def _article(site: Path, page: str) -> Tag:
    soup = BeautifulSoup((site / f"{page}.html").read_text("utf-8"), "html.parser")
    article = soup.select("article")[0]
    for part in article.select(NOT_PROSE):
        part.extract()
    for block in article.select(BLOCKS):  # or the last word of one would join the next one's first
        block.append(" ")
    return article


def _text(*parts: Tag) -> str:
    return " ".join(" ".join(part.get_text() for part in parts).split())


def _sections(site: Path, page: str) -> Iterator[Entry]:
    article = _article(site, page)
    title = _text(article.select("h1")[0])
    edition = "zh-TW" if is_chinese(page) else "both" if in_chinese(page) == page else "en"
    for section in reversed(article.select("section")):  # inner ones first, so each text is in one
        section.extract()
        heading, *_ = section.select("h1, h2, h3, h4")
        code = [block.extract() for block in section.select("pre")]
        yield {
            "page": title,
            "url": f"{page}.html" + ("" if heading.name == "h1" else f"#{section['id']}"),
            "heading": _text(heading.extract()),
            "text": _text(section),
            "code": _text(*code),
            "name": Path(page).name.replace("_", " ") if heading.name == "h1" else "",
            "edition": edition,
        }
