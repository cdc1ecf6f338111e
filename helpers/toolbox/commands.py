"""The command line: `python -m helpers --help`.

A command names its function, which is imported only to be called. So help and mistakes are quick.
"""

import argparse
import atexit
import gc
import io
import math
import pkgutil
import re
import sys
from collections.abc import Callable, Sequence

import helpers
from helpers._errors import CourseError
from helpers.toolbox.choices import ARRANGEMENTS, FORMAT_NAMES, STARTS, STRATEGIES, check_strategy
from helpers.toolbox.course.sizes import SIZES

Add = Callable[..., object]  # a command's `add_argument`
Command = Callable[[str, str, str], Add]  # from a name, a summary and a function in the toolbox

SIZE_HELP = "default: COURSE_SIZE, or else laptop on a CPU and full on a TPU or GPU"
MODEL_HELP = "a model's folder, or its name on the Hub"
QUESTIONS_HELP = "in SQuAD's format, as DRCD is; or a table of context, question and answer"
ENCODING_HELP = "such as cp950 or gbk (default: found unaided)"
LAUNCHABLE = ("train-lm", "train-classifier", "train-qa", "train-chat", "env")


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(make_parser().parse_args(arguments))
    if isinstance(sys.stdout, io.TextIOWrapper):  # not every terminal's encoding has Chinese
        sys.stdout.reconfigure(errors="backslashreplace")
    is_alone = arguments is None and options["function"].startswith("tasks.")
    if is_alone:
        _import_quickly()
    helpers._import_flax(SystemExit)  # type: ignore[attr-defined]
    try:
        if is_alone:
            pkgutil.resolve_name("helpers.toolbox.course.setup:start_jax")(simulate=False)
        pkgutil.resolve_name(f"helpers.toolbox.{options.pop('function')}")(**options)
    except (CourseError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    return 0


def _import_quickly() -> None:
    """For a process that runs one command and nothing else."""
    # Importing and tracing make millions of objects that live on. By default the collector would
    # go through them again and again, and once more at the end.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if "torch" not in sys.modules:  # `transformers` looks once, and takes seconds to import it
        sys.modules["torch"] = None  # type: ignore[assignment]
        try:
            import transformers  # noqa: F401
        finally:
            del sys.modules["torch"]  # a .bin file still needs it


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m helpers", description="The Hub to TPU course.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, summary: str, function: str) -> Add:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.set_defaults(function=function)
        return sub.add_argument

    for add_commands in (
        _for_the_course,
        _for_training,
        _for_questions,
        _for_chats,
        _for_launching,
        _for_models,
    ):
        add_commands(command)
    return parser


def _for_the_course(command: Command) -> None:
    command("env", "Show what a bug report needs.", "course.environment:print_environment")

    add = command("lessons", "Copy the notebooks into a folder.", "course.copies:copy_lessons")
    add("folder", metavar="FOLDER", help="files that are already there are left as they are")

    add = command("run", "Execute lessons.", "course.runner:run_lessons")
    add("names", nargs="*", metavar="LESSON", help="such as 1 or 04 (default: all)")
    add("--size", choices=SIZES, help=SIZE_HELP)

    summary = "Download every model and data set, to work offline."
    add = command("fetch", summary, "course.fetch:fetch_everything")
    add("--size", choices=SIZES, help="default: COURSE_SIZE, or else laptop")

    summary = "Write your repository's address into the lessons, for Colab."
    add = command("stamp", summary, "course.stamp:stamp")
    add("address", metavar="ADDRESS", help="such as https://github.com/OWNER/NAME")
    add("--branch", help="default: the one that is checked out")


