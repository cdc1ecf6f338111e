"""The lessons with their exercises solved, and the command that runs lessons."""

import ast
import os
import re
import tomllib
from itertools import chain

import jax
import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from helpers.toolbox.commands import lessons as runner
from tests.support import (
    FIXTURES,
    PROGRAMS,
    as_python,
    is_chinese,
    main,
    said_in,
    tagged,
    with_solutions,
)
from tools.translate.catalogue import Catalogue
from tools.translate.code import translate_code

LESSONS = runner.find_lessons()
RESUMING = "04b", "04c", "05", "10a", "11b", "12"
LONG = *RESUMING, "13"  # they train for minutes, on one device
every_lesson = pytest.mark.parametrize(
    "path",
    [*LESSONS, *runner.find_lessons(edition="zh-TW")],
    ids=lambda path: path.stem + "-zh-TW" * is_chinese(path),
)


def wrong_answers(path):
    """For each exercise but the last, which is open: code that a student might well write."""
    file = FIXTURES / "wrong_answers" / f"{path.stem}.toml"
    exercises = list(tomllib.loads(file.read_text("utf-8")).values())
    if is_chinese(path):  # a student would use the lesson's own keys and labels
        catalogue = Catalogue(FIXTURES.parents[1] / f"translations/zh-TW/{path.stem}.po")
        return [[translate_code(code, catalogue) for code in answers] for answers in exercises]
    return exercises


def syntax_of(path):
    """Every node of the lesson's code."""
    cells = [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]
    return [node for cell in cells for node in ast.walk(ast.parse(as_python(cell.source)))]


def as_a_student_runs_it(path):
    """Each cell twice. Before an exercise is solved, its check is given each wrong answer."""
    unsolved = nbformat.read(path, as_version=4)
    stubs = [cell.source for cell in tagged(unsolved, "exercise")]
    checks = [cell.source for cell in tagged(unsolved, "check")]
    mistakes = iter(zip(stubs, checks, wrong_answers(path), strict=False))
    book = with_solutions(nbformat.read(path, as_version=4))
    cells = []
    for cell in book.cells:
        if "exercise" in cell.metadata.get("tags", []):
            stub, check, answers = next(mistakes, ("", "", []))
            for answer in answers:
                cells.append(new_code_cell(f"{stub}\n{answer}"))
                cells.append(new_code_cell(check, metadata={"tags": ["raises-exception"]}))
        if cell.cell_type == "code":
            cells += [new_code_cell(cell.source, metadata=cell.metadata) for _ in range(2)]
    book.cells = cells
    return book


@pytest.mark.lesson
@pytest.mark.solved
@every_lesson
def test_a_lesson_runs_alone_and_its_checks_take_only_right_answers(path, tmp_path):
    book = as_a_student_runs_it(path)
    if os.environ.get("ROUNDING"):
        book.cells.insert(0, new_code_cell((PROGRAMS / "rounding_device.py").read_text("utf-8")))

    runner.execute(book, path.stem, {"COURSE_OUTPUT": str(tmp_path)})

    outputs = [output for cell in book.cells for output in cell.get("outputs", [])]
    assert "unknown to this tokenizer" not in str(outputs)
    assert not path.name.startswith(LONG) or said_in(path, ", expect ") in str(outputs)
    # Its training cell has run twice, and the second time found the first's work.
    assert not path.name.startswith(RESUMING) or said_in(path, "is already complete") in str(
        outputs
    )
    checks = tagged(book, "check")
    assert len(checks) == len(tagged(book, "exercise")) >= 6
    assert all(said_in(path, "Correct") in str(check.outputs) for check in checks[:-2])
    # The last exercise is an open one, whose check shows a result.
    assert all(
        check.outputs and said_in(path, "Not tried") not in str(check.outputs)
        for check in checks[-2:]
    )

    answers = wrong_answers(path)
    assert len(answers) == len(checks) // 2 - 1 and min(map(len, answers)) >= 2
    for answer, check in zip(chain(*answers), tagged(book, "raises-exception"), strict=True):
        errors = [x for x in check.outputs if x.output_type == "error"]
        assert [(x.ename, bool(x.evalue)) for x in errors] == [("AssertionError", True)], answer


@pytest.mark.lesson
@pytest.mark.solved
@pytest.mark.slow
def test_fine_tuning_at_a_tenth_of_the_rate_or_ten_times_it_runs_on_or_says_why_not(tmp_path):
    (path,) = runner.find_lessons(["4b"])
    book = nbformat.read(path, as_version=4)
    sources = [cell.source for cell in book.cells if cell.cell_type == "code"]
    sources = sources[: sources.index(tagged(book, "exercise")[0].source)]
    line = "learning_rate = size.learning_rate"
    (start,) = [number for number, source in enumerate(sources) if line in source]
    lower, higher = (
        [
            new_code_cell(x.replace(line, f"{line} * {factor}"), metadata={"tags": tags})
            for x in sources[start:]
        ]
        for factor, tags in ((0.1, []), (10, ["raises-exception"]))
    )
    book.cells = [*map(new_code_cell, sources[:start]), *lower, *higher]

    runner.execute(book, path.stem, {"COURSE_OUTPUT": str(tmp_path)})

    assert "a rate of 0.0003" in str(lower[0].outputs)
    assert "a rate of 0.03" in str(higher[0].outputs)
    errors = [x for cell in higher for x in cell.outputs if x.output_type == "error"]
    assert all(x.ename == "AssertionError" and "learning rate" in x.evalue for x in errors)


