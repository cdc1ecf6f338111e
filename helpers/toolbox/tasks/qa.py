"""From a file of questions to a saved model that answers them: lesson 10a without the pictures."""

from __future__ import annotations

import argparse
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import helpers
from helpers import option, toolbox
from helpers.toolbox.editions import gettext
from helpers.toolbox.options import BLANK_ANSWERS, BLANKS_HELP, QUESTION_FIELDS, columns_argument
from helpers.toolbox.sizes import Size

TASK_ON_HUB = "question-answering"


@dataclass(frozen=True, kw_only=True)
class Options(helpers.TrainingOptions):
    """Train a BERT to answer questions.

    The data is in SQuAD's format, as DRCD is, or a table of context, question and answer. The
    default model goes by its language.
    """

    columns: list[str] | None = option(**columns_argument(QUESTION_FIELDS))
    blanks: str | None = option(BLANKS_HELP, choices=BLANK_ANSWERS)
    max_length: int = option("tokens in a window (default: a little over a crop, or 512)", least=16)
    crop: int = option(
        "train on N tokens around each answer, or with 0 on every window (default: by size)",
        least=0,
    )
    layers: int = option("keep only the first N layers (default: by size)", least=1)
    frozen_layers: int = option(
        "leave the embeddings and the first N layers as they are (default: by size)", least=0
    )
    decline: bool = option(
        "also train on questions that have no answer, made from yours (default: if it has few)",
        action=argparse.BooleanOptionalAction,
    )
    is_all_trained: bool = option(None)  # the embeddings too, unless frozen_layers is given


def prepare(
    options: Options,
    course: helpers.Course,
    training: helpers.Source,
    evaluation: helpers.Source | None,
) -> helpers.Job:
    paragraphs = toolbox.paragraphs_of(training.records(toolbox.QUESTIONS), options.blanks)
    paragraphs, held_out = toolbox.split_questions(paragraphs, evaluation, training.name)
    most_scored = None if evaluation else course.size.answerer.scored_questions
    return make_job(options, course, training, paragraphs, held_out, most_scored)


def make_job(
    options: Options,
    course: helpers.Course,
    training: helpers.Source,
    paragraphs: list[helpers.Paragraph],
    held_out: list[helpers.Paragraph],
    most_scored: int | None,
) -> helpers.Job:
    texts = [paragraph.context for paragraph in paragraphs]
    options = _with_defaults(options, course.size, texts)
    size = course.size.answerer
    count = toolbox.count_questions
    with_none = sum(not q.answers for p in paragraphs for q in p.questions)
    options = options.with_defaults(decline=with_none < count(paragraphs) / 10)
    made = toolbox.unanswerable_from(paragraphs) if options.decline else []

    tokenizer = helpers.load_tokenizer(options.base)
    tokenizer.model_max_length = options.max_length  # so that whoever loads it reads as we did
    with training.blamed():
        windows = helpers.training_windows(
            paragraphs + made,
            tokenizer,
            options.crop or options.max_length,
            crop=bool(options.crop),
            hard_negatives=options.decline,
            seed=options.seed,
            report=toolbox.say,
        )
    rows, length = windows["input_ids"].shape
    options = options.with_batch_size(size.batch_size, rows)
    model = helpers.load_model(
        options.base,
        task=TASK_ON_HUB,
        seed=options.seed,
        report=toolbox.say,
        num_hidden_layers=options.layers,
        **toolbox.span_settings(paragraphs + made, windows),
    )

    scored = toolbox.first_questions(held_out, most_scored)
    scored = [paragraph for paragraph in scored if paragraph.questions]
    data = f"{count(paragraphs):,} questions, {count(held_out):,} more held out"
    if made:
        data += f". {len(made):,} with no answer are made from those to train on"
    known = {paragraph.context for paragraph in scored} & set(texts)
    if known:
        data += f". Of the held-out paragraphs, {len(known):,} are trained on with other questions"
    frozen = options.frozen_layers
    trained = "all trained" if frozen is None else f"the embeddings and {frozen} frozen"
    start = f"{toolbox.short_name(options.base)}: {options.layers} of its layers, {trained}"
    # To answer a question takes a CPU as long as to train on six.
    stride = math.ceil(16 * count(scored) / (size.scored_questions or 8000))
    reader = toolbox.HeldOutQuestions(scored, tokenizer, course.devices, options.strategy)
    return helpers.Job(
        options=options,
        model=model,
        tokenizer=tokenizer,
        loss=helpers.span_loss,
        trainable=above_layer(frozen),
        batch_at=helpers.shuffled_batches(windows, options.batch_size, options.seed),
        rows=rows,
        epochs=size.epochs,
        max_steps=size.max_steps,
        scoring=reader.scoring(stride, is_taught=bool(made)),
        texts=texts,
        facts={"Start": start, "Data": data},
        unit=f"{'crops' if options.crop else 'windows'} of {length} tokens",
        settings={"the crop": options.crop},
    )


