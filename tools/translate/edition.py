"""The Chinese edition, as the English files and the catalogues make it."""

import re
from pathlib import Path

import nbformat
from babel.messages.extract import extract_from_dir
from nbformat import NotebookNode

from helpers.toolbox.editions import CATALOGUE
from tools.diagrams.embedding import PLACE, embedded
from tools.diagrams.kit import DIAGRAMS, Sheet
from tools.stamp import unstamped
from tools.translate.catalogue import Catalogue
from tools.translate.code import translate_code
from tools.translate.files import EDITION, PAGES
from tools.translate.prose import relink, translate_page, translate_prose

SET_UP_CELLS = 1, 2


class Edition:
    """Without `pictures`, a diagram's labels are looked up, and it is left undrawn."""

    def __init__(self, root: Path, pictures: bool = True) -> None:
        self.root = root
        self.pictures = pictures
        self.catalogues: dict[str, Catalogue] = {}
        self._pages = {}
        for file in PAGES:
            english = unstamped((root / file).read_text("utf-8"))
            self._pages[file] = translate_page(english, self.catalogue(Path(file).stem))

    def catalogue(self, name: str) -> Catalogue:
        if name not in self.catalogues:
            self.catalogues[name] = Catalogue(self.root / "translations" / EDITION / f"{name}.po")
        return self.catalogues[name]

    def page(self, file: str) -> str:
        return relink(self._pages[file], file, self.root, self._pages)

    def lesson(self, file: str) -> NotebookNode:
        """With no outputs."""
        book = nbformat.read(self.root / file, as_version=4)
        own = self.catalogue(Path(file).stem)
        common = self.catalogue("common")  # what every lesson begins with
        common.place = "every lesson"
        for number, cell in enumerate(book.cells):
            own.place = f"cell {number}"
            source = unstamped(cell.source)
            if cell.cell_type == "markdown":
                source = translate_prose(PLACE.sub(r"<!-- diagram: \1 -->", source), own)
                source = relink(source, file, self.root, self._pages)
                cell.source = PLACE.sub(lambda place: self._diagram(place[1], own), source)
                continue
            cell.source = translate_code(source, common if number in SET_UP_CELLS else own)
            cell.outputs = []
            cell.execution_count = None
            if "alt" in cell.metadata:
                cell.metadata.alt = [own.say(text, "alt") for text in cell.metadata.alt]
        return book

    def toolbox(self) -> Catalogue:
        """What `helpers` looks up while a lesson runs."""
        catalogue = self.catalogues["toolbox"] = Catalogue(CATALOGUE)
        for file, _, text, *_ in extract_from_dir(CATALOGUE.parent, keywords={"gettext": None}):
            catalogue.place = file
            catalogue.say(text)
        return catalogue

    def drawing(self, name: str, catalogue: Catalogue) -> Sheet:
        sheet = DIAGRAMS[name]()
        context = "map" if name.startswith("map") else name
        for label in sheet.axes.texts:
            if re.search("[a-z]{2}", label.get_text()):
                label.set_text(catalogue.say(label.get_text(), context))
        return sheet

    def _diagram(self, name: str, own: Catalogue) -> str:
        catalogue = self.catalogue("common") if name.startswith("map") else own
        alt = catalogue.say(" ".join(str(DIAGRAMS[name].__doc__).split()), "alt")
        sheet = self.drawing(name, catalogue)
        return embedded(name, alt, sheet.png() if self.pictures else b"")
