"""The course's two editions, and the language of what the toolbox shows in a lesson.

Errors, warnings, the command line and the commands' logs are English in both.
"""

from functools import cache
from pathlib import Path

from helpers._errors import CourseError

EDITIONS = "en", "zh-TW"
CATALOGUE = Path(__file__).with_name("zh-TW.po")

_edition = "en"


def check_edition(edition: str) -> str:
    if edition not in EDITIONS:
        raise CourseError(f"There is no edition {edition!r}. Choose {' or '.join(EDITIONS)}.")
    return edition


def use_edition(edition: str) -> None:
    global _edition
    _edition = check_edition(edition)


def gettext(english: str) -> str:
    """The text in the edition's language. Babel finds the texts to translate by this name."""
    return english if _edition == "en" else _chinese().get(english) or english


@cache
def _chinese() -> dict[str, str]:
    from babel.messages.pofile import read_po  # here, since the English edition never needs it

    with CATALOGUE.open("rb") as file:
        return {str(x.id): str(x.string) for x in read_po(file) if not x.fuzzy}
