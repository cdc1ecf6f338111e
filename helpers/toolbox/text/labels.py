"""Labels for texts, and how well they match the true ones."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from flax import nnx
from jax import Array
from transformers import PreTrainedTokenizerFast

from helpers._checks import check_count, usable_positions
from helpers._errors import CourseError
from helpers.losses import class_logits
from helpers.toolbox.data.examples import Examples, encode_examples, sorted_batches
from helpers.toolbox.devices import Devices
from helpers.toolbox.editions import gettext
from helpers.toolbox.notices import first_few, in_notebook, notice, waiting
from helpers.toolbox.runs.prepared import predict_batches

ONE_LABEL = "single_label_classification"
SEVERAL_LABELS = "multi_label_classification"
REGRESSION = "regression"
MAX_MATRIX = 12  # classes; more would not fit across a terminal


def predict(
    model: nnx.Module,
    examples: Examples,
    *,
    batch_size: int = 32,
    devices: Devices | None = None,
    strategy: str | None = None,
) -> np.ndarray:
    """The logits [examples, classes], in the order that the examples came in."""
    if not len(examples):
        raise CourseError("There are no examples to predict.")
    check_count("The batch size", batch_size)
    total = -(-len(examples) // batch_size)
    batches = waiting(
        sorted_batches(examples, batch_size), "Predicting", total=total, disable=in_notebook()
    )
    outputs = predict_batches(model, _rows_and_logits, batches, devices=devices, strategy=strategy)
    rows, weights, logits = map(np.concatenate, zip(*outputs, strict=True))
    return logits[weights > 0][np.argsort(rows[weights > 0])]  # not those that only fill a batch


def classify(
    model: Any,
    tokenizer: PreTrainedTokenizerFast,
    texts: str | Sequence[str],
    text_pairs: str | Sequence[str] | None = None,
    *,
    devices: Devices | None = None,
    probabilities: bool = False,
) -> list[Any]:
    """The name of the likeliest class for each text, or for each pair.

    With `probabilities`, each gets a dict from every class's name to its probability instead.

    Two kinds of model from the Hub choose no one class. One with a single output, such as a
    cross-encoder, gives that score. One for several labels at once gives a list of those that are
    likelier than not. Their probabilities are sigmoids.

    >>> name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    >>> model, tokenizer = helpers.load_model(name), helpers.load_tokenizer(name)
    >>> helpers.classify(model, tokenizer, ["A fine film.", "A dull one."])
    """
    if not hasattr(model, "labels"):
        raise CourseError("classify needs a BertClassifier. For a head of your own, use predict.")
    kind = output_kind(model)
    if kind == REGRESSION and (probabilities or len(model.labels) > 1):
        raise CourseError("This model gives numbers, and no classes. For them all, use predict.")
    _check_pairs(model, text_pairs is not None)
    given = {"text": texts} if text_pairs is None else {"text": texts, "text_pair": text_pairs}
    columns = {name: [x] if isinstance(x, str | float) else list(x) for name, x in given.items()}
    max_length = min(tokenizer.model_max_length, usable_positions(model.config))
    examples = encode_examples(columns, tokenizer, max_length)
    if not len(examples):
        return []
    logits = predict(model, examples, batch_size=min(len(examples), 32), devices=devices)
    names = model.labels
    if probabilities:
        chances = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
        if kind == SEVERAL_LABELS:
            chances = np.exp(-np.logaddexp(0, -logits))
        return [dict(zip(names, row, strict=True)) for row in chances.tolist()]
    if len(names) == 1:
        return logits[:, 0].tolist()
    if kind == SEVERAL_LABELS:
        return [[names[number] for number in np.flatnonzero(row > 0)] for row in logits]
    return [names[number] for number in logits.argmax(axis=1)]


def output_kind(model: Any) -> str:
    """As `transformers` names it. A softmax over one output would always give 1."""
    stated = getattr(model.config, "problem_type", None) or ONE_LABEL
    return SEVERAL_LABELS if stated == ONE_LABEL and len(model.labels) == 1 else stated


def _check_pairs(model: Any, has_pairs: bool) -> None:
    reads_pairs = getattr(model.config, "text_pairs", has_pairs)  # which train-classifier records
    if reads_pairs and not has_pairs:
        raise CourseError(
            "This classifier was trained on pairs of texts. Give both: as text_pairs=, or on the "
            "command line as two columns, such as --text 1 2."
        )
    if has_pairs and not reads_pairs:
        raise CourseError(
            "This classifier was trained on single texts, and not on pairs. Give one."
        )


@dataclass(frozen=True, repr=False)
class LabelScores:
    """How well predicted labels match the true ones. Higher is better."""

    confusion: np.ndarray  # [C,C]: how often the class of the row was taken for that of the column
    labels: list[str]
    loss: float | None = None  # the mean cross-entropy, after `train_classifier`

    @property
    def accuracy(self) -> float:
        return float(np.trace(self.confusion) / self.confusion.sum())

    @property
    def f1_by_label(self) -> dict[str, float]:
        """For each class that occurs: twice its hits, over its true and its predicted rows."""
        hits = np.diag(self.confusion)
        rows = self.confusion.sum(0) + self.confusion.sum(1)
        return {name: float(2 * hits[i] / rows[i]) for i, name in enumerate(self.labels) if rows[i]}

    @property
    def f1(self) -> float:
        """The "macro" mean, in which a rare class counts as much as a common one."""
        return float(np.mean(list(self.f1_by_label.values())))

    @property
    def metrics(self) -> dict[str, float | None]:
        return {"macro_f1": self.f1, "accuracy": self.accuracy, "loss": self.loss}

    def __repr__(self) -> str:
        scores = gettext("accuracy {:.1%}, macro F1 {:.1%} ({:,} examples)")
        return scores.format(self.accuracy, self.f1, self.confusion.sum())


def score_labels(true: Any, predicted: Any, labels: Sequence[str]) -> LabelScores:
    """Compare two lists of class numbers. `labels` names the classes."""
    true = np.asarray(true)
    predicted = np.asarray(predicted)
    if true.shape != predicted.shape or true.ndim != 1 or not true.size:
        raise CourseError(
            f"Give two lists of class numbers of one length, not the shapes {list(true.shape)} "
            f"and {list(predicted.shape)}. For logits, take argmax(axis=1) first."
        )
    if not np.isin([true, predicted], range(len(labels))).all():
        raise CourseError(f"With {len(labels)} labels, classes go from 0 to {len(labels) - 1}.")
    confusion = np.zeros((len(labels), len(labels)), int)
    np.add.at(confusion, (true.astype(int), predicted.astype(int)), 1)
    return LabelScores(confusion, list(labels))


def score_logits(true: np.ndarray, logits: np.ndarray, labels: Sequence[str]) -> LabelScores:
    losses = np.logaddexp.reduce(logits, axis=1) - logits[np.arange(len(true)), true]
    return replace(score_labels(true, logits.argmax(axis=1), labels), loss=float(losses.mean()))


def mention_rare_class(labels: Sequence[str], sizes: list[int]) -> None:
    if max(sizes) >= 10 * min(sizes) > 0:
        rarest = labels[sizes.index(min(sizes))]
        commonest = labels[sizes.index(max(sizes))]
        notice(
            f"{rarest!r} has only {min(sizes):,} examples to the {max(sizes):,} of {commonest!r}, "
            "and may never be predicted. --class-weights helps."
        )


def mention_missed_classes(scores: LabelScores, advice: str = "") -> None:
    """Accuracy hides a rare class: with 95 rows to 5, never finding it scores 95%."""
    counts = zip(
        scores.labels, scores.confusion.sum(axis=1), scores.confusion.sum(axis=0), strict=True
    )
    missed = [
        f"{name!r} (true of {true:,} scored)" for name, true, said in counts if true and not said
    ]
    if missed:
        notice(f"The model never predicted {first_few(missed)}. {advice}".strip())


def _rows_and_logits(model: Any, batch: Any) -> tuple[Array, ...]:
    return batch["rows"], batch["weights"], class_logits(model, batch)


def confusion_text(scores: LabelScores) -> str:
    """The confusion matrix with each class's F1; or, for many classes, each one's hits and rows."""
    matrix = scores.confusion
    headings = ["true \\ predicted", *scores.labels]
    cells = matrix.tolist()
    if len(matrix) > MAX_MATRIX:
        headings = ["true", "right", "of"]
        cells = [[row[i], sum(row)] for i, row in enumerate(cells)]
    f1 = {name: f"{value:.1%}" for name, value in scores.f1_by_label.items()}
    rows = ([name, *row, f1.get(name, "-")] for name, row in zip(scores.labels, cells, strict=True))
    return _aligned([[*headings, "F1"], *rows])


def _aligned(rows: Sequence[Sequence[object]]) -> str:
    def width(cell: object) -> int:  # a Chinese character takes two places
        return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in str(cell))

    widths = [max(map(width, column)) for column in zip(*rows, strict=True)]
    lines = (zip(row, widths, strict=True) for row in rows)
    return "\n".join("  ".join(f"{x}{' ' * (w - width(x))}" for x, w in z).rstrip() for z in lines)
