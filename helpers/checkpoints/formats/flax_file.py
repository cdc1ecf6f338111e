"""`.msgpack`: nested maps. Each array is an "extension" that holds [shape, type, raw numbers].

Flax's own reader needs a few times a file's size in memory. Ours walks through the maps and notes
where the numbers lie, so that one tensor can be read at a time.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import msgpack
import numpy as np
from flax import serialization, traverse_util

from helpers.checkpoints.formats.header import Header
from helpers.errors import CourseError

# By a value's first byte. An extension has 1, 2 or 4 bytes for its length, or has 16 bytes.
MAPS = {*range(0x80, 0x90), 0xDE, 0xDF}
EXTENSIONS = {0xC7: 1, 0xC8: 2, 0xC9: 4, 0xD8: 0}
CHUNKED = "__msgpack_chunked_array__"  # Flax cuts an array of over 1 GiB into a map of pieces


class Place(NamedTuple):
    header: Header
    spans: list[tuple[int, int]]  # the start and the length of each piece, in bytes


def describe(path: Path) -> dict[str, Header]:
    return {name: place.header for name, place in _find_arrays(path).items()}


def read(path: Path, names: Iterable[str]) -> Iterator[np.ndarray]:
    places = _find_arrays(path)
    for header, spans in (places[name] for name in names):
        pieces = [np.fromfile(path, np.uint8, length, offset=start) for start, length in spans]
        raw = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
        yield raw.view(header.dtype).reshape(header.shape)


def write(path: Path, tensors: dict[str, np.ndarray], is_shard: bool) -> None:
    tree = traverse_util.unflatten_dict(tensors, sep="/")
    path.write_bytes(serialization.msgpack_serialize(tree, in_place=True))


def _find_arrays(path: Path) -> dict[str, Place]:
    with path.open("rb") as file:
        places = traverse_util.flatten_dict(_walk(file), sep="/")
        if file.tell() != path.stat().st_size:
            raise ValueError("its length is not what its contents say")
    for name, place in places.items():
        if not isinstance(place, Place):
            raise CourseError(f"{name} is not a tensor. Save only the model's params.")
    return places


def _walk(file: BinaryIO) -> Any:
    """The next value, with a Place for each array."""
    if not (byte := file.read(1)):
        raise ValueError("it ends early")
    first = byte[0]
    if first in EXTENSIONS:
        length = int.from_bytes(file.read(EXTENSIONS[first])) or 16
        end = file.seek(1, 1) + length  # past the byte that says which extension it is
        _next(file, "read_array_header")
        header = Header(tuple(_next(file)), np.dtype(_next(file)))
        if end - header.nbytes - file.tell() not in (2, 3, 5):  # the raw bytes' own length field
            raise ValueError("an array's length does not match its shape")
        return Place(header, [(file.seek(end) - header.nbytes, header.nbytes)])
    file.seek(-1, 1)
    if first not in MAPS:
        return _next(file)
    entries: dict[str, Any] = {}
    for _ in range(_next(file, "read_map_header")):
        if (key := str(_next(file))) in entries:
            raise ValueError(f"{key} is in it twice")
        entries[key] = _walk(file)
    if CHUNKED not in entries:
        return entries
    shape, chunks = (
        [entries[part][str(i)] for i in range(len(entries[part]))] for part in ("shape", "chunks")
    )
    return Place(Header(tuple(shape), chunks[0].header.dtype), [c.spans[0] for c in chunks])


def _next(file: BinaryIO, method: str = "unpack") -> Any:
    """Let msgpack read one small thing, and leave the file just after it."""
    start, unpacker = file.tell(), msgpack.Unpacker(file, read_size=256, max_buffer_size=2**20)
    value = getattr(unpacker, method)()
    file.seek(start + unpacker.tell())
    return value
