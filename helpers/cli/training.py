"""The commands that train."""

import argparse
from dataclasses import replace
from pathlib import Path

from helpers.checkpoints.hub import short_name
from helpers.cli.arguments import SIZE_HELP, Add, Command, rate, whole
from helpers.data.packing import LAYOUTS
from helpers.data.paragraphs import Corpus
from helpers.data.readers import read_paragraphs
from helpers.data.tables.read import read_labelled
from helpers.errors import CourseError
from helpers.recipes.classifier import train_classifier
from helpers.recipes.language_model import train_language_model
from helpers.recipes.starts import STARTS
from helpers.runtime.devices import setup
from helpers.runtime.sizes import SIZES
from helpers.sharding.layout import STRATEGIES, check_strategy

RUNNING = "strategy", "accumulate", "remat", "dtype", "save_every", "restart"


def add_commands(command: Command) -> None:
    add = command("train-lm", "Train a GPT-2 on your own file.", _train_lm)
    add("--data", required=True, metavar="FILE", help="plain text, JSON Lines or SQuAD's format")
    add("--out", required=True, metavar="FOLDER", help="where to save the model")
    add("--model", help="a GPT-2 on the Hub or in a folder (default: distilbert/distilgpt2)")
    add("--size", choices=SIZES, help=SIZE_HELP)
    add("--start", choices=STARTS, default="new-tokenizer", help="for English, use same-tokenizer")
    add("--layout", choices=LAYOUTS, default="windows", help="of questions (default: windows)")
    add("--answers-only", action="store_true", help="count only the answers in the loss")
    by_size = "(default: set by the size)"
    add("--block-size", type=whole(2), metavar="N", help=f"tokens in a block {by_size}")
    add("--batch-size", type=whole(1), metavar="N", help=f"blocks in a step, in all {by_size}")
    add("--vocab-size", type=whole(1), metavar="N", help=f"of a new tokenizer {by_size}")
    add("--steps", type=whole(1), metavar="N", help=f"training steps {by_size}")
    add("--learning-rate", type=rate, metavar="RATE", help=f"at its peak {by_size}")
    add("--seed", type=whole(0), default=0, metavar="N", help="for order, dropout and new weights")
    _add_running(add)

    add = command("train-classifier", "Train a BERT on your own labels.", _train_classifier)
    kinds = "CSV, TSV, JSON, JSON Lines, Parquet, .xlsx, a saved data set, or one on the Hub"
    add("--data", required=True, metavar="FILE", help=kinds)
    add("--out", required=True, metavar="FOLDER", help="where to save the model")
    add("--eval-data", metavar="FILE", help="to score on (default: a tenth of each class)")
    add("--model", help="a BERT on the Hub or in a folder (default: by size and language)")
    add("--size", choices=SIZES, help=SIZE_HELP)
    column = "by name, or by number from 1 (default: found unaided)"
    add("--text", nargs="+", action="extend", metavar="COL", help=f"one column or two, {column}")
    add("--label", metavar="COL", help=column)
    add("--encoding", metavar="NAME", help="such as cp950 or gbk (default: found unaided)")
    add("--subset", metavar="NAME", help="of a data set on the Hub, such as mrpc")
    add("--split", metavar="NAME", help="the split or sheet to train on (default: train)")
    add("--eval-split", metavar="NAME", help="the split or sheet to score on")
    add("--max-length", type=whole(5), metavar="N", help=f"tokens kept of a text {by_size}")
    add("--batch-size", type=whole(1), metavar="N", help="texts in a step (default: 32 or 8)")
    add("--epochs", type=whole(1), metavar="N", help=f"passes over the data {by_size}")
    add("--steps", type=whole(1), metavar="N", help="training steps, in place of --epochs")
    add("--learning-rate", type=rate, metavar="RATE", help="at its peak (default: by model width)")
    add("--seed", type=whole(0), default=0, metavar="N", help="for the split, order and dropout")
    _add_running(add)


def _add_running(add: Add) -> None:
    names = (
        f"pmap, {', '.join(STRATEGIES)}, or such as tensor:2 (default: pmap; under launch, data)"
    )
    add("--strategy", type=_strategy, metavar="NAME", help=f"for several devices: {names}")
    add("--accumulate", type=whole(1), default=1, metavar="N", help="take a batch in N parts")
    add("--remat", action="store_true", help="save memory by computing each block twice")
    by_device = "(default: bfloat16 on a TPU or a recent GPU)"
    add("--dtype", choices=("float32", "bfloat16"), help=f"to multiply in {by_device}")
    by_time = "(default: saving gets a twentieth of the time)"
    add("--save-every", type=whole(1), metavar="N", help=f"steps between saves {by_time}")
    add("--restart", action="store_true", help="discard the run in FOLDER/checkpoints")


def _strategy(text: str) -> str:
    try:
        return text if text == "pmap" else check_strategy(text)
    except CourseError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _train_lm(options: argparse.Namespace) -> None:
    if options.vocab_size and options.start == "same-tokenizer":
        raise CourseError(
            "--vocab-size is for a new tokenizer. Drop it, or choose another --start."
        )
    corpus = Corpus(read_paragraphs(options.data), source=Path(options.data).name)
    course = setup(options.size)
    given = {name: getattr(options, name) for name in ("batch_size", "learning_rate", "vocab_size")}
    train_language_model(
        corpus,
        options.out,
        replace(course.size, **{name: x for name, x in given.items() if x is not None}),
        base=options.model,
        start=options.start,
        block_size=options.block_size,
        steps=options.steps,
        layout=options.layout,
        answers_only=options.answers_only,
        seed=options.seed,
        devices=course.devices,
        **{name: getattr(options, name) for name in RUNNING},
    )


def _train_classifier(options: argparse.Namespace) -> None:
    reading = {name: getattr(options, name) for name in ("text", "label", "encoding", "subset")}
    data, held_out = read_labelled(options.data, split=options.split, **reading), None
    if options.eval_data or options.eval_split:
        path, names = options.eval_data or options.data, data.features["label"].names
        reading |= {"subset": None} if Path(path).is_file() else {}
        held_out = read_labelled(path, split=options.eval_split, labels=names, **reading)
    course = setup(options.size)
    settings = ("max_length", "batch_size", "epochs", "steps", "learning_rate", "seed")
    train_classifier(
        data,
        options.out,
        held_out=held_out,
        source=" ".join(filter(None, [short_name(options.data), options.subset, options.split])),
        base=options.model,
        size=course.size,
        devices=course.devices,
        **{name: getattr(options, name) for name in (*settings, *RUNNING)},
    )
