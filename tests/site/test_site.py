"""The built site. `make test-site` builds it, and runs these in the site's own environment."""

import json
import re
import zipfile
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from bs4 import BeautifulSoup
from py_mini_racer import MiniRacer

ROOT = Path(__file__).resolve().parents[2]
SITE = ROOT / "site/html"
PAGES = sorted(x for x in SITE.rglob("*.html") if "_static" not in x.parts)
LESSONS = sorted(ROOT.glob("notebooks/*.ipynb"))


@cache
def read(page):
    return BeautifulSoup((SITE / page).read_text("utf-8"), "html.parser")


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
            assert not link.fragment or read(target).find(id=unquote(link.fragment)), (page, tag)


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda x: x.stem)
def test_a_lesson_offers_its_notebook_and_the_wheel(lesson):
    files = offered(f"notebooks/{lesson.stem}.html")
    assert files[".ipynb"].read_bytes() == lesson.read_bytes()
    assert {"course_setup.py", "helpers/gpt2.py"} < set(zipfile.ZipFile(files[".whl"]).namelist())


@pytest.mark.parametrize("page", ["index.html", "README.zh-TW.html", "docs/install.html"])
def test_the_first_pages_offer_the_whole_course(page):
    files = offered(page)
    names = {x.removeprefix("hub-to-tpu/") for x in zipfile.ZipFile(files[".zip"]).namelist()}
    assert {"Makefile", "pyproject.toml", *(f"notebooks/{x.name}" for x in LESSONS)} < names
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
    languages = {page.name: read(page).html["lang"] for page in PAGES}
    assert languages.pop("README.zh-TW.html") == "zh-Hant-TW"
    assert set(languages.values()) == {"en"}
    row = read("docs/glossary.html").select("tbody tr")[0]
    assert [x.get("lang") for x in row.select("td")[:2]] == [None, "zh-Hant-TW"]


@pytest.fixture(scope="module")
def search():
    """The search page's own scripts, in the JavaScript engine that Chrome has."""
    sources = [x["src"] for x in read("search.html").select("script[src]")]
    with MiniRacer() as engine:
        for source in sources[-3:]:
            engine.eval((SITE / source).read_text("utf-8"))
        yield lambda query: json.loads(engine.eval(f"JSON.stringify(search({json.dumps(query)}))"))


@pytest.mark.parametrize(
    ("query", "page", "among"),
    [
        ("out of memory", "docs/troubleshooting", 1),
        ("OOM", "docs/troubleshooting", 1),
        ("RESOURCE_EXHAUSTED", "docs/troubleshooting", 1),
        ("90 minutes", "docs/teaching", 1),
        ("how do I install on Windows", "docs/install", 1),
        ("download the wheel", "docs/install", 1),
        ("on_step", "docs/reference", 2),
        ("--patience", "docs/training", 2),
        ("resume a run", "docs/training", 3),
        ("kv cache", "notebooks/07", 1),
        ("tokeniz", "notebooks/03", 3),
        ("glosary", "docs/glossary", 1),
        ("分詞", "notebooks/03", 2),
        ("斷詞器", "notebooks/03", 2),
        ("記憶體不足", "notebooks/09b", 2),
        ("記憶體不足", "docs/troubleshooting", 3),
        ("什麼是注意力", "notebooks/04a", 3),
        ("梯度累積", "notebooks/09b", 2),
        ("脈動陣列", "notebooks/09a", 2),
        ("flashattention", "notebooks/09c", 1),
        ("ＬｏＲＡ", "notebooks/11b", 3),
        ("mixture of experts", "notebooks/11a", 2),
        ("災難性遺忘", "notebooks/11b", 2),
        ("reward hacking", "notebooks/13", 2),
        ("直接偏好最佳化", "notebooks/12", 2),
        ("ollama", "docs/chat", 2),
    ],
)
def test_a_search_leads_to_the_page_that_answers_it(search, query, page, among):
    urls = [result["url"] for result in search(query)]
    assert any(url.startswith(page) for url in urls[:among]), urls


@pytest.mark.parametrize(("query", "word"), [("donated", "donat"), ("斷詞器", "斷詞")])
def test_a_result_has_an_excerpt_with_the_match_marked_and_links_to_its_section(
    search, query, word
):
    results = search(query)
    assert any(word in x.lower() for x, is_marked in results[0]["excerpt"] if is_marked)
    for result in results:
        assert 10 < sum(len(piece) for piece, _ in result["excerpt"]) < 250
        page, _, section = result["url"].partition("#")
        assert not section or read(page).find("section", id=section)


@pytest.mark.parametrize("query", ["", "  ", "*", "^:~", "qqqzzz", "😀", "__proto__"])
def test_an_odd_search_finds_nothing(search, query):
    assert search(query) == []