@every_lesson
def test_every_assertion_says_what_happened(path):
    assertions = [node for node in syntax_of(path) if isinstance(node, ast.Assert)]
    assert [ast.unparse(node) for node in assertions if not node.msg] == []


@pytest.mark.parametrize(
    ("lessons", "names"),
    [
        (["4a", "4c"], "attend split_heads join_heads Config Attention MLP Block GPT2"),
        (["4a", "9c"], "attend split_heads join_heads Config Attention MLP Block GPT2"),
        (["4b", "4c"], "make_blocks batch_at make_schedule make_optimizer shard"),
    ],
)
def test_a_later_lesson_repeats_the_students_own_code_unchanged(lessons, names):
    first, again = (
        {x.name: ast.unparse(x) for x in syntax_of(path) if getattr(x, "name", "") in names.split()}
        for path in runner.find_lessons(lessons)
    )
    assert first == again and len(first) == len(names.split())


@every_lesson
def test_stored_outputs_are_from_one_clean_laptop_run(path):
    book = nbformat.read(path, as_version=4)
    code = [cell for cell in book.cells if cell.cell_type == "code"]
    outputs = [output for cell in code for output in cell.outputs]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    assert re.search(said_in(path, "Size: +laptop"), str(code[1].outputs))
    assert "SAMPLE, NOT" not in str(outputs)
    assert not [o for o in outputs if o.output_type == "error" or o.get("name") == "stderr"]
    assert "widgets" not in book.metadata and "widget-view" not in str(outputs)
    assert path.stat().st_size < 600_000
    assert not [cell for cell in code if re.search(r"^\s*!", cell.source, re.M)]
    shown = "\n".join(o.get("text") or o["data"]["text/plain"] for o in outputs)
    assert not re.findall(r"(?<![\w…/.~])/\w+/\S*|[A-Z]:\\\S*|~/\S*", shown), "an absolute path"


@every_lesson
def test_every_lesson_has_the_same_frame(path):
    book, first = (nbformat.read(x, as_version=4) for x in (path, path.with_name(LESSONS[0].name)))
    install, start = (cell.source for cell in first.cells[1:3])
    own_start, count = re.subn(" +simulate=False,.*\n", "", book.cells[2].source)
    assert [book.cells[1].source, own_start, count] == [install, start, path.name.startswith(LONG)]
    assert f'edition="{"zh-TW" if is_chinese(path) else "en"}"' in start
    assert (book.metadata.accelerator, book.metadata.colab) == ("TPU", {"gpuType": "V5E1"})
    assert all(said_in(path, x) in book.cells[0].source for x in ("**You need**", "**It takes**"))
    assert f"<!-- diagram: map_{path.stem.split('_')[0]} -->" in book.cells[0].source
    later = [x.name for x in LESSONS if x.name > path.name]
    assert not later or f"]({later[0]})" in book.cells[-1].source


@every_lesson
def test_every_lesson_has_its_pictures_exercises_and_links_and_few_helpers(path):
    cells = nbformat.read(path, as_version=4).cells
    prose = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    diagrams = re.findall(r"<!-- diagram: \w+ -->\n\n!\[[^\n]{20,}\]\(data:image/png", prose)
    assert len(diagrams) == prose.count("<!-- diagram")
    assert len(diagrams) - 1 + str(cells).count("'image/png'") >= 6  # the map does not count
    for cell in cells:  # the site shows these in place of the plots
        plots = [x for x in cell.get("outputs", []) if "image/png" in x.get("data", {})]
        assert len(cell.metadata.get("alt", [])) == len(plots), cell.source
    parts = "lassic mistake.*## Recap", "### 1. Change it.*### 2. Build it", "### 4. Your own"
    assert re.search(".*".join(said_in(path, x) for x in parts), prose, re.S)
    assert 3 <= prose.split(said_in(path, "## Further reading"))[1].count("](https://") <= 5
    names = set(re.findall(r"helpers\.(\w+)", str([c.source for c in cells if "outputs" in c])))
    assert len(names - {"setup", "attempted", "figure"}) <= 16


@pytest.mark.parametrize(
    "name",
    ["4", "04"],
)
def test_every_released_spelling_of_lesson_4_runs_all_its_parts(name):
    assert [path.name[:3] for path in runner.find_lessons([name])] == ["04a", "04b", "04c"]


