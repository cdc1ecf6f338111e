"""SmolLM2's steps with LoRA, against peft and against TRL. All start from the same adapter."""

import numpy as np
import steps
import work
from turns import Worker, alternate

import helpers

SHAPE = [8, 64]  # about the length of a review as a chat
PAIRS = [4, 56, 4], [4, 32, 48]  # how many, a prompt's tokens, and each reply's


def new_adapter(scratch: str) -> dict[str, str]:
    model = helpers.add_lora(helpers.load_model(work.SMOLLM2))
    adapter = helpers.save_adapter(model, f"{scratch}/adapter", base=work.SMOLLM2)
    return {"model": work.SMOLLM2, "adapter": str(adapter)}


def against_peft(rounds: int, scratch: str) -> None:
    count = steps.WARM_UP + rounds
    ours = [work.chat_batches(*SHAPE)(step) for step in range(count)]
    theirs = [
        {
            "input_ids": x["input_ids"].tolist(),
            "labels": np.where(np.roll(x["weights"], 1, axis=1), x["input_ids"], -100).tolist(),
        }
        for x in ours
    ]
    same = new_adapter(scratch) | {"dropout": False}
    workers = {
        "Ours": Worker("in_helpers.py", **same, steps=count, shape=SHAPE),
        **steps.in_pytorch("peft", **same, batches=theirs, rates=work.rates(count)),
    }
    alternate(workers, [1] * count)
    steps.check_losses(workers)
    steps.table(f"SmolLM2 with LoRA of rank 8, {SHAPE[0]} x {SHAPE[1]}", workers, SHAPE)


def against_trl(rounds: int, scratch: str) -> None:
    same = new_adapter(scratch)
    count = steps.WARM_UP + rounds
    for rows, prompt, reply in PAIRS:
        batch = work.preferences(rows, prompt, reply)
        theirs = same | {"batch": batch, "rates": work.rates(count)}
        workers = {
            "Ours": Worker("in_helpers.py", **same, steps=count, dropout=False, pairs=batch),
            "TRL": Worker("in_trl.py", **theirs),
            "TRL, memory kept": Worker("in_trl.py", variables=steps.MEMORY_KEPT, **theirs),
        }
        alternate(workers, [1] * count)
        steps.check_losses(workers, tolerance=1e-2)  # a margin is the difference of large sums
        title = f"DPO on {rows} pairs, with prompts of {prompt} tokens and replies of {reply}"
        steps.table(title, workers, [rows, prompt + 2 * reply])
