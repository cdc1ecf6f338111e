"""Every command's arguments, but for those that a task declares. Nothing slow is imported."""

import argparse
import inspect
import re
from collections.abc import Callable
from dataclasses import fields

from helpers.toolbox.editions import EDITIONS
from helpers.toolbox.options import (
    BLANK_ANSWERS,
    BLANKS_HELP,
    FORMAT_NAMES,
    LABEL_ARGUMENT,
    QUESTION_FIELDS,
    SIZE_HELP,
    TEXT_ARGUMENT,
    ReadingOptions,
    add_options,
    columns_argument,
    several,
    whole,
)
from helpers.toolbox.sizes import SIZES
from helpers.toolbox.tasks import chat, classifier, lm, preferences, qa
from helpers.toolbox.tasks.task import declare_task

TASKS = [lm.TASK, classifier.TASK, qa.TASK, chat.TASK, preferences.TASK]
LAUNCHABLE = (*(task.name for task in TASKS), "env")

Add = Callable[..., object]  # a command's `add_argument`
# Makes a command from its name, its summary, and the function in the toolbox that does the work.
Command = Callable[[str, str, str], argparse.ArgumentParser]


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m helpers", description="The Hub to TPU course.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, summary: str, function: str = "") -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.set_defaults(function=f"commands.{function}")
        return sub

    add_course_commands(command)
    for task in TASKS:
        summary = (inspect.getdoc(task.options) or "").partition("\n")[0]
        declare_task(task, command(task.name, summary))
    summary = "Run a training command, or a script of yours, in several processes."
    _add_launch(command("launch", summary, "launch:launch").add_argument)
    add_model_commands(command)
    return parser


def add_course_commands(command: Command) -> None:
    summary = "Show what a bug report needs: versions, devices, memory and JAX's variables."
    command("env", summary, "environment:print_environment")

    summary = "Copy the notebooks, the manual and the samples into a folder."
    add = command("lessons", summary, "lessons:copy_lessons").add_argument
    add("folder", metavar="FOLDER", help="files that are already there are left as they are")

    summary = "Execute lessons, and write the copies to lessons/ in the output folder."
    add = command("run", summary, "lessons:run_lessons").add_argument
    add("names", nargs="*", metavar="LESSON", help="such as 1 or 04 (default: all)")
    add("--edition", choices=EDITIONS, default="en", help="English, or Traditional Chinese")
    add("--size", choices=SIZES, help=SIZE_HELP)
    add(
        "--report", action="store_true", help="go on after a failure, and write a report to send us"
    )

    summary = "Download a size's models and data sets, to work offline."
    add = command("fetch", summary, "fetch:fetch_everything").add_argument
    add("--size", choices=SIZES, help="default: COURSE_SIZE, or else laptop")


MODEL_HELP = "a model's folder, or its name on the Hub"


