"""Files of conversations, in the layouts that people share them in. docs/chat.md has each."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from helpers._errors import CourseError
from helpers.toolbox.data.fields import expect, field_of, missing, whole_characters
from helpers.toolbox.data.files import read_records, read_text
from helpers.toolbox.data.sources import Paths, data_files, within_limit
from helpers.toolbox.data.tables.columns import name_key
from helpers.toolbox.data.tables.delimited import delimited_table
from helpers.toolbox.data.tables.header import named_rows
from helpers.toolbox.data.tables.read import open_table
from helpers.toolbox.data.tables.table import as_text
from helpers.toolbox.notices import first_few, notice

Chat = list[dict[str, Any]]  # messages, each with a "role" and a "content"

ROLES = dict.fromkeys(("user", "human"), "user") | dict.fromkeys(("system", "developer"), "system")
ROLES |= dict.fromkeys(("assistant", "gpt", "chatgpt", "bot", "model"), "assistant")
TURNS = "messages", "conversations", "conversation"
# The names of a row's fields, as `name_key` spells them. All those of a prompt are joined.
PROMPTS = "instruction prompt question query user human input context 指令 提示 問題 问题 輸入 输入"
REPLIES = "output reply response completion answer assistant 回覆 回复 回答 答案 輸出 输出"
SYSTEMS = "system systemprompt 系統 系统"


def read_chats(path: Paths, *, encoding: str | None = None, split: str | None = None) -> list[Chat]:
    """Conversations, each a list of {"role": ..., "content": ...}.

    The file has the layout of Alpaca, ShareGPT or OpenAI, or is a table of prompts and replies.
    `path` may also be a list of files, or a folder. `split` chooses the sheet of a workbook.

    >>> chats = helpers.read_chats(helpers.sample_path("chat_sample.jsonl"))
    >>> chats[0][0]
    {'role': 'user', 'content': 'Hello!'}
    """
    files, chats, skipped = within_limit(data_files(path)), [], []
    for place, value in (entry for file in files for entry in _entries(file, encoding, split)):
        chat = _conversation(value, place)
        if chat and chat[0]["role"] == "system" and not chat[0]["content"]:
            del chat[0]
        if not all(message["content"] for message in chat):
            skipped.append(f"{place} has a blank message")
        elif not reply_places(chat):
            skipped.append(f"{place} has no reply to learn from")
        else:
            chats.append(chat)
    reasons = first_few(skipped, "; ", 3)
    if not chats:
        raise CourseError(f"{files[0]} holds no whole conversation. {reasons}".strip())
    if skipped:
        notice(f"{len(skipped):,} conversation(s) are skipped: {reasons}.")
    return chats


def reply_places(chat: Chat) -> list[int]:
    """The messages to learn from. A greeting that opens the conversation replies to nothing."""
    replies = [at for at, message in enumerate(chat) if message["role"] == "assistant"]
    return [at for at in replies if at and chat[at].get("weight", 1)]


def checked_messages(value: Any, place: str) -> Chat:
    """Messages under OpenAI's names or ShareGPT's, or an error that says which is malformed."""
    expect(value, list, place)
    chat = [_message(entry, f"{place}, message {n}") for n, entry in enumerate(value, 1)]
    for number, message in enumerate(chat[1:], 2):
        if message["role"] == "system":
            raise CourseError(f"{place}, message {number}: only the first can be a system message.")
    return chat


def _entries(path: Path, encoding: str | None, split: str | None) -> Iterator[tuple[str, Any]]:
    """Each conversation as the file has it, after its place."""
    suffix = path.suffix.lower()
    is_sheet = suffix in (".xlsx", ".xls", ".ods", ".numbers")
    text = None if is_sheet or suffix == ".parquet" else read_text(path, encoding)
    if split and not is_sheet:
        raise CourseError(f"{path} is not a workbook, and has no sheets. Leave the split out.")
    if is_sheet or (text and "json" not in suffix and not re.match(r'\s*[\[{]\s*["\[{]', text)):
        table = (
            open_table(path, encoding, None, split) if text is None else delimited_table(text, path)
        )
        table = named_rows(table, _has_both, "prompt and reply")
        for row in table.rows:
            yield (
                table.place(row),
                dict(zip(table.header or (), map(as_text, row.cells), strict=True)),
            )
        return
    for place, value in read_records(path, text):
        if isinstance(value, dict) and isinstance(value.get("data"), list):
            value = value["data"]
        first = value[0] if isinstance(value, list) and value else None
        if not isinstance(value, list) or (
            isinstance(first, dict) and {"role", "from"} & set(first)
        ):
            yield place, value
        else:
            yield from ((f"{place}, conversation {n}", x) for n, x in enumerate(value, 1))


def _has_both(names: Iterable[Any]) -> bool:
    keys = set(map(name_key, names))
    return bool(keys & set(PROMPTS.split()) and keys & set(REPLIES.split()))


def _conversation(value: Any, place: str) -> Chat:
    if isinstance(value, list):
        return checked_messages(value, place)
    expect(value, dict, place)
    fields = {name_key(name): cell for name, cell in value.items()}
    systems, prompts, replies, turns = (
        [fields[name] for name in names if fields.get(name) is not None]
        for names in (SYSTEMS.split(), PROMPTS.split(), REPLIES.split(), TURNS)
    )
    if turns:
        messages = checked_messages(turns[0], place)
    elif not _has_both(fields):
        raise missing('"messages", "conversations", or "instruction" with "output"', value, place)
    elif prompts and replies and isinstance(prompts[0], list) and isinstance(replies[0], list):
        messages = checked_messages(prompts[0] + replies[0], place)  # as TRL keeps them
    else:
        parts = dict.fromkeys(_text(part, place) for part in prompts)
        pairs = [("\n".join(filter(None, parts)), replies[0] if replies else "")]
        history = field_of(fields, "history", list, place) if fields.get("history") else []
        if not all(isinstance(pair, list) and len(pair) == 2 for pair in history):
            raise CourseError(f'{place}: "history" has to list pairs of a prompt and its reply.')
        messages = [
            {"role": role, "content": _text(text, place)}
            for pair in history + pairs
            for role, text in zip(("user", "assistant"), pair, strict=True)
        ]
    if systems and not (messages and messages[0]["role"] == "system"):
        messages.insert(0, {"role": "system", "content": _text(systems[0], place)})
    return messages


def _message(value: Any, place: str) -> dict[str, Any]:
    expect(value, dict, place)
    # Parquet gives every message the fields of all the others, as nulls.
    who, what = ("from", "value") if value.get("from") else ("role", "content")
    role = field_of(value, who, str, place).strip().lower()
    if role not in ROLES or value.get("tool_calls") or value.get("function_call"):
        problem = "calls to tools are" if role in ROLES else f"the role {role!r:.40} is"
        raise CourseError(f"{place}: {problem} not supported. Use system, user and assistant.")
    if what not in value:
        raise missing(f'"{what}"', value, place)
    message = {"role": ROLES[role], "content": _text(value[what], place)}
    return message | ({"weight": 0} if value.get("weight") == 0 else {})  # OpenAI's "do not learn"


def _text(value: Any, place: str) -> str:
    if isinstance(value, list):  # OpenAI's parts
        if not all(isinstance(part, dict) and part.get("type") == "text" for part in value):
            raise CourseError(f"{place}: a message can hold only text, and not {value!r:.60}.")
        value = "\n".join(field_of(part, "text", str, place) for part in value)
    if value is None or type(value) in (int, float):  # exports turn "7" into 7
        return as_text(value)
    expect(value, str, place)
    # The indentation of a first line of code is a part of it.
    return whole_characters(value, place).replace("\r\n", "\n").rstrip().lstrip("\n")
