"""The way from page to page: each edition's sidebar, next and previous pages, and switch."""

from html import escape
from typing import Any

from sphinx.environment import BuildEnvironment

from tools.translate.files import twin

# A caption in each language, and the English pages under it.
CONTENTS = {
    ("Start", "開始"): "docs/install docs/troubleshooting CHANGELOG",
    ("Lessons", "課程"): "notebooks/*",
    ("Use your own data", "使用自己的資料"): "docs/questions docs/chat docs/classification "
    "docs/documents docs/preferences docs/data docs/files docs/training docs/memory docs/scaling",
    ("Look it up", "查閱"): "docs/reference docs/commands docs/models docs/inference "
    "docs/extending docs/migrating docs/glossary",
    ("Understand a result", "看懂結果"): "docs/results docs/speed data/README",
    ("Teach and contribute", "教學與貢獻"): "docs/teaching docs/contributing",
}
THEME_WORDS = {
    "Search": "搜尋",
    "On this page": "本頁內容",
    "Next": "下一頁",
    "Previous": "上一頁",
    "Back to top": "回到頁首",
    "Skip to content": "跳到內文",
}


def is_chinese(page: str) -> bool:
    return "zh-TW" in page


def in_english(page: str) -> str:
    return page.replace("/zh-TW", "").replace(".zh-TW", "")


def in_chinese(page: str) -> str:
    """The same page, if it has no translation."""
    page = in_english(page)
    return "search.zh-TW" if page == "search" else twin(f"{page}.md").removesuffix(".md")


def add(context: dict[str, Any], page: str, site: BuildEnvironment) -> None:
    """Fills in what the theme would take from a table of contents, which knows only one edition."""
    chinese = is_chinese(page)
    own = in_chinese if chinese else in_english
    path_to = context["pathto"]
    lessons = sorted(x for x in site.found_docs if x.startswith("notebooks/") and not is_chinese(x))

    def title(name: str) -> str:
        mark = "（英文）" if chinese and not is_chinese(name) and name != "docs/glossary" else ""
        return escape(site.titles[name].astext()) + mark

    order = [own("README")]
    sidebar = ""
    for captions, names in CONTENTS.items():
        pages = [own(x) for x in (lessons if names == "notebooks/*" else names.split())]
        order += pages
        sidebar += (
            f'<p class="caption"><span class="caption-text">{captions[chinese]}</span></p><ul>'
        )
        for name in pages:
            style = "toctree-l1 current current-page" if name == page else "toctree-l1"
            link = f'<a class="reference internal" href="{path_to(name)}">{title(name)}</a>'
            sidebar += f'<li class="{style}">{link}</li>'
        sidebar += "</ul>"
    context["furo_navigation_tree"] = sidebar

    if page in site.found_docs:  # a page that CONTENTS lacks is an error here
        at = order.index(page)
        for key, neighbours in ("prev", order[:at][-1:]), ("next", order[at + 1 :][:1]):
            for name in neighbours:
                context[key] = {"link": path_to(name), "title": title(name)}

    other = in_english(page) if chinese else in_chinese(page)
    if other == page:
        context["switch"] = {"link": path_to("README.zh-TW"), "text": "繁體中文首頁"}
    else:
        context["switch"] = {"link": path_to(other), "text": "English" if chinese else "繁體中文"}
    context["chinese"] = chinese
    if chinese:
        context["gettext"] = lambda text: THEME_WORDS.get(text, text)
        context["pathto"] = lambda name, *more: path_to(
            own(name) if name in ("README", "search") else name, *more
        )
