"""Getting the lessons to their readers: `lessons`, `stamp` and Drive."""

import shutil
import subprocess
import sys
from types import SimpleNamespace

import nbformat
import pytest

import helpers
from tests.support import contents, dead_links, main
from tools import stamp

ADDRESS = "https://github.com/OWNER/NAME"
IN_COLAB = "https://colab.research.google.com/github/OWNER/NAME/blob/main/notebooks"


def test_copied_lessons_have_no_dead_links(tmp_path):
    assert main(["lessons", str(tmp_path / "new" / "課程")]) == 0
    pages = [*tmp_path.rglob("*.ipynb"), *tmp_path.rglob("*.md")]
    assert [len(list(tmp_path.glob(f"new/課程/{x}*.ipynb"))) for x in ("", "zh-TW/")] == [19, 19]
    assert contents(tmp_path / "new/課程/data") == contents(helpers.sample_path(""))
    assert [link for page in pages for link in dead_links(page)] == []


def test_copying_again_keeps_a_readers_work_and_restores_what_is_missing(tmp_path, capsys):
    main(["lessons", str(tmp_path)])
    first, second = sorted(tmp_path.glob("*.ipynb"))[:2]
    first.write_bytes(b"my answers")
    wanted = contents(tmp_path)
    second.unlink()
    assert main(["lessons", str(tmp_path)]) == 0
    assert contents(tmp_path) == wanted
    assert f"left as they are: {first.name}." in capsys.readouterr().err
    assert main(["lessons", str(first)]) == 1 and "is a file" in capsys.readouterr().err


@pytest.fixture
def clone(pytestconfig, tmp_path, monkeypatch):
    shutil.copytree(pytestconfig.rootpath / "notebooks", tmp_path / "notebooks")
    for path in pytestconfig.rootpath.glob("README*.md"):
        shutil.copy(path, tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_a_stamp_changes_only_the_address_and_the_badges(clone):
    paths = sorted(clone.glob("notebooks/**/*.ipynb"))
    before = [nbformat.read(path, 4) for path in paths]
    assert stamp.main([ADDRESS]) == 0
    for path, old in zip(paths, before, strict=True):
        new = nbformat.read(path, 4)
        assert new.cells[2:] == old.cells[2:] and new.metadata == old.metadata
        assert f'\nSOURCE = "git+{ADDRESS}@main"\n' in new.cells[1].source
        assert stamp.unstamped(new.cells[0].source) == stamp.unstamped(old.cells[0].source)
        badge = f"({IN_COLAB}/{path.relative_to(clone / 'notebooks').as_posix()})"
        readme = clone / ("README.md" if path.parent.name == "notebooks" else "README.zh-TW.md")
        assert new.cells[0].source.count(badge) == 1
        assert readme.read_text("utf-8").count(badge) == (path.name < "08")


@pytest.mark.parametrize(
    "form",
    [
        f"{ADDRESS}.git",
        f"git+{ADDRESS}/",
        "git@github.com:OWNER/NAME.git",
        "GitHub.com/OWNER/NAME?tab=x",
    ],
)
def test_a_second_stamp_replaces_the_first(clone, form):
    stamp.main([ADDRESS])
    once = contents(clone)
    stamp.main(["https://github.com/OTHER/ONE", "--branch", "class/2027"])
    assert contents(clone) != once
    assert stamp.main([form]) == 0 and contents(clone) == once


def test_a_lesson_that_is_made_anew_gets_the_stamp_again(clone):
    lesson = clone / "notebooks/zh-TW/01_tpu_setup.ipynb"
    anew = lesson.read_bytes()
    stamp.main([ADDRESS, "--branch", "class/2027"])
    stamped = contents(clone)
    lesson.write_bytes(anew)
    stamp.stamp_again()
    assert contents(clone) == stamped


def test_a_stamp_takes_the_branch_that_is_checked_out(clone):
    subprocess.run(["git", "init", "-q", "-b", "spring"], check=True)
    assert stamp.main([ADDRESS]) == 0
    assert b"NAME@spring" in min(clone.glob("notebooks/*.ipynb")).read_bytes()


def test_another_host_gets_no_badges(clone, capsys):
    stamp.main([ADDRESS])
    assert stamp.main(["https://git.example/group/course.git"]) == 0
    everything = b"".join(contents(clone).values())
    assert b"git+https://git.example/group/course.git@main" in everything
    assert b"colab-badge" not in everything and "no badges" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["https://me:secret@github.com/OWNER/NAME"], "would be published"),
        ([f'{ADDRESS}"; print("'], "not a repository's address"),
        (["OWNER/NAME"], "not a repository's address"),
        ([f"{ADDRESS}/tree/main"], "--branch"),
        (["https://git.example/group/course/-/tree/main"], "--branch"),
        ([ADDRESS, "--branch", "my branch"], "not a branch"),
    ],
)
def test_a_bad_address_changes_nothing(clone, capsys, arguments, message):
    before = contents(clone)
    assert stamp.main([*arguments]) == 1 and contents(clone) == before
    assert message in (error := capsys.readouterr().err) and "secret" not in error


def test_one_broken_notebook_stops_the_stamp_before_it_starts(clone, capsys, monkeypatch):
    max(clone.glob("notebooks/*.ipynb")).write_bytes(b'{"cells": [')
    before = contents(clone)
    assert stamp.main([ADDRESS]) == 1 and contents(clone) == before
    assert "not a whole notebook" in capsys.readouterr().err
    monkeypatch.chdir("notebooks")
    assert stamp.main([ADDRESS]) == 1 and "in the course's clone" in capsys.readouterr().err


def pretend_colab(monkeypatch, mount):
    colab = SimpleNamespace(drive=SimpleNamespace(mount=mount))
    monkeypatch.setitem(sys.modules, "google.colab", colab)
    monkeypatch.setenv("COURSE_OUTPUT", "here")


def test_the_drive_switch_moves_all_later_output(monkeypatch):
    pretend_colab(monkeypatch, (mounted := []).append)
    assert helpers.setup().output.as_posix() == "here/tiny" and not mounted
    output = helpers.setup(drive=True).output
    assert output.as_posix() == f"{mounted[0]}/MyDrive/hub-to-tpu/tiny"
    assert helpers.setup().output == output


def test_a_drive_that_cannot_be_had_is_an_error(monkeypatch):
    pretend_colab(monkeypatch, lambda _: 1 / 0)
    with pytest.raises(helpers.CourseError, match="not mounted"):
        helpers.setup(drive=True)
    monkeypatch.setitem(sys.modules, "google.colab", None)
    with pytest.raises(helpers.CourseError, match="only on Colab"):
        helpers.setup(drive=True)
    assert helpers.setup().output.as_posix() == "here/tiny"
