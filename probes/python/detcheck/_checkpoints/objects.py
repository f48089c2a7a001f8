"""Names each tensor and plain value in an unpickled object. Nested keys and attributes are joined by dots."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterator
from typing import Any, Union

from detcheck._checkpoints.entries import Entry, Unreadable, text_entry
from detcheck._checkpoints.numpy_arrays import unpack_array
from detcheck._checkpoints.pickles import StandIn, global_name
from detcheck._checkpoints.torch_file import Storage
from detcheck._checkpoints.torch_tensors import storage_entry, unpack_tensor

# A longer list of numbers, such as the state of Python's generator, is one vector.
_LONGEST_LIST_BY_ITEM = 64
_MOST_VALUES = 2_000_000
_MAPPINGS = ("collections.OrderedDict", "collections.defaultdict", "collections.Counter")
_MODULE_MEMBERS = ("_parameters", "_buffers", "_modules")

Members = Union[list[tuple[Any, Any]], Iterator[tuple[Any, Any]]]


def _text_of(value: Any) -> str | None:
    """For a value that holds no tensor and has no attributes, such as a path or the member of an enum."""
    if value is None or isinstance(value, (str, bytes, int, float)):
        return repr(value)
    if isinstance(value, type):
        return global_name(value)
    if type(value) is tuple:
        name, items = "", value
    elif isinstance(value, StandIn) and value.state is None and not value.items:
        name, items = value.name, value.args
    else:
        return None
    texts = [text for text in map(_text_of, items) if text is not None]
    return f"{name}({', '.join(texts)})" if len(texts) == len(items) else None


def _numbers_entry(name: str, numbers: Any, shape: list[int]) -> Entry | None:
    if all(type(number) is bool for number in numbers):
        dtype, code = "bool", "?"
    elif all(type(number) is float for number in numbers):
        dtype, code = "float64", "d"
    elif all(type(number) is int and abs(number) < 2**63 for number in numbers):
        dtype, code = "int64", "q"
    else:
        return None
    return Entry(name, dtype, shape, [lambda: struct.pack(f"<{len(numbers)}{code}", *numbers)])


def _members_of_mapping(mapping: dict[Any, Any]) -> Iterator[tuple[Any, Any]]:
    for position, (key, value) in enumerate(mapping.items()):
        text = key if isinstance(key, str) else _text_of(key)
        # An optimizer's state has its parameters for keys.
        yield (position, {"key": key, "value": value}) if text is None else (text, value)


def _items_of(mapping: Any) -> dict[Any, Any]:
    if isinstance(mapping, dict):
        return mapping
    # A Counter is given its items as an argument, and so was an OrderedDict in Python 2.
    given = [] if mapping.name == "collections.defaultdict" else mapping.args
    return {**dict(*given), **mapping.items}


def _members_of_object(value: StandIn) -> Iterator[tuple[Any, Any]]:
    yield "__class__", type(value)
    yield "__args__", value.args
    # A dict's subclass may keep each item as an attribute too.
    yield "__items__" if value.state else "", value.items
    if not isinstance(value.state, dict):
        if value.state is not None:
            yield "__state__", value.state
        return
    is_module = all(key in value.state for key in _MODULE_MEMBERS)
    for key, attribute in _members_of_mapping(value.state):
        # This gives a module's tensors the names that they have in its `state_dict`.
        yield "" if is_module and key in _MODULE_MEMBERS else key, attribute


class _Walk:
    def __init__(self) -> None:
        # By id, the objects being walked, and those with attributes that have been: a graph of objects is
        # walked once, and not once for each path through it. Holding an object keeps its id unique.
        self._named: dict[int, tuple[str, object]] = {}
        self._count = itertools.count()

    def entries(self, name: str, value: Any) -> Iterator[Entry]:
        if next(self._count) > _MOST_VALUES:
            raise Unreadable(f"it holds more than {_MOST_VALUES:,} separate values")
        if id(value) in self._named:
            yield text_entry(name, f"the same object as `{self._named[id(value)][0]}`".encode())
            return
        self._named[id(value)] = name, value
        contents = self._contents(name, value)
        if isinstance(contents, Entry):
            yield contents
        else:
            for key, member in contents:
                yield from self.entries(f"{name}.{key}" if name and key != "" else f"{name}{key}", member)
        if isinstance(contents, Entry) or not self._is_walked_once(value):
            del self._named[id(value)]

    @staticmethod
    def _is_walked_once(value: Any) -> bool:
        return isinstance(value, StandIn) and isinstance(value.state, dict) and value.name not in _MAPPINGS

    @staticmethod
    def _contents(name: str, value: Any) -> Entry | Members:
        """A member with an empty key has the name of its owner."""
        if isinstance(value, Entry):
            return value._replace(name=name)
        if isinstance(value, Storage):
            return [("", storage_entry(value))]
        if isinstance(value, (bytes, bytearray)):
            return text_entry(name, bytes(value))
        if isinstance(value, (list, tuple)):
            is_long = len(value) > _LONGEST_LIST_BY_ITEM
            return (_numbers_entry(name, value, [len(value)]) if is_long else None) or enumerate(value)
        if isinstance(value, (set, frozenset)):
            ordered = sorted(value, key=lambda item: (_text_of(item) or "", getattr(item, "serial", 0)))
            text = _text_of(tuple(ordered))
            return enumerate(ordered) if text is None else text_entry(name, text.encode())
        if isinstance(value, dict):
            return _members_of_mapping(value)
        if isinstance(value, StandIn):
            if value.name in _MAPPINGS:
                # A `state_dict` keeps its modules' versions in `_metadata`, which no other format has.
                attributes = {key: item for key, item in (value.state or {}).items() if key != "_metadata"}
                return [("", _items_of(value)), ("__state__", attributes)]
            if (tensor := unpack_tensor(value)) is not None:
                return [("", tensor[0]), ("", tensor[1])]
            if (array := unpack_array(value)) is not None:
                return [("", array)]
        if (text := _text_of(value)) is None:
            return _members_of_object(value)
        return _numbers_entry(name, [value], []) or text_entry(name, text.encode())


def entries_of(name: str, value: Any) -> Iterator[Entry]:
    return _Walk().entries(name, value)
