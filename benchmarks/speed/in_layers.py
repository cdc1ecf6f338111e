"""A worker: `train-chat`'s step on the first layers of SmolLM2, as copies or under `scan`."""

import time
from functools import partial

import jax
import work
from flax import nnx
from turns import Clock, job

import helpers
from helpers.steps import first_state
from helpers.toolbox.runs.prepared import Prepared
from helpers.toolbox.runs.scanning import scanned
from helpers.toolbox.runs.workspace import Workspace


def main(layers: int, is_scanned: bool, shape: list[int], steps: int) -> None:
    devices = helpers.setup(simulate=False).devices
    model = helpers.load_model(work.SMOLLM2, num_hidden_layers=layers, report=lambda _: None)
    model = helpers.add_lora(model)
    ready = Prepared(model, None, devices, trainable=nnx.LoRAParam)
    optimizer = helpers.make_optimizer(work.LEARNING_RATE, steps)
    if is_scanned:
        ready = scanned(ready, nnx.LoRAParam, optimizer)
    loss = partial(helpers.lm_loss, most_scored=work.REPLY_TOKENS)
    state = ready.where.start(partial(first_state, optimizer), ready.params)
    frozen = ready.where.place(ready.frozen)
    batches = list(ready.send_steps(work.chat_batches(*shape), range(steps)))

    clock = Clock()
    started = time.perf_counter()
    lowered = ready.train_step(loss, optimizer).lower(state, batches[0], frozen=frozen)
    clock.notes["lowering"] = time.perf_counter() - started
    step = lowered.compile()
    clock.notes["compiling"] = time.perf_counter() - started - clock.notes["lowering"]
    clock.notes["lowered"] = lowered.as_text().count("\n")
    clock.notes["compiled"] = step.as_text().count("\n")
    clock.last = time.perf_counter()
    workspace = Workspace()
    with workspace.kept(devices):
        for batch in batches:
            workspace.make_room(step.memory_analysis().temp_size_in_bytes)
            state, sums = jax.block_until_ready(step(state, batch, frozen=frozen))
            clock.tick(float(sums["loss"]) / float(sums["count"]))


if __name__ == "__main__":
    main(**job())
