"""Bring the Chinese edition up to date with the English: `python -m tools.translate [LESSON ...]`.

It adds new and changed texts to the catalogues, and names them. When they are translated, it writes
the Chinese pages and lessons. A lesson keeps its outputs, unless what made them has changed.
Name no lesson to update the pages, the set-up cells and the toolbox's texts too.
"""

import ast
import base64
import io
import subprocess
import sys
from pathlib import Path

import nbformat
from nbformat import NotebookNode
from PIL import Image

from helpers.toolbox.commands.lessons import find_lessons
from tools.stamp import stamp_again
from tools.translate.code import parse
from tools.translate.edition import Edition
from tools.translate.files import PAGES, twin

ROOT = Path(__file__).parents[2]


def what_runs(book: NotebookNode) -> list[str]:
    """The code cells, less what cannot change an output: comments, docstrings and hints."""
    trees = [parse(cell.source) for cell in book.cells if cell.cell_type == "code"]
    for node in (node for tree in trees[1:] for node in ast.walk(tree)):
        if isinstance(node, ast.Assert):
            node.msg = None
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = None
    return [ast.dump(tree) for tree in trees[1:]]  # the first only installs, and may be stamped


def compress_plots(outputs: list[NotebookNode]) -> None:
    """Without changing a pixel. Chinese labels would take lesson 4a past a notebook's 600 KB."""
    for output in outputs:
        if "image/png" in output.get("data", {}):
            plot = Image.open(io.BytesIO(base64.b64decode(output.data["image/png"])))
            if plot.mode == "RGBA" and plot.getchannel("A").getextrema() == (255, 255):
                file = io.BytesIO()
                plot.convert("RGB").save(file, "png", optimize=True)
                output.data["image/png"] = base64.b64encode(file.getvalue()).decode()


def write_lesson(book: NotebookNode, path: Path) -> None:
    stored = nbformat.read(path, as_version=4) if path.exists() else None
    if stored and what_runs(stored) == what_runs(book):
        old, new = ([x for x in y.cells if x.cell_type == "code"] for y in (stored, book))
        for before, cell in zip(old, new, strict=True):
            cell.outputs = before.outputs
            cell.execution_count = before.execution_count
            compress_plots(cell.outputs)
    else:
        print(f"Run it: make outputs EDITION=zh-TW LESSONS={path.name.split('_')[0]}")
    path.parent.mkdir(exist_ok=True)
    nbformat.write(book, path)
    subprocess.run([sys.executable, "-m", "ruff", "format", "--quiet", path], check=True)


def main(names: list[str]) -> int:
    edition = Edition(ROOT)
    for lesson in find_lessons(names):
        file = f"notebooks/{lesson.name}"
        book = edition.lesson(file)
        if not edition.catalogue(lesson.stem).missing and not edition.catalogue("common").missing:
            write_lesson(book, ROOT / twin(file))
    catalogues = [edition.catalogue(lesson.stem) for lesson in find_lessons(names)]
    if not names:
        edition.toolbox()
        map_picture = edition.drawing("map", edition.catalogue("common")).png()
        (ROOT / twin("docs/map.png")).write_bytes(map_picture)
        for file in PAGES:
            if not edition.catalogue(Path(file).stem).missing:
                (ROOT / twin(file)).write_text(edition.page(file), "utf-8", newline="\n")
        catalogues = list(edition.catalogues.values())
    stamp_again()

    for catalogue in catalogues:
        catalogue.save()
        for text in catalogue.missing:
            print(f"To translate in {catalogue.path.relative_to(ROOT)}: {text}")
    return any(catalogue.missing for catalogue in catalogues)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
