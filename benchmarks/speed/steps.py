"""DistilGPT-2's train step: against the peers, and with each of the memory options."""

import os
from statistics import median
from typing import Any

import matmul
import numpy as np
import work
from turns import Worker, alternate, heading, row, spread

import helpers

WARM_UP = 2  # the first step compiles, and in the second PyTorch still sets itself up
# What runs/workspace.py does for us, as far as a PyTorch user can ask for it.
MEMORY_KEPT = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}


def in_pytorch(name: str, **job: Any) -> dict[str, Worker]:
    """As it comes, and with our allocator's settings: that part of our lead is not JAX's."""
    return {
        name: Worker("in_pytorch.py", **job),
        f"{name}, memory kept": Worker("in_pytorch.py", variables=MEMORY_KEPT, **job),
    }


def check_losses(workers: dict[str, Worker], tolerance: float = 1e-3) -> None:
    """The proof that all have done the same work."""
    first, *others = workers.values()
    for worker in others:
        np.testing.assert_allclose(worker.losses, first.losses, rtol=tolerance)


def flops(model: Any, rows: int, tokens: int) -> int:
    """Those in matrix products: forward, and twice that backward. Masked scores count too."""
    config = model.config
    weights = config.n_layer * 12 * config.n_embd**2 + config.vocab_size * config.n_embd
    attention = config.n_layer * 2 * tokens * config.n_embd
    return 6 * rows * tokens * (weights + attention)


def against_peers(shapes: list[Any], rounds: int, flax_python: str | None, scratch: str) -> None:
    model, steps = helpers.load_model(work.DISTILGPT2), WARM_UP + rounds
    for_flax = flax_python and helpers.convert(work.DISTILGPT2, f"{scratch}/flax", format="flax")
    for shape in shapes:
        theirs = _for_peers(shape, steps)
        for dropout in (True, False):
            same = {"model": work.DISTILGPT2, "dropout": dropout}
            workers = {
                "Ours": Worker("in_helpers.py", **same, steps=steps, shape=shape),
                **in_pytorch("PyTorch", **same, **theirs),
            }
            if not os.getenv(work.HELD):
                workers["`torch.compile`"] = Worker(
                    "in_pytorch.py", **same, **theirs, compiled=True
                )
            if flax_python:
                same["model"] = str(for_flax)
                workers["`transformers` 4"] = Worker("in_flax.py", flax_python, **same, **theirs)
            limits = {name: Worker("matmul.py", library=name) for name in ("jax", "torch")}
            alternate(workers | limits, [1] * steps)
            ours = workers["Ours"]
            if not dropout:
                check_losses(workers)

            title = f"DistilGPT-2, {shape[0]} x {shape[1]}, dropout {'on' if dropout else 'off'}"
            table(title, workers, shape)
            rate, torch_rate = (matmul.FLOPS / median(_timed(x)) / 1e9 for x in limits.values())
            reached = flops(model, *shape) / median(_timed(ours)) / 1e9
            print(
                f"\nOurs reaches {reached:.0f} GFLOP/s, which is {reached / rate:.0%} of JAX's "
                f"matmul rate of {rate:.0f}. PyTorch's is {torch_rate:.0f}. {loop_share(ours)}"
            )


def in_bfloat16(shape: Any, rounds: int) -> None:
    """For a processor that has instructions for it. PyTorch uses them under `autocast`."""
    same, steps = {"model": work.DISTILGPT2, "dropout": True}, WARM_UP + rounds
    ours, theirs = same | {"steps": steps, "shape": shape}, same | _for_peers(shape, steps)
    workers = {
        "Ours": Worker("in_helpers.py", **ours, dtype="bfloat16"),
        "Ours, float32": Worker("in_helpers.py", **ours),
        "PyTorch": Worker("in_pytorch.py", **theirs, dtype="bfloat16"),
    }
    alternate(workers, [1] * steps)
    table(f"DistilGPT-2 in bfloat16, {shape[0]} x {shape[1]}, dropout on", workers, shape)


def profile(shapes: list[Any], rounds: int) -> None:
    heading("Seconds of a profiled step, dropout on", "", "", "Matrix products", "All else")
    same, steps = {"model": work.DISTILGPT2, "dropout": True, "profile": True}, WARM_UP + rounds
    for shape in shapes:
        workers = {
            "Ours": Worker("in_helpers.py", **same, steps=steps, shape=shape),
            "PyTorch": Worker("in_pytorch.py", **same, **_for_peers(shape, steps)),
        }
        alternate(workers, [1] * steps)
        for name, worker in workers.items():
            whole, products = np.transpose(worker.facts["splits"][WARM_UP:])
            row(f"{shape[0]} x {shape[1]}", name, spread(products), spread(whole - products))


def memory_options(shape: Any, rounds: int) -> None:
    choices = {"None": {}, "`remat`": {"remat": True}, "`accumulate=4`": {"accumulate": 4}}
    choices['`dtype="bfloat16"`'] = {"dtype": "bfloat16"}
    same = {"model": work.DISTILGPT2, "dropout": True, "steps": WARM_UP + rounds, "shape": shape}
    workers = {name: Worker("in_helpers.py", **same, **x) for name, x in choices.items()}
    workers["Simulated devices"] = Worker("in_helpers.py", **same, simulate=True)
    alternate(workers, [1] * same["steps"])
    model = helpers.load_model(work.DISTILGPT2)
    step = model, helpers.lm_loss, work.text_batches(*shape)(0), helpers.make_optimizer(1e-4, 10)
    columns = (
        "Option",
        "Time, against none",
        "Planned working GB",
        "Peak GB",
        "Largest gap in a loss",
    )
    heading(f"Memory options, {shape[0]} x {shape[1]} tokens", *columns)
    for name, worker in workers.items():
        planned = helpers.step_memory(*step, **choices.get(name, {})).working
        gap = np.abs(np.subtract(worker.losses, workers["None"].losses)).max()
        sizes = (f"{x / 1e9:.1f}" for x in (planned, worker.facts["peak"]))
        row(name, _ratios(worker, workers["None"]), *sizes, f"{gap:.0e}")


def loop_share(ours: Worker) -> str:
    """Steps that compiled are left out, since they would flatter it."""
    inside, whole = np.array(ours.facts["inside"]), np.array(ours.seconds)
    usual = inside < 5 * np.median(inside)
    usual[0] = False
    share = 1 - inside[usual].sum() / whole[usual].sum()
    return f"The loop spends {share:.2%} of its time outside the step."


def _for_peers(shape: Any, steps: int) -> dict[str, Any]:
    ids = [work.text_batches(*shape)(step)["input_ids"].tolist() for step in range(steps)]
    return {"batches": [{"input_ids": x, "labels": x} for x in ids], "rates": work.rates(steps)}


def table(title: str, workers: dict[str, Worker], shape: Any) -> None:
    heading(
        title, "", "Seconds a step", "Tokens a second", "Our lead", "Peak GB", "Seconds to start"
    )
    for name, worker in workers.items():
        usual = median(_timed(worker))
        lead = "" if name == "Ours" else _ratios(worker, workers["Ours"])
        sizes = f"{worker.facts['peak'] / 1e9:.2f}", f"{max(worker.seconds[0] - usual, 0):.0f}"
        row(name, spread(_timed(worker)), f"{np.prod(shape) / usual:.0f}", lead, *sizes)


def _timed(worker: Worker) -> list[float]:
    return worker.seconds[WARM_UP:]


def _ratios(worker: Worker, other: Worker) -> str:
    """Round by round, since both met the same machine in each."""
    return spread(np.divide(_timed(worker), _timed(other)).tolist())
