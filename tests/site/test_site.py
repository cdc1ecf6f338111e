"""The built site. `make test-site` builds it, and runs these in the site's own environment."""

import re
import zipfile
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from bs4 import BeautifulSoup

ROOT = Path(__file__).resolve().parents[2]
SITE = ROOT / "site/html"
PAGES = sorted(x for x in SITE.rglob("*.html") if "_static" not in x.parts)
LESSONS = sorted(
    x.relative_to(ROOT)
    for x in ROOT.glob("notebooks/**/[0-9]*.ipynb")
    if "/." not in x.relative_to(ROOT).as_posix()
)


@cache
def read(page):
    return BeautifulSoup((SITE / page).read_text("utf-8"), "html.parser")


@cache
def ids_in(page):
    return {x["id"] for x in read(page).select("[id]")}


def offered(page):
    files = [(SITE / page).parent / x["href"] for x in read(page).select("article a[download]")]
    return {file.suffix: file for file in files}


def test_every_link_leads_somewhere_and_nothing_is_loaded_from_the_network():
    assert len(PAGES) > 30
    for page in PAGES:
        for tag in read(page).select("a[href], link[href], [src]"):
            link = urlsplit(tag.get("href") or tag["src"])
            if link.scheme or link.netloc:
                assert tag.name == "a" or link.scheme == "data", (page.name, tag)
                continue
            target = (page.parent / unquote(link.path)).resolve() if link.path else page
            assert target.is_file(), (page.name, tag)
            assert not link.fragment or unquote(link.fragment) in ids_in(target), (page, tag)


@pytest.mark.parametrize("lesson", LESSONS, ids=str)
def test_a_lesson_offers_its_notebook_and_the_wheel(lesson):
    files = offered(lesson.with_suffix(".html"))
    assert files[".ipynb"].read_bytes() == (ROOT / lesson).read_bytes()
    assert {"course_setup.py", "helpers/gpt2.py"} < set(zipfile.ZipFile(files[".whl"]).namelist())


@pytest.mark.parametrize(
    "page", ["index.html", "README.zh-TW.html", "docs/install.html", "docs/zh-TW/install.html"]
)
def test_the_first_pages_offer_the_whole_course(page):
    files = offered(page)
    names = {x.removeprefix("hub-to-tpu/") for x in zipfile.ZipFile(files[".zip"]).namelist()}
    assert {"Makefile", "pyproject.toml", *(x.as_posix() for x in LESSONS)} < names
    assert not [x for x in names if x.startswith((".venv", ".git/", "outputs/", "site/"))]
    assert files[".whl"].name in read("docs/install.html").get_text()


def test_the_reference_shows_signatures():
    signature = read("docs/reference.html").select_one("section#train pre").get_text()
    assert all(re.search(rf"\b{x}=", signature) for x in ("on_step", "checkpoints", "strategy"))


def test_the_glossary_links_each_lesson_that_it_names():
    cells = read("docs/glossary.html").select("tbody td:last-child")
    assert len(cells) > 100
    for cell in cells:
        linked = [re.search(r"notebooks/0?(\w+?)_", x["href"])[1] for x in cell.select("a")]
        assert linked == cell.get_text().strip().split(", ")


def test_every_picture_is_described_and_can_scroll_on_a_phone():
    pictures = [x for page in PAGES for x in read(page).select("article img")]
    assert len(pictures) > 6 * len(LESSONS)
    for picture in pictures:
        assert len(picture["alt"]) > 20 and not re.search(r"\.png|base64", picture["alt"])
        assert picture.parent["class"] == ["picture"]


def test_each_page_declares_its_language():
    for page in PAGES:
        is_chinese = "zh-TW" in str(page.relative_to(SITE))
        assert read(page).html["lang"] == ("zh-Hant-TW" if is_chinese else "en")
    row = read("docs/glossary.html").select("tbody tr")[0]
    assert [x.get("lang") for x in row.select("td")[:2]] == [None, "zh-Hant-TW"]


def test_every_page_has_an_icon_and_a_switch_that_leads_back():
    for page in PAGES:
        assert read(page).select_one("link[rel~=icon]")
        other = (page.parent / read(page).select_one(".switch a")["href"]).resolve()
        assert read(other).html["lang"] != read(page).html["lang"]
        back = (other.parent / read(other).select_one(".switch a")["href"]).resolve()
        assert back == page or (
            other.name == "README.zh-TW.html" and page.parent.name != "notebooks"
        )


def test_a_chinese_lessons_sidebar_and_next_page_stay_in_chinese():
    page = read("notebooks/zh-TW/03_bpe_tokenizer.html")
    lessons = [x for x in page.select(".sidebar-tree a") if x.get_text()[0].isdigit()]
    assert len(lessons) == 19 and not [x for x in lessons if "/" in x["href"]]
    assert page.select_one(".next-page")["href"] == "04a_build_gpt2.html"
    assert "下一頁" in page.select_one(".next-page").get_text()
    assert page.select_one(".sidebar-search-container")["action"] == "../../search.zh-TW.html"


def test_no_link_is_labelled_with_a_files_name():
    labels = [x.get_text() for page in PAGES for x in read(page).select("article a")]
    assert len(labels) > 500 and [x for x in labels if x.endswith(".md")] == []
