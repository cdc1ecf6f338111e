"""`train-preferences` at size `laptop`, on 400 pairs that prefer the right verdict on a review.

    python benchmarks/preferences.py [more options of the command]

The reviews are SST-2's. The 200 that are scored come from its dev split.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import helpers
from helpers.toolbox.folders import data_folder
from helpers.toolbox.tasks.preferences import TASK

VERDICTS = "negative", "positive"


def write_pairs(split: str, count: int, folder: str) -> str:
    reviews = helpers.read_labelled(data_folder() / "sst2" / f"{split}.tsv").shuffle(seed=0)
    pairs = [
        {
            "prompt": f"Positive or negative? {review['text']}",
            "chosen": VERDICTS[review["label"]],
            "rejected": VERDICTS[1 - review["label"]],
        }
        for review in reviews.select(range(count))
    ]
    path = Path(folder, f"{split}.jsonl")
    path.write_text("\n".join(map(json.dumps, pairs)), "utf-8")
    return str(path)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        options = ["--data", write_pairs("train", 400, scratch), "--size", "laptop"]
        options += ["--eval-data", write_pairs("dev", 200, scratch), "--out", f"{scratch}/out"]
        start = time.perf_counter()
        status = TASK.main([*options, *sys.argv[1:]])
        print(f"{time.perf_counter() - start:.0f} s")
    sys.exit(status)
