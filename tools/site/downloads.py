"""The files that the site hands out: each notebook, the wheel, and the whole course as a zip."""

import shutil
import tomllib
import zipfile
from pathlib import Path

from bs4 import BeautifulSoup, Comment
from hatchling.builders.sdist import SdistBuilder
from hatchling.builders.wheel import WheelBuilder

_PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
WHEEL = f"hub_to_tpu-{_PROJECT['project']['version']}-py3-none-any.whl"
ZIP = "hub-to-tpu.zip"


def offer(body: BeautifulSoup, page: str) -> None:
    """Links below a lesson's title, and in place of `<!-- downloads -->` on any other page."""
    top = "../" * page.count("/")

    def bar(*links: tuple[str, str], more: str = "") -> BeautifulSoup:
        buttons = " ".join(f'<a download href="{top}{file}">{text}</a>' for text, file in links)
        return BeautifulSoup(f'<p class="downloads">{buttons} {more}</p>', "html.parser")

    if page.startswith("notebooks/"):
        how = f'<a href="{top}docs/install.html#colab-and-kaggle">How to run it on Colab</a>'
        links = ("Download this notebook", f"{page}.ipynb"), ("Download the wheel", WHEEL)
        body.select("h1")[0].insert_after(bar(*links, more=how))
    texts = "Download the course (zip)", "Download the wheel"
    if page.endswith("zh-TW"):
        texts = "下載整套課程（zip）", "下載 wheel"
    for comment in body.find_all(string=lambda x: isinstance(x, Comment) and x == " downloads "):
        comment.replace_with(bar((texts[0], ZIP), (texts[1], WHEEL)))


def write(root: Path, site: Path) -> None:
    for lesson in root.glob("notebooks/*.ipynb"):
        shutil.copyfile(lesson, site / "notebooks" / lesson.name)
    list(WheelBuilder(str(root)).build(directory=str(site), versions=["standard"]))
    with zipfile.ZipFile(site / ZIP, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in SdistBuilder(str(root)).recurse_included_files():  # what git does not ignore
            archive.write(file.path, f"hub-to-tpu/{file.relative_path}")
