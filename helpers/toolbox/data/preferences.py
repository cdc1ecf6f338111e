"""Files of preferences: a prompt, a chosen reply and a rejected one. See docs/preferences.md."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from transformers import PreTrainedTokenizerFast

from helpers._errors import CourseError
from helpers.preferences import Pair
from helpers.toolbox.data import chats
from helpers.toolbox.data.chats import SIDES, Chat
from helpers.toolbox.data.records import Found, Record, Source, Wanted, read_records, which_column
from helpers.toolbox.data.sources import Paths
from helpers.toolbox.data.tables.table import Column, Reading, Table, is_blank
from helpers.toolbox.data.templates import TRAINING_DAY, Template
from helpers.toolbox.notices import notice, skipped_because, waiting

PROMPT_FIELDS = {"messages", "prompt", "input", "context"}
# Where a prompt inside two texts ends: with a line, or else with a sentence, or else with a word.
PROMPT_ENDS = r"\n", r"[.?!]\s|[。？！]", r"\s|[一-鿿]"
SPEAKER = re.compile(r"(?:^\s*|\n\n)(Human|Assistant):")  # as Anthropic's transcripts have it


class Preference(NamedTuple):
    """The messages so far, and two replies to them."""

    prompt: Chat
    chosen: str
    rejected: str


def _settle(table: Table, found: Found, given: set[str]) -> None:
    """Without a column for it, the prompt is inside the replies. But it may be in one we miss."""
    chats.settle_prompt(table, found, given)
    if PROMPT_FIELDS & (found.keys() | given) or not SIDES.keys() <= found.keys():
        return
    taken = {at for places in found.values() for at in places}
    for row in table.rows:
        chosen, rejected = (row.cells[found[side][0]] for side in SIDES)
        others = [cell for at, cell in enumerate(row.cells) if at not in taken]
        has_other_text = any(isinstance(cell, str | list) and not is_blank(cell) for cell in others)
        is_plain = isinstance(chosen, str) and not chats.MESSAGES_IN_A_CELL.match(chosen)
        if not is_plain or SPEAKER.match(chosen):
            continue
        if has_other_text:
            raise which_column(table, "prompt", f"{table.source}: no column is named as a prompt.")
        start = _shared_start([chosen, str(rejected)], PROMPT_ENDS)
        if start and not _shared_start([chosen, str(rejected)], PROMPT_ENDS[:2]):
            problem = (
                f"{table.place(row)}: both texts begin with {start[:40]!r}. That may be a part of "
                "two replies whose prompt is missing, or the prompt itself, if no column has one."
            )
            raise which_column(table, "prompt", problem)


PREFERENCES = Wanted(
    {
        **{x: names for x, names in chats.CHATS.names.items() if x not in ("reply", "label")},
        **SIDES,
    },
    needed=[set(SIDES)],
    settle=_settle,
)


def read_preferences(
    path: Paths,
    *,
    encoding: str | None = None,
    subset: str | None = None,
    split: str | None = None,
    columns: Mapping[str, Column] | None = None,
) -> list[Preference]:
    """Pairs of replies. Each has a `prompt`, a list of messages, and texts `chosen` and `rejected`.

    The file has one of the layouts of docs/preferences.md. The arguments are those of `read_qa`.

    >>> pairs = helpers.read_preferences(helpers.sample_path("preferences_sample.csv"))
    >>> pairs[0].prompt
    [{'role': 'user', 'content': 'What is gravity?'}]
    """
    reading = Reading(encoding, subset, split, columns)
    return preferences_of(read_records(path, PREFERENCES, reading))


def preferences_of(records: Iterable[Record]) -> list[Preference]:
    preferences = []
    skipped: dict[str, list[str]] = {}
    records = list(records)
    with_prompts = {x.table.source for x in records if PROMPT_FIELDS & x.fields.keys()}
    for record in records:
        chosen, rejected = _both_conversations(record, record.table.source in with_prompts)
        fault = _fault(chosen, rejected)
        if fault:
            skipped.setdefault(fault, []).append(record.place)
        else:
            replies = chosen[-1]["content"], rejected[-1]["content"]
            preferences.append(Preference(chosen[:-1], *replies))
    reasons = skipped_because(skipped, "pair")
    if not preferences:
        raise CourseError(f"The data holds no whole pair. {reasons}")
    if skipped:
        notice(reasons)
    if not with_prompts:
        first = chats.opening_of(preferences[0].prompt)
        notice(f"Each prompt is what a pair's two sides begin with. The first is {first[:80]!r}.")
    return preferences


def _fault(chosen: Chat, rejected: Chat) -> str | None:
    if not chosen or not all(message["content"] for message in chosen + rejected):
        return "have a blank prompt or reply"
    if chosen[:-1] != rejected[:-1]:
        return "differ before their last reply"
    if {chosen[-1]["role"], rejected[-1]["role"]} != {"assistant"}:
        return "do not end with a reply"
    if not chats.opening_of(chosen):
        return "have no prompt"
    return "have the same reply twice" if chosen == rejected else None


def _both_conversations(record: Record, file_has_prompts: bool) -> list[Chat]:
    """The prompt with the chosen reply, and with the rejected one."""
    rest = {name: cell for name, cell in record.fields.items() if name not in SIDES}
    replies = [chats.field_or_messages(record, side) for side in SIDES]
    if None in replies:
        return [[], []]
    if all(isinstance(reply, str) for reply in replies):
        replies = _with_their_prompt(record, replies, file_has_prompts)
    both = [chats.conversation_of(record._replace(fields=rest | {"reply": x})) for x in replies]
    is_ignored = "messages" in rest and both[0] == both[1] and replies[0] != replies[1]
    if is_ignored and both[0] == chats.conversation_of(record._replace(fields=rest)):
        raise CourseError(
            f"{record.place}: its messages end with a reply already, so the chosen and the "
            "rejected one answer nothing. End them with the prompt, or give --columns messages="
        )
    return both


def _with_their_prompt(record: Record, texts: list[str], file_has_prompts: bool) -> list[Any]:
    """Whole conversations where the texts hold or continue one. Otherwise the texts as they are."""
    prompt = record.fields.get("prompt")
    if isinstance(prompt, str) and SPEAKER.match(prompt) and prompt.rstrip().endswith("Assistant:"):
        return [_transcript(x if SPEAKER.match(x) else prompt + x) for x in texts]
    if all(SPEAKER.match(text) for text in texts):
        return [_transcript(text) for text in texts]
    if file_has_prompts:
        return texts
    prompt = _shared_start(texts, PROMPT_ENDS)
    if not prompt.strip():
        raise CourseError(
            f"{record.place} has no prompt, and its two texts do not begin with the same one. Give "
            "every row a prompt, in a column of that name."
        )
    asked = {"role": "user", "content": prompt}
    return [[asked, {"role": "assistant", "content": x[len(prompt) :].lstrip()}] for x in texts]


def _shared_start(texts: list[str], ends: Sequence[str]) -> str:
    """What the texts begin with, up to the first of these kinds of end that it has."""
    common = os.path.commonprefix(texts)  # noqa: RUF071, for these are texts
    starts = (re.match(rf"(?s).*(?:{end})", common) for end in ends)
    return next((start[0] for start in starts if start), "")


def _transcript(text: str) -> Chat:
    _, *parts = SPEAKER.split(text)
    turns = zip(parts[::2], parts[1::2], strict=True)
    return [{"role": speaker, "content": said.strip()} for speaker, said in turns]


class EncodedPreference(NamedTuple):
    """A pair that fits a row."""

    opening: str
    prompts: tuple[str, ...]  # every message but the replies
    pair: Pair


def encode_preferences(
    preferences: Sequence[Preference],
    source: Source,
    tokenizer: PreTrainedTokenizerFast,
    limit: int,
) -> list[EncodedPreference]:
    """A pair that is too long is left out. Cut short, it might lose what made one reply better."""
    template = Template(tokenizer, TRAINING_DAY)
    encoded = []
    for number, (prompt, *replies) in enumerate(waiting(preferences, "Tokenizing"), 1):
        unscored = [message | {"weight": 0} for message in prompt]
        sequences = []
        for reply in replies:
            chat = [*unscored, {"role": "assistant", "content": reply}]
            sequences += template.sequences(chat, f"{source.name}, pair {number}", limit)[0]
        if len(sequences) == 2 and Pair(*sequences).length <= limit:
            prompts = tuple(x["content"] for x in prompt if x["role"] != "assistant")
            encoded.append(EncodedPreference(chats.opening_of(prompt), prompts, Pair(*sequences)))
    if len(encoded) < len(preferences):
        message = (
            f"{source.name}: {len(preferences) - len(encoded):,} of {len(preferences):,} pair(s) "
            f"are longer than {limit:,} tokens, with their prompt and both replies, and are left "
            "out. A larger --block-size would keep more."
        )
        if not encoded:
            raise CourseError(message)
        notice(message)
    return encoded
