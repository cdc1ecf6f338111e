"""Options as typed records, and the command line made from them. Nothing slow is imported."""

import argparse
import atexit
import gc
import io
import math
import pkgutil
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import Field, dataclass, field, fields, replace
from numbers import Integral
from typing import Any, Self

import helpers
from helpers._errors import CourseError

STARTS = {
    "new-tokenizer": "the weights of {}, with a new tokenizer",
    "same-tokenizer": "the weights and the tokenizer of {}",
    "scratch": "random weights in the shape of {}, with a new tokenizer",
}
LAYOUTS = ("windows", "joined")  # of questions in blocks
FORMAT_NAMES = ("safetensors", "pytorch", "flax", "tf")
STRATEGIES = ("data", "fsdp", "tensor", "fsdp+tensor")
QUESTION_FIELDS = "context, question, answer, answer_start, is_impossible, title, id"
BLANK_ANSWERS = "skip", "unanswerable"
SIZE_HELP = "default: COURSE_SIZE, or else full on a TPU or a large, recent GPU, laptop elsewhere"


def option(
    help: str | None,
    *,
    default: Any = None,
    least: int | None = None,
    flag: str | None = None,
    is_recorded: bool = True,
    **arguments: Any,
) -> Any:
    """A field of a task's options. `max_length` becomes `--max-length` on the command line.

    - `help`: what `--help` says. With None, only a program can set the option.
    - `default`: for when neither the user nor a resumed run has a value.
    - `least`: makes it a whole number, from this one up.
    - `flag`: another name for it on the command line.
    - `is_recorded`: false for an option that may change when the run is resumed.
    - `arguments`: for argparse's `add_argument`, such as `choices` or `action="store_true"`.
    """
    if least is not None:
        arguments = {"type": whole(least), "metavar": "N"} | arguments
    about = OptionInfo(help, default, least, flag, is_recorded, arguments)
    return field(default=None, metadata={"about": about})


@dataclass(frozen=True)
class OptionInfo:
    help: str | None
    default: Any
    least: int | None
    flag: str | None
    is_recorded: bool
    arguments: dict[str, Any]


def about(entry: Field[Any]) -> OptionInfo:
    if "about" not in entry.metadata:
        raise CourseError(f"Declare the option {entry.name} with helpers.option.")
    return entry.metadata["about"]


def flag_of(entry: Field[Any]) -> str:
    return about(entry).flag or f"--{entry.name.replace('_', '-')}"


@dataclass(frozen=True, kw_only=True)
class Options:
    """A record of `option`s. Each is None until it is given, or gets its default."""

    def __post_init__(self) -> None:
        for entry in fields(self):
            value = getattr(self, entry.name)
            least = about(entry).least
            if value is None or least is None:
                continue
            if not isinstance(value, Integral) or int(value) < least:
                raise CourseError(f"{entry.name} must be a whole number from {least}, not {value}.")

    def with_defaults(self, **defaults: Any) -> Self:
        """A copy, in which the options that have no value yet have these."""
        missing = {name: x for name, x in defaults.items() if getattr(self, name) is None}
        return replace(self, **missing)

    def check_at_most(self, name: str, limit: int, what: str) -> None:
        """Refuse an option above `limit`, which `what` names: "positions of the model", say."""
        value = getattr(self, name)
        if value is not None and value > limit:
            flag = name.replace("_", "-")
            raise CourseError(f"--{flag} {value} is more than the {limit} {what}.")


def add_options(add: Callable[..., object], entries: Iterable[Field[Any]]) -> None:
    """`add` is a parser's `add_argument`."""
    for entry in entries:
        info = about(entry)
        if info.help is None:
            continue
        shows_default = info.default is not None and info.default is not False
        help = f"{info.help} (default: {info.default})" if shows_default else info.help
        # With no default here, an option that is left out can be as a resumed run has it.
        add(flag_of(entry), dest=entry.name, default=None, help=help, **info.arguments)


@dataclass(frozen=True, kw_only=True)
class ReadingOptions(Options):
    """What a user may say about their files, to any command."""

    subset: str | None = option("of a data set on the Hub, such as mrpc", metavar="NAME")
    split: str | None = option("the split or sheet to read (default: train)", metavar="NAME")
    encoding: str | None = option("such as cp932 (default: Unicode, Big5 or GBK)", metavar="NAME")


def several(metavar: str, **more: Any) -> dict[str, Any]:
    return {"nargs": "+", "action": "extend", "metavar": metavar, **more}


def columns_argument(names: str) -> dict[str, Any]:
    """`names` are the fields that a command takes from a table."""
    help = f"by name or number from 1, or empty for none: {names}"
    return several("FIELD=COL", type=field_column, help=help)


BLANKS_HELP = "what to make of a blank answer or label"
TEXT_ARGUMENT = several("COL", help="one or two, by name or number from 1 (default: found unaided)")
LABEL_ARGUMENT: dict[str, Any] = {"metavar": "COL", "help": "the labels' column, likewise"}


def field_column(text: str) -> str:
    if "=" not in text:
        raise argparse.ArgumentTypeError(f"give a field and its column, as in text=2, not {text!r}")
    return text


def whole(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) < 2**31:
            raise argparse.ArgumentTypeError(f"give a whole number from {least}, not {text!r}")
        return int(text)

    return parse


def rate(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"give a number above 0, such as 0.001, not {text!r}")
    return float(text)


def weight(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"give 0 or a number above it, not {text!r}")
    return float(text)


def known_strategy(text: str) -> str:
    try:
        return text if text == "pmap" else check_strategy(text)
    except CourseError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def check_strategy(strategy: Any) -> str:
    name, colon, ways = str(strategy).partition(":")
    is_count = "tensor" in name and ways.isdecimal() and int(ways) > 0
    if name not in STRATEGIES or (colon and not is_count):
        raise CourseError(
            f"There is no mesh strategy {strategy!r}. Choose {', '.join(STRATEGIES)}, or name the "
            "number of devices that share a layer, as in tensor:2."
        )
    return strategy


def run_command_line(parser: argparse.ArgumentParser, arguments: Sequence[str] | None) -> int:
    """Call the toolbox's function that the parser names as `function`, and give an exit status.

    That function is imported only to be called, so help and mistakes are quick.
    """
    options = vars(parser.parse_args(arguments))
    if isinstance(sys.stdout, io.TextIOWrapper):  # not every terminal's encoding has Chinese
        sys.stdout.reconfigure(errors="backslashreplace")
    if arguments is None:  # this process runs the one command
        # Importing and tracing make millions of objects that live on. By default the collector
        # would go through them again and again, and once more at the end.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    helpers._import_flax(SystemExit)  # type: ignore[attr-defined]
    try:
        pkgutil.resolve_name(f"helpers.toolbox.{options.pop('function')}")(**options)
    except (CourseError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    return 0