@pytest.mark.parametrize("name", ["4b", "04B", "notebooks/04b_finetune_distilgpt2.ipynb"])
def test_a_part_of_lesson_4_can_be_run_alone(name):
    assert [path.name[:3] for path in runner.find_lessons([name, "1"])] == ["01_", "04b"]


def test_the_set_up_cell_does_nothing_where_the_course_is_installed(monkeypatch, capsys):
    monkeypatch.setattr("subprocess.run", lambda *_, **__: pytest.fail("it started a program"))
    exec(as_python(nbformat.read(LESSONS[0], as_version=4).cells[1].source), {})
    assert capsys.readouterr() == ("", "")


@pytest.fixture
def lessons(tmp_path, monkeypatch):
    """A course of two lessons, of which the second fails."""
    monkeypatch.setattr(runner, "bundled", lambda name: tmp_path)
    monkeypatch.setenv("COURSE_OUTPUT", str(tmp_path / "out"))
    sources = {"01_good": "import os; print(os.environ['COURSE_SIZE'] * 2)", "02_bad": "1 / 0"}
    for name, source in sources.items():
        book = new_notebook(cells=[new_code_cell(source, metadata={"tags": ["result"]})])
        book.metadata.course = {"laptop_minutes": 3, "downloads": ["a model (9 MB)"]}
        nbformat.write(book, tmp_path / f"{name}.ipynb")
    return tmp_path


def test_run_announces_its_plan_and_writes_executed_copies(lessons, capsys):
    original = (lessons / "01_good.ipynb").read_bytes()
    assert main(["run", "1", "--size", "laptop"]) == 0
    assert re.search(r"about 3 min.*a model \(9 MB\).*laptoplaptop", capsys.readouterr().out, re.S)
    assert "laptoplaptop" in (lessons / "out/lessons/01_good.ipynb").read_text("utf-8")
    assert (lessons / "01_good.ipynb").read_bytes() == original


def test_run_takes_either_edition_and_keeps_their_copies_apart(lessons, capsys):
    book = nbformat.read(lessons / "01_good.ipynb", 4)
    book.cells[0].source = "print('中文' * 2)"
    (lessons / "zh-TW").mkdir()
    nbformat.write(book, lessons / "zh-TW/01_good.ipynb")
    assert main(["run", "1"]) == main(["run", "1", "--edition", "zh-TW"]) == 0
    assert "tinytiny" in (lessons / "out/lessons/01_good.ipynb").read_text("utf-8")
    assert "中文中文" in (lessons / "out/lessons/zh-TW/01_good.ipynb").read_text("utf-8")
    assert main(["run", "notebooks/zh-TW/01_good.ipynb"]) == 1
    assert "add --edition zh-TW" in capsys.readouterr().err


def test_run_names_a_failing_or_unknown_lesson(lessons, capsys):
    assert main(["run", "02_bad"]) == main(["run", "7"]) == 1
    errors = capsys.readouterr().err
    assert "02_bad failed in cell 1: ZeroDivisionError" in errors and "no lesson '7'" in errors
    assert "ZeroDivisionError" in (lessons / "out/lessons/02_bad.ipynb").read_text("utf-8")


def test_a_report_has_every_lesson_even_after_a_failure(lessons, monkeypatch, capsys):
    monkeypatch.setattr(runner.Path, "home", lambda: lessons)
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    source = f"print('# 臺灣', {str(lessons / 'file')!r}); print('\\r1 of 2\\r2 of 2')"
    book = nbformat.read(lessons / "01_good.ipynb", 4)
    book.cells.append(new_code_cell(source))
    nbformat.write(book, lessons / "03_after.ipynb")

    assert main(["run", "2", "3", "--report"]) == 1

    (path,) = (lessons / "out").glob("report-*.md")
    report = path.read_text("utf-8")
    said = capsys.readouterr()
    assert path.name in said.out and "1 of 2 lessons failed: 02_bad" in said.err
    assert re.search(r"\| 02_bad \| FAILED .*\n\| 03_after \| passed ", report)
    assert re.search(rf"Trains on: .*jax +{jax.__version__}.*ZeroDivisionError", report, re.S)
    assert "\n    # 臺灣 ~/file\n    2 of 2\n" in report
    assert not [x for x in (str(lessons), "hf_secret", "\x1b") if x in report]
    assert len(nbformat.read(lessons / "out/lessons/03_after.ipynb", 4).cells) == 2


def test_run_replaces_its_own_copy_of_a_lesson_and_not_one_that_was_worked_in(lessons):
    assert main(["run", "1"]) == main(["run", "1"]) == 0
    (copy,) = (lessons / "out/lessons").glob("*.ipynb")
    copy.write_text("my solutions", "utf-8")
    assert main(["run", "1"]) == 0
    assert copy.read_text("utf-8") == "my solutions"
    assert "tinytiny" in copy.with_name("01_good-2.ipynb").read_text("utf-8")
