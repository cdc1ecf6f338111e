"""Every lesson and solution on the real models and data: `make test-laptop`.

At size tiny nothing learns, so only this shows that the course still gives a model that works.
"""

import json
import os
import time
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell

from tests.laptop.floors import FLOORS, below_the_floor
from tests.support import execute, find_lessons, said_in, tagged, with_solutions
from tools.translate.catalogue import Catalogue
from tools.translate.code import translate_code

ROOT = Path(__file__).parents[2]
EDITION = os.environ.get("EDITION", "en")
LESSONS = find_lessons(os.environ.get("LESSONS", "").split(), EDITION)
EXECUTED = ROOT / "outputs" / ("lessons" if EDITION == "en" else f"lessons/{EDITION}")
VARIABLES = {"COURSE_SIZE": "laptop", "COURSE_OUTPUT": "outputs"}
VARIABLES["JAX_ENABLE_COMPILATION_CACHE"] = "false"
PEAK = "__import__('resource').getrusage(0).ru_maxrss / 1e6"  # GB, on Linux


@pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)
def test_a_lesson_reaches_its_floors_and_its_solutions_pass(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    book, solved = nbformat.read(path, 4), with_solutions(nbformat.read(path, 4))
    floors = FLOORS.get(path.stem.split("_")[0], {})
    if EDITION != "en":  # some of the keys are labels too
        catalogue = Catalogue(ROOT / f"translations/{EDITION}/{path.stem}.po")
        floors = {translate_code(x, catalogue): least for x, least in floors.items()}
    # As a reader does it: the whole lesson, and then the exercises, which may change its variables.
    wanted = ", ".join(f"{x!r}: float({x})" for x in [*floors, PEAK, "__import__('time').time()"])
    measure = new_code_cell(f"print(__import__('json').dumps({{{wanted}}}))")
    pairs = zip(tagged(solved, "exercise"), checks := tagged(solved, "check"), strict=True)
    lesson, start = list(book.cells), time.time()
    book.cells = [*lesson, measure, *(cell for pair in pairs for cell in pair)]
    try:
        execute(book, path.stem, VARIABLES)
    finally:
        book.cells = lesson
        EXECUTED.mkdir(parents=True, exist_ok=True)
        nbformat.write(book, EXECUTED / path.name)

    scores = json.loads(measure.outputs[0].text)
    seconds, peak = scores.popitem()[1] - start, scores.popitem()[1]
    print(f"\n{path.stem}: {seconds:.0f} s and {peak:.1f} GB before the exercises.")
    print(*(f"  {score:.3f}  {x}" for x, score in scores.items()), sep="\n")
    print(*("".join(o.get("text", "") for o in check.outputs)[-400:] for check in checks), sep="")
    assert "SAMPLE, NOT" not in str(lesson), "the real data could not be had"
    assert below_the_floor(scores, floors) == []
    assert all(said_in(path, "Correct") in str(check.outputs) for check in checks[:-1])
    assert checks[-1].outputs and said_in(path, "Not tried") not in str(checks[-1].outputs)
