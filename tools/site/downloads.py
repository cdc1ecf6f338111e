"""The files that the site hands out: each notebook, the wheel, and the whole course as a zip."""

import json
import shutil
import tomllib
import zipfile
from pathlib import Path

from bs4 import BeautifulSoup, Comment
from hatchling.builders.sdist import SdistBuilder
from hatchling.builders.wheel import WheelBuilder

from tools.site.navigation import is_chinese

_PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
WHEEL = f"hub_to_tpu-{_PROJECT['project']['version']}-py3-none-any.whl"
ZIP = "hub-to-tpu.zip"
TEXTS = {  # in English, and in Chinese
    "notebook": ("Download this notebook", "下載這份筆記本"),
    "wheel": ("Download the wheel", "下載 wheel"),
    "zip": ("Download the course (zip)", "下載整套課程（ZIP）"),
    "how": ("How to run it on Colab", "如何在 Colab 上執行"),
    "install": ("docs/install.html#colab-and-kaggle", "docs/zh-TW/install.html#colabkaggle"),
}


def offer(body: BeautifulSoup, page: str) -> None:
    """Links below a lesson's title, and in place of `<!-- downloads -->` on any other page."""
    top = "../" * page.count("/")
    texts = {name: both[is_chinese(page)] for name, both in TEXTS.items()}

    def bar(*links: tuple[str, str], more: str = "") -> BeautifulSoup:
        buttons = " ".join(f'<a download href="{top}{file}">{text}</a>' for text, file in links)
        return BeautifulSoup(f'<p class="downloads">{buttons} {more}</p>', "html.parser")

    if page.startswith("notebooks/"):
        how = f'<a href="{top}{texts["install"]}">{texts["how"]}</a>'
        links = (texts["notebook"], f"{page}.ipynb"), (texts["wheel"], WHEEL)
        body.select("h1")[0].insert_after(bar(*links, more=how))
    for comment in body.find_all(string=lambda x: isinstance(x, Comment) and x == " downloads "):
        comment.replace_with(bar((texts["zip"], ZIP), (texts["wheel"], WHEEL)))


def write(root: Path, site: Path) -> None:
    for lesson in [*root.glob("notebooks/*.ipynb"), *root.glob("notebooks/zh-TW/*.ipynb")]:
        copy = site / lesson.relative_to(root)
        shutil.copyfile(lesson, copy)
        # For a page that is opened from a disk: static/page.js says why.
        call = f"saveNotebook({json.dumps(lesson.name)}, {json.dumps(lesson.read_text('utf-8'))});"
        Path(f"{copy}.js").write_text(call, "utf-8")
    list(WheelBuilder(str(root)).build(directory=str(site), versions=["standard"]))
    with zipfile.ZipFile(site / ZIP, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in SdistBuilder(str(root)).recurse_included_files():  # what git does not ignore
            archive.write(file.path, f"hub-to-tpu/{file.relative_path}")
