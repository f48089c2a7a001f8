"""Holds the C++ records to their definition in Python."""

import enum
import io
import re
import subprocess
import typing
import zlib
from pathlib import Path

import pytest

from detcheck._protocol import records, requests
from detcheck._protocol.codec import packer, unpack

ROOT = Path(__file__).parents[3]
NAMES = {int: "int", records.Unsigned: "unsigned", bool: "bool", float: "float", str: "text", bytes: "text"}
ENUMS = {
    "Phase": ("core/events/site.h", "Phase"),
    "Origin": ("core/events/site.h", "Origin"),
    "Kernels": ("core/events/site.h", "KernelFamily"),
    "Part": ("core/events/event.h", "Part"),
    "Found": ("core/events/event.h", "Found"),
    "Sharing": ("core/events/event.h", "Sharing"),
    "OtherType": ("core/events/event.h", "OtherType"),
    "Evidence": ("core/events/event.h", "Evidence"),
    "OtherSide": ("core/events/event.h", "OtherSide"),
    "Update": ("core/events/event.h", "Update"),
    "Level": ("core/events/target.h", "ProbeLevel"),
    "ReplayMode": ("core/events/target.h", "Mode"),
    "Role": ("core/events/forcing.h", "Role"),
    "Meeting": ("core/events/forcing.h", "Meeting"),
    "Explanation": ("core/events/forcing.h", "Explanation"),
    "Occasion": ("core/events/job.h", "Occasion"),
    "Spoilage": ("core/events/job.h", "Spoilage"),
    "Redo": ("core/events/job.h", "Redo"),
    "DType": ("core/tensor/dtype.h", "DType"),
}


def layout_of(kind):
    """As print_protocol.cpp writes it."""
    origin, held = typing.get_origin(kind), typing.get_args(kind)
    if kind in NAMES:
        return NAMES[kind]
    if kind is records.Use:
        return layout_of(records.TensorUse)
    if origin is typing.Union and type(None) in held:
        return layout_of(held[0]) + "?"
    if origin is typing.Union:
        return "<" + "".join(layout_of(one) + "|" for one in held) + ">"
    if origin:
        return "dict" if origin is dict else layout_of(held[0]) + "[]"
    if issubclass(kind, enum.IntEnum):
        return "enum"
    fields = kind.__annotations__
    return (
        "{"
        + ", ".join(f"r.{name}" for name in fields)
        + ": "
        + "".join(layout_of(one) + " " for one in fields.values())
        + "}"
    )


def test_both_sides_have_the_same_records_and_a_version_that_changes_with_them():
    printed = subprocess.check_output([ROOT / "build/tests/print_protocol"], text=True)
    version, *layouts = printed.splitlines()
    assert layouts == [layout_of(kind) for kind in (records.Start, records.Message, requests.Request)]
    members = [list(getattr(records, name).__members__) for name in ENUMS]
    assert int(version) == records.VERSION == zlib.crc32(repr((layouts, members)).encode())


@pytest.mark.parametrize(
    "name", [name for name, one in vars(records).items() if isinstance(one, enum.EnumMeta) and len(one)]
)
def test_both_sides_number_an_enum_alike(name):
    header, own_name = ENUMS[name]
    text = re.sub("//.*", "", (ROOT / header).read_text())
    members = re.search(rf"enum class {own_name} : uint8_t {{(.*?)}}", text, re.DOTALL)[1]
    assert re.findall(r"\w+", members.upper()) == [
        one.name.replace("_", "") for one in getattr(records, name)
    ]


def test_a_request_comes_back_as_it_was_packed():
    values = records.Values(records.DType.INT32, [1, 2], b"\0\xff" * 4)
    for request in (
        requests.Replay(records.ReplayMode.FLOAT64, [None, values]),
        requests.Reproduce("caf\udce9"),
    ):
        assert unpack(requests.Request, io.BytesIO(packer(requests.Request)(request))) == request
