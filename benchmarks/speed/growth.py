"""How compiling grows with the layers, and what one block under `scan` saves."""

from statistics import median

import steps
from turns import Worker, alternate, heading, row

SHAPE = [6, 128]  # `train-chat`'s at laptop, with its replay
LAYERS = 6, 12, 30


def by_layers(rounds: int) -> None:
    lines = "Lines, lowered", "Lines, compiled"
    seconds = "Tracing and lowering", "Compiling", "First step", "Later steps"
    title = f"SmolLM2's step with LoRA, {SHAPE[0]} x {SHAPE[1]}"
    heading(title, "Layers", "", *lines, *seconds, "Peak GB")
    count = steps.WARM_UP + rounds
    for layers in LAYERS:
        same = {"layers": layers, "shape": SHAPE, "steps": count}
        workers = {
            "copies": Worker("in_layers.py", **same, is_scanned=False),
            "`scan`": Worker("in_layers.py", **same, is_scanned=True),
        }
        alternate(workers, [1] * count)
        steps.check_losses(workers)
        for name, worker in workers.items():
            facts = worker.facts
            sizes = (f"{facts[x]:,}" for x in ("lowered", "compiled"))
            later = median(worker.seconds[steps.WARM_UP :])
            times = facts["lowering"], facts["compiling"], worker.seconds[0], later
            row(layers, name, *sizes, *(f"{x:.2f}" for x in times), f"{facts['peak'] / 1e9:.2f}")
