"""Reading text and JSON files within the limits of docs/files.md, with errors that say where."""

import codecs
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from helpers._errors import CourseError
from helpers.toolbox.notices import notice

MAX_FILE_BYTES = 500_000_000  # unpacked. A table takes several times this in memory.
MAX_CELLS = 25_000_000
MAX_SHEET_ROWS = 1_048_576  # as in Excel
MAX_CELL_CHARACTERS = 1_000_000  # of a review, a message or a paragraph. Encoding takes 200 MB.
MAX_TEXT_CHARACTERS = 10_000_000  # of a plain text that is encoded in one piece
MAX_TEMPLATE_STEPS = 1_000_000  # for one conversation. Qwen 3's takes some 50 for a message.
MAX_DOWNLOAD_BYTES = 50_000_000  # of one of the lessons' own files. The largest has 15 MB.


class EmptyFileError(CourseError):
    """Among documents, one such file does no harm."""


def check_size(name: object, size: int, cells: int = 0) -> None:
    for amount, limit, unit in ((size, MAX_FILE_BYTES, "bytes"), (cells, MAX_CELLS, "cells")):
        if amount > limit:
            raise CourseError(
                f"{name} holds {amount:,} {unit} or more, and the limit is {limit:,} because it "
                "is read into memory. Use a part of it. Only train-lm takes more, as plain text, "
                "JSON Lines or Parquet."
            )


def check_length(place: str, text: str, limit: int) -> None:
    if len(text) > limit:
        raise CourseError(
            f"{place}: a text has {len(text):,} characters, and the limit is {limit:,}. Cut it "
            "into parts."
        )


# Taking values out of what a JSON file holds, with errors that say where it is wrong.

HALF_CHARACTER = re.compile("[\ud800-\udfff]")
JSON_KINDS: dict[type, str] = {
    str: "text in quotes",
    list: "a list in [ ]",
    dict: "an object in { }",
}


def field_of(value: dict[str, Any], name: str, kind: type, place: str) -> Any:
    if name not in value:
        raise missing(f'"{name}"', value, place)
    expect(value[name], kind, f'{place}, "{name}"')
    return whole_characters(value[name], place) if kind is str else value[name]


def expect(value: Any, kind: type, place: str) -> None:
    if not isinstance(value, kind):
        found = "null" if value is None else JSON_KINDS.get(type(value), ascii(value)[:40])
        raise CourseError(
            f"{place}: expected {JSON_KINDS[kind]}, but found {found}. Correct it there."
        )


def whole_characters(text: str, place: str) -> str:
    half = HALF_CHARACTER.search(text)
    if half:
        raise CourseError(f"{place}: {half[0]!a} is half of a character. Remove or complete it.")
    return text


def checked_texts(texts: Iterable[Any], what: str = "Text") -> list[str]:
    """Texts from Python, where pandas gives NaN for an empty cell."""
    texts = list(texts)
    for number, text in enumerate(texts, 1):
        if not isinstance(text, str):
            raise CourseError(
                f"{what} {number:,} of {len(texts):,} is {text!r:.50}, and not a text. If it comes "
                "from an empty cell, drop that row or fill it in. pandas has dropna and fillna."
            )
        if len(text) > MAX_TEXT_CHARACTERS:
            check_length(f"{what} {number:,}", text, MAX_TEXT_CHARACTERS)
    return texts


def missing(wanted: str, value: dict[str, Any], place: str) -> CourseError:
    present = ", ".join(ascii(key)[1:-1][:30] for key in list(value)[:8]) or "none"
    return CourseError(
        f"{place}: the field {wanted} is missing (fields here: {present}). Add it, or rename one."
    )


# Reading text and JSON files, with errors that say where.

PIECE = 2**19  # of a large file, which is read in pieces

LOOKS_LIKE_JSON = re.compile(r'\s*(\[\s*){0,2}\{\s*"')
ENCODING_REMEDY = "Save it as UTF-8, or name its encoding with encoding= or --encoding."
# Python's own big5 and gbk lack characters that Windows saves, such as 碁.
SUPERSETS = {"big5": "cp950", "gbk": "gb18030", "gb2312": "gb18030"}
# Of chardet's guesses only these are trusted. Its confidence is no guide: it calls a file with one
# Chinese cell Western, and is surer of that than of many a right guess.
TRUSTED = {"big5hkscs": "cp950", "gb18030": "gb18030"}
LEAST_EVIDENCE = 20  # different bytes beyond ASCII. With under ten, those two can be wrong too.


def check_file(path: Path) -> Path:
    if path.is_dir():
        raise CourseError(f"{path} is a folder. Give the path of one file in it.")
    if not path.is_file():
        raise CourseError(f"{path}: there is no such file or folder. Check the path.")
    if not os.access(path, os.R_OK):
        raise CourseError(f"{path} is locked. Check that you may read it.")
    return path


