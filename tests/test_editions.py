"""The Chinese edition: the same code as the English, and nothing left behind when that changes."""

import ast
import re
import shutil
from string import Formatter

import nbformat
import pytest
from markdown_it import MarkdownIt

import helpers
from helpers.toolbox.editions import use_edition
from tests.support import FIXTURES, as_python, find_lessons
from tools.stamp import unstamped
from tools.translate.__main__ import write_lesson
from tools.translate.catalogue import Catalogue
from tools.translate.code import translate_code
from tools.translate.edition import Edition
from tools.translate.files import PAGES, twin

ROOT = FIXTURES.parents[1]
LESSONS = [f"notebooks/{path.name}" for path in find_lessons()]
UPDATE = "run `python -m tools.translate`"
HAN = re.compile("[一-鿿]")
# The mainland's words for things that Taiwan calls otherwise.
NOT_TAIWANESE = "數據|信息|默認|調用|內存|緩存|網絡|概率|優化|標量|字符|字節|打印"
NOT_TAIWANESE += "|用戶|激活|歸一化|詞元|(?<![參變整函])數組"


def read(file):
    return nbformat.read(ROOT / file, as_version=4)


def python_in(cell):
    """A cell's code, or that of the solutions in its prose."""
    if cell.cell_type == "code":
        return [as_python(re.sub(r"^%%.*", "", cell.source))]
    return re.findall(r"```python\n(.*?)```", cell.source, re.S)


class WithoutStrings(ast.NodeTransformer):
    def visit_Constant(self, node):
        return ast.Constant("") if isinstance(node.value, str) else node

    def visit_JoinedStr(self, node):
        """Its fields may change their order and their width, but not what they show."""
        fields = []
        for field in node.values:
            if isinstance(field, ast.FormattedValue):
                spec = ast.unparse(field.format_spec)[2:-1] if field.format_spec else ""
                digits = re.findall(r"[,+]|\.\d+.|[%eg]$", spec)
                fields.append((ast.dump(self.visit(field.value)), field.conversion, digits))
        return ast.Constant(str(sorted(fields)) if fields else "")


def without_strings(code):
    return ast.dump(WithoutStrings().visit(ast.parse(code)))


@pytest.mark.parametrize("file", LESSONS)
def test_the_editions_differ_only_in_strings_and_comments(file):
    english, chinese = read(file), read(twin(file))
    for number, (a, b) in enumerate(zip(english.cells, chinese.cells, strict=True)):
        assert (a.id, a.cell_type, a.metadata.get("tags")) == (
            b.id,
            b.cell_type,
            b.metadata.get("tags"),
        )
        theirs, ours = ([without_strings(code) for code in python_in(cell)] for cell in (a, b))
        assert theirs == ours, f"the code of cell {number} differs"


@pytest.mark.parametrize(
    "changed", ['f"{x:.1f} {y}"', 'f"{x:.2f}"', 'f"{x:.2f} {z}"', 'f"{x:.2f} {y}" + "a"', "3"]
)
def test_that_comparison_sees_a_change_inside_an_f_string(changed):
    english = without_strings('f"{x:8.2f} of {y:12}"')
    assert without_strings('f"{y} 的 {x:.2f}"') == english != without_strings(changed)


@pytest.fixture(scope="module")
def edition():
    return Edition(ROOT, pictures=False)


def texts_of(cell):
    """All that a cell says, however ruff has laid it out, and without its pictures."""
    source = unstamped(cell.source)
    if cell.cell_type == "markdown":
        return re.sub(r"base64,[\w+/=]*", "", source)
    tree = ast.parse(as_python(re.sub(r"^%%.*", "", source)))
    return ast.dump(tree), HAN.findall(source), cell.metadata


@pytest.mark.parametrize("file", LESSONS)
def test_no_chinese_cell_is_behind_its_english(edition, file):
    made = edition.lesson(file)
    catalogue = edition.catalogue(file.removeprefix("notebooks/").removesuffix(".ipynb"))
    assert catalogue.missing + edition.catalogue("common").missing == [], UPDATE
    assert catalogue.unused() == [], UPDATE
    cells = enumerate(zip(made.cells, read(twin(file)).cells, strict=True))
    assert [number for number, (a, b) in cells if texts_of(a) != texts_of(b)] == [], UPDATE


@pytest.mark.parametrize("file", PAGES)
def test_no_chinese_page_is_behind_its_english(edition, file):
    assert edition.catalogue(file.removeprefix("docs/").removesuffix(".md")).missing == [], UPDATE
    assert edition.page(file) == unstamped((ROOT / twin(file)).read_text("utf-8")), UPDATE


