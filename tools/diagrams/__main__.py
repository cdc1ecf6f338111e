"""Draw the diagrams: `python -m tools.diagrams [NOTEBOOK ...]`.

In a Markdown cell, the line `<!-- diagram: NAME -->` gets that picture below it. The picture is in
the notebook itself, since on Colab there are no files beside it.
"""

import base64
import re
import sys
from pathlib import Path

import nbformat

from tools.diagrams import (  # noqa: F401
    aligning,
    answering,
    basics,
    chatting,
    classifying,
    course_map,
    decoding,
    hardware,
    manual,
    models,
    retrieving,
    saving,
    scaling,
    text,
    training,
)
from tools.diagrams.kit import DIAGRAMS

PLACE = re.compile(r"<!-- diagram: (\w+) -->(\n\n!\[.*\]\(data:.*\))?")


def embedded(place: re.Match[str]) -> str:
    draw = DIAGRAMS[place[1]]
    alt, picture = " ".join(str(draw.__doc__).split()), base64.b64encode(draw().png()).decode()
    return f"<!-- diagram: {place[1]} -->\n\n![{alt}](data:image/png;base64,{picture})"


Path("docs/architecture.png").write_bytes(manual.architecture().png())
Path("docs/map.png").write_bytes(course_map.whole_map(course_map.ENGLISH).png())
Path("docs/map.zh-TW.png").write_bytes(course_map.whole_map(course_map.CHINESE).png())
for path in sys.argv[1:] or sorted(Path("notebooks").glob("*.ipynb")):
    book = nbformat.read(path, as_version=4)
    for cell in book.cells:
        cell.source = PLACE.sub(embedded, cell.source)
    nbformat.write(book, path)
