"""The built site in Chromium, opened from the disk as the manual advises."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).resolve().parents[2]
SITE = ROOT / "site/html"
NO_NETWORK = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
# Whatever is wider than its box and is not code, with the text of the hint beside it.
CUT_OFF = """() => [...document.querySelectorAll("article *")]
  .filter((x) => x.scrollWidth > x.clientWidth + 1 && getComputedStyle(x).overflowX !== "visible")
  .filter((x) => x.checkVisibility() && !x.closest("pre, .highlight, mjx-assistive-mml"))
  .map((x) => [x, x.querySelector("table") && !x.matches(".text_html")
    ? x.previousElementSibling : x.nextElementSibling])
  .map(([x, next]) => next?.checkVisibility() ? next.innerText : x.outerHTML.slice(0, 200))"""


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    assert program, "Install Chromium, such as Debian's package chromium."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=NO_NETWORK)


@pytest.fixture
def tab(browser):
    tab = browser.new_page(viewport={"width": 360, "height": 740})
    errors = []
    tab.on("pageerror", lambda error: errors.append(error))
    yield tab
    tab.close()
    assert errors == []


@pytest.mark.parametrize("folder", ["notebooks", "notebooks/zh-TW"])
def test_a_notebook_and_the_wheel_are_downloaded_and_not_shown(tab, folder):
    address = (SITE / folder / "03_bpe_tokenizer.html").as_uri()
    tab.goto(address)
    wanted = ROOT / folder / "03_bpe_tokenizer.ipynb", next(SITE.glob("*.whl"))
    for link, file in zip(tab.locator("article a[download]").all(), wanted, strict=True):
        with tab.expect_download() as download:
            link.click()
        assert download.value.suggested_filename == file.name
        assert download.value.path().read_bytes() == file.read_bytes() and tab.url == address


@pytest.mark.parametrize(
    ("page", "hint"),
    [
        ("notebooks/12_preferences", "Scroll sideways"),
        ("notebooks/zh-TW/12_preferences", "左右捲動"),
        ("docs/teaching", "Scroll sideways"),
        ("docs/zh-TW/teaching", "左右捲動"),
    ],
)
def test_on_a_phone_what_is_cut_off_says_so(tab, page, hint):
    tab.goto((SITE / f"{page}.html").as_uri())
    tab.evaluate("document.querySelectorAll('details').forEach((x) => (x.open = true))")
    tab.evaluate("window.MathJax?.startup.promise")
    tab.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    hints = tab.evaluate(CUT_OFF)
    assert hints and [x for x in hints if hint not in x] == []
    assert tab.evaluate("document.documentElement.scrollWidth") <= 360
    tab.set_viewport_size({"width": 1500, "height": 900})
    expect(tab.locator(".scroll-hint:visible")).to_have_count(0)


@pytest.mark.parametrize(("page", "query"), [("search", "kv cache"), ("search.zh-TW", "量化")])
def test_a_typed_query_survives_back_and_reloading(tab, page, query):
    tab.goto((SITE / f"{page}.html").as_uri())
    tab.fill("#query", query)
    first = tab.locator("#results a").first
    title = first.inner_text()
    first.click()
    tab.wait_for_url("**/notebooks/**")
    for move in (tab.go_back, tab.reload):
        move()
        expect(tab.locator("#query")).to_have_value(query)
        expect(first).to_have_text(title)


@pytest.fixture(scope="module")
def search(browser):
    tab = browser.new_page()
    tab.goto((SITE / "search.html").as_uri())
    return lambda query: tab.evaluate("(query) => search(query)", query)


def test_the_chinese_search_page_finds_chinese_pages_by_english_words(tab):
    tab.goto(f"{(SITE / 'search.zh-TW.html').as_uri()}?q=finetune")
    assert tab.locator("#results a").first.get_attribute("href").startswith("notebooks/zh-TW/04b")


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
        ("分詞", "notebooks/zh-TW/03", 2),
        ("斷詞器", "notebooks/zh-TW/03", 2),
        ("記憶體不足", "notebooks/zh-TW/09b", 2),
        ("記憶體不足", "docs/zh-TW/troubleshooting", 3),
        ("什麼是注意力", "notebooks/zh-TW/04a", 3),
        ("梯度累積", "notebooks/zh-TW/09b", 2),
        ("脈動陣列", "notebooks/zh-TW/09a", 2),
        ("flashattention", "notebooks/09c", 1),
        ("ＬｏＲＡ", "notebooks/11b", 3),
        ("mixture of experts", "notebooks/11a", 2),
        ("災難性遺忘", "notebooks/zh-TW/11b", 2),
        ("reward hacking", "notebooks/13", 2),
        ("直接偏好最佳化", "notebooks/zh-TW/12", 2),
        ("finetune", "notebooks/04b", 1),
        ("helpers.train", "docs/reference.html#train ", 1),
        ("分词", "notebooks/zh-TW/03", 2),
        ("安装", "docs/zh-TW/install", 1),
        ("微调", "notebooks/zh-TW/04b", 2),
        ("ollama", "docs/chat", 2),
    ],
)
def test_a_search_leads_to_the_page_that_answers_it(search, query, page, among):
    urls = [result["url"] for result in search(query)]
    assert any(f"{url} ".startswith(page) for url in urls[:among]), urls


@pytest.mark.parametrize(("query", "word"), [("donated", "donat"), ("分词器", "分詞")])
def test_a_result_has_an_excerpt_with_the_match_marked_and_links_to_its_section(
    search, query, word
):
    results = search(query)
    assert any(word in x.lower() for x, is_marked in results[0]["excerpt"] if is_marked)
    for result in results:
        assert 10 < sum(len(piece) for piece, _ in result["excerpt"]) < 250
        page, _, section = result["url"].partition("#")
        assert not section or f'<section id="{section}">' in (SITE / page).read_text("utf-8")


@pytest.mark.parametrize("query", ["", "  ", "*", "^:~", "qqqzzz", "😀", "__proto__"])
def test_an_odd_search_finds_nothing(search, query):
    assert search(query) == []
