"""Translating Markdown. A cell, or a section of a page, is one text, to be written anew as a whole.

The translator sees neither its Python nor its diagrams, and keeps its links as they are.
"""

import posixpath
import re
from pathlib import Path

from tools.translate.catalogue import Catalogue
from tools.translate.code import translate_code
from tools.translate.files import twin

PYTHON = re.compile(r"^```python\n(.*?)^```$", re.M | re.S)
FENCED = re.compile(r"^```.*?^```$", re.M | re.S)
PLACEHOLDER = "<!-- python -->"
LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)\s]+(?=\))")


def translate_prose(text: str, catalogue: Catalogue) -> str:
    blocks = PYTHON.findall(text)
    english = PYTHON.sub(PLACEHOLDER, text)
    chinese = catalogue.say(english)
    if re.findall("<!--.*?-->", chinese) != re.findall("<!--.*?-->", english):
        raise ValueError(f"{catalogue.path.name}, {catalogue.place}: keep each <!-- marker -->.")
    for block in blocks:
        code = translate_code(block, catalogue)
        chinese = chinese.replace(PLACEHOLDER, f"```python\n{code}```", 1)
    return chinese


def translate_page(text: str, catalogue: Catalogue) -> str:
    """A page may be written anew, but it keeps its headings, by which links find their way."""
    starts = [heading.start() for heading in _headings(text)]
    sections = []
    for start, end in zip(starts, [*starts[1:], None], strict=True):
        section = text[start:end].strip()
        catalogue.place = section.partition("\n")[0]
        sections.append(translate_prose(section, catalogue))
    chinese = "\n\n".join(sections) + "\n"
    if len(_headings(chinese)) != len(starts):
        raise ValueError(f"{catalogue.path.name}: give each section one heading.")
    return chinese


def relink(text: str, file: str, root: Path, pages: dict[str, str]) -> str:
    """Links that were written for `file` now lead from its twin, and to twins where there are any.

    `pages` has the Chinese text of each translated page.
    """

    def moved(link: re.Match[str]) -> str:
        name, _, anchor = link[0].partition("#")
        target = posixpath.normpath(posixpath.join(posixpath.dirname(file), name)) if name else file
        if anchor and target in pages:
            english = _anchors((root / target).read_text("utf-8"))
            anchor = _anchors(pages[target])[english.index(anchor)]
        path = posixpath.relpath(twin(target), posixpath.dirname(twin(file)) or ".") if name else ""
        return f"{path}#{anchor}" if anchor else path

    return LINK.sub(moved, text)


def _headings(text: str) -> list[re.Match[str]]:
    without_code = FENCED.sub(lambda block: " " * len(block[0]), text)
    return list(re.finditer(r"^#+ (.*)", without_code, re.M))


def _anchors(text: str) -> list[str]:
    """As GitHub makes them."""
    return [re.sub(r"[^\w -]", "", x[1].lower()).replace(" ", "-") for x in _headings(text)]
