"""An epoch of BERT on SST-2, from a loaded model and tokenized text."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
import work
from steps import loop_share
from transformers.trainer_pt_utils import get_length_grouped_indices
from turns import Worker, alternate, heading, row

import helpers
from helpers.toolbox.data.examples import Examples

MODELS = {
    "tiny": "google/bert_uncased_L-2_H-128_A-2",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
}
TURNS = 14


def padded(examples: Examples, rows: Iterable[int]) -> dict[str, Any]:
    """Dynamic padding: to the batch's longest row, and no further."""
    ids = [examples.input_ids[row].tolist() for row in rows]
    longest = max(map(len, ids))
    return {
        "input_ids": [x + [0] * (longest - len(x)) for x in ids],
        "attention_mask": [[1] * len(x) + [0] * (longest - len(x)) for x in ids],
        "labels": [int(examples.labels[row]) for row in rows],
    }


def against_pytorch(name: str, scratch: str) -> None:
    examples = work.sst2(MODELS[name])
    steps = work.steps_in_epoch(examples)
    order = np.random.default_rng(0).permutation(len(examples))
    shuffled = [padded(examples, x) for x in np.split(order, np.arange(1, steps) * work.BERT_ROWS)]
    ours = list(map(helpers.packed_batches(examples, work.BERT_ROWS), range(steps)))
    # As `Trainer` does when it is told to group by length. By default it only shuffles.
    seeded = torch.Generator().manual_seed(0)
    order = get_length_grouped_indices(examples.lengths.tolist(), work.BERT_ROWS, generator=seeded)
    grouped = [padded(examples, x) for x in np.split(order, np.arange(1, steps) * work.BERT_ROWS)]
    buckets = map(helpers.grouped_batches(examples, work.BERT_ROWS), range(steps))
    in_buckets = [padded(examples, batch["rows"][batch["weights"] > 0]) for batch in buckets]
    theirs = {"PyTorch, grouped": grouped, "In buckets": in_buckets, "Shuffled": shuffled}

    same, rates = {"model": MODELS[name], "dropout": True}, work.rates(steps)
    workers = {  # the second finds on the disk what the first has just compiled
        "Ours": Worker("in_helpers.py", cache=f"{scratch}/{name}", **same, steps=steps),
        "Ours, run again": Worker("in_helpers.py", cache=f"{scratch}/{name}", **same, steps=steps),
    }
    for who, batches in theirs.items():
        workers[who] = Worker("in_pytorch.py", **same, batches=batches, rates=rates)
    alternate(workers, map(len, np.array_split(range(steps), TURNS)))

    columns = "Tokens a step", "Seconds", "Compiling", "Our lead", "Run again", "Without compiling"
    heading(f"An epoch of SST-2, {MODELS[name]}, {steps} steps", "", *columns, "Peak GB")
    first, again = workers["Ours"], workers["Ours, run again"]
    our_times = sum(first.seconds), sum(again.seconds), sum(first.seconds) - _compiling(first)
    for (who, worker), batches in zip(workers.items(), (ours, ours, *theirs.values()), strict=True):
        length, total = np.mean([np.size(x["input_ids"]) for x in batches]), sum(worker.seconds)
        leads = ["" if batches is ours else f"{total / x:.2f}" for x in our_times]
        peak = f"{worker.facts['peak'] / 1e9:.2f}"
        row(who, f"{length:.0f}", f"{total:.1f}", f"{_compiling(worker):.1f}", *leads, peak)
    print(f"\n{loop_share(first)}")


def _compiling(worker: Worker) -> float:
    return sum(end - start for start, end in worker.facts.get("compiling", ()))