def _for_training(command: Command) -> None:
    add = command("train-lm", "Train a GPT-2 or a Llama on your own text.", "tasks.lm:train_lm")
    _add_data(add, "plain text, JSON Lines, Parquet or SQuAD's format")
    add(
        "--model",
        dest="base",
        metavar="MODEL",
        help="a GPT-2 or Llama on the Hub or in a folder (default: distilbert/distilgpt2)",
    )
    add("--start", choices=STARTS, help="default: same-tokenizer if it suits the text or is yours")
    add("--encoding", metavar="NAME", help=ENCODING_HELP)
    add(
        "--layout", dest="arrangement", choices=ARRANGEMENTS, default="windows", help="of questions"
    )
    add("--answers-only", action="store_true", help="count only the answers in the loss")
    by_size = "(default: set by the size)"
    add("--block-size", type=_whole(2), metavar="N", help=f"tokens in a block {by_size}")
    add("--batch-size", type=_whole(1), metavar="N", help=f"blocks in a step, in all {by_size}")
    add("--vocab-size", type=_whole(1), metavar="N", help=f"of a new tokenizer {by_size}")
    add("--steps", type=_whole(1), metavar="N", help=f"training steps {by_size}")
    add("--learning-rate", type=_rate, metavar="RATE", help=f"at its peak {by_size}")
    _add_running(add)

    add = command(
        "train-classifier", "Train a BERT on your own labels.", "tasks.classifier:train_on_file"
    )
    kinds = "CSV, TSV, JSON, JSON Lines, Parquet, .xlsx, a saved data set, or one on the Hub"
    _add_data(add, kinds, "each class")
    add(
        "--model",
        dest="base",
        metavar="MODEL",
        help="a BERT on the Hub or in a folder (default: by size and language)",
    )
    _add_table(add)
    add("--class-weights", action="store_true", help="draw a rare class as often as any other")
    add("--eval-split", metavar="NAME", help="the split or sheet to score on")
    add("--max-length", type=_whole(5), metavar="N", help=f"tokens kept of a text {by_size}")
    add("--batch-size", type=_whole(1), metavar="N", help="texts in a step (default: 32 or 8)")
    add("--epochs", type=_whole(1), metavar="N", help=f"passes over the data {by_size}")
    add("--steps", type=_whole(1), metavar="N", help="training steps, in place of --epochs")
    add("--learning-rate", type=_rate, metavar="RATE", help="at its peak (default: by model width)")
    _add_running(add)


def _for_questions(command: Command) -> None:
    add = command("train-qa", "Train a BERT to answer questions.", "tasks.answerer:train_qa")
    _add_data(add, QUESTIONS_HELP, "the articles")
    add(
        "--model",
        dest="base",
        metavar="MODEL",
        help="a BERT on the Hub or in a folder (default: by language)",
    )
    _add_reading(add)
    by_size = "(default: set by the size)"
    add("--max-length", type=_whole(16), metavar="N", help="tokens in a window (default: 512)")
    crop = "train on N tokens around each answer, or with 0 on every window"
    add("--crop", type=_whole(0), metavar="N", help=f"{crop} {by_size}")
    add("--layers", type=_whole(1), metavar="N", help=f"keep only the first N layers {by_size}")
    frozen = "leave the embeddings and the first N layers as they are"
    add("--frozen-layers", type=_whole(0), metavar="N", help=f"{frozen} {by_size}")
    add("--batch-size", type=_whole(1), metavar="N", help=f"windows in a step, in all {by_size}")
    _add_duration(add)
    _add_running(add)


def _for_chats(command: Command) -> None:
    add = command("train-chat", "Train a chat model with LoRA.", "tasks.assistant:train_chat")
    kinds = "conversations as Alpaca, ShareGPT or OpenAI has them; or a table of prompt and reply"
    _add_data(add, kinds, "the conversations")
    by_size = "(default: set by the size)"
    add("--model", dest="base", metavar="MODEL", help=f"with a chat template {by_size}")
    _add_reading(add)
    add("--lora-rank", type=_whole(0), metavar="R", help="default: 8; 0 trains every parameter")
    longest = "(default: by the longest conversation, up to the size's limit)"
    add("--block-size", type=_whole(2), metavar="N", help=f"tokens in a block {longest}")
    add("--batch-size", type=_whole(1), metavar="N", help=f"blocks in a step, in all {by_size}")
    _add_duration(add)
    _add_running(add)


