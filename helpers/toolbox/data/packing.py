"""Labelled texts, several to a row, so that every batch has one shape and little padding.

The texts are sorted by length and cut into as many groups as a batch has texts. A batch takes one
from each group. So each group can have a slot of its own, as wide as its longest text, and the
slots are packed into rows just once.
"""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from helpers._checks import check_count
from helpers._errors import CourseError
from helpers.loaders import EVERYTHING, Batch, Share, take_share
from helpers.toolbox.data.examples import Examples

NO_TEXT = -1


def packed_batches(examples: Examples, batch_size: int, seed: int = 0) -> Callable[..., Batch]:
    """As `grouped_batches`, but with several texts in a row, so that a step compiles only once.

    Each batch has `batch_size` texts, from the shortest to the longest, in fewer rows. Its
    `text_starts`, `labels` and `weights` are [rows, slots]. It is for our BERT's `classifier_loss`.
    """
    check_count("The batch size", batch_size)
    if not len(examples):
        raise CourseError("There are no examples to train on.")
    steps = math.ceil(len(examples) / batch_size)
    lengths = examples.lengths
    widths = np.sort(lengths)[::-1][::steps].tolist()  # each group's longest
    length, layout = _tightest_layout(widths, examples.max_length)

    @lru_cache(maxsize=2)
    def plan(epoch: int) -> np.ndarray:  # [groups, steps]: the examples' numbers
        random = np.random.default_rng([seed, epoch])
        order = random.permutation(len(examples))
        order = order[np.argsort(-lengths[order], kind="stable")]
        order = np.pad(order, (0, -len(order) % steps), constant_values=NO_TEXT)
        return random.permuted(order.reshape(-1, steps), axis=1)

    def batch_at(step: int, share: Share = EVERYTHING) -> Batch:
        epoch, number = divmod(step, steps)
        ids, types, mask = np.zeros((3, len(layout), length), np.int32)
        starts, labels, weights = np.zeros((3, len(layout), max(map(len, layout))), np.int32)
        for row, groups in enumerate(layout):
            start = 0
            for slot, example in enumerate(plan(epoch)[groups, number]):
                if example == NO_TEXT:
                    continue
                here = row, slice(start, start + lengths[example])
                ids[here] = examples.input_ids[example]
                types[here] = examples.token_type_ids[example]
                mask[here] = 1
                starts[row, slot] = start
                labels[row, slot] = examples.labels[example]
                weights[row, slot] = 1
                start += lengths[example]
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}
        batch = inputs | {"text_starts": starts, "labels": labels, "weights": weights}
        return take_share(batch, share)

    return batch_at


def _tightest_layout(widths: list[int], max_length: int) -> tuple[int, list[list[int]]]:
    """A row's length, and the slots in each row, that make for the fewest tokens in a batch."""
    # Attention costs the square of a row's length, so rows stay near the longest text's.
    lengths = range(widths[0], min(widths[0] * 3 // 2, max_length) + 1)
    layouts = [(length, _first_fit(widths, length)) for length in lengths]
    return min(layouts, key=lambda each: each[0] * len(each[1]))


def _first_fit(widths: list[int], length: int) -> list[list[int]]:
    """Each slot, from the widest down, goes into the first row that has room."""
    rows: list[list[int]] = [[] for _ in widths]
    free = np.full(len(widths), length)
    for slot, width in enumerate(widths):
        row = int(np.argmax(free >= width))
        rows[row].append(slot)
        free[row] -= width
    return [row for row in rows if row]
