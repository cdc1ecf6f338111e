"""The model card: the README.md that says what a saved model is."""

import html
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from huggingface_hub import metadata_load

from helpers._errors import CourseError
from helpers.toolbox.devices import is_first
from helpers.toolbox.folders import PathLike
from helpers.toolbox.hub.architectures import (
    QUESTION_ANSWERING,
    TEXT_GENERATION,
    Head,
)
from helpers.toolbox.hub.find import find_settings, hub_name, is_on_hub, short_name
from helpers.toolbox.hub.replacing import writer_of
from helpers.toolbox.notices import first_few, notice

CARD_FILES = ["README.md", "MODEL_CARD.md"]
SIGNATURE = "<!-- Written by hub-to-tpu"


CARD = """---
{metadata}
---
{signature} -->

# {title}

{introduction}

| | |
|---|---|
{table}
{changes}
## Use

```python
{use}
```
"""
CHANGES = """
## Before and after training

| | Before | After |
|---|---|---|
{}
"""
PIPELINE = """from transformers import pipeline

print(pipeline("{}", model="path/to/this/folder")("Your text"))"""
CHATTING = """from transformers import pipeline

chat = pipeline("text-generation", model="path/to/this/folder")
messages = [{{"role": "user", "content": "Your message"}}]
print(chat(messages, max_new_tokens=100, do_sample=False{}))"""
WITHOUT_THINKING = ', tokenizer_encode_kwargs={"enable_thinking": False}'  # as the course trains
# `transformers` 5 has no pipeline for this task.
POINTING = """from transformers import AutoModelForQuestionAnswering, AutoTokenizer

folder, question, paragraph = "path/to/this/folder", "Your question", "Your paragraph"
inputs = AutoTokenizer.from_pretrained(folder)(question, paragraph, return_tensors="pt")
model = AutoModelForQuestionAnswering.from_pretrained(folder)
logits = model(**inputs)
inside = [i for i, owner in enumerate(inputs.sequence_ids()) if owner == 1]
start, end = logits.start_logits[0].tolist(), logits.end_logits[0].tolist()
best, i, j = max((start[i] + end[j], i, j) for i in inside for j in inside if i <= j < i + 30)
answer = paragraph[inputs.token_to_chars(i).start : inputs.token_to_chars(j).end]
needed = start[0] + end[0] + getattr(model.config, "no_answer_threshold", 0)
print("" if getattr(model.config, "may_abstain", False) and best < needed else answer)"""
OWN_CLASS = """import helpers

helpers.load_weights(module, "path/to/this/folder")  # a module like the one that was saved"""


class BeforeAfter(NamedTuple):
    """A fact that training changes. A private one holds the user's text, and is only printed."""

    before: str
    after: str
    is_private: bool = False

    def __str__(self) -> str:
        before, after = (" ".join(x.split()) for x in (self.before, self.after))
        return f"\n    before: {before}\n    after:  {after}"


def write_card(
    folder: Path,
    model: Any,
    head: Head | None,
    facts: Mapping[str, object],
    metadata: Mapping[str, Any],
    chat_template: str | Mapping[str, str] | None,
) -> None:
    """`head` is None for a model that only its own class can load."""
    title = f"Weights of a {type(model).__name__}"
    _, task, title, caution, *_ = head or Head(None, "", title, "The class is not in this folder.")
    if head and hasattr(model, "labels"):
        facts = {"Labels": first_few(model.labels, limit=30), **facts}
    uses = {"": OWN_CLASS, QUESTION_ANSWERING: POINTING}
    if chat_template:
        can_think = "enable_thinking" in str(chat_template)
        uses[TEXT_GENERATION] = CHATTING.format(WITHOUT_THINKING if can_think else "")
    header = {"library_name": "transformers", "pipeline_tag": task} if task else {}
    header |= {name: x for name, x in {"tags": ["jax"], **metadata}.items() if x is not None}
    table = [_row(name, x) for name, x in facts.items() if not isinstance(x, BeforeAfter)]
    changes = [
        _row(name, x.before, x.after)
        for name, x in facts.items()
        if isinstance(x, BeforeAfter) and not x.is_private
    ]
    text = CARD.format(
        metadata=yaml.safe_dump(header, sort_keys=False, allow_unicode=True).strip(),
        signature=SIGNATURE,
        title=title,
        introduction=f"Saved from JAX by the Hub to TPU course. {caution}".strip(),
        table="\n".join(table),
        changes=CHANGES.format("\n".join(changes)) if changes else "",
        use=uses.get(task, PIPELINE.format(task)),
    )
    (folder / "README.md").write_text(text, "utf-8", "replace")  # a file's name may be no text


def inherited_metadata(base: PathLike) -> dict[str, Any]:
    """What a tuned model's card owes to the model that it started from: its name and licence."""
    theirs: dict[str, Any] = {}
    with suppress(CourseError, OSError, ValueError, yaml.YAMLError):  # no card that can be read
        folder = find_settings(base)
        theirs = metadata_load(folder / [*our_cards_in(folder), "README.md"][0]) or {}
    if "license" not in theirs and is_first():
        notice(f"No licence was found for {short_name(base)}, so the new card will state none.")
    # The Hub refuses a folder's name here. So a folder passes on the name of its own base.
    bases = base if is_on_hub(base) else theirs.get("base_model")
    listed = bases if isinstance(bases, list) else [bases]
    names = [hub_name(str(x)) for x in listed if is_on_hub(x)]  # peft's cards may hold a path
    licence = {x: theirs[x] for x in theirs if str(x).startswith("license")}
    return {"base_model": names[0] if len(names) == 1 else names or None} | licence


def score_metadata(
    task: str, source: str, split: str, scores: Mapping[str, float]
) -> dict[str, Any]:
    """In the layout from which the Hub shows a model's results."""
    metrics = [{"type": name, "value": round(float(x), 4)} for name, x in scores.items()]
    data = {"type": "own-data", "name": source, "split": split}
    result = {"task": {"type": task}, "dataset": data, "metrics": metrics}
    return {"model-index": [{"name": f"{task} model", "results": [result]}]}


def our_cards_in(folder: Path) -> list[str]:
    """The cards in a folder that a save wrote, though they may have been edited since."""
    present = [name for name in CARD_FILES if (folder / name).is_file()]
    return [name for name in present if SIGNATURE.encode() in (folder / name).read_bytes()]


def place_card(card: Path, folder: Path) -> None:
    """Name a new card so that it will replace no text of the user's in `folder`."""
    for name in CARD_FILES:
        there = (folder / name).read_bytes() if (folder / name).exists() else None
        if there in (None, card.read_bytes()) or writer_of(folder, name):
            if card.rename(card.with_name(name)) != card:
                notice(f"{folder / card.name} is yours, so the model card is in {name}.")
            return
    card.unlink()
    notice(f"README.md and MODEL_CARD.md in {folder} are yours, so no model card was written.")


def _row(*cells: object) -> str:
    return f"| {' | '.join(map(_plain, cells))} |"


def _plain(value: object) -> str:
    """A file's name may hold anything, and has to stay text in a Markdown table."""
    text = html.escape(" ".join(str(value).split()), quote=False)
    return re.sub(r"[\\|\[\]*`]", r"\\\g<0>", text)
