"""Keeping what a chat model knew: replay of its own replies, and a check of what is left.

Trained on one kind of conversation, a model gives that kind of reply to everything. So each batch
also holds ordinary prompts, with the replies that the model gave to them before it was trained.
"""

import csv
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from transformers import PreTrainedTokenizerFast

from helpers._errors import CourseError
from helpers.blocks import Blocks, Tokens, pack
from helpers.loaders import Batch, shuffled_batches
from helpers.lora import merge_lora, without_lora
from helpers.toolbox.data.templates import chat_sequences
from helpers.toolbox.devices import Devices, say
from helpers.toolbox.folders import sample_path
from helpers.toolbox.hub.card import BeforeAfter
from helpers.toolbox.notices import notice
from helpers.toolbox.tasks.starts import is_chinese
from helpers.toolbox.text.chatting import chat

REPLAYED_TOKENS = 24  # of a reply. Its start decides what kind of reply it will be.
TOKENS_PER_STEP = 256  # of replay: about four conversations
CHECKED_TOKENS = 40  # a small model may take its time to come to the point
HANDFUL = 30  # with fewer held out, a share can be off by 20 points
# Shown side by side, after the first two questions of fact. Neither is trained on.
OPEN_PROMPTS = {"en": "Give me one tip for learning to swim.", "zh": "給我一個學游泳的建議。"}


@dataclass(frozen=True)
class Keeping:
    """The ordinary prompts and the questions of fact that suit one model and one user's data."""

    tokenizer: PreTrainedTokenizerFast
    user_prompts: Sequence[str]  # the first of each conversation, held out or not
    devices: Devices

    def own_replies(self, model: Any) -> dict[str, str]:
        """The model's reply to each ordinary prompt, a little longer than is replayed."""
        prompts = [row["prompt"] for row in self._rows("ordinary_prompts.csv", "prompt")]
        say(f"Asking the model {len(prompts)} ordinary things, so that it keeps its own replies.")
        replies = self._ask(without_lora(model), prompts, REPLAYED_TOKENS + 4)
        return dict(zip(prompts, replies, strict=True))

    def compare(
        self, before: Any, after: Any, held_out: Sequence[Any], thing: str
    ) -> dict[str, object]:
        """Rows for the report. The replies to `held_out`, which are the user's, stay private."""
        rows: dict[str, object] = {}
        if len(held_out) < HANDFUL:
            rows["Caution"] = f"those scores rest on only {len(held_out)} {thing}(s)"
        # Not those with a system message, which would be asked without it.
        alone = [each.opening for each in held_out if each.prompts[0] == each.opening]
        short = [prompt for prompt in alone if len(prompt) < 100]
        return {**rows, **self._before_and_after(before, after, short[:2])}

    def _before_and_after(
        self, before: Any, after: Any, held_out: Sequence[str]
    ) -> dict[str, BeforeAfter]:
        say("Checking what the model has kept.")
        facts = self._rows("plain_facts.csv", "question")
        questions = [row["question"] for row in facts]
        open_prompts = [OPEN_PROMPTS[language] for language in self._languages()]
        prompts = [*questions, *open_prompts, *held_out]
        # As plain models, both run faster, and in the program that is compiled already.
        old = self._ask(without_lora(before), prompts, CHECKED_TOKENS)
        new = self._ask(merge_lora(after), prompts, CHECKED_TOKENS)
        knew, knows = (_has_answers(facts, replies) for replies in (old, new))
        lost = np.sum(knew & ~knows)
        total = len(facts)
        rows = {
            "Plain questions of fact": BeforeAfter(
                f"{knew.sum()} of {total} right", f"{knows.sum()} of {total} right, {lost} lost"
            )
        }
        for prompt, old_reply, new_reply in zip(prompts, old, new, strict=True):
            if prompt in held_out:
                rows[f"Held out, {prompt!r}"] = BeforeAfter(old_reply, new_reply, is_private=True)
            elif prompt in questions[:2] + open_prompts:
                rows[f"Asked {prompt!r}"] = BeforeAfter(old_reply, new_reply)
        return rows

    def _languages(self) -> list[str]:
        # SmolLM2 takes two tokens for a Chinese character, and has no Chinese to keep.
        trial = OPEN_PROMPTS["zh"]
        knows_chinese = len(self.tokenizer.tokenize(trial)) <= 1.5 * len(trial)
        if is_chinese(self.user_prompts):
            return ["zh", "en"]
        return ["en", "zh"] if knows_chinese else ["en"]

    def _rows(self, name: str, column: str) -> list[dict[str, str]]:
        """Without what the user's data asks: there, the user has said what the reply should be."""
        with sample_path(name).open(encoding="utf-8", newline="") as file:
            rows = list(csv.DictReader(file))
        taken = {prompt.strip().casefold() for prompt in self.user_prompts}
        free = [row for row in rows if row[column].casefold() not in taken]
        return [row for each in self._languages() for row in free if row["language"] == each]

    def _ask(self, model: Any, prompts: Sequence[str], tokens: int) -> list[str]:
        options: dict[str, Any] = {"batch_size": 32, "devices": self.devices}
        return chat(model, self.tokenizer, list(prompts), max_new_tokens=tokens, **options)


