"""The step of lesson 10a's answering model, whose lower layers are frozen, against PyTorch."""

import steps
import work
from turns import Worker, alternate

import helpers
from helpers.toolbox.tasks.starts import CHINESE_BERT


def against_pytorch(rounds: int, scratch: str) -> None:
    options = {"task": "question-answering", "num_hidden_layers": work.ANSWERER.layers}
    model = helpers.load_model(CHINESE_BERT, report=lambda _: None, **options)
    folder = helpers.save_model(model, f"{scratch}/spans")  # so that both have one head
    shape, count = [work.ANSWERER.batch_size, work.ANSWERER.crop], steps.WARM_UP + rounds
    names = {"starts": "start_positions", "ends": "end_positions"}
    theirs = [
        {names.get(name, name): x.tolist() for name, x in batch.items() if name != "weights"}
        for batch in map(work.span_batches(*shape), range(count))
    ]
    same = {"model": str(folder), "dropout": False, "frozen": work.ANSWERER.frozen_layers}
    workers = {"Ours": Worker("in_helpers.py", **same, steps=count, shape=shape)}
    workers |= steps.in_pytorch("PyTorch", **same, batches=theirs, rates=work.rates(count))
    alternate(workers, [1] * count)
    steps.check_losses(workers)
    steps.table(f"Span training, {shape[0]} x {shape[1]}", workers, shape)
