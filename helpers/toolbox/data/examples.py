"""Labelled texts: holding some out, and their token ids in batches of about equal length."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from transformers import PreTrainedTokenizerFast

from helpers._checks import check_count
from helpers._errors import CourseError
from helpers.loaders import EVERYTHING, Batch, Share
from helpers.toolbox.data.files import checked_texts
from helpers.toolbox.data.tokenizing import LiteralTokenizer, encodings
from helpers.toolbox.editions import gettext
from helpers.toolbox.notices import notice

if TYPE_CHECKING:
    from datasets import Dataset


SHORTEST_SHAPE = 16
FEW_UNKNOWN = 20  # tokens. A review of three emoji is no sign of the wrong model.


@dataclass(frozen=True, repr=False)
class Examples:
    """Texts or pairs, encoded but not yet padded."""

    input_ids: list[np.ndarray]
    token_type_ids: list[np.ndarray]
    labels: np.ndarray  # class numbers; zeros if the texts came without labels
    max_length: int
    truncated: int  # how many were longer than `max_length`
    pad_to: int = SHORTEST_SHAPE  # no batch is shorter

    def __len__(self) -> int:
        return len(self.input_ids)

    @property
    def lengths(self) -> np.ndarray:
        return np.array([len(ids) for ids in self.input_ids], int)

    def padded(self, length: int) -> int:
        return padded_length(length, self.max_length, self.pad_to)

    def __getitem__(self, rows: slice) -> "Examples":
        return self.taken(range(len(self))[rows])

    def taken(self, rows: Any) -> "Examples":
        ids, types = ([x[row] for row in rows] for x in (self.input_ids, self.token_type_ids))
        return replace(self, input_ids=ids, token_type_ids=types, labels=self.labels[rows])

    def __repr__(self) -> str:
        counts = gettext("{:,} examples, {:,} truncated to {} tokens")
        return counts.format(len(self), self.truncated, self.max_length)


def encode_examples(
    data: Any, tokenizer: PreTrainedTokenizerFast, max_length: int, pad_to: int = SHORTEST_SHAPE
) -> Examples:
    """Encode a `Dataset` or a dict of lists, with `text` and optionally `text_pair` and `label`.

    Their batches are padded to powers of two, from `pad_to` up. More means fewer shapes to compile.
    """
    columns = data if isinstance(data, dict) else data[:]
    given = [columns[name] for name in ("text", "text_pair") if columns.get(name) is not None]
    texts, *pairs = map(checked_texts, given)
    labels = np.array(columns.get("label", [0] * len(texts)))
    if isinstance(given[0], str) or {len(labels), *map(len, pairs)} != {len(texts)}:
        raise CourseError("text, text_pair and label must be lists of the same length.")
    if len(texts) and labels.dtype.kind not in "iu":
        raise CourseError("label must hold class numbers, from 0. read_labelled gives those.")
    if max_length < 5:
        raise CourseError(f"A max_length of {max_length} leaves no room for text. Use 5 or more.")

    ids = []
    types = []
    truncated = 0
    has_types = "token_type_ids" in tokenizer("a")  # if not, PyTorch's model would get zeros too
    rows = list(zip(texts, *pairs, strict=True)) if pairs else texts
    for encoding in encodings(LiteralTokenizer(tokenizer), rows):
        ids.append(np.array(encoding.ids, np.int32))
        kinds = encoding.type_ids if has_types else bytes(len(encoding))
        types.append(np.frombuffer(bytearray(kinds), np.int8))
        if len(encoding) > max_length:
            kept = _places_to_keep(encoding.sequence_ids, max_length)
            ids[-1] = ids[-1][kept]
            types[-1] = types[-1][kept]
            truncated = truncated + 1

    examples = Examples(ids, types, labels.astype(np.int32), max_length, truncated, pad_to)
    if truncated:
        notice(f"{truncated:,} of {len(ids):,} texts were truncated to {max_length} tokens.")
    check_known_tokens(ids, tokenizer)
    return examples


def check_known_tokens(ids: Sequence[np.ndarray], tokenizer: PreTrainedTokenizerFast) -> None:
    """A model that cannot read most of the text would give labels and answers all the same."""
    every = np.concatenate([*ids[:: 1 + len(ids) // 100_000], np.zeros(0, np.int32)])
    around = [x for x in tokenizer.all_special_ids if x != tokenizer.unk_token_id]
    text = every[~np.isin(every, around)]
    count = np.count_nonzero(text == tokenizer.unk_token_id)
    share = count / max(len(text), 1)
    unknown = f"{share:.0%} of the tokens are unknown to this tokenizer"
    advice = (
        "Choose a model for your language, such as google-bert/bert-base-chinese or "
        "google-bert/bert-base-multilingual-cased."
    )
    if share > 0.5 and count > FEW_UNKNOWN:
        raise CourseError(f"{unknown}, so its model cannot read the text. {advice}")
    if share > 0.1:
        notice(f"{unknown}. {advice}")


def padded_length(length: int, max_length: int, pad_to: int = SHORTEST_SHAPE) -> int:
    """The next power of two. Each shape is compiled separately, so there should be few."""
    return min(max(pad_to, 1 << (int(length) - 1).bit_length()), max_length)


def balanced(examples: Examples) -> Examples:
    """With each class's rows repeated until it is as large as the largest.

    Weights in the loss do far less: most batches have no rare row, and clipping undoes the rest.
    """
    sizes = np.bincount(examples.labels)
    size = min(sizes.max(), 10 * len(examples) // len(sizes))  # or many classes would fill memory
    classes = (np.flatnonzero(examples.labels == label) for label in np.flatnonzero(sizes))
    return examples.taken(np.concatenate([np.resize(x, max(size, len(x))) for x in classes]))


def grouped_batches(examples: Examples, batch_size: int, seed: int = 0) -> Callable[..., Batch]:
    """A function from a step's number to its batch, whose rows pad to about the same length.

    An epoch is ceil(examples / batch_size) steps, and visits every example once.
    """
    check_count("The batch size", batch_size)
    if not len(examples):
        raise CourseError("There are no examples to train on.")
    shapes = np.array([examples.padded(n) for n in examples.lengths])
    starts = np.arange(0, len(examples), batch_size)

    @lru_cache(maxsize=2)
    def plan(epoch: int) -> list[np.ndarray]:
        random = np.random.default_rng([seed, epoch])
        rows = random.permutation(len(examples))
        rows = rows[np.argsort(-shapes[rows], kind="stable")]  # still shuffled within a shape
        return [rows[start : start + batch_size] for start in random.permutation(starts)]

    def batch_at(step: int, share: Share = EVERYTHING) -> Batch:
        epoch, number = divmod(step, len(starts))
        return _make_batch(examples, plan(epoch)[number], share.of(batch_size))

    return batch_at


def sorted_batches(examples: Examples, batch_size: int) -> Iterator[Batch]:
    """Every example once, the longest first. A batch's "rows" says which ones it holds."""
    check_count("The batch size", batch_size)
    rows = np.argsort(-examples.lengths, kind="stable")
    for start in range(0, len(rows), batch_size):
        yield _make_batch(examples, rows[start : start + batch_size], slice(0, batch_size))


