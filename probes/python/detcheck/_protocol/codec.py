"""The bytes of any type in `records` and `requests`.

Numbers are little-endian and take 8 bytes; an enum or a bool takes one. A text or a collection starts with
its size, and a union or an optional with one byte that says what follows. A record is its fields in order.
"""

from __future__ import annotations

import io
import itertools
import struct
from collections.abc import Callable
from enum import IntEnum
from functools import cache
from typing import Any, Union, get_args, get_origin

from detcheck._protocol.records import Unsigned, Use

SIZE = struct.Struct("<Q")
_NUMBERS = {int: "q", Unsigned: "Q", float: "d", bool: "?"}


def _letter_of(kind: Any) -> str:
    is_enum = get_origin(kind) is None and issubclass(kind, IntEnum)
    return "B" if is_enum else _NUMBERS.get(kind, "")


@cache
def packer(kind: Any) -> Callable[[Any], bytes]:
    if letter := _letter_of(kind):
        return struct.Struct("<" + letter).pack
    if kind is Use:
        return bytes
    if kind is bytes:
        return lambda content: SIZE.pack(len(content)) + content
    if kind is str:
        return lambda text: packer(bytes)(text.encode(errors="surrogateescape"))
    origin, held = get_origin(kind), get_args(kind)
    if origin is Union and type(None) in held:
        return lambda value: b"\0" if value is None else b"\1" + packer(held[0])(value)
    if origin is Union:
        choices = {one: (bytes((at,)), packer(one)) for at, one in enumerate(held)}
        return lambda value: (choice := choices[type(value)])[0] + choice[1](value)
    if origin is dict:
        return lambda texts: (
            SIZE.pack(len(texts)) + b"".join(map(packer(str), itertools.chain(*texts.items())))
        )
    if origin is not None and held[0] is float:
        return lambda items: struct.pack(f"<Q{len(items)}d", len(items), *items)
    if origin is not None:
        pack_item = packer(held[0])
        return lambda items: SIZE.pack(len(items)) + b"".join(map(pack_item, items))
    # The numbers that a record starts with are packed in one go.
    fields = list(kind.__annotations__.values())
    letters = "".join(itertools.takewhile(bool, map(_letter_of, fields)))
    pack_numbers, count = struct.Struct("<" + letters).pack, len(letters)
    others = [(at, packer(field)) for at, field in enumerate(fields) if at >= count]
    return lambda record: b"".join(
        [pack_numbers(*record[:count]), *[pack(record[at]) for at, pack in others]]
    )


def unpack(kind: Any, source: io.BufferedIOBase) -> Any:
    """Of a request, or of the settings."""
    if letter := _letter_of(kind):
        (number,) = struct.unpack("<" + letter, source.read(struct.calcsize(letter)))
        return kind(number) if letter == "B" else number
    if kind in (bytes, str):
        content = source.read(unpack(int, source))
        return content if kind is bytes else content.decode(errors="surrogateescape")
    origin, held = get_origin(kind), get_args(kind)
    if origin is Union and type(None) in held:
        return unpack(held[0], source) if unpack(bool, source) else None
    if origin is Union:
        return unpack(held[source.read(1)[0]], source)
    if origin is dict:
        return {unpack(str, source): unpack(str, source) for _ in range(unpack(int, source))}
    if origin is not None:
        items = [unpack(held[0], source) for _ in range(unpack(int, source))]
        return frozenset(items) if origin is frozenset else items
    return kind(*(unpack(field, source) for field in kind.__annotations__.values()))
