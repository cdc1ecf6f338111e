"""Files of conversations, in the layouts that people share them in. docs/chat.md has each."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeGuard

from helpers._errors import CourseError
from helpers.toolbox.data.files import (
    MAX_CELL_CHARACTERS,
    check_length,
    expect,
    field_of,
    missing,
    whole_characters,
)
from helpers.toolbox.data.records import Found, Record, Wanted, read_records, which_column
from helpers.toolbox.data.sources import Paths
from helpers.toolbox.data.tables.table import (
    Column,
    Reading,
    Table,
    as_text,
    filled,
    is_blank,
    name_key,
)
from helpers.toolbox.notices import notice, skipped_because

Chat = list[dict[str, Any]]  # messages, each with a "role" and a "content"

ROLES = dict.fromkeys(("user", "human"), "user") | dict.fromkeys(("system", "developer"), "system")
ROLES |= dict.fromkeys(("assistant", "gpt", "chatgpt", "bot", "model"), "assistant")
NOT_LEARNED = "weight", "loss", "loss_scale", "train", "training", "trainable", "label"  # if false
BAD = {"false", "0", "-1", "no", "bad", "down", "thumbsdown", "否", "差"}
GOOD = {"true", "1", "yes", "good", "up", "thumbsup", "是", "好", ""}
MESSAGES_IN_A_CELL = re.compile(
    rf"""(?is)\[?\s*\{{.*?['"](role|from)['"]\s*:\s*['"]({"|".join(ROLES)})['"]"""
)
REPLY = "(reply|response|answer|output|completion|text)?"
SIDES = {  # the two replies of preference data
    "chosen": ["chosen", f"{REPLY}(chosen|preferred){REPLY}|(較好|较好)的?(回答|回覆|回复)?"],
    "rejected": ["rejected", f"{REPLY}rejected{REPLY}|(較差|较差)的?(回答|回覆|回复)?"],
}


def _settle(table: Table, found: Found, given: set[str]) -> None:
    keys = [name_key(name) for name in table.header or []]
    has_side = (any(re.fullmatch(names[-1], key) for key in keys) for names in SIDES.values())
    if all(has_side) and not given & {"reply", "messages"}:
        raise CourseError(
            f"{table.source} is preference data: it has a chosen and a rejected reply. Use "
            "train-preferences. Or to learn only the chosen ones, give --columns reply=chosen."
        )
    settle_prompt(table, found, given)
    for at in found.pop("label", []):
        marks = {as_text(row.cells[at]).casefold().replace("_", "") for row in table.rows}
        if marks & BAD and marks - BAD - GOOD:
            problem = (
                f"{table.source}: column {at + 1} may mark bad replies, if it is true or false."
            )
            raise which_column(table, "label", problem)
        if marks & BAD:
            found.setdefault("label", []).append(at)


def settle_prompt(table: Table, found: Found, given: set[str]) -> None:
    """Columns are joined only as Alpaca has them, and none is dropped that may change a row."""
    keys = [name_key(name) for name in table.header or []]

    def repeats(at: int, others: list[int]) -> bool:
        """As in Alpaca's "text", which is the other fields in a template."""
        rows = (row.cells for row in table.rows if not is_blank(row.cells[at]))
        return all(any(as_text(x[n]) in as_text(x[at]) for n in others if x[n]) for x in rows)

    instruction = [at for at in found.get("prompt", []) if keys[at] in ("instruction", "指令")]
    if instruction:
        others = [at for at in found["prompt"] if not repeats(at, instruction)]
        found["prompt"] = instruction + others
    elif "input" in found.keys() - given:
        inputs = found.pop("input")
        if "prompt" not in given:
            found["prompt"] = found.get("prompt", []) + inputs
    if "prompt" in found and not (found.keys() | given) & {"context", "messages"}:
        taken = {at for places in found.values() for at in places}
        for at in set(range(len(keys))) - taken:
            if keys[at] in ("text", "content", "內容", "内容", "文本") and not repeats(
                at, found["prompt"]
            ):
                problem = f"{table.source}: column {at + 1} may be a paragraph for the prompt."
                raise which_column(table, "context", problem)


CHATS = Wanted(
    {
        "messages": ["messages|conversations?"],
        "system": ["system(prompt|message)?|(系統|系统)(提示詞?|提示词|訊息|消息)?"],
        "history": ["history"],
        "prompt": ["(instruction|prompt|question)s?|query|queries|user|human|指令|提示|問題|问题"],
        "input": ["inputs?|輸入|输入"],
        "context": ["contexts?|paragraph|passage|document|段落|文章|上下文"],
        "reply": [
            "(output|response|completion|answer|target)s?|reply|replies|assistant"
            "|回覆|回复|回答|答案|輸出|输出"
        ],
        "label": ["label|weight|loss|train|trainable|feedback|thumbsup"],
    },
    needed=[{"prompt", "reply"}, {"input", "reply"}, {"messages"}],
    settle=_settle,
)


def read_chats(
    path: Paths,
    *,
    encoding: str | None = None,
    subset: str | None = None,
    split: str | None = None,
    columns: Mapping[str, Column] | None = None,
) -> list[Chat]:
    """Conversations, each a list of {"role": ..., "content": ...}.

    The file has the layout of Alpaca, ShareGPT or OpenAI, or is a table of prompts and replies.
    The arguments are those of `read_qa`, with `columns` such as `{"reply": "answer"}`.

    >>> chats = helpers.read_chats(helpers.sample_path("chat_sample.jsonl"))
    >>> chats[0][0]
    {'role': 'user', 'content': 'Hello!'}
    """
    return chats_of(read_records(path, CHATS, Reading(encoding, subset, split, columns)))


def chats_of(records: Iterable[Record]) -> list[Chat]:
    chats = []
    skipped: dict[str, list[str]] = {}
    for record in records:
        chat = conversation_of(record)
        if as_text(record.fields.get("label")).casefold().replace("_", "") in BAD:
            skipped.setdefault("are marked as bad", []).append(record.place)
        elif not all(message["content"] for message in chat):
            skipped.setdefault("have a blank message", []).append(record.place)
        elif not reply_places(chat):
            skipped.setdefault("have no reply to learn from", []).append(record.place)
        else:
            chats.append(chat)
    reasons = skipped_because(skipped, "conversation")
    if not chats:
        raise CourseError(f"The data holds no whole conversation. {reasons}")
    if skipped:
        notice(reasons)
    return chats


def opening_of(chat: Chat) -> str:
    return next((message["content"] for message in chat if message["role"] == "user"), "")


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


def conversation_of(record: Record) -> Chat:
    fields = record.fields
    place = record.place
    if not fields and not record.table.is_sheet and filled(record.row):
        raise CourseError(f"{place} has no messages, prompt or reply. Add them, or remove it.")
    prompt = field_or_messages(record, "prompt")
    reply = field_or_messages(record, "reply")
    reply = [reply] if isinstance(reply, dict) else reply
    context = _text(fields.get("context"), place)
    if _are_messages(reply) and reply[1:] and not _continues(reply, prompt, place):
        turns = reply
        if _are_messages(prompt) and _message(prompt[0], place)["role"] == "system":
            fields = {"system": _message(prompt[0], place)["content"], **fields}
    elif "messages" in fields or _are_messages(prompt):
        turns = record.structure(fields["messages"]) if "messages" in fields else prompt
        if reply and _are_messages(turns) and _message(turns[-1], place)["role"] != "assistant":
            turns = turns + _as_messages("assistant", reply)
    else:
        history = record.structure(fields.get("history", "[]" if record.table.is_sheet else []))
        if not isinstance(history, list) or not all(
            type(x) is list and len(x) == 2 for x in history
        ):
            raise CourseError(f'{place}: "history" has to list pairs of a prompt and its reply.')
        parts = dict.fromkeys([_text(prompt, place), _text(fields.get("input"), place), context])
        turns = []
        for asked, answered in [*history, ("\n".join(filter(None, parts)), reply)]:
            turns += _as_messages("user", asked) + _as_messages("assistant", answered)
    messages = checked_messages(turns, place)
    if not any(context in message["content"] for message in messages) and context:
        raise CourseError(
            f"{place} has a paragraph beside its messages. Put it into one of them. Or to leave it "
            "out, give --columns context="
        )
    if "system" in fields and not (messages and messages[0]["role"] == "system"):
        messages.insert(0, {"role": "system", "content": _text(fields["system"], place)})
    if messages and messages[0]["role"] == "system" and not messages[0]["content"]:
        del messages[0]
    return messages


def field_or_messages(record: Record, name: str) -> Any:
    """A sheet holds messages as JSON. Any other JSON is just the text of a prompt or a reply."""
    cell = record.fields.get(name)
    if not (isinstance(cell, str) and MESSAGES_IN_A_CELL.match(cell)):
        return cell
    value = record.structure(cell)
    return value if _are_messages(value) or _are_messages([value]) else cell


def _continues(reply: Chat, prompt: Any, place: str) -> bool:
    """Several messages may follow the prompt. But TRL's "chosen" may also hold the prompt."""
    is_a_reply = _message(reply[0], place)["role"] == "assistant"
    return is_a_reply and _are_messages(prompt) and prompt[0] != reply[0]


def _are_messages(value: Any) -> TypeGuard[Chat]:
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and bool(first.keys() & {"role", "from"})


def _as_messages(role: str, value: Any) -> Chat:
    return value if _are_messages(value) else [{"role": role, "content": value}]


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
    is_learned = all(value.get(mark) != 0 for mark in NOT_LEARNED)
    return message if is_learned else message | {"weight": 0}  # as OpenAI marks it


def _text(value: Any, place: str) -> str:
    if isinstance(value, list):  # OpenAI's parts
        if not all(isinstance(part, dict) and part.get("type") == "text" for part in value):
            raise CourseError(f"{place}: a message can hold only text, and not {value!r:.60}.")
        value = "\n".join(field_of(part, "text", str, place) for part in value)
    if value is None or type(value) in (int, float):  # exports turn "7" into 7
        return as_text(value)
    expect(value, str, place)
    check_length(place, value, MAX_CELL_CHARACTERS)
    # The indentation of a first line of code is a part of it.
    return whole_characters(value, place).replace("\r\n", "\n").rstrip().lstrip("\n")
