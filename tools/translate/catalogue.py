"""A gettext catalogue: what the Chinese is for each English text of one lesson or page."""

import io
from pathlib import Path

from babel.messages.catalog import Catalog
from babel.messages.pofile import read_po, write_po

HEADER = "# Hub to TPU in Traditional Chinese. Model-translated. See docs/contributing.md."


class Catalogue:
    """It remembers what it was asked, so translating a file also extracts the file's texts."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.known = self._empty()
        if path.exists():
            with path.open("rb") as file:
                self.known = read_po(file, abort_invalid=True)
        self.asked = self._empty()
        self.place = ""  # where the texts that are now being asked for stand: "cell 12"
        self.missing: list[str] = []

    def say(self, english: str, context: str | None = None) -> str:
        """The Chinese. A text that has none, or only that of an earlier wording, stays English."""
        self.asked.add(english, context=context, auto_comments=[self.place])
        message = self.known.get(english, context)
        if message is None or message.fuzzy or not message.string:
            self.missing.append(f"{self.place}: {english[:60]!r}")
            return english
        return str(message.string)

    def has(self, english: str, context: str) -> bool:
        return self.known.get(english, context) is not None

    def unused(self) -> list[str]:
        return [str(x.id) for x in self.known if x.id and not self.asked.get(x.id, x.context)]

    def save(self) -> None:
        """A changed text keeps the Chinese of the nearest earlier one, marked as fuzzy."""
        self.known.update(self.asked, update_creation_date=False)
        for message in self.known:  # Babel takes "50% of" and "{x}" for formats, which they are not
            message.flags &= {"fuzzy"}
        file = io.BytesIO()
        write_po(file, self.known, width=0, ignore_obsolete=True, include_previous=True)
        self.path.write_bytes(file.getvalue())

    @staticmethod
    def _empty() -> Catalog:
        return Catalog(
            "zh_TW",
            header_comment=HEADER,
            project="Hub to TPU",
            version="zh-TW",
            msgid_bugs_address=" ",
            last_translator="a language model",
            language_team="none",
            fuzzy=False,
        )