def _make_batch(examples: Examples, rows: np.ndarray, own: slice) -> Batch:
    """The `own` places of a batch of `rows`. Those left over stay empty, with a weight of 0."""
    # From all the rows, since every process has to arrive at the same shape.
    length = examples.padded(max(len(examples.input_ids[row]) for row in rows))
    ids, types, mask = np.zeros((3, own.stop - own.start, length), np.int32)
    labels, weights, numbers = np.zeros((3, own.stop - own.start), np.int32)
    for place, row in enumerate(rows[own]):
        end = len(examples.input_ids[row])
        ids[place, :end] = examples.input_ids[row]
        mask[place, :end] = 1
        types[place, :end] = examples.token_type_ids[row]
        labels[place] = examples.labels[row]
        weights[place] = 1
        numbers[place] = row
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}
    return inputs | {"labels": labels, "weights": weights, "rows": numbers}


def _places_to_keep(owners: Sequence[int | None], max_length: int) -> np.ndarray:
    """Cut from the end of the longer text. `owners` is 0 or 1 for text, and None for markers.

    The tokenizer can do the same, but then builds every combination of the pieces that it cut off.
    """
    keep = np.ones(len(owners), bool)
    room = max_length - owners.count(None)
    shorter, longer = sorted((np.flatnonzero(np.array(owners) == i) for i in (0, 1)), key=len)
    share = min(len(shorter), room // 2)
    keep[shorter[share:]] = keep[longer[room - share :]] = False
    return keep


def split_by_label(
    data: "Dataset", share: float = 0.1, seed: int = 0
) -> tuple["Dataset", "Dataset"]:
    """Examples to train on, and `share` of each class to hold out, both in their first order.

    Copies of one text stay on one side. A class with two texts or more is on both sides.
    """
    columns = data[:]
    keys = list(zip(columns["text"], columns.get("text_pair", columns["text"]), strict=True))
    classes: dict[int, list[tuple[str, str]]] = {}
    for key, label in dict(zip(keys, columns["label"], strict=True)).items():
        classes.setdefault(label, []).append(key)

    random = np.random.default_rng(seed)
    drawn = set()
    for _, texts in sorted(classes.items()):
        count = min(max(1, round(share * len(texts))), len(texts) - 1)
        drawn |= {texts[i] for i in random.permutation(len(texts))[:count]}
    if not drawn:
        raise CourseError(
            "No label has two different texts, so none can be held out. Add examples, or check "
            "that the right column is the label."
        )
    held = np.array([key in drawn for key in keys])
    return data.select(np.flatnonzero(~held)), data.select(np.flatnonzero(held))
