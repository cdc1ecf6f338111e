"""How soon our recipe reaches the score that the old one has after some minutes."""

import sys
from typing import Any

import work
from turns import Worker, heading, row

import helpers


def against_old_recipe(shape: list[int], minutes: float, flax_python: str, scratch: str) -> None:
    corpus = helpers.load_drcd(helpers.setup("laptop").size)
    paragraphs, held_out = helpers.split_by_article(corpus.paragraphs)
    unseen = [paragraph.context for paragraph in held_out]
    rows = [f"{p.context}[問題]{q.text}[答案]{q.answer}" for p in paragraphs for q in p.questions]

    def run(name: str, script: str, python: str, **job: Any) -> tuple[float, float]:
        out = f"{scratch}/{script}-{job.get('steps')}"
        worker = Worker(script, python, model=work.DISTILGPT2, shape=shape, out=out, **job)
        worker.close()
        saved = helpers.load_model(out), helpers.load_tokenizer(out)
        bits = helpers.score_texts(*saved, unseen, block_size=shape[1]).bits_per_character
        row(name, worker.facts["steps"], f"{worker.facts['seconds']:.0f}", f"{bits:.2f}")
        return worker.facts["seconds"], bits

    title = f"The race, on {corpus.source}, in batches of {shape[0]} x {shape[1]} tokens"
    heading(title, "", "Steps", "Seconds", "Bits per character")
    limit, goal = run(
        "The old recipe", "old_recipe.py", flax_python, rows=rows, seconds=60 * minutes
    )
    # Our schedule depends on the run's length, so each length is a run of its own.
    steps, seconds, bits = 1, 0.0, float("inf")
    while bits > goal and seconds < limit:
        steps *= 2
        seconds, bits = run("Ours", "new_recipe.py", sys.executable, steps=steps)
    print(f"\nOurs is {limit / seconds:.1f} times sooner." if bits <= goal else "\nOurs is slower.")
