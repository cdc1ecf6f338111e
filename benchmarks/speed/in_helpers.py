"""A worker: `helpers.train`, as the commands call it, with a stopwatch around its step."""

import sys
import time
from contextlib import nullcontext
from functools import partial
from typing import Any
from unittest import mock

# Readers have no PyTorch. Where it is installed, `transformers` imports it, which takes 0.2 GB.
if __name__ == "__main__":
    sys.modules["torch"] = None

import jax
import profiles
import work
from flax import nnx
from turns import Clock, job

import helpers
from helpers.toolbox.runs.planning import fitted_step


def main(
    model: str,
    steps: int,
    dropout: bool,
    shape: Any = None,
    profile: bool = False,
    adapter: str = "",
    pairs: Any = None,  # for DPO, with an adapter
    frozen: int | None = None,  # layers of a model that points at answers
    simulate: bool = False,
    **options: Any,
) -> None:
    del sys.modules["torch"]  # `transformers` has looked by now, and `datasets` would trip on it
    helpers.setup(simulate=simulate)
    if adapter:
        start = helpers.load_adapter(helpers.load_model(model), adapter)
        loss = partial(helpers.lm_loss, most_scored=work.REPLY_TOKENS)  # as in `train-chat`
        options |= {"trainable": nnx.LoRAParam, "scan": True}
        if pairs:
            most_scored = 2 * len(pairs[0]["chosen_ids"])
            loss = partial(helpers.dpo_loss, sft_weight=0.0, most_scored=most_scored)
            batch_at = ([work.pair_rows(pairs)] * steps).__getitem__
        else:
            batch_at = work.chat_batches(*shape)
    elif frozen is not None:
        from helpers.toolbox.tasks.qa import above_layer

        start, loss = helpers.load_model(model), helpers.span_loss
        batch_at, options["trainable"] = work.span_batches(*shape), above_layer(frozen)
    elif shape:
        start, loss = helpers.load_model(model), helpers.lm_loss
        batch_at = work.text_batches(*shape)
    else:
        start, loss = helpers.load_model(model, labels=["bad", "good"]), helpers.classifier_loss
        batch_at = helpers.packed_batches(work.sst2(model), work.BERT_ROWS)
    clock, as_it_is = Clock(), fitted_step
    clock.notes = {"inside": [], "compiling": [], "splits": []}

    def with_stopwatch(*arguments: Any) -> Any:
        step = as_it_is(*arguments)

        def timed(state: Any, batch: Any, frozen: Any) -> Any:
            watch = nullcontext()
            if profile:
                program = arguments[0](accumulate=arguments[1])
                program = program.lower(state, batch, frozen=frozen).compile().as_text()
                watch = profiles.in_jax(program, clock.notes["splits"])
            # Waiting here stops the loop from working ahead, so all of its own time shows.
            started = time.perf_counter()
            with watch:
                state, sums = jax.block_until_ready(step(state, batch, frozen))
            clock.notes["inside"].append(time.perf_counter() - started)
            clock.tick(float(sums["loss"]) / float(sums["count"]))
            return state, sums

        return timed

    def note_compiling(event: str, start: float, end: float, **_: Any) -> None:
        if "/compile/" in event:  # tracing, lowering, and compiling or reading the cache
            earlier = [span for span in clock.notes["compiling"] if span[0] < start]
            clock.notes["compiling"] = [*earlier, (start, end)]  # it replaces those inside it

    jax.monitoring.register_event_time_span_listener(note_compiling)
    optimizer = helpers.make_optimizer(work.LEARNING_RATE, steps)
    options |= {"dropout": dropout, "on_step": helpers.progress_bar()}
    with mock.patch("helpers.toolbox.runs.train.fitted_step", with_stopwatch):
        helpers.train(start, loss, batch_at, optimizer, steps, **options)


if __name__ == "__main__":
    main(**job())