def _add_data(add: Add, kinds: str, a_tenth_of: str = "") -> None:
    several = {"nargs": "+", "action": "extend", "metavar": "FILE"}
    add("--data", required=True, help=f"files or a folder: {kinds}", **several)
    if a_tenth_of:
        add("--eval-data", help=f"to score on (default: a tenth of {a_tenth_of})", **several)


def _add_table(add: Add) -> None:
    column = "by name, or by number from 1 (default: found unaided)"
    add("--text", nargs="+", action="extend", metavar="COL", help=f"one column or two, {column}")
    add("--label", metavar="COL", help=column)
    add("--encoding", metavar="NAME", help=ENCODING_HELP)
    add("--subset", metavar="NAME", help="of a data set on the Hub, such as mrpc")
    add("--split", metavar="NAME", help="the split or sheet to read (default: train)")


def _add_duration(add: Add) -> None:
    by_size = "(default: set by the size)"
    add("--epochs", type=_whole(1), metavar="N", help=f"passes over the data {by_size}")
    add("--steps", type=_whole(1), metavar="N", help="training steps, in place of --epochs")
    add("--learning-rate", type=_rate, metavar="RATE", help=f"at its peak {by_size}")


def _add_reading(add: Add) -> None:
    add("--encoding", metavar="NAME", help=ENCODING_HELP)
    add("--split", metavar="NAME", help="the sheet, if a workbook has several")


def _add_running(add: Add) -> None:
    add("--out", required=True, metavar="FOLDER", help="where to save the model")
    add("--size", dest="size_name", choices=SIZES, help=SIZE_HELP)
    add("--seed", type=_whole(0), default=0, metavar="N", help="for order, dropout and new weights")
    names = f"pmap (the default), {', '.join(STRATEGIES)}, or such as tensor:2; under launch, data"
    add("--strategy", type=_strategy, metavar="NAME", help=f"for several devices: {names}")
    add("--accumulate", type=_whole(1), default=1, metavar="N", help="take a batch in N parts")
    add("--remat", action="store_true", help="save memory by computing each block twice")
    by_device = "(default: bfloat16 on a TPU or a recent GPU)"
    add("--dtype", choices=("float32", "bfloat16"), help=f"to multiply in {by_device}")
    by_time = "(default: saving gets a twentieth of the time)"
    add("--save-every", type=_whole(1), metavar="N", help=f"steps between saves {by_time}")
    times = "validate N times, and before training (default: 4, or 10 with --patience)"
    add("--evaluations", type=_whole(1), metavar="N", help=times)
    best = "keep the best model, and stop after N validations that are no better"
    add("--patience", type=_whole(1), metavar="N", help=best)
    add("--language", metavar="CODE", help="for the card, such as fr (default: zh, ja, ko or en)")
    add("--restart", action="store_true", help="discard the run in FOLDER/checkpoints")


def _for_launching(command: Command) -> None:
    summary = "Run a training command, or a script of yours, in several processes."
    add = command("launch", summary, "runs.launch:launch")
    add("--processes", type=_whole(1), required=True, metavar="N", help="on all hosts together")
    add(
        "--cluster",
        dest="is_cluster",
        action=argparse.BooleanOptionalAction,
        help="be one host's process on a TPU pod or under Slurm, and let JAX find the others "
        "(default: if the environment says so; otherwise start them all here, on the CPU)",
    )
    by_hand = "to join hosts by hand:"
    add("--coordinator", type=_address, metavar="HOST:PORT", help=f"{by_hand} process 0's address")
    add("--process-id", type=_whole(0), metavar="I", help=f"{by_hand} this one's number, from 0")
    what = f"{', '.join(LAUNCHABLE)} or SCRIPT.py, and its arguments"
    add("arguments", nargs=argparse.REMAINDER, metavar="-- COMMAND ...", help=what)


