"""How Sphinx renders the course. The pages fetch nothing, so they work from a USB stick."""

import re
import shutil
import sys
from pathlib import Path
from typing import Any

from bs4 import BeautifulSoup
from sphinx.application import Sphinx

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT))

from tools.site import downloads, navigation, pages, search  # noqa: E402

project = html_title = "Hub to TPU"
root_doc = "README"
include_patterns = ["*.md", "notebooks/**.ipynb", "docs/**.md", "data/README.md"]
exclude_patterns = [".*", "**/.*", "outputs", "site"]
extensions = ["myst_nb", "sphinx_copybutton", "sphinx-mathjax-offline"]
templates_path = ["templates"]
suppress_warnings = ["toc.not_included"]  # navigation.py does that job

nb_execution_mode = "off"
nb_merge_streams = True
nb_code_prompt_show, nb_code_prompt_hide = "Show the set-up cell", "Hide the set-up cell"
myst_heading_anchors = 3
myst_enable_extensions = ["dollarmath"]
highlight_language = "none"
smartquotes = False  # they would change a --flag, or a "value", in prose

html_theme = "furo"
html_static_path = ["static", str(ROOT / "helpers/toolbox/show/font")]
html_css_files = ["course.css"]
html_js_files = ["page.js"]
html_favicon = "static/favicon.svg"
html_additional_pages = {"search.zh-TW": "search.html"}
html_show_copyright = False
html_copy_source = False
html_use_index = False


def prepare(_: Sphinx, page: str, source: list[str]) -> None:
    source[0] = re.sub(r"!\[(Open in Colab)\]\(.*?\)", r"\1", source[0])  # its picture is online


def finish_page(app: Sphinx, page: str, _: str, context: dict[str, Any], *__: object) -> None:
    navigation.add(context, page, app.env)
    if navigation.is_chinese(page):
        context["language"] = pages.CHINESE
    if "body" not in context:  # the search page
        return
    body = BeautifulSoup(context["body"], "html.parser")
    if page.startswith("notebooks/"):
        pages.describe_plots(body, ROOT / f"{page}.ipynb")
    if navigation.is_chinese(page):
        pages.translate_prompts(body)
    else:
        pages.mark_chinese(body)
    pages.fit_a_phone(body)
    downloads.offer(body, page)
    context["body"] = str(body)


def finish_site(app: Sphinx, error: Exception | None) -> None:
    if error is None:
        search.write_index(app.outdir, sorted(app.env.found_docs))
        downloads.write(ROOT, app.outdir)
        shutil.copyfile(app.outdir / "README.html", app.outdir / "index.html")


def setup(app: Sphinx) -> None:
    app.connect("source-read", prepare)
    app.connect("html-page-context", finish_page, priority=900)  # after the theme's
    app.connect("build-finished", finish_site)