def _with_defaults(options: Options, course_size: Size, texts: list[str]) -> Options:
    size = course_size.answerer
    base = options.base or toolbox.reading_bert(course_size, texts)
    positions = toolbox.load_positions(base, TASK_ON_HUB)
    all_layers = toolbox.load_config(base).num_hidden_layers
    # The size's layers suit its own model. Another keeps all that it has learned.
    is_own = not options.base
    options = options.with_defaults(
        base=base,
        layers=(is_own and size.layers) or all_layers,
        is_all_trained=not is_own or size.frozen_layers is None,
        learning_rate=size.learning_rate,
        dropout=size.dropout,
    )
    options = options.with_defaults(crop=min(size.crop, options.max_length or positions))
    # A model answers best in windows that are about as long as what it trained on.
    window = 128 * (options.crop // 128 + 1) if options.crop else size.max_length
    options = options.with_defaults(max_length=min(window, size.max_length, positions))
    if not options.is_all_trained:
        frozen = min(size.frozen_layers or 0, options.layers // 2)
        options = options.with_defaults(frozen_layers=frozen)
    options.check_at_most("max_length", positions, f"positions of {base}")
    options.check_at_most("crop", options.max_length, "tokens of a window")
    options.check_at_most("layers", all_layers, f"layers of {base}")
    options.check_at_most("frozen_layers", options.layers, "layers that are kept")
    return options


def above_layer(frozen: int | None) -> Callable[[Any, Any], bool]:
    """An NNX filter for the head and all but the first `frozen` layers. None passes everything.

    The embeddings are frozen with those layers, so that no gradient has to pass through them.
    """

    def is_trained(path: Any, _: Any) -> bool:
        return frozen is None or path[0] != "bert" or (path[1] == "layers" and path[2] >= frozen)

    return is_trained


TASK = helpers.Task("train-qa", Options, prepare)


def drcd_reader(course: helpers.Course) -> Path:
    """The folder of lesson 10a's model. If that is not there, one is trained in the same way."""
    own = course.output / "bert-drcd-by-command"
    for folder in course.output / "bert-drcd", own:
        is_saved = (folder / "config.json").exists()
        if is_saved and hasattr(toolbox.load_config(folder), "no_answer_threshold"):
            return folder
    corpus = helpers.load_drcd(course.size)

    def prepare(options: Options, course: helpers.Course, training: Any, _: Any) -> helpers.Job:
        return make_job(options, course, training, *corpus.split(), most_scored=100)

    missing = gettext("Lesson 10a's model is not here. Training one takes a CPU 10 to 20 minutes.")
    toolbox.say(missing)
    task = replace(TASK, prepare=prepare)
    options = Options(out=own, evaluations=1)
    if course.size.name == "tiny":
        options = options.with_defaults(base=toolbox.documents_stand_in())
    toolbox.run_task(
        task, options, size=course.size, devices=course.devices, data_name=corpus.source
    )
    return own