def test_the_toolboxs_texts_are_translated_and_keep_their_fields(edition):
    catalogue = edition.toolbox()
    assert catalogue.missing == catalogue.unused() == [] and len(catalogue.known) > 50

    def fields(text):
        return [(name, spec) for _, name, spec, _ in Formatter().parse(text) if spec is not None]

    for message in list(catalogue.known)[1:]:  # the first is the header
        assert fields(message.string) == [x for x in fields(message.id) if x[0] != "s"]


@pytest.fixture
def copy(tmp_path):
    for folder in ("notebooks", "docs", "translations"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "README.md", tmp_path)
    return tmp_path


def test_changed_english_is_named_and_stays_named_until_it_is_translated(copy):
    book = read(LESSONS[2])
    book.cells[4].source += " One more sentence."
    book.cells[5].source = book.cells[5].source.replace("vocabulary:", "words:")
    nbformat.write(book, copy / LESSONS[2])
    for _ in range(2):  # the second time, the catalogue offers the earlier Chinese
        edition = Edition(copy, pictures=False)
        edition.lesson(LESSONS[2])
        catalogue = edition.catalogue("03_bpe_tokenizer")
        assert [x.partition(":")[0] for x in catalogue.missing] == ["cell 4", "cell 5"]
        catalogue.save()
    assert [bool(HAN.search(x.string)) for x in catalogue.known if x.id and x.fuzzy] == [True] * 2


@pytest.mark.parametrize(
    ("old", "new", "keeps"),
    [("", "# 註解\n", True), ("print(", "print('新的', ", False), ("", "x = 1\n", False)],
)
def test_a_lesson_keeps_its_outputs_only_while_its_code_would_print_them(
    tmp_path, monkeypatch, old, new, keeps
):
    monkeypatch.setattr("subprocess.run", lambda *_, **__: None)  # ruff is not installed everywhere
    path = shutil.copyfile(ROOT / twin(LESSONS[2]), tmp_path / "03_lesson.ipynb")
    book = nbformat.read(path, as_version=4)
    for cell in book.cells:
        cell.get("outputs", []).clear()
    book.cells[5].source = book.cells[5].source.replace(old, new, 1)
    write_lesson(book, path)
    assert any(cell.get("outputs") for cell in nbformat.read(path, as_version=4).cells) == keeps


def test_a_string_has_one_translation_but_for_a_lines_exception(tmp_path):
    catalogue = Catalogue(tmp_path / "new.po")
    catalogue.known.add('"loss"', '"loss"')
    catalogue.known.add('"loss"', '"損失"', context='plot(臺["loss"], label=…)  # the curve')
    catalogue.known.add("# the curve", "# 曲線")
    catalogue.known.add("# two lines\n# of it", "# 一行")
    code = '%time x\n# two lines\n# of it\nplot(臺["loss"], label="loss")  # the curve\n'
    wanted = '%time x\n# 一行\nplot(臺["loss"], label="損失")  # 曲線\n'
    assert translate_code(code, catalogue) == wanted and catalogue.missing == []


@pytest.mark.parametrize("file", [*LESSONS, *PAGES])
def test_the_chinese_prose_is_chinese_and_its_bold_renders(file):
    if file in PAGES:
        texts = [(ROOT / twin(file)).read_text("utf-8")]
    else:
        texts = [x.source for x in read(twin(file)).cells if x.cell_type == "markdown"]
    for text in texts:
        prose = re.sub(
            r"```.*?```|\$\$.*?\$\$|`.*?`|\$.*?\$|base64,[\w+/=]*", "x", text, flags=re.S
        )
        assert HAN.search(prose) and not re.findall(NOT_TAIWANESE, prose)
        assert not re.findall(r".{0,9}\*.{0,9}", MarkdownIt().enable("table").render(prose))


def test_setup_chooses_the_language_of_what_helpers_shows(capsys, request):
    request.addfinalizer(lambda: use_edition("en"))
    assert "課程規模：tiny" in repr(helpers.setup(edition="zh-TW"))
    assert not helpers.attempted(...) and "尚未作答" in capsys.readouterr().out
    assert "課程規模" in repr(helpers.setup())  # as `train_classifier` and `drcd_reader` call it
    assert "Size:       tiny" in repr(helpers.setup(edition="en"))
    with pytest.raises(helpers.CourseError, match="Choose en or zh-TW"):
        helpers.setup(edition="zh")
