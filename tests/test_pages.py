"""The manual, and what holds for every page and source file of the course."""

import ast
import re
import shlex

import nbformat
import pytest

import helpers
from helpers.toolbox.commands.parser import make_parser
from tests.support import FIXTURES, as_python, dead_links
from tools.translate.files import twin

ROOT = FIXTURES.parents[1]
PAGES = [
    path
    for pattern in (
        "*.md",
        "docs/**/*.md",
        "data/*.md",
        "notebooks/*.ipynb",
        "notebooks/zh-TW/*.ipynb",
    )
    for path in sorted(ROOT.glob(pattern))
]


def page(name):
    return (ROOT / "docs" / name).read_text("utf-8")


def sources():
    for path in [*ROOT.glob("helpers/**/*.py"), ROOT / "course_setup.py"]:
        yield path.name, ast.parse(path.read_text("utf-8"))
    for path in ROOT.glob("notebooks/*.ipynb"):
        for cell in nbformat.read(path, 4).cells:
            folded = re.findall(r"<details>.*?```python\n(.*?)```", cell.source, re.S)
            for code in [cell.source] if cell.cell_type == "code" else folded:
                yield path.name, ast.parse(as_python(code))


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_no_link_is_dead(path):
    assert dead_links(path) == []


def test_both_readmes_lead_to_every_page():
    wanted = [path.relative_to(ROOT).as_posix() for path in PAGES if path.parent != ROOT]
    english = [name for name in wanted if "zh-TW" not in name]
    for readme, names in {"README.md": english, "README.zh-TW.md": map(twin, english)}.items():
        text = (ROOT / readme).read_text("utf-8")
        assert [name for name in names if f"({name}" not in text] == []


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_every_row_of_a_table_has_as_many_cells_as_its_header(path):
    """A renderer would drop the last of too many, and say nothing."""
    texts = [path.read_text("utf-8")]
    if path.suffix == ".ipynb":
        texts = [x.source for x in nbformat.read(path, 4).cells if x.cell_type == "markdown"]
    for table in re.findall(r"(?:^\|.*\n?)+", "\n\n".join(texts), re.M):
        header, *rows = table.splitlines()
        cells = [len(re.findall(r"(?<!\\)\|", row)) for row in (header, *rows)]
        assert [row for row, count in zip(rows, cells[1:], strict=True) if count != cells[0]] == []


def commands_in(path):
    lines = re.findall(r"^python -m helpers (.*)", path.read_text("utf-8"), re.M)
    return [shlex.split(line) for line in lines]


def test_every_command_in_the_manual_is_one_that_the_parser_takes():
    written = [path for path in PAGES if path.suffix == ".md" and path.name != "commands.md"]
    commands = [command for path in written for command in commands_in(path)]
    assert len(commands) > 30
    for command in commands:
        assert make_parser().parse_args(command)


def test_both_readmes_have_the_same_examples_on_samples_that_exist():
    english, chinese = (commands_in(ROOT / name) for name in ("README.md", "README.zh-TW.md"))
    files = [word for command in english for word in command if word.startswith("data/")]
    assert english == chinese and files and all((ROOT / file).exists() for file in files)


def test_the_readmes_show_the_answer_that_lesson_10a_got():
    cells = nbformat.read(ROOT / "notebooks/10a_question_answering.ipynb", 4).cells
    (cell,) = [cell for cell in cells if "harder_and_harder = " in cell.source]
    answer = re.search(r"stop using kerosene\? +\d+% +(.*)", cell.outputs[0].text)[1]
    for readme in ROOT.glob("README*.md"):
        quote = "\n".join(re.findall(r"^>.*", readme.read_text("utf-8"), re.M))
        paragraph, question, shown = re.findall(r"[一-鿿\d，。？]{5,}", quote)
        assert shown == answer and question in cell.source
        assert all(sentence in cell.source for sentence in paragraph.split("。"))


def test_both_troubleshooting_pages_quote_the_same_messages():
    english, chinese = (
        re.findall(r"^\| `(.*?)`", page(name), re.M)
        for name in ("troubleshooting.md", "zh-TW/troubleshooting.md")
    )
    translated = [x for x in chinese if x not in english]  # those that a lesson itself shows
    lesson = (ROOT / "notebooks/zh-TW/01_tpu_setup.ipynb").read_text("utf-8")
    assert len(chinese) == len(english) and [x for x in translated if x not in lesson] == []


def test_troubleshooting_quotes_messages_that_exist():
    ours = page("troubleshooting.md").partition("## The course's messages")[2].partition("\n## ")[0]
    quoted = re.findall(r"^\| `(.*?)` \|", ours, re.M)
    nodes = [node for _, tree in sources() for node in ast.walk(tree)]
    strings = "\n".join(str(node.value) for node in nodes if isinstance(node, ast.Constant))
    assert len(quoted) > 10
    assert [x for x in quoted if not all(part.strip() in strings for part in x.split("…"))] == []


def test_the_migration_example_trains_and_saves(tmp_path, monkeypatch, course):
    monkeypatch.chdir(tmp_path)
    (code,) = re.findall(r"```python\n(.*?)```", page("migrating.md"), re.S)
    base, names = helpers.base_model(course.size), {}
    exec(code.replace('"distilbert/distilgpt2"', repr(base)), names)
    before, after = (
        helpers.evaluate(helpers.load_model(x), helpers.lm_loss, [names["batch_at"](0)])["loss"]
        for x in (base, "my_model")
    )
    assert after < before


def unportable(node):
    """Whether a piece of code needs the default encoding, fork, a shell or a POSIX module."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        return re.search(r"\b(multiprocessing|fcntl|resource|pwd|termios)\b", ast.unparse(node))
    if not isinstance(node, ast.Call):
        return False
    call, name = ast.unparse(node), ast.unparse(node.func)
    if re.search(r"shell=True|num_proc=|preexec_fn=|os\.(system|popen|fork|killpg)\(", call):
        return True
    is_text = re.search(r"\.(read|write)_text$|(^|\.)open$", name) or "text=True" in call
    return is_text and not re.search(r"'utf-8|encoding=|'[rwax]b\+?'", call)


def test_nothing_depends_on_the_default_encoding_fork_or_a_shell():
    found = [(x, ast.unparse(n)) for x, tree in sources() for n in ast.walk(tree) if unportable(n)]
    assert found == []
