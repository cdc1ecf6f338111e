"""The command line: `python -m helpers --help`."""

import argparse
import io
import sys
from collections.abc import Callable, Sequence

from helpers.checkpoints.convert import convert
from helpers.checkpoints.formats import FORMATS
from helpers.cli import course, inference, launching, training
from helpers.cli.arguments import MODEL_HELP, Add
from helpers.errors import CourseError


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # not every terminal's encoding has Chinese
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        options.command(options)
    except (CourseError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    return 0


def _convert(options: argparse.Namespace) -> None:
    settings = {x: getattr(options, x) for x in ("format", "max_shard_size", "source_format")}
    print(f"Saved in {convert(options.source, options.folder, **settings)}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m helpers", description="The Hub to TPU course.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, summary: str, run: Callable[..., None]) -> Add:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.set_defaults(command=run)
        return sub.add_argument

    course.add_commands(command)
    training.add_commands(command)
    launching.add_command(command, main, parser.parse_args)
    inference.add_commands(command)

    add = command("convert", "Write a model in another format or shard size.", _convert)
    add("source", metavar="SOURCE", help=MODEL_HELP)
    add("folder", metavar="FOLDER", help="where to write it, which may be the same folder")
    add("--format", choices=FORMATS, default="safetensors", help="default: safetensors")
    add("--max-shard-size", default="5GB", metavar="SIZE", help="such as 100MB (default: 5GB)")
    add("--from", dest="source_format", choices=FORMATS, help="to read, if SOURCE has several")
    return parser
