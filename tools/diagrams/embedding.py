"""In a Markdown cell, the line `<!-- diagram: NAME -->` gets that picture below it.

The picture is in the notebook itself, since on Colab there are no files beside it.
"""

import base64
import re

# Importing a module is what puts its diagrams into the kit's list.
from tools.diagrams import (  # noqa: F401
    aligning,
    answering,
    basics,
    chatting,
    classifying,
    course_map,
    decoding,
    hardware,
    models,
    retrieving,
    saving,
    scaling,
    text,
    training,
)

PLACE = re.compile(r"<!-- diagram: (\w+) -->(\n\n!\[.*\]\(data:.*\))?")


def embedded(name: str, alt: str, png: bytes) -> str:
    picture = base64.b64encode(png).decode()
    return f"<!-- diagram: {name} -->\n\n![{alt}](data:image/png;base64,{picture})"