def _for_models(command: Command) -> None:
    def with_model(name: str, summary: str, function: str) -> Add:
        add = command(name, summary, function)
        add("folder", metavar="FOLDER", help=MODEL_HELP)
        return add

    add = with_model("generate", "Continue a prompt.", "tasks.using:print_continuation")
    add("prompt", metavar="PROMPT")
    _add_decoding(add, 40)

    add = with_model("chat", "Talk to a chat model.", "tasks.using:print_replies")
    add("message", nargs="?", metavar="MESSAGE", help="without one, a conversation begins")
    add("--system", metavar="TEXT", help="a system message, such as the one that it trained with")
    _add_decoding(add, 256)

    add = with_model("classify", "Label the texts of a table.", "tasks.labelling:label_file")
    add(
        "data", metavar="FILE", help="any table that train-classifier reads, or a text on each line"
    )
    kinds = ".csv, .tsv, .xlsx, .json, .jsonl or .parquet"
    add("--out", required=True, metavar="FILE", help=f"a new {kinds} file")
    _add_table(add)

    add = with_model("ask", "Answer a question about a paragraph.", "tasks.using:print_answer")
    add("context", metavar="PARAGRAPH")
    add("question", metavar="QUESTION")
    add("--span-only", action="store_true", help="only let a GPT-2 copy from the paragraph")

    add = with_model(
        "score-answers", "Answer a file's questions, and score them.", "tasks.qa:score_file"
    )
    add("data", metavar="FILE", help=QUESTIONS_HELP)
    _add_reading(add)
    add("--held-out", action="store_true", help="only the articles that training holds out of it")
    add("--predictions", metavar="FILE", help="write the answers into a new JSON, .xlsx or .csv")

    add = with_model(
        "perplexity", "Score a text through a sliding window.", "tasks.using:print_perplexity"
    )
    add("data", metavar="FILE", help="plain text")
    add("--encoding", metavar="NAME", help=ENCODING_HELP)
    add("--window", type=_whole(2), metavar="N", help="in tokens (default: as in training)")
    add("--stride", type=_whole(1), metavar="N", help="between windows (default: half of one)")
    add("--max-tokens", type=_whole(2), metavar="N", help="read only the start of the text")

    add = command(
        "convert", "Change a model's format or shard size.", "tasks.using:print_conversion"
    )
    add("source", metavar="SOURCE", help=MODEL_HELP)
    add("folder", metavar="FOLDER", help="where to write it, which may be the same folder")
    add("--format", choices=FORMAT_NAMES, default="safetensors", help="default: safetensors")
    add("--max-shard-size", default="5GB", metavar="SIZE", help="such as 100MB (default: 5GB)")
    add("--from", dest="source_format", choices=FORMAT_NAMES, help="to read, if SOURCE has several")


def _add_decoding(add: Add, tokens: int) -> None:
    add("--max-new-tokens", type=int, metavar="N", help=f"default: {tokens}")
    add("--do-sample", action="store_true", help="draw each token (default: take the likeliest)")
    add("--temperature", type=float, metavar="T", help="below 1 is tamer, above 1 wilder")
    add("--top-k", type=int, metavar="N", help="draw from the N likeliest (default: 50; 0 for all)")
    add("--top-p", type=float, metavar="P", help="draw from the likeliest that add up to P")
    add("--seed", type=int, metavar="N", help="to draw the same again")
    add("--repetition-penalty", type=float, metavar="X", help="such as 1.2 (default: 1, none)")
    add("--num-beams", type=int, metavar="N", help="follow N texts at once, and keep the best")
    add("--length-penalty", type=float, metavar="X", help="higher favours long beams (default: 1)")
    add("--early-stopping", action="store_true", help="stop once N beams have ended")


def _whole(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) < 2**31:
            raise argparse.ArgumentTypeError(f"give a whole number from {least}, not {text!r}")
        return int(text)

    return parse


def _rate(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"give a number above 0, such as 0.001, not {text!r}")
    return float(text)


def _strategy(text: str) -> str:
    try:
        return text if text == "pmap" else check_strategy(text)
    except CourseError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _address(text: str) -> str:
    if not re.fullmatch(r".+:[0-9]{1,5}", text):
        raise argparse.ArgumentTypeError(f"give a host and a port, as in node1:8476, not {text!r}")
    return text
