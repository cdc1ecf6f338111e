"""Draw the English diagrams: `python -m tools.diagrams [NOTEBOOK ...]`."""

import re
import sys
from pathlib import Path

import nbformat

from tools.diagrams import manual
from tools.diagrams.embedding import PLACE, embedded
from tools.diagrams.kit import DIAGRAMS


def drawn(place: re.Match[str]) -> str:
    draw = DIAGRAMS[place[1]]
    return embedded(place[1], " ".join(str(draw.__doc__).split()), draw().png())


Path("docs/architecture.png").write_bytes(manual.architecture().png())
Path("docs/map.png").write_bytes(DIAGRAMS["map"]().png())
for path in sys.argv[1:] or sorted(Path("notebooks").glob("*.ipynb")):
    book = nbformat.read(path, as_version=4)
    for cell in book.cells:
        cell.source = PLACE.sub(drawn, cell.source)
    nbformat.write(book, path)
