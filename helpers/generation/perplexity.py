"""Scoring a text that is longer than a model can read, through a window that slides along it."""

import numpy as np
from transformers import PreTrainedTokenizerFast

from helpers.data.loader import ordered_batches
from helpers.data.packing import Tokens, pack
from helpers.errors import CourseError
from helpers.generation.text import check_text, encode_prompts
from helpers.models.gpt2 import GPT2
from helpers.runtime.devices import Devices, chosen_devices
from helpers.training.evaluation import evaluate
from helpers.training.language_model import Scores, lm_loss


def sliding_perplexity(
    model: GPT2,
    tokenizer: PreTrainedTokenizerFast,
    text: str,
    *,
    window: int | None = None,
    stride: int | None = None,
    max_tokens: int | None = None,
    devices: Devices | None = None,
) -> Scores:
    """A window of `window` tokens starts every `stride`, and scores those that are new in it.

    By default the window is what the model was trained on, and the stride half of it. A window's
    first token has nothing to be predicted from, and so is scored only by an earlier window.
    """
    check_text("text", text)
    ids = encode_prompts(model, tokenizer, [text])[0] if text else []
    positions = model.config.n_positions
    window = min(tokenizer.model_max_length, positions) if window is None else window
    stride = window // 2 if stride is None else stride
    if not isinstance(window, int | np.integer) or not 2 <= window <= positions:
        raise CourseError(f"The window must be 2 to the model's {positions:,} positions: {window}.")
    if not isinstance(stride, int | np.integer) or not 1 <= stride <= window:
        raise CourseError(f"The stride must be a whole number from 1 to {window:,}, not {stride}.")
    ids = ids[: None if max_tokens is None else max(max_tokens, 0)]
    if len(ids) < 2:
        raise CourseError(f"A score needs at least 2 tokens, and this text has {len(ids)}.")

    starts, runs = range(0, max(len(ids) - window, 0) + stride, stride), []
    is_scored = np.zeros(len(ids), bool)
    for start in starts:
        runs.append(Tokens(ids[start : start + window], list(~is_scored[start : start + window])))
        is_scored[start + 1 : start + window] = True

    devices, width = chosen_devices(devices), min(window, len(ids)) - 1
    each = min(max(1, 1024 // width), len(runs))  # the logits of 1,024 tokens are 200 MB for GPT-2
    groups = (runs[i : i + each * len(devices)] for i in range(0, len(runs), each * len(devices)))
    blocks = (pack([run for run in group if len(run.ids) > 1], width) for group in groups)
    batches = (batch for some in blocks for batch in ordered_batches(some, each * len(devices)))
    sums = evaluate(model, lm_loss, batches, devices=devices)

    # A character that is spread over several tokens goes with the first of them.
    offsets = tokenizer(text, add_special_tokens=False, verbose=False).encodings[0].offsets
    added = np.diff([0, *(end for _, end in offsets[: len(ids)])])
    return Scores(sums["loss"], int(sums["count"]), max(int(added[is_scored].sum()), 1))