def add_model_commands(command: Command) -> None:
    def with_model(name: str, summary: str, function: str, writes: bool = False) -> Add:
        parser = command(name, summary, function)
        parser.add_argument("folder", metavar="FOLDER", help=MODEL_HELP)
        if writes:
            _add_decoding(parser.add_argument_group("Decoding options").add_argument)
        return parser.add_argument

    summary = "Print a prompt and its continuation."
    add = with_model("generate", summary, "using:print_continuation", writes=True)
    add("prompt", metavar="PROMPT", help="an empty one starts a new text")

    add = with_model("chat", "Talk to a chat model.", "using:print_replies", writes=True)
    add("message", nargs="?", metavar="MESSAGE", help="without one, a conversation begins")
    add("--system", metavar="TEXT", help="a system message, such as the one that it trained with")

    summary = "Write a table again, with a prediction and its confidence for each row."
    add = with_model("classify", summary, "predictions:label_file")
    table = "any table that train-classifier reads, or a text on each line"
    add("data", metavar="FILE", help=table)
    kinds = ".csv, .tsv, .xlsx, .json, .jsonl or .parquet"
    add("--out", required=True, metavar="FILE", help=f"a new {kinds} file")
    add_options(add, fields(ReadingOptions))
    add("--text", **TEXT_ARGUMENT)
    add("--label", **LABEL_ARGUMENT)

    summary = "Answer a question about a paragraph, or from your documents."
    add = with_model("ask", summary, "answering:print_answer")
    add("context", nargs="?", metavar="PARAGRAPH", help="the text itself, and not a file")
    add("question", metavar="QUESTION", help="about that text, or for the documents")
    documents = several("PATH", help="files or folders of text, Markdown or tables, to search")
    add("--documents", **documents)
    add_options(add, fields(ReadingOptions))

    summary = "Answer a file's questions, and score them."
    add = with_model("score-answers", summary, "answering:score_file")
    table = "in SQuAD's format, as DRCD is; or a table of context, question and answer"
    add("data", metavar="FILE", help=table)
    add("--documents", **documents | {"help": f"{documents['help']}. FILE then needs no context"})
    add("--held-out", action="store_true", help="only the articles that training holds out of it")
    add("--predictions", metavar="FILE", help=f"write the answers into a new {kinds} file")
    add_options(add, fields(ReadingOptions))
    add("--columns", **columns_argument(QUESTION_FIELDS))
    add("--blanks", choices=BLANK_ANSWERS, help=BLANKS_HELP)

    summary = "Score a text through a sliding window."
    add = with_model("perplexity", summary, "using:print_perplexity")
    add("data", metavar="FILE", help="plain text, or rows with a text")
    add("--window", type=whole(2), metavar="N", help="in tokens (default: as in training)")
    add("--stride", type=whole(1), metavar="N", help="between windows (default: half of one)")
    add("--max-tokens", type=whole(2), metavar="N", help="read only the start of the text")
    add_options(add, fields(ReadingOptions))
    add("--columns", **columns_argument("text"))

    summary = "Change a model's format or shard size."
    add = command("convert", summary, "using:print_conversion").add_argument
    add("source", metavar="SOURCE", help=MODEL_HELP)
    add("folder", metavar="FOLDER", help="where to write it, which may be the same folder")
    add("--format", choices=FORMAT_NAMES, default="safetensors", help="default: safetensors")
    add("--max-shard-size", default="5GB", metavar="SIZE", help="such as 100MB (default: 5GB)")
    add("--from", dest="source_format", choices=FORMAT_NAMES, help="to read, if SOURCE has several")
    add("--overwrite", action="store_true", help="replace another model that is in FOLDER")


def _add_decoding(add: Add) -> None:
    add("--max-new-tokens", type=int, metavar="N", help="default: 40, or 256 in a chat")
    add("--do-sample", action="store_true", help="draw each token (default: take the likeliest)")
    add("--temperature", type=float, metavar="T", help="below 1, the default, is tamer")
    add("--top-k", type=int, metavar="N", help="draw from the N likeliest (default: 50; 0 for all)")
    add("--top-p", type=float, metavar="P", help="draw from the likeliest that add up to P")
    add("--seed", type=int, metavar="N", help="to draw the same again")
    add("--repetition-penalty", type=float, metavar="X", help="such as 1.2 (default: 1, none)")
    add("--num-beams", type=int, metavar="N", help="follow N texts at once, and keep the best")
    add("--length-penalty", type=float, metavar="X", help="higher favours long beams (default: 1)")
    add("--early-stopping", action="store_true", help="stop once N beams have ended")


def _add_launch(add: Add) -> None:
    add("--processes", type=whole(1), required=True, metavar="N", help="on all hosts together")
    add(
        "--cluster",
        dest="is_cluster",
        action=argparse.BooleanOptionalAction,
        help="be one host's process on a TPU pod or under Slurm, and let JAX find the others "
        "(default: if the environment says so; otherwise start them all here, on the CPU)",
    )
    by_hand = "to join hosts by hand:"
    first = f"{by_hand} process 0's address"
    add("--coordinator", type=network_address, metavar="HOST:PORT", help=first)
    add("--process-id", type=whole(0), metavar="I", help=f"{by_hand} this one's number, from 0")
    what = f"{', '.join(LAUNCHABLE)} or SCRIPT.py, and its arguments"
    add("arguments", nargs=argparse.REMAINDER, metavar="-- COMMAND ...", help=what)


def network_address(text: str) -> str:
    if not re.fullmatch(r".+:[0-9]{1,5}", text):
        raise argparse.ArgumentTypeError(f"give a host and a port, as in node1:8476, not {text!r}")
    return text
