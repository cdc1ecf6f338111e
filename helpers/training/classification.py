"""The classifier's task: its loss, its predictions and its scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax import Array
from transformers import PreTrainedTokenizerFast

from helpers.data.examples import Examples, encode_examples, sorted_batches
from helpers.errors import CourseError
from helpers.models.bert import BertClassifier
from helpers.runtime.devices import Devices
from helpers.runtime.memory import READING_ADVICE, advice_if_out_of_memory
from helpers.training.evaluation import outputs_of
from helpers.training.placement import choose_placement
from helpers.training.steps import Sums


def classifier_loss(model: Any, batch: Any, dropout_keys: Array | None = None) -> Sums:
    """The cross-entropy of each row's label, summed, and the number of real rows."""
    logits = _logits(model, batch, dropout_keys)  # [B,C]
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch["labels"])  # [B]
    return {"loss": jnp.sum(losses * batch["weights"]), "count": jnp.sum(batch["weights"])}


@advice_if_out_of_memory(READING_ADVICE)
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
    rows, logits = [], []
    where = choose_placement(model, strategy, devices)
    for output in outputs_of(model, _rows_and_logits, sorted_batches(examples, batch_size), where):
        real = output["weights"] > 0  # not the rows that only fill a batch or a device
        rows.append(output["rows"][real])
        logits.append(output["logits"][real])
    return np.concatenate(logits)[np.argsort(np.concatenate(rows))]


def classify(
    model: BertClassifier,
    tokenizer: PreTrainedTokenizerFast,
    texts: str | Sequence[str],
    text_pairs: str | Sequence[str] | None = None,
    *,
    devices: Devices | None = None,
) -> list[str]:
    """The name of the likeliest class for each text, or for each pair."""
    if not isinstance(model, BertClassifier):
        raise CourseError("classify needs a BertClassifier. For a head of your own, use predict.")
    given = {"text": texts} if text_pairs is None else {"text": texts, "text_pair": text_pairs}
    columns = {name: [x] if isinstance(x, str) else list(x) for name, x in given.items()}
    max_length = min(tokenizer.model_max_length, model.config.max_position_embeddings)
    if not len(examples := encode_examples(columns, tokenizer, max_length)):
        return []
    logits = predict(model, examples, batch_size=min(len(examples), 32), devices=devices)
    return [model.labels[number] for number in logits.argmax(axis=1)]


@dataclass(frozen=True, repr=False)
class LabelScores:
    """How well predicted labels match the true ones. Higher is better."""

    confusion: np.ndarray  # [C,C]: how often the class of the row was taken for that of the column
    labels: list[str]

    @property
    def accuracy(self) -> float:
        return float(np.trace(self.confusion) / self.confusion.sum())

    @property
    def f1_by_label(self) -> dict[str, float]:
        """For each class that occurs: twice its hits, over its true and its predicted rows."""
        hits, rows = np.diag(self.confusion), self.confusion.sum(0) + self.confusion.sum(1)
        return {name: float(2 * hits[i] / rows[i]) for i, name in enumerate(self.labels) if rows[i]}

    @property
    def f1(self) -> float:
        """The "macro" mean, in which a rare class counts as much as a common one."""
        return float(np.mean(list(self.f1_by_label.values())))

    def __repr__(self) -> str:
        rows = self.confusion.sum()
        return f"accuracy {self.accuracy:.1%}, macro F1 {self.f1:.1%} ({rows:,} examples)"


def score_labels(true: Any, predicted: Any, labels: Sequence[str]) -> LabelScores:
    """Compare two lists of class numbers. `labels` names the classes."""
    true, predicted = np.asarray(true), np.asarray(predicted)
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


def _logits(model: Any, batch: Any, dropout_keys: Array | None = None) -> Array:
    inputs = batch["input_ids"], batch["attention_mask"], batch["token_type_ids"]
    logits = model(*inputs, dropout_keys=dropout_keys)
    if getattr(logits, "ndim", None) != 2:
        raise CourseError("This model gives no class scores. Load it with labels=[...].")
    return logits.astype(jnp.float32)


def _rows_and_logits(model: Any, batch: Any) -> dict[str, Array]:
    return {"rows": batch["rows"], "weights": batch["weights"], "logits": _logits(model, batch)}
