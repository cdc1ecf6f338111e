"""The commands that deal with the course itself."""

from helpers.cli.arguments import SIZE_HELP, Command
from helpers.course.copies import copy_lessons
from helpers.course.environment import describe_environment
from helpers.course.fetch import fetch_everything
from helpers.course.runner import run_lessons
from helpers.course.stamp import stamp
from helpers.runtime.sizes import SIZES


def add_commands(command: Command) -> None:
    command("env", "Show what a bug report needs.", lambda _: print(describe_environment()))

    add = command("lessons", "Copy the notebooks into a folder.", lambda o: copy_lessons(o.folder))
    add("folder", metavar="FOLDER", help="files that are already there are left as they are")

    add = command("run", "Execute lessons.", lambda o: run_lessons(o.lessons, o.size))
    add("lessons", nargs="*", metavar="LESSON", help="such as 1 or 04 (default: all)")
    add("--size", choices=SIZES, help=SIZE_HELP)

    summary = "Download every model and data set, to work offline."
    add = command("fetch", summary, lambda o: fetch_everything(o.size))
    add("--size", choices=SIZES, help="default: COURSE_SIZE, or else laptop")

    summary = "Write your repository's address into the lessons, for Colab."
    add = command("stamp", summary, lambda o: stamp(o.address, o.branch))
    add("address", metavar="ADDRESS", help="such as https://github.com/OWNER/NAME")
    add("--branch", help="default: the one that is checked out")
