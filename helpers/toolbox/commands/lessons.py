"""The commands that copy the lessons, and that execute each in a fresh kernel."""

import os
import re
import sys
import tempfile
import time
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

import nbformat
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, DeadKernelError
from nbformat import NotebookNode
from tqdm import tqdm

from helpers._errors import CourseError
from helpers.toolbox.commands.report import PEAK_MEMORY, Report
from helpers.toolbox.editions import EDITIONS, check_edition
from helpers.toolbox.folders import PathLike, bundled, output_folder, write_whole
from helpers.toolbox.hub.replacing import LESSON_RUNNER, write_files, writer_of
from helpers.toolbox.notices import first_few, notice
from helpers.toolbox.sizes import named_size


def find_lessons(names: Sequence[str] = (), edition: str = "en") -> list[Path]:
    """The lessons with these numbers or file names, in order; or else all. 4 is 4a to 4c."""
    lessons = sorted(_in_edition(bundled("notebooks"), edition).glob("[0-9]*.ipynb"))

    def is_called(path: Path, name: str) -> bool:
        stem = Path(name).stem
        number = path.stem.split("_")[0]
        numbers = number, number[:2], number.lstrip("0"), number[:2].lstrip("0")
        return stem == path.stem or name.lower() in numbers

    for name in names:
        if not any(is_called(path, name) for path in lessons):
            stems = ", ".join(path.stem for path in lessons)
            raise CourseError(f"There is no lesson {name!r}. Choose from {stems}.")
    return [path for path in lessons if not names or any(is_called(path, x) for x in names)]


def _in_edition(folder: Path, edition: str) -> Path:
    return folder if check_edition(edition) == "en" else folder / edition


def run_lessons(
    names: Sequence[str] = (), size: str | None = None, report: bool = False, edition: str = "en"
) -> None:
    """Run lessons, and write the executed copies under the output folder."""
    # This process must not start JAX to find the default size: it would take the TPU.
    chosen = named_size(size)
    if edition == "en" and (named := [x for x in names if Path(x).parent.name in EDITIONS[1:]]):
        raise CourseError(f"To run {named[0]}, add --edition {Path(named[0]).parent.name}.")
    books = {path: nbformat.read(path, as_version=4) for path in find_lessons(names, edition)}
    print(_plan(list(books.values()), chosen.name if chosen else None), flush=True)
    folder = _in_edition(output_folder() / "lessons", edition)
    started = time.perf_counter()
    folder.mkdir(parents=True, exist_ok=True)
    variables = {"COURSE_SIZE": chosen.name} if chosen else {}
    if report:
        _run_and_report(books, folder, variables)
    else:
        for path, book in books.items():
            try:
                execute(book, path.stem, variables)
            finally:  # a failed lesson is worth reading too
                _write_lesson(book, folder, path.stem)
    minutes = (time.perf_counter() - started) / 60
    print(f"\nDone in {minutes:.1f} minutes. The executed lessons are in {folder}.")


def _run_and_report(
    books: dict[Path, NotebookNode], folder: Path, variables: dict[str, str]
) -> None:
    """Every lesson is tried, whatever became of those before it."""
    path = output_folder() / time.strftime("report-%Y%m%d-%H%M%S.md")
    report = Report(path, dict(os.environ) | variables)
    failed = []
    for lesson, book in books.items():
        book.cells.append(nbformat.v4.new_code_cell(PEAK_MEMORY))
        seconds: list[float] = []
        failure = ""
        try:
            execute(book, lesson.stem, variables, seconds)
        except CourseError as error:
            failure = str(error)
            failed.append(lesson.stem)
            notice(failure)
        report.add(lesson.stem, book, seconds, failure)
        book.cells.pop()
        _write_lesson(book, folder, lesson.stem)
    print(f"\nThe report is {path}. Please read it, and send it to the course's issue tracker.")
    if failed:
        raise CourseError(f"{len(failed)} of {len(books)} lessons failed: {first_few(failed)}.")


def _write_lesson(book: NotebookNode, folder: Path, stem: str) -> None:
    """Over the copy of an earlier run, but beside one that a reader has worked in."""
    names = (f"{stem}.ipynb" if n == 1 else f"{stem}-{n}.ipynb" for n in count(1))
    name = next(x for x in names if not (folder / x).exists() or writer_of(folder, x))
    write_files(folder, {name: f"{nbformat.writes(book)}\n".encode()}, LESSON_RUNNER)
    if name != f"{stem}.ipynb":
        notice(f"{folder / stem}.ipynb may hold your changes, so this run is in {name}.")


