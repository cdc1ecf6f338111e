"""SmolLM2's step with LoRA, against PyTorch with peft. Both start from the same adapter."""

import numpy as np
import steps
import work
from turns import Worker, alternate

import helpers

SHAPE = [8, 64]  # about the length of a review as a chat


def against_peft(rounds: int, scratch: str) -> None:
    model, count = helpers.add_lora(helpers.load_model(work.SMOLLM2)), steps.WARM_UP + rounds
    adapter = helpers.save_adapter(model, f"{scratch}/adapter", base=work.SMOLLM2)
    del model
    ours = [work.chat_batches(*SHAPE)(step) for step in range(count)]
    theirs = [
        {
            "input_ids": x["input_ids"].tolist(),
            "labels": np.where(np.roll(x["weights"], 1, axis=1), x["input_ids"], -100).tolist(),
        }
        for x in ours
    ]
    same = {"model": work.SMOLLM2, "adapter": str(adapter), "dropout": False}
    workers = {
        "Ours": Worker("in_helpers.py", **same, steps=count, shape=SHAPE),
        **steps.in_pytorch("peft", **same, batches=theirs, rates=work.rates(count)),
    }
    alternate(workers, [1] * count)
    for worker in workers.values():
        np.testing.assert_allclose(worker.losses, workers["Ours"].losses, rtol=1e-3)
    steps.table(f"SmolLM2 with LoRA of rank 8, {SHAPE[0]} x {SHAPE[1]}", workers, SHAPE)