def read_text(path: Path, encoding: str | None = None) -> str:
    """A file's text, with no BOM and with \\n for line ends."""
    check_size(path, check_file(path).stat().st_size)
    raw = path.read_bytes()
    text = _cleaned(raw.decode(_encoding_of(raw, path, encoding)), path)
    if not text.strip():
        raise EmptyFileError(f"{path} is empty. Give a file with some text in it.")
    return text


def text_pieces(path: Path, encoding: str | None) -> Iterator[tuple[int, str]]:
    """As `read_text`, for a file of any size: some lines at a time, after the first's number."""
    with path.open("rb") as raw:
        name = _encoding_of(raw.read(PIECE), path, encoding, is_whole=not raw.peek(1))
        line = 1
    with path.open(encoding=name, newline="\n") as file:
        try:
            while text := file.read(PIECE):
                # A row of JSON has to stay whole, and any other line may be cut.
                text += file.readline(MAX_FILE_BYTES if "json" in path.suffix else PIECE)
                text = _cleaned(text, path, line)
                yield line, text
                line += text.count("\n")
        except UnicodeDecodeError:
            raise CourseError(
                f"{path}, after line {line}: this is not {name.upper()}, as the start of the file "
                f"is. It is damaged or cut off there. {ENCODING_REMEDY}"
            ) from None


def _cleaned(text: str, path: Path, first_line: int = 1) -> str:
    text = re.sub(r"\r+\n|\r", "\n", text) if "\r" in text else text
    # Files that were joined with `cat` have a BOM at the start of each part.
    text = re.sub(r"(?m)^\ufeff+", "", text) if "\ufeff" in text else text
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + first_line
        raise CourseError(f"{path}, line {line}: a zero byte, so not text. Save it as UTF-8.")
    if text.startswith("version https://git-lfs"):
        raise CourseError(f"{path} is only a Git LFS pointer. Fetch the file with `git lfs pull`.")
    return text


def read_json(text: str, path: Path, first_line: int = 1) -> list[tuple[int, Any]]:
    """The values in a JSON file (one) or a JSON Lines file (many), each after its line's number."""
    values = []
    decoder = json.JSONDecoder()
    line = first_line
    previous = 0
    end = 0
    while found := re.compile(r"\S").search(text, end):
        line = line + text.count("\n", previous, found.start())
        previous = found.start()
        try:
            value, end = decoder.raw_decode(text, found.start())
        except json.JSONDecodeError as error:
            is_cut = error.msg.startswith("Unterminated") or not re.search(
                r"[\]}]", text[error.pos :]
            )
            raise CourseError(
                f"{path}, line {error.lineno + first_line - 1}, column {error.colno}: broken JSON "
                f"({error.msg}). "
                + ("The file may be cut off: get it again." if is_cut else "Correct it there.")
            ) from None
        except (RecursionError, ValueError) as error:  # too deep, or a number of 4,300 digits
            raise CourseError(f"{path}, line {line}: {error}. Is it the right file?") from None
        values.append((line, value))
    return values


def read_json_object(path: Path) -> dict[str, Any]:
    match read_json(read_text(path), path):
        case [(_, dict(value))]:
            return value
    raise CourseError(f"{path} should hold one JSON object. Copy or download it again.")


def _encoding_of(raw: bytes, path: Path, given: str | None, is_whole: bool = True) -> str:
    if raw.startswith((b"PK\x03\x04", b"\x1f\x8b")):
        raise CourseError(f"{path} is compressed. Unpack it, or save it as plain text or JSON.")
    unicode = json.detect_encoding(raw)  # UTF-8, -16 or -32, by the BOM or by where zero bytes are
    try:
        name = codecs.lookup(given).name if given and unicode == "utf-8" else unicode
        "".encode(name)  # which refuses a codec that is not for text, such as hex
        codecs.getincrementaldecoder(SUPERSETS.get(name, name))().decode(raw, is_whole)
        return SUPERSETS.get(name, name)
    except LookupError:
        raise CourseError(f"There is no encoding {given!r}. Try utf-8, cp950 or gbk.") from None
    except UnicodeDecodeError as error:
        line = raw[: error.start].decode(name, "replace").count("\n") + 1
    import chardet  # here, since most files are UTF-8

    sample = raw[:200_000]  # as much as chardet reads
    encoding = TRUSTED.get(chardet.detect(sample, compat_names=False)["encoding"] or "")
    try:
        if given or not encoding or sum(byte > 127 for byte in set(sample)) < LEAST_EVIDENCE:
            raise UnicodeError
        codecs.getincrementaldecoder(encoding)().decode(raw, is_whole)
    except UnicodeError:
        raise CourseError(
            f"{path}, line {line}: this is not {name.upper()}. It is damaged or cut off there, or "
            f"its encoding is not clear. {ENCODING_REMEDY} Windows saves cp950 in Taiwan, gbk in "
            "China, cp932 in Japan, cp949 in Korea and cp1252 in the West."
        ) from None
    notice(f"{path} is read as {encoding}.")
    return encoding