def execute(
    book: NotebookNode, name: str, variables: dict[str, str], seconds: list[float] | None = None
) -> None:
    """Run a notebook's cells in the current folder, and put their outputs into it.

    Each code cell's time is appended to `seconds`.
    """
    cells = [cell for cell in book.cells if cell.cell_type == "code"]
    for cell in cells:  # so that a failure leaves no stored output looking like a new one
        cell.outputs = []
        cell.execution_count = None
    shown = "{desc:24} cell {n}/{total} {elapsed}{postfix}"
    bar = tqdm(total=len(cells), desc=name, file=sys.stdout, bar_format=shown)
    with bar, tempfile.TemporaryDirectory() as private:
        # With no kernel folders to search, the kernel is this Python, whatever else is installed.
        kernel = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
        if os.name == "posix":  # sockets in a private folder, not open ports
            kernel.transport = "ipc"
            kernel.ip = f"{private}/kernel"
        client = _Client(
            book, km=kernel, record_timing=False, store_widget_state=False, coalesce_streams=True
        )
        client.bar = bar
        client.seconds = [] if seconds is None else seconds
        quiet = {"PYDEVD_DISABLE_FILE_VALIDATION": "1"}  # a warning about a debugger nobody started
        try:
            client.execute(env=quiet | dict(os.environ) | variables, cleanup_kc=True)
        except CellExecutionError as error:
            raise CourseError(
                f"{name} failed in cell {bar.n}: {error.ename}: {error.evalue}"
            ) from None
        except DeadKernelError:
            raise CourseError(
                f"{name}: the kernel died in cell {bar.n}, most likely for lack of memory. "
                "Close other programs, or try --size tiny."
            ) from None
    for output in (output for cell in cells for output in cell.outputs):
        # A widget dies with its kernel. Its plain text stays.
        output.get("data", {}).pop("application/vnd.jupyter.widget-view+json", None)


class _Client(NotebookClient):
    """Passes on a cell's own progress bar, its notices, and all it prints if tagged `result`."""

    bar: Any
    seconds: list[float]

    async def async_execute_cell(self, cell: NotebookNode, *args: Any, **options: Any) -> Any:
        if cell.cell_type != "code":
            return cell
        self.bar.set_postfix_str("", refresh=False)
        self.bar.update()
        started = time.perf_counter()
        try:
            return await super().async_execute_cell(cell, *args, **options)
        finally:
            self.seconds.append(time.perf_counter() - started)

    def process_message(self, msg: dict[str, Any], cell: NotebookNode, cell_index: int) -> Any:
        text = msg["content"]["text"] if msg["msg_type"] == "stream" else ""
        if text.strip():
            if "\r" in text:
                self.bar.set_postfix_str(re.sub(r"\|.*\| ", " ", text.strip().split("\r")[-1]))
            elif msg["content"]["name"] == "stderr" or "result" in cell.metadata.get("tags", []):
                self.bar.write(text.rstrip(), file=sys.stdout)
        return super().process_message(msg, cell, cell_index)


def _plan(books: list[NotebookNode], size: str | None) -> str:
    """How long the lessons take and what they download, from each notebook's metadata."""
    facts = [book.metadata["course"] for book in books]
    lessons = f"{len(books)} lesson(s)"
    if size == "tiny":
        return f"Running {lessons} at size tiny: about a minute each, with no downloads.\n"
    laptop = f"about {max(1, round(sum(f['laptop_minutes'] for f in facts)))} min on 2 CPU cores"
    full = "planned for at most 15 min each on one TPU chip, and days on a CPU"
    timing = {
        "laptop": f"laptop: {laptop}.",
        "full": f"full: {full}.",
        None: f"laptop: {laptop}.\n(A TPU or a large GPU gets size full: planned for 15 min each.)",
    }
    downloads = ", ".join(dict.fromkeys(item for f in facts for item in f["downloads"]))
    return f"Running {lessons} at size {timing[size]}\nDownloads, once: {downloads or 'none'}.\n"


# Copying the lessons out of the installed package, for a reader who has no clone.

# What to copy, where it goes, and how its links change now that the notebooks are on top.
PARTS = [
    ("notebooks", "[0-9]*.ipynb", ".", (b"](../", b"](")),
    ("notebooks/zh-TW", "[0-9]*.ipynb", "zh-TW", (b"](../", b"](")),
    ("docs", "*.*", "docs", (b"../notebooks/", b"../")),
    ("docs/zh-TW", "*.*", "docs/zh-TW", (b"../notebooks/", b"../")),
    ("data", "*.*", "data", None),
    ("data/documents_en", "*.*", "data/documents_en", None),
    ("data/documents_zh", "*.*", "data/documents_zh", None),
]


def copy_lessons(folder: PathLike) -> None:
    """Both editions, with the manual and the samples that they link to. No file is overwritten."""
    folder = Path(folder).expanduser()
    kept = []
    if folder.exists() and not folder.is_dir():
        raise CourseError(f"{folder} is a file. Name a folder for the lessons.")
    for part, pattern, place, links in PARTS:
        (folder / place).mkdir(parents=True, exist_ok=True)
        for source in sorted(bundled(part).glob(pattern)):
            content = source.read_bytes()
            target = folder / place / source.name
            if links and source.suffix in (".ipynb", ".md"):
                content = content.replace(*links)
            if not target.exists():
                write_whole(target, content)  # half a file would pass for the reader's work
            elif target.read_bytes() != content:
                kept.append(target.relative_to(folder).as_posix())
    if kept:
        notice(
            f"These differ from the course's, and were left as they are: {first_few(kept)}. "
            "To get a fresh one, move it away and run this again."
        )
    print(f"The lessons are in {folder}. Go there and run: {sys.executable} -m jupyterlab")
    print(f"The Traditional Chinese edition is in {folder / 'zh-TW'}.")
