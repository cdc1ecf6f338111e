"""Which files have a Chinese twin, and where it is."""

import posixpath

EDITION = "zh-TW"
PAGES = [
    "README.md",
    "docs/install.md",
    "docs/troubleshooting.md",
    "docs/teaching.md",
    "docs/questions.md",
    "docs/chat.md",
    "docs/classification.md",
]


def twin(file: str) -> str:
    """Where a file of the repository is in Chinese. One that is not translated is its own twin."""
    folder, name = posixpath.split(file)
    if file in ("README.md", "docs/map.png"):
        stem, suffix = posixpath.splitext(file)
        return f"{stem}.{EDITION}{suffix}"
    if file in PAGES or folder == "notebooks":
        return f"{folder}/{EDITION}/{name}"
    return "README.md" if file == f"README.{EDITION}.md" else file  # each links to the other
