"""The commands that use a trained GPT-2."""

import argparse
from dataclasses import fields
from pathlib import Path
from typing import Any

from helpers.checkpoints.load import load_model, load_tokenizer
from helpers.cli.arguments import MODEL_HELP, Add, Command, whole
from helpers.data.files import read_text
from helpers.generation.answers import ask
from helpers.generation.options import Options
from helpers.generation.perplexity import sliding_perplexity
from helpers.generation.text import generate, stream
from helpers.recipes.answering import score_file


def add_commands(command: Command) -> None:
    def with_model(name: str, summary: str, run: Any) -> Add:
        add = command(name, summary, run)
        add("folder", metavar="FOLDER", help=MODEL_HELP)
        return add

    add = with_model("generate", "Continue a prompt.", _generate)
    add("prompt", metavar="PROMPT")
    add("--max-new-tokens", type=int, metavar="N", help="default: 40")
    add("--do-sample", action="store_true", help="draw each token (default: take the likeliest)")
    add("--temperature", type=float, metavar="T", help="below 1 is tamer, above 1 wilder")
    add("--top-k", type=int, metavar="N", help="draw from the N likeliest (default: 50; 0 for all)")
    add("--top-p", type=float, metavar="P", help="draw from the likeliest that add up to P")
    add("--seed", type=int, metavar="N", help="to draw the same again")
    add("--repetition-penalty", type=float, metavar="X", help="such as 1.2 (default: 1, none)")
    add("--num-beams", type=int, metavar="N", help="follow N texts at once, and keep the best")
    add(
        "--length-penalty", type=float, metavar="X", help="higher favours longer beams (default: 1)"
    )
    add("--early-stopping", action="store_true", help="stop once N beams have ended")

    add = with_model("ask", "Answer a question about a paragraph.", _ask)
    add("context", metavar="PARAGRAPH")
    add("question", metavar="QUESTION")
    add("--span-only", action="store_true", help="only let the model copy from the paragraph")

    add = with_model("score-answers", "Answer a file's questions, and score them.", _score_answers)
    add("data", metavar="FILE", help="in SQuAD's format, as DRCD is")
    add("--held-out", action="store_true", help="only the articles that train-lm holds out of it")
    add("--predictions", metavar="FILE", help="write the answers into this new JSON file")

    add = with_model("perplexity", "Score a text through a sliding window.", _perplexity)
    add("data", metavar="FILE", help="plain text")
    add("--window", type=whole(2), metavar="N", help="in tokens (default: as in training)")
    add("--stride", type=whole(1), metavar="N", help="between windows (default: half of one)")
    add("--max-tokens", type=whole(2), metavar="N", help="read only the start of the text")


def _load(options: argparse.Namespace) -> tuple[Any, Any]:
    return load_model(options.folder), load_tokenizer(options.folder)


def _generate(options: argparse.Namespace) -> None:
    given = {x.name: value for x in fields(Options) if (value := vars(options)[x.name]) is not None}
    write = generate if given.get("num_beams", 1) > 1 else stream
    pieces = write(*_load(options), options.prompt, **given)
    print(options.prompt, end="", flush=True)
    for piece in pieces:
        print(piece, end="", flush=True)
    print()


def _ask(options: argparse.Namespace) -> None:
    print(ask(*_load(options), options.context, options.question, span_only=options.span_only))


def _score_answers(options: argparse.Namespace) -> None:
    score_file(options.folder, options.data, options.held_out, options.predictions)


def _perplexity(options: argparse.Namespace) -> None:
    text = read_text(Path(options.data).expanduser())
    settings = {name: getattr(options, name) for name in ("window", "stride", "max_tokens")}
    print(sliding_perplexity(*_load(options), text, **settings))
