"""How Sphinx renders the course. The pages fetch nothing, so they work from a USB stick."""

import re
import shutil
from pathlib import Path

from sphinx.application import Sphinx
from sphinx.search.en import SearchEnglish

ROOT = Path(__file__).parents[2]
CONTENTS = {
    "Lessons": "notebooks/*",
    "Getting ready": "docs/install docs/teaching docs/troubleshooting docs/glossary README.zh-TW",
    "Your own work": "docs/training docs/questions docs/chat docs/data docs/classification "
    "docs/migrating",
    "Manual": "docs/reference docs/models docs/checkpoints docs/resuming docs/inference "
    "docs/scaling docs/speed docs/results",
    "The project": "data/README docs/contributing",
}

project = html_title = "Hub to TPU"
root_doc = "README"
include_patterns = ["README*.md", "notebooks/*.ipynb", "docs/*.md", "data/README.md"]
exclude_patterns = [".*", "outputs", "site"]
extensions = ["myst_nb", "sphinx_copybutton", "sphinx-mathjax-offline"]

nb_execution_mode = "off"
nb_merge_streams = True
nb_code_prompt_show, nb_code_prompt_hide = "Show the set-up cell", "Hide the set-up cell"
myst_heading_anchors = 3
myst_enable_extensions = ["dollarmath"]
highlight_language = "none"

html_theme = "furo"
html_static_path = ["static", str(ROOT / "helpers/toolbox/show/font")]
html_css_files = ["course.css"]
html_show_copyright = False
html_copy_source = False
html_show_search_summary = False  # a page that is opened from a disk may not read the others


class SearchChineseToo(SearchEnglish):
    """The search box finds no part of a word under three characters, and most Chinese terms have
    two. Chinese has no spaces, so every pair of neighbours is indexed as a word."""

    def split(self, text: str) -> list[str]:
        return super().split(text) + re.findall(r"(?=([一-鿿]{2}))", text)


def prepare(_: Sphinx, page: str, source: list[str]) -> None:
    source[0] = re.sub(r"!\[(Open in Colab)\]\(.*?\)", r"\1", source[0])  # its picture is online
    if page == root_doc:  # the navigation, which GitHub would show as a block of code
        for caption, pages in CONTENTS.items():
            entries = "\n".join(pages.split())
            source[0] += (
                f"\n```{{toctree}}\n:hidden:\n:glob:\n:caption: {caption}\n{entries}\n```\n"
            )


def break_long_names(
    _: Sphinx, page: str, template: str, context: dict[str, str], *__: object
) -> None:
    """Lets a long name break at its dots, or it would squeeze a table's other columns."""
    if "body" in context:
        context["body"] = re.sub(
            r'(?<=<span class="pre">)[^<]{30,}',
            lambda name: re.sub(r"(?<=\w)\.(?=[A-Za-z])", "<wbr>.", name[0]),
            context["body"],
        )


def add_index(app: Sphinx, error: Exception | None) -> None:
    if error is None:
        shutil.copyfile(app.outdir / "README.html", app.outdir / "index.html")


def setup(app: Sphinx) -> None:
    app.add_search_language(SearchChineseToo)
    app.connect("source-read", prepare)
    app.connect("html-page-context", break_long_names)
    app.connect("build-finished", add_index)
