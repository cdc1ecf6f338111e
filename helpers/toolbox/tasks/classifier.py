"""From labelled texts to a saved classifier: lesson 5 without the pictures."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import helpers
from helpers import option, toolbox
from helpers.toolbox.options import BLANKS_HELP, LABEL_ARGUMENT, TEXT_ARGUMENT

if TYPE_CHECKING:
    from datasets import Dataset

    from helpers.toolbox.devices import Devices
    from helpers.toolbox.folders import PathLike
    from helpers.toolbox.sizes import Size
    from helpers.toolbox.text.labels import LabelScores

FEW_ROWS = 1000  # below this, smaller batches give enough steps to learn in
VALIDATED = 1000  # about the most examples that a validation reads
FILE_OPTIONS = {"eval_data", "eval_split", "subset", "split", "encoding", "text", "label", "blanks"}


@dataclass(frozen=True, kw_only=True)
class Options(helpers.TrainingOptions):
    """Train a BERT on your own labels.

    The data is rows with a text and a label. The default model goes by size and language, and the
    learning rate by the model's width. A step has 32 texts, or 8 for under 1,000 rows.
    """

    text: list[str] | None = option(**TEXT_ARGUMENT)
    label: str | None = option(**LABEL_ARGUMENT)
    blanks: str | None = option(BLANKS_HELP, choices=["skip"])
    class_weights: bool = option(
        "draw a rare class as often as any other", default=False, action="store_true"
    )
    max_length: int = option("tokens kept of a text (default: by size)", least=5)
    split_seed: int | None = option(None)  # with none, a text's hash decides its side
    is_packed: bool = option(None)  # recorded, since it decides which texts share a batch


def prepare(
    options: Options,
    course: helpers.Course,
    training: helpers.Source,
    evaluation: helpers.Source | None,
) -> helpers.Job:
    data = toolbox.labelled_in(training.files, training.reading, options.text, options.label)
    given = None
    if evaluation:
        names = data.features["label"].names
        given = toolbox.labelled_in(
            evaluation.files, evaluation.reading, options.text, options.label, names
        )
    return make_job(options, course, data, given, training.name)


def make_job(
    options: Options, course: helpers.Course, data: Dataset, given: Dataset | None, data_name: str
) -> helpers.Job:
    if options.base:
        options = options.with_defaults(split_seed=toolbox.split_seed_of(options.base))
    data, held_out, how_held_out = toolbox.split_examples(
        data, given, options.split_seed, data_name
    )
    names = list(data.features["label"].names)
    texts = data[:]["text"]
    options = _with_defaults(options, course.size, texts)
    tokenizer = helpers.load_tokenizer(options.base)
    tokenizer.model_max_length = options.max_length  # so that whoever loads it cuts as we did
    examples = helpers.encode_examples(data, tokenizer, options.max_length)
    scored = helpers.encode_examples(held_out, tokenizer, options.max_length)
    drawn = toolbox.balanced(examples) if options.class_weights else examples
    has_pairs = "text_pair" in data.column_names
    model = toolbox.load_classifier(options.base, names, has_pairs, options.seed)
    can_unpack = type(model) is helpers.BertClassifier
    options = options.with_defaults(is_packed=can_unpack)
    batches = helpers.packed_batches if options.is_packed else helpers.grouped_batches

    counts = Counter(examples.labels.tolist())
    sizes = [counts[number] for number in range(len(names))]
    toolbox.say(f"Labels: {toolbox.first_few(names, limit=30)}")
    if not options.class_weights and toolbox.is_first():
        toolbox.mention_rare_class(names, sizes)
    truncated = examples.truncated + scored.truncated
    facts = {
        "Data": f"{len(data):,} examples, {len(held_out):,} more held out",
        "Held out": how_held_out,
        "Truncated": f"{truncated:,} texts, to {options.max_length} tokens",
        "Examples of each": toolbox.first_few([f"{n:,}" for n in sizes], limit=30),
    }
    if options.class_weights:
        facts["Classes"] = "drawn equally often, with class weights"
    rows = zip(examples.input_ids, examples.labels, strict=True)
    return helpers.Job(
        options=options,
        model=model,
        tokenizer=tokenizer,
        loss=helpers.classifier_loss,
        batch_at=batches(drawn, options.batch_size, options.seed),
        rows=math.ceil(len(data) / options.batch_size) * options.batch_size,  # with the padding
        epochs=course.size.classifier.epochs,
        scoring=_scoring(options, course, scored, names, sizes),
        texts=texts,
        facts=facts,
        settings={
            "the batch size": options.batch_size,  # in texts, and not in packed rows
            "the max length": options.max_length,
            "the labelled data": toolbox.digest({"ids": ids, "label": x} for ids, x in rows),
            "the class weights": options.class_weights,
        },
    )


def _with_defaults(options: Options, size: Size, texts: list[str]) -> Options:
    base = options.base or helpers.base_bert(size, texts)
    positions = toolbox.load_positions(base, "text-classification")
    options.check_at_most("max_length", positions, f"positions of {base}")
    return options.with_defaults(
        base=base,
        max_length=min(size.classifier.max_length, positions),
        batch_size=size.classifier.batch_size if len(texts) >= FEW_ROWS else 8,
        # Wider models need smaller steps: 3e-4 at width 128, 1e-4 at 384, and 5e-5 at 768.
        learning_rate=3e-4 * 128 / toolbox.load_config(base).hidden_size,
    )


def _scoring(
    options: Options, course: helpers.Course, scored: Any, names: list[str], sizes: list[int]
) -> helpers.Scoring:
    def score(model: Any, examples: Any) -> LabelScores:
        logits = helpers.predict(
            model,
            examples,
            batch_size=options.rows_at_once,
            devices=course.devices,
            strategy=options.strategy,
        )
        return toolbox.score_logits(examples.labels, logits, names)

    def baselines() -> dict[str, object]:
        guesses = [sizes.index(max(sizes))] * len(scored)
        return {"Always the commonest label": helpers.score_labels(scored.labels, guesses, names)}

    def conclude(scores: LabelScores) -> None:
        print(f"\n{toolbox.confusion_text(scores)}")
        remedies = "more epochs or more examples"
        if not options.class_weights and max(sizes) >= 2 * min(sizes):
            remedies = f"class_weights=True (--class-weights), {remedies}"
        toolbox.mention_missed_classes(scores, f"Train afresh with {remedies}.")

    return helpers.Scoring(
        held_out=scored,
        score=score,
        lower_is_better=False,
        baselines=baselines,
        stride=math.ceil(len(scored) / VALIDATED),
        conclude=conclude,
    )


TASK = helpers.Task("train-classifier", Options, prepare)


def train_classifier(
    data: Dataset,
    out: PathLike,
    *,
    held_out: Dataset | None = None,
    source: PathLike = "your data",
    base: PathLike | None = None,
    size: Size | None = None,
    devices: Devices | None = None,
    **options: Any,
) -> LabelScores:
    """Train on what `read_labelled` gave, score, and save in `out`. Checks come before training.

    - `held_out`: examples to score on. By default, about a tenth of each class.
    - `source`: a path or a few words, which name the data in the model card.
    - `base`: the BERT to start from. By default, `base_bert`'s choice.
    - `size`, `devices`: by default, those of `setup`.
    - `options`: those of `train-classifier` in docs/commands.md that are not about files, such as
      `epochs=2` or `class_weights=True`. A resumed run keeps its own, wherever you give none.

    >>> data = helpers.read_labelled(helpers.sample_path("reviews_sample.csv"))
    >>> base = "google/bert_uncased_L-2_H-128_A-2"
    >>> helpers.train_classifier(data, "my-classifier", base=base)
    """
    for name in FILE_OPTIONS & options.keys():
        raise helpers.CourseError(f"{name} is about files. Read them with read_labelled.")

    def prepare(options: Options, course: helpers.Course, training: Any, _: Any) -> helpers.Job:
        return make_job(options, course, data, held_out, training.name)

    return toolbox.run_task(
        replace(TASK, prepare=prepare),
        Options(out=out, **options).with_defaults(base=base),
        size=size,
        devices=devices,
        data_name=toolbox.short_name(source),
    )
