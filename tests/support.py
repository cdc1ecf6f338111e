"""What several test files need, beside the fixtures in conftest.py."""

import ast
import contextlib
import json
import re
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import nbformat
import numpy as np
import pytest
from flax import nnx
from IPython.core.inputtransformer2 import TransformerManager

import helpers
from helpers.toolbox.commands import main
from helpers.toolbox.commands.lessons import execute, find_lessons
from helpers.toolbox.commands.parser import make_parser
from helpers.toolbox.hub.slots import find_slots

# The tests take these from here, so that they need not change when a module moves.
__all__ = ["execute", "find_lessons", "main"]

FIXTURES, PROGRAMS = (Path(__file__).parent / name for name in ("fixtures", "programs"))
EVERY_FORMAT = ["safetensors", pytest.param("pytorch", marks=pytest.mark.pytorch), "flax", "tf"]
TRAINING_COMMANDS = {
    "lm": ["train-lm", "--data", str(helpers.sample_path("qa_sample.json")), "--block-size", "32"],
    "bert": ["train-classifier", "--data", str(helpers.sample_path("travel_zh_sample.csv"))],
    "qa": [
        "train-qa",
        "--data",
        str(helpers.sample_path("qa_sample.json")),
        "--frozen-layers",
        "0",
    ],
    "chat": ["train-chat", "--data", str(helpers.sample_path("chat_sample.jsonl"))],
    "dpo": ["train-preferences", "--data", str(helpers.sample_path("preferences_sample.csv"))],
}
TRAINING_COMMANDS["bert"] += ["--max-length", "16"]  # one shape to compile


def as_chat(*texts):
    """The user and the assistant in turn."""
    return [{"role": ("user", "assistant")[n % 2], "content": x} for n, x in enumerate(texts)]


def command_parsers():
    return make_parser()._subparsers._group_actions[0].choices


def fixture_folder(model, format):
    return FIXTURES / (model if format == "safetensors" else f"formats/{model}-{format}")


def named_tensors(module):
    """A module's weights, with the names and the layout that they have in a file."""
    return {name: slot.tensor() for name, slot in find_slots(module).items()}


def assert_same_weights(a, b):
    jax.tree.map(np.testing.assert_array_equal, nnx.state(a), nnx.state(b))


def configure(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text("utf-8")) | changes), "utf-8")


def contents(folder):
    return {str(x.relative_to(folder)): x.read_bytes() for x in folder.rglob("*") if x.is_file()}


# What the lessons of each edition say, where the tests look for it.
WORDS = {
    "Correct": "答對了",
    "Not tried": "尚未作答",
    ", expect ": "預計",
    "is already complete": "已經完成",
    "Size: +laptop": "課程規模：laptop",
    "**You need**": "**先備知識**",
    "**It takes**": "**所需時間**",
    "lassic mistake.*## Recap": "常見錯誤.*## 重點回顧",
    "### 1. Change it.*### 2. Build it": "### 1. 改改看.*### 2. 動手做",
    "### 4. Your own": "### 4. 自己的",
    "## Further reading": "## 延伸閱讀",
}


def is_chinese(lesson):
    return lesson.parent.name == "zh-TW"


def said_in(lesson, english):
    return WORDS[english] if is_chinese(lesson) else english


def as_python(cell):
    """A cell's code, with a line such as `%pip` spelled as the call that it stands for."""
    return TransformerManager().transform_cell(cell)


def tagged(book, tag):
    return [cell for cell in book.cells if tag in cell.metadata.get("tags", [])]


def with_solutions(book):
    """The lesson with each exercise's folded solution typed in below it."""
    folded = [cell.source for cell in book.cells if cell.source.startswith("<details>")]
    for exercise, solution in zip(tagged(book, "exercise"), folded, strict=True):
        exercise.source += "\n" + re.search(r"```python\n(.*?)```", solution, re.S)[1]
    return book


def dead_links(path):
    """The links of a page or a lesson to a file or a heading of the course that is not there."""

    def prose(path):
        text = path.read_text("utf-8")
        if path.suffix == ".ipynb":
            cells = nbformat.reads(text, 4).cells
            text = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
        return re.sub(r"```.*?```", "", text, flags=re.S)

    def is_dead(link):
        name, _, anchor = link.partition("#")
        target = path.parent / name if name else path
        if not target.exists() or not anchor:
            return not target.exists()
        headings = re.findall(r"^#+ (.*)", prose(target), re.M)
        return anchor not in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings]

    links = re.findall(r"\]\((?!https://|data:)(.*?)\)", re.sub("`.*?`", "", prose(path)))
    links += re.findall(r"^\[\w+\]: (.*)", prose(path), re.M)
    return [f"{path.name}: {link}" for link in links if is_dead(link)]


@contextlib.contextmanager
def full_disk_after(size):
    """The system refuses to let any file grow beyond `size`, whichever library writes it."""
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def defined_in_lesson(lesson, names, **given):
    """Runs a lesson's imports, and in order those of its statements that define one of `names`."""
    (path,) = find_lessons([lesson])
    code = [x.source for x in nbformat.read(path, 4).cells[3:] if x.cell_type == "code"]
    space = {"helpers": helpers, **given}
    for statement in _statements_in("\n".join(code)):
        is_import = isinstance(statement, ast.Import | ast.ImportFrom)
        if is_import or _defined_by(statement) & set(names.split()):
            exec(compile(ast.Module([statement], []), path.name, "exec"), space)
    return SimpleNamespace(**space)


def _statements_in(code):
    for statement in ast.parse(as_python(code)).body:
        is_check = isinstance(statement, ast.If) and "attempted" in ast.unparse(statement.test)
        yield from statement.body if is_check else [statement]


def _defined_by(statement):
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    if not isinstance(statement, ast.Assign | ast.If):
        return set()
    names = [x for x in ast.walk(statement) if isinstance(x, ast.Name)]
    return {x.id for x in names if isinstance(x.ctx, ast.Store)}


class Brackets(helpers.BertAnswerer):
    """Points from an opening bracket to a closing one, and otherwise a little at [CLS]."""

    def __call__(self, ids, *_, **__):
        return tuple(9.0 * (ids == x) + (jnp.arange(ids.shape[1]) == 0) for x in self.brackets)


def pointing_at_brackets(folder, tokenizer, **options):
    untrained = helpers.load_model(
        folder, task="question-answering", report=lambda _: None, **options
    )
    model = Brackets(untrained.config, rngs=nnx.Rngs(0))
    model.brackets = tuple(tokenizer.convert_tokens_to_ids(["(", ")"]))
    return model