def _has_answers(facts: Sequence[Mapping[str, str]], replies: Sequence[str]) -> np.ndarray:
    # As a whole word, so that "Au" is not found in "because". Chinese has no such boundary.
    patterns = [rf"(?<![a-z0-9])({row['answers']})(?![a-z0-9])" for row in facts]
    found = [re.search(x, reply, re.I) for x, reply in zip(patterns, replies, strict=False)]
    return np.array([match is not None for match in found], bool)


def replay_sequences(
    replies: Mapping[str, str], tokenizer: PreTrainedTokenizerFast, block_size: int
) -> list[Tokens]:
    """A reply that is cut short loses its end-of-turn token too, so it teaches no early stop."""
    chats = [
        [{"role": "user", "content": prompt}, {"role": "assistant", "content": reply}]
        for prompt, reply in replies.items()
        if reply.strip()
    ]
    sequences = []
    for ((ids, scored),) in chat_sequences(chats, tokenizer, 2**20, notice) if chats else []:
        end = min(scored.index(True) + REPLAYED_TOKENS, block_size + 1)
        if any(scored[:end]):
            sequences.append(Tokens(ids[:end], scored[:end]))
    if not sequences:
        raise CourseError(
            f"The model gives no reply to an ordinary prompt within a block of {block_size} "
            "tokens, so it cannot be kept from forgetting. Raise --block-size, or add --narrow."
        )
    return sequences


def lone_rows(sequences: Sequence[Tokens], length: int) -> Blocks:
    """Rows for `dpo_loss` with no rejected reply. A block's first segment is the chosen part."""
    blocks = [pack([tokens], length) for tokens in sequences]
    rows = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
    rows["parts"] = rows.pop("segment_ids")
    return rows


def with_replay(
    batch_at: Callable[[int], Batch], blocks: Blocks, seed: int
) -> Callable[[int], Batch]:
    """The same batches, with a few of `blocks` below the user's."""
    batch_size, block_size = batch_at(0)["input_ids"].shape
    rows = min(math.ceil(TOKENS_PER_STEP / block_size), math.ceil(batch_size / 2))
    replay_at = shuffled_batches(blocks, min(rows, len(blocks["input_ids"])), seed)

    def mixed_batch_at(step: int) -> Batch:
        own = batch_at(step)
        replay = replay_at(step)
        # Never over half of the loss, or replies of one word would be drowned out.
        weight = min(own["weights"].sum() / replay["weights"].sum(), 1)
        replay["weights"] = weight * replay["weights"]
        batch = {name: np.concatenate([own[name], replay[name]]) for name in own}
        return batch | {"weights": batch["weights"].astype(np.float32)}

    return mixed_batch_at
