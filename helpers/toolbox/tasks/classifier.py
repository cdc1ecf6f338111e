"""From labelled texts to a saved classifier: lesson 05 without the pictures."""

import math
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from helpers._checks import usable_positions
from helpers._errors import CourseError
from helpers.losses import classifier_loss
from helpers.optimizer import make_optimizer
from helpers.toolbox.course.setup import setup
from helpers.toolbox.course.sizes import Size
from helpers.toolbox.data.examples import balanced, encode_examples, grouped_batches, split_by_label
from helpers.toolbox.data.fields import checked_texts
from helpers.toolbox.data.tables.read import read_labelled
from helpers.toolbox.folders import PathLike
from helpers.toolbox.hub.architectures import architecture_of
from helpers.toolbox.hub.find import short_name
from helpers.toolbox.hub.load import load_config, load_model, load_tokenizer
from helpers.toolbox.hub.record import CLASSIFIES
from helpers.toolbox.hub.save import check_destination
from helpers.toolbox.hub.vocabulary import check_fit
from helpers.toolbox.notices import first_few, notice
from helpers.toolbox.runs.devices import Devices, is_simulating
from helpers.toolbox.runs.fingerprint import digest
from helpers.toolbox.runs.processes import is_first, say
from helpers.toolbox.runs.resuming import Restart
from helpers.toolbox.show.views import confusion_text
from helpers.toolbox.tasks.starts import base_bert
from helpers.toolbox.tasks.training import (
    LEAST_STEPS,
    Card,
    Judge,
    describe_hardware,
    off_the_devices,
    source_name,
    train_in_folder,
)
from helpers.toolbox.text.labels import LabelScores, mention_missed_classes, predict, score_labels

if TYPE_CHECKING:
    from datasets import Dataset

FEW_ROWS = 1000  # below this, smaller batches give enough steps to learn in
VALIDATED = 1000  # about the most examples that a validation reads


