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
from detcheck._recorder.place import user_frames
from detcheck._recorder.probes import Probes
from detcheck._recorder.recorder import Recorder
from detcheck._recorder.source_text import Supply, suppliers_behind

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
        stem = "" if isinstance(path, int) else os.path.splitext(os.path.basename(os.fsdecode(path)))[0]
        recorder.generator_states.keep(recorder.step, is_checkpoint=True)
        suppliers = suppliers_behind(tuple(user_frames(sys._getframe())))
        has_times = any(one.supply is Supply.CLOCK for one in suppliers)
        for key, tensor, rank, is_trained, is_known in tensors:
            is_result = is_trained or rank > 1 or not _BOOKKEEPING.search((key or stem).lower())
            if is_result and not is_trained and rank <= 1 and has_times:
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


def leaves_in(held: Any, key: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Of nested containers and modules, with their keys."""
    items: Iterable[tuple[Any, Any]]
    if isinstance(held, Mapping):
        items = held.items()
    elif isinstance(held, (list, tuple)):
        items = enumerate(held)
    elif hasattr(type(held), "named_parameters"):
        items = (*held.named_parameters(), *held.named_buffers())
    elif hasattr(type(held), "__dataclass_fields__") or type(held).__name__.endswith("Namespace"):
        items = getattr(held, "__dict__", {}).items()
    else:
        yield key, held
        return
    for name, value in items if depth < _DEEPEST else ():
        if not isinstance(value, (int, float, str)):
            yield from leaves_in(value, f"{key}.{name}" if key else str(name), depth + 1)


def is_computed_array(value: Any) -> bool:
    """A NumPy array of a type that models compute in. One made of Python's numbers may hold anything."""
    return (
        type(value).__name__ == "ndarray"
        and value.dtype.name in ("float32", "float16")
        and value.dtype.isnative
    )
