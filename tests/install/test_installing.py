"""A notebook alone in an empty folder, and the commands of an installed course. pip needs PyPI."""

import email
import re
import shutil
import subprocess
import zipfile

import nbformat
import pytest
from nbformat.v4 import new_code_cell

from helpers.toolbox.commands.lessons import find_lessons

# In one kernel from first cell to last, so nothing here can rely on a restart.
EXECUTE = """
import nbclient, nbformat
from jupyter_client import AsyncKernelManager, kernelspec
book = nbformat.read("alone.ipynb", 4)
kernel = AsyncKernelManager(kernel_spec_manager=kernelspec.KernelSpecManager(kernel_dirs=[]))
nbclient.NotebookClient(book, km=kernel).execute(cleanup_kc=True)
nbformat.write(book, "alone.ipynb")
"""


def put_alone(machine, path, *, stamped=False, cells=None):
    book = nbformat.read(path, as_version=4)
    book.cells = book.cells[:cells]
    if not stamped:  # as the lessons are before there is an address
        book.cells[1].source = re.sub('SOURCE = ".*"', 'SOURCE = ""', book.cells[1].source)
    nbformat.write(book, machine.home / "alone.ipynb")


def names(versions):
    return {line.split("==")[0].replace("_", "-") for line in versions}


@pytest.mark.parametrize(
    ("way", "lesson"), [("wheel", "01"), ("zip", "zh-TW/03"), ("git", "zh-TW/02")]
)
def test_a_lesson_installs_the_course_and_changes_nothing_else_but_flax(
    machine, way, lesson, wheel, repository
):
    (path,) = repository.glob(f"notebooks/{lesson}*.ipynb")
    put_alone(machine, path, stamped=way == "git")
    if way == "wheel":
        (machine.home / wheel.name).write_bytes(b"an upload that was cut off")
        shutil.copy(wheel, machine.home / f"{wheel.stem} (1).whl")  # as a browser renames it
    if way == "zip":
        archive = machine.home / "hub-to-tpu (1).zip"  # the name that a second upload gets
        subprocess.run(["git", "archive", "-o", archive, "HEAD"], cwd=repository, check=True)
    before = machine.versions()

    machine.run("-c", EXECUTE)

    after = machine.versions()
    assert names(before - after) == {"flax"}
    assert names(after - before) == {"flax", "hub-to-tpu", "openpyxl", "et-xmlfile"}
    assert re.search(
        "課程規模：tiny" if "zh-TW" in lesson else "Size: +tiny",
        (machine.home / "alone.ipynb").read_text("utf-8"),
    )

    machine.run("-m", "helpers", "lessons", "我的 course")
    copies = sorted(path.name for path in (machine.home / "我的 course").glob("*.ipynb"))
    assert copies == [path.name for path in find_lessons()]
    if way != "zip":
        shutil.rmtree(machine.home / "outputs", ignore_errors=True)
        machine.run("-m", "helpers", "run", "2", "--edition", "zh-TW" if way == "wheel" else "en")
        assert (machine.home / "outputs/tiny/text/train.jsonl").exists()


def test_where_the_course_is_installed_the_cell_still_mends_flax(machine, wheel):
    machine.run("-m", "pip", "install", wheel)  # pip sees nothing wrong with the pair
    (sentence,) = machine.run("-m", "helpers", "env", check=False).stderr.splitlines()
    assert "mutable_array" in sentence and "pip install --upgrade flax jax==" in sentence
    book = nbformat.read(find_lessons()[0], as_version=4)
    too_soon = new_code_cell("from helpers import setup", metadata={"tags": ["raises-exception"]})
    book.cells = [too_soon, *book.cells[1:3], new_code_cell("from flax import nnx; nnx.List([])")]
    nbformat.write(book, machine.home / "alone.ipynb")
    before = machine.versions()

    machine.run("-c", EXECUTE)

    assert nbformat.read(machine.home / "alone.ipynb", 4).cells[0].outputs[0].ename == "ImportError"
    assert names(before ^ machine.versions()) == {"flax"}


def test_without_an_upload_the_cell_says_how(machine):
    put_alone(machine, find_lessons()[0], cells=2)
    (machine.home / "my data.zip").write_bytes(b"not the course")
    last_lines = machine.run("-c", EXECUTE, check=False).stderr[-400:]
    assert "AssertionError" in last_lines and "Upload the course's wheel or zip" in last_lines


def test_with_an_upload_that_was_cut_off_the_cell_says_so(machine, wheel):
    put_alone(machine, find_lessons()[0], cells=2)
    (machine.home / wheel.name).write_bytes(wheel.read_bytes()[:1000])
    assert "upload it again" in machine.run("-c", EXECUTE, check=False).stderr[-400:]


def test_an_old_package_goes_up_to_its_bound_and_needs_a_restart_if_imported(machine, wheel):
    machine.run("-m", "pip", "install", "--no-deps", wheel, "openpyxl==3.1.0", "et_xmlfile")
    program = "import openpyxl, course_setup; course_setup.install()"
    last_line = machine.run("-c", program, check=False).stderr.splitlines()[-1]
    assert "replaced openpyxl" in last_line and "Restart the kernel" in last_line
    assert machine.run("-c", f"{program}; print(openpyxl.__version__)").stdout == "3.1.2\n"


def test_a_jax_that_is_too_old_is_not_replaced(machine, wheel):
    next(machine.packages.glob("jax-*.dist-info")).unlink()
    (record := machine.packages / "jax-0.4.0.dist-info").mkdir()
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: jax\nVersion: 0.4.0\n", "utf-8")
    put_alone(machine, find_lessons()[0], cells=2)
    shutil.copy(wheel, machine.home)
    before = machine.versions()
    assert "This machine has jax==0.4.0" in machine.run("-c", EXECUTE, check=False).stderr
    assert names(before ^ machine.versions()) == {"hub-to-tpu"}


def test_the_wheel_has_the_course_and_its_dependencies(pytestconfig, wheel):
    with zipfile.ZipFile(wheel) as archive:
        inside = set(archive.namelist())
        metadata = archive.read(next(name for name in inside if name.endswith("/METADATA")))
    for folder in ("notebooks", "notebooks/zh-TW", "docs", "docs/zh-TW", "data"):
        files = (pytestconfig.rootpath / folder).glob("[!.]*.*")
        assert {f"helpers/bundled/{folder}/{path.name}" for path in files} <= inside
    assert {
        "helpers/toolbox/show/font/CourseSansTC.otf",
        "helpers/toolbox/show/font/OFL.txt",
        "helpers/toolbox/zh-TW.po",
    } <= inside
    needs = email.message_from_bytes(metadata).get_all("Requires-Dist")
    always = {re.split("[>!]", need)[0] for need in needs if "extra" not in need}
    extras = {re.split("[>!]", need)[0] for need in needs if "extra" in need}
    assert {"jax", "flax"} <= always and {"jupyter", "nbval"} <= extras - always