def train_classifier(
    data: "Dataset",
    out: PathLike,
    *,
    held_out: "Dataset | None" = None,
    source: PathLike = "your data",
    base: PathLike | None = None,
    size: Size | None = None,
    max_length: int | None = None,
    batch_size: int | None = None,
    epochs: int | None = None,
    steps: int | None = None,
    learning_rate: float | None = None,
    seed: int = 0,
    devices: Devices | None = None,
    strategy: str | None = None,
    accumulate: int = 1,
    remat: bool = False,
    dtype: str | None = None,
    save_every: int | None = None,
    restart: Restart = False,
    class_weights: bool = False,
    evaluations: int | None = None,
    patience: int | None = None,
    language: str | None = None,
) -> LabelScores:
    """Train on what `read_labelled` gave, score, and save in `out`. Checks come before training.

    - `held_out`: examples to score on. By default, a tenth of each class.
    - `source`: a path or a few words, which name the data in the model card.
    - `base`: the BERT to start from. By default, `base_bert`'s choice.
    - `size`, `devices`: by default, those of `setup`.

    The rest are the options of `train-classifier`, in docs/commands.md.

    >>> data = helpers.read_labelled(helpers.sample_path("reviews_sample.csv"))
    >>> base = "google/bert_uncased_L-2_H-128_A-2"
    >>> helpers.train_classifier(data, "my-classifier", base=base)
    """
    check_destination(out)
    course = partial(setup, simulate=is_simulating())  # as the caller has it
    size, devices = size or course().size, devices or course().devices
    source = short_name(source)
    names = list(data.features["label"].names)
    _check_data(data, held_out, names, source)
    if held_out is None:
        data, held_out = split_by_label(data, seed=seed)

    base = base or base_bert(size, data[:]["text"])
    config, tokenizer = load_config(base, CLASSIFIES), load_tokenizer(base)
    positions = usable_positions(config)
    max_length = max_length or min(size.classifier.max_length, positions)
    if max_length > positions:
        raise CourseError(
            f"A max length of {max_length} is more than the {positions} positions of {base}. "
            f"Use {positions} at most."
        )
    tokenizer.model_max_length = max_length  # so that whoever loads it cuts texts as we did
    examples, unseen = (encode_examples(part, tokenizer, max_length) for part in (data, held_out))
    # A classifier that already has these classes keeps what its head has learned.
    head = architecture_of(config).heads.get((config.architectures or [""])[0])
    had = [name for _, name in sorted(config.id2label.items())]
    is_same_task = head and head.task == CLASSIFIES and had == names
    with off_the_devices(strategy):
        model = load_model(base, labels=None if is_same_task else names, seed=seed, report=say)
    check_fit(config, tokenizer)

    batch_size = batch_size or (size.classifier.batch_size if len(data) >= FEW_ROWS else 8)
    per_epoch = math.ceil(len(data) / batch_size)
    by_size = max(size.classifier.epochs * per_epoch, LEAST_STEPS)
    steps = steps or (epochs * per_epoch if epochs else by_size)
    # Wider models need smaller steps: 3e-4 at width 128, 1e-4 at 384, and 5e-5 at 768.
    learning_rate = learning_rate or 3e-4 * 128 / config.hidden_size
    hardware = describe_hardware(model, strategy, devices)
    facts: dict[str, Any] = {
        "Start": short_name(base),
        "Data": f"{source}: {len(data):,} examples, {len(held_out):,} more held out",
        "Truncated": f"{examples.truncated + unseen.truncated:,} texts, to {max_length} tokens",
        "Training": f"{steps:,} steps of {batch_size} ({steps / per_epoch:.2f} epochs), peak "
        f"learning rate {learning_rate:g}, seed {seed}, on {hardware}",
    }
    sizes = np.bincount(examples.labels, minlength=len(names))
    facts["Examples of each"] = first_few([f"{n:,}" for n in sizes], limit=30)
    say(f"Labels: {first_few(names, limit=30)}")
    if is_first() and not class_weights and sizes.max() >= 10 * sizes.min() > 0:
        notice(
            f"{names[sizes.argmin()]!r} has only {sizes.min():,} examples to the "
            f"{sizes.max():,} of {names[sizes.argmax()]!r}, and may never be predicted. "
            "--class-weights helps."
        )

    rows = zip(examples.input_ids, examples.labels, strict=True)
    texts = digest({"ids": ids, "label": label} for ids, label in rows)
    settings = {"the max length": max_length, "the labelled data": texts}
    settings["the class weights"] = class_weights
    batches = grouped_batches(balanced(examples) if class_weights else examples, batch_size, seed)
    facts["Training"] += ", with class weights" * class_weights
    reading: dict[str, Any] = {"devices": devices, "strategy": strategy}

    def score(model: Any, stride: int) -> tuple[LabelScores, dict[str, float]]:
        some = unseen.taken(range(0, len(unseen), stride))
        logits = predict(model, some, batch_size=math.ceil(batch_size / accumulate), **reading)
        x = score_labels(some.labels, logits.argmax(axis=1), names)
        losses = np.logaddexp.reduce(logits, axis=1) - logits[range(len(some)), some.labels]
        return x, {"macro_f1": x.f1, "accuracy": x.accuracy, "loss": losses.mean()}

    def baselines() -> dict[str, object]:
        usual = np.full(len(unseen), sizes.argmax())
        return {"Always the commonest label": score_labels(unseen.labels, usual, names)}

    judge = Judge(score, math.ceil(len(unseen) / VALIDATED), "examples", baselines)
    card = Card(facts, base, data[:]["text"], CLASSIFIES, source)
    job = model, classifier_loss, batches, make_optimizer(learning_rate, steps), steps
    options: dict[str, Any] = reading | {
        "seed": seed,
        "accumulate": accumulate,
        "remat": remat,
        "dtype": dtype,
    }
    options |= {"save_every": save_every, "restart": restart, "language": language}
    options |= {"evaluations": evaluations, "patience": patience}
    _, scores = train_in_folder(out, tokenizer, card, judge, settings, *job, **options)
    say(f"\n{confusion_text(scores)}")
    if is_first():
        would_help = not class_weights and sizes.max() >= 2 * sizes.min()
        weigh = "class_weights=True (--class-weights), " * int(would_help)
        mention_missed_classes(scores, f"Train afresh with {weigh}more epochs or more examples.")
    return scores


def train_on_file(
    data: list[str], split: str | None, size_name: str | None, **options: Any
) -> None:
    """The command, whose `options` are those of `read_labelled` and of `train_classifier`."""
    reading = {name: options.pop(name) for name in ("text", "label", "encoding", "subset")}
    eval_data, eval_split = options.pop("eval_data"), options.pop("eval_split")
    source = " ".join(filter(None, [source_name(data), reading["subset"], split]))
    examples, held_out = read_labelled(data, split=split, **reading), None
    if eval_data or eval_split:
        paths, names = eval_data or data, examples.features["label"].names
        reading |= {"subset": None} if Path(paths[0]).is_file() else {}
        held_out = read_labelled(paths, split=eval_split, labels=names, **reading)
    course = setup(size_name, simulate=False)
    options |= {"size": course.size, "devices": course.devices}
    train_classifier(examples, held_out=held_out, source=source, **options)


def _check_data(data: "Dataset", held_out: "Dataset | None", names: list[str], source: str) -> None:
    checked_texts(data[:]["text"])  # now, while its rows have the numbers that the user knows
    if len(set(data[:]["label"])) < 2:
        raise CourseError(
            f"{source}: every row has the same label. A classifier needs two or more. If that is "
            "the wrong column, choose one with label= or --label."
        )
    if held_out is None:
        return
    if held_out.column_names != data.column_names:
        raise CourseError("Either both the data and the evaluation data hold pairs, or neither.")
    if held_out.features["label"].names != names:
        raise CourseError(f"The evaluation data has other classes. Read it with labels={names}.")
    seen, scored = (
        list(zip(*part.remove_columns("label")[:].values(), strict=True))
        for part in (data, held_out)
    )
    if shared := len(set(seen) & set(scored)):
        notice(f"{shared:,} evaluation text(s) are also trained on, which flatters the score.")
