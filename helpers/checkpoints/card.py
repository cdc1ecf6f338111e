"""The model card: the README.md that says what a saved model is."""

import html
import re
from collections.abc import Mapping
from pathlib import Path

from helpers.errors import first_few, notice
from helpers.models.bert import Bert, BertClassifier
from helpers.models.gpt2 import GPT2

NAMES = ["README.md", "MODEL_CARD.md"]
SIGNATURE = (
    "<!-- Written by hub-to-tpu, and replaced by the next save. Remove this to keep edits. -->"
)

CARD = """---
{metadata}tags:
- jax
---
{signature}

# {title}

Saved from JAX by the Hub to TPU course. {caution}

| | |
|---|---|
{table}

## Use

```python
{use}
```
"""
PIPELINE = """from transformers import pipeline

print(pipeline("{}", model="path/to/this/folder")("Your text"))"""
OWN_CLASS = """import helpers

helpers.load_weights(module, "path/to/this/folder")  # a module of the class that was saved"""

KINDS: dict[type, tuple[str, str, str]] = {  # the title, a caution, and the pipeline's task
    GPT2: (
        "A GPT-2 language model",
        "It continues text, and what it writes need not be true.",
        "text-generation",
    ),
    Bert: ("A BERT encoder", "It turns text into vectors.", "feature-extraction"),
    BertClassifier: (
        "A BERT classifier",
        "It gives any text one of its labels, even a text that none of them fits.",
        "text-classification",
    ),
}


def write_card(folder: Path, model: object, facts: Mapping[str, object]) -> None:
    own = f"Weights of a {type(model).__name__}", "The class itself is not in this folder.", ""
    title, caution, task = KINDS.get(type(model), own)
    if isinstance(model, BertClassifier):
        facts = {"Labels": first_few(model.labels, limit=30), **facts}
    text = CARD.format(
        metadata=f"library_name: transformers\npipeline_tag: {task}\n" if task else "",
        signature=SIGNATURE,
        title=title,
        caution=caution,
        table="\n".join(f"| {_plain(name)} | {_plain(value)} |" for name, value in facts.items()),
        use=PIPELINE.format(task) if task else OWN_CLASS,
    )
    (folder / "README.md").write_text(text, "utf-8")


def ours_in(folder: Path) -> list[str]:
    """The cards in a folder that a save wrote, and so may replace."""
    present = [name for name in NAMES if (folder / name).is_file()]
    return [name for name in present if SIGNATURE.encode() in (folder / name).read_bytes()]


def place(card: Path, folder: Path) -> None:
    """Name a new card so that it will replace no text of the user's in `folder`."""
    for name in NAMES:
        there = (folder / name).read_bytes() if (folder / name).exists() else None
        if there in (None, card.read_bytes()) or name in ours_in(folder):
            if card.rename(card.with_name(name)) != card:
                notice(f"{folder / card.name} is yours, so the model card is in {name}.")
            return
    card.unlink()
    notice(f"README.md and MODEL_CARD.md in {folder} are yours, so no model card was written.")


def _plain(value: object) -> str:
    """A file's name may hold anything, and has to stay text in a Markdown table."""
    text = html.escape(" ".join(str(value).split()), quote=False)
    return re.sub(r"[\\|\[\]*`]", r"\\\g<0>", text)
