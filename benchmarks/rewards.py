"""Lesson 13's three runs at size `laptop`, with other seeds: the table of docs/results.md.

    python benchmarks/rewards.py 1 2

It runs the lesson's own cells up to its first training. The lesson itself has seed 0.
"""

import sys
from pathlib import Path
from typing import Any

import nbformat

import helpers

LESSON = Path(__file__).parents[1] / "notebooks/13_rewards.ipynb"

if __name__ == "__main__":
    lesson: dict[str, Any] = {"helpers": helpers, "course": helpers.setup("laptop", simulate=False)}
    code = [x.source for x in nbformat.read(LESSON, 4).cells[3:] if x.cell_type == "code"]
    first_run = next(n for n, source in enumerate(code) if "= train(is_largest)" in source)
    for source in code[:first_run] + [x for x in code if x.startswith("def careless")]:
        exec(source, lesson)
    for seed in map(int, sys.argv[1:]):
        for verifier in ("is_largest", "has_form", "careless"):
            adapter, _ = lesson["train"](lesson[verifier], seed)
            said = lesson["take_test"](adapter)
            right, own = (lesson["score"](lesson[x], said) for x in ("is_largest", verifier))
            print(
                f"Seed {seed}, {verifier}: {right:.1%} right, its own reward {own:.1%}", flush=True
            )
