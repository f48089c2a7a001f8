"""Loads a pickle without running its code: each class or function that it names becomes an inert stand-in."""

from __future__ import annotations

import functools
import itertools
import pickle
from collections.abc import Callable, Iterable
from typing import IO, Any

# How pickle itself spells some plain values.
_PLAIN_VALUES: dict[str, Callable[..., object]] = {
    "_codecs.encode": lambda text, _: text.encode("latin1"),
    "builtins.bytes": lambda: b"",
    "builtins.bytearray": lambda data=b"": b"" + data,
    "builtins.set": lambda items=(): {*items},
    "builtins.frozenset": lambda items=(): {*items},
    "torch.Size": lambda sizes: (*sizes,),
}
_RENAMED_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg", "numpy.core": "numpy._core"}
_serials = itertools.count()


class StandIn:
    """Records what a pickle would have done to an object. A subclass stands for one class or function."""

    name: str
    args: tuple[Any, ...]
    state: Any
    items: dict[Any, Any]  # Of a mapping, or of a list by position.
    serial: int  # In the order of the pickle.

    def __new__(cls, /, *args: Any, **keywords: Any) -> Any:
        if cls.name in _PLAIN_VALUES:
            return _PLAIN_VALUES[cls.name](*args)
        if cls.name == "builtins.getattr" and isinstance(args[0], type):  # A nested class, in protocol 2.
            return _stand_in_for(f"{global_name(args[0])}.{args[1]}")
        self = super().__new__(cls)
        self.args = (*args, keywords) if keywords else args
        self.state, self.items, self.serial = None, {}, next(_serials)
        return self

    def __call__(self, *args: Any) -> Any:
        return _stand_in_for("operator.call")(self, *args)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items[key] = value

    def extend(self, values: Iterable[Any]) -> None:
        self.items.update(enumerate(values, len(self.items)))


@functools.cache
def _stand_in_for(name: str) -> type[StandIn]:
    return type("StandIn", (StandIn,), {"name": name})


def global_name(stand_in: Any) -> str:
    """Such as "torch.float32"."""
    return str(stand_in.name)


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[StandIn]:
        for old, new in _RENAMED_MODULES.items():
            if f"{module}.".startswith(f"{old}."):
                module = new + module.removeprefix(old)
        return _stand_in_for(f"{module}.{name}")


def unpickle(file: IO[bytes], load_storage: Callable[[Any], object] | None = None) -> Any:
    """`load_storage` is given each persistent id."""
    # Latin-1 keeps every byte of a Python 2 string.
    unpickler: Any = _InertUnpickler(file, encoding="latin1")
    if load_storage is not None:
        unpickler.persistent_load = load_storage
    return unpickler.load()
