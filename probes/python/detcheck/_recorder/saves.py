"""What a program that takes steps saves, which is among its results."""

from __future__ import annotations

import os
import pickle
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from detcheck._protocol.records import Found, Part, Phase
from detcheck._recorder.adapter import Tensor
from detcheck._recorder.files import is_users_data
from detcheck._recorder.hooks import Function, Hooks
from detcheck._recorder.place import is_users_class, user_frames
from detcheck._recorder.probes import Probes
from detcheck._recorder.recorder import Recorder
from detcheck._recorder.source_text import may_hold_times

_BOOKKEEPING = re.compile(
    r"(?<![a-z])(rngs?|random_?states?|seeds?|times?|timings?|timestamps?|elapsed|durations?|sec(ond)?s|dates?|clock"
    r"|wall(time|clock)?|eta|speed|throughput|latenc(y|ies)|pid|memory_used)(?![a-z])"
)
_DEEPEST = 8


class SavedTensor(NamedTuple):
    key: str
    tensor: Tensor
    rank: int
    is_trained: bool = False  # A parameter, or state that steps have been seen to write.
    is_known: bool = False  # Another probe has its values.


class Saves:
    """Call it with the recorder's lock held."""

    def __init__(self, recorder: Recorder, probes: Probes) -> None:
        self._recorder = recorder
        self._probes = probes

    def probe(self, file: Any, tensors: Iterable[SavedTensor]) -> None:
        recorder = self._recorder
        path = file if isinstance(file, (str, bytes, os.PathLike)) else getattr(file, "name", "")
        is_named = isinstance(path, (str, bytes, os.PathLike))
        stem = os.path.splitext(os.path.basename(os.fsdecode(path)))[0] if is_named else ""
        recorder.generator_states.keep(recorder.step, is_checkpoint=True)
        frames = tuple(user_frames(sys._getframe()))
        for key, tensor, rank, is_trained, is_known in tensors:
            is_result = is_trained or rank > 1 or not _BOOKKEEPING.search((key or stem).lower())
            # Of a tuple's items, the text does not tell which holds the times.
            may_be_log = rank <= 1 or (rank == 2 and not key.rpartition(".")[2].isdigit())
            if is_result and not is_trained and may_be_log and may_hold_times(frames, key):
                is_result = False
                recorder.unseen("whether the lists of numbers that are saved beside times repeat")
            # A checkpoint that is due by the clock comes at other steps in each run, and holds nothing new.
            is_compared = is_result and not is_known
            if is_compared or not self._probes.is_finite(tensor):
                self._probes.probe(
                    key or stem, tensor, Part.RESULT, Phase.UPDATE, found=Found.SAVED, is_compared=is_compared
                )


def watch_common_writers(hooks: Hooks, on_save: Callable[[Any, Any], None]) -> None:
    """`on_save` gets the file and the object, before NumPy or pickle writes it."""

    def save_arrays(original: Function, /, file: Any, *args: Any, **kwargs: Any) -> Any:
        on_save(file, args[0] if len(args) == 1 else {**dict(enumerate(args)), **kwargs})
        return original(file, *args, **kwargs)

    def dump(original: Function, /, obj: Any, file: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(path := getattr(file, "name", None), str) and is_users_data(os.path.abspath(path)):
            on_save(file, obj)
        return original(obj, file, *args, **kwargs)

    hooks.wrap(pickle, "dump", dump)
    hooks.when_imported("numpy", partial(_wrap_numpy, hooks, save_arrays))


def _wrap_numpy(hooks: Hooks, around: Function, numpy: Any) -> None:
    for name in ("save", "savez", "savez_compressed"):
        hooks.wrap(numpy, name, around)


def leaves_in(held: Any, key: str = "", holders: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Of nested containers, modules and records, with their keys."""
    items: Iterable[tuple[Any, Any]]
    if isinstance(held, Mapping):
        items = held.items()
    elif isinstance(held, (list, tuple)):
        items = enumerate(held)
    elif hasattr(type(held), "named_parameters") and hasattr(type(held), "named_buffers"):
        items = (*held.named_parameters(), *held.named_buffers())
    elif _is_record(type(held)):
        items = getattr(held, "__dict__", {}).items()
    else:
        yield key, held
        return
    for name, value in items if len(holders) < _DEEPEST and id(held) not in holders else ():
        if not isinstance(value, (int, float, str)):
            yield from leaves_in(value, f"{key}.{name}" if key else str(name), (*holders, id(held)))


def _is_record(kind: type) -> bool:
    """Whether its attributes are what is saved of it."""
    if hasattr(kind, "__dataclass_fields__") or kind.__name__.endswith("Namespace"):
        return True
    return kind is not object and all(map(_is_users_plain_class, kind.__mro__[:-1]))


def _is_users_plain_class(kind: type) -> bool:
    return is_users_class(kind) and not vars(kind).keys() & {"__getstate__", "__reduce__", "__reduce_ex__"}


def is_computed_array(value: Any) -> bool:
    """A NumPy array of a type that models compute in. One made of Python's numbers may hold anything."""
    return (
        type(value).__name__ == "ndarray"
        and value.dtype.name in ("float32", "float16")
        and value.dtype.isnative
    )
