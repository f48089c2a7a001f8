"""Notes what reaches a program from outside its ops, and where: seeds, listings and workers' draws."""

from __future__ import annotations

import operator
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from detcheck._protocol.records import Line, OutsideInput, Pin, RunSettings
from detcheck._recorder.digest import hash_bytes
from detcheck._recorder.files import is_users_data
from detcheck._recorder.hooks import Function, Hooks
from detcheck._recorder.place import Frame, shortened, user_frames
from detcheck._recorder.source_text import Supply, suppliers_behind

# What these list, the program never sees.
_LIST_FOR_THEMSELVES = ("importlib", "pkg_resources", "pkgutil", "shutil", "tempfile", "_pytest")


class Inputs:
    def __init__(self, settings: RunSettings, working_folder: str) -> None:
        self._pins = settings.pins
        self._working_folder = working_folder
        self._seeds_given: Counter[Pin] = Counter()
        self.noted: dict[Sequence[Line], OutsideInput] = {}
        self.on_new: Callable[[], object] = lambda: None

    def install(self, hooks: Hooks) -> None:
        hooks.wrap(os, "listdir", self._list)
        hooks.wrap(os, "scandir", self._scan)
        if sys.version_info < (3, 11):
            hooks.when_imported("pathlib", lambda own: _refresh_accessor(own, hooks))
        elif sys.version_info[:2] == (3, 13):
            hooks.when_imported("glob", lambda own: _refresh_globber(own, hooks))

    def source_of(self, frame: Sequence[Any]) -> str:
        return f"{shortened(frame[0], self._working_folder)}:{frame[1]}"

    def note(self, one: OutsideInput) -> None:
        """The values that come in at the same lines are added up."""
        known = self.noted.get(one.lines)
        self.noted[one.lines] = one._replace(value=(one.value + (known.value if known else 0)) % (1 << 64))
        if known is None:
            self.on_new()

    def take_seed(self, seed: Any) -> Any:
        """For a seed that the program gives a generator. Returns the one to use."""
        frames = user_frames(sys._getframe())
        try:
            number = seed if isinstance(seed, (str, bytes, float)) else operator.index(seed)
        except TypeError:  # It may be another generator, which has been noted itself.
            return seed
        if not frames:
            return seed
        one = self.describe_seed(frames)
        if one.pin in self._pins:
            self._seeds_given[one.pin] += 1
            seed = number = self._seeds_given[one.pin]
        self.note(one._replace(value=hash_bytes(ascii(number).encode())))
        return seed

    def describe_seed(self, frames: Sequence[Frame]) -> OutsideInput:
        suppliers = suppliers_behind(tuple(frames))
        lines = [
            Line("seed", self.source_of(one), f"a number is taken from {one.supply.value}")
            for one in suppliers
        ]
        lines.append(
            Line("seed", self.source_of(frames[0]), "a generator is given a seed that differs between runs")
        )
        roots = [self.source_of(one) for one in suppliers if one.supply is not Supply.GENERATOR]
        if suppliers and not roots:  # That generator's seed is the one to mend.
            return OutsideInput(tuple(lines))
        root = roots[0] if roots else lines[-1].source
        return OutsideInput(
            tuple(lines), pin=Pin("given seed", root, f"use a fixed number for the seed at {root}")
        )

    def order(self, folder: Any, entries: list[Any], name_of: Function = lambda name: name) -> list[Any]:
        """For a listing whose order the file system chooses. Returns it in the order to use."""
        if (
            len(entries) < 2
            or isinstance(folder, int)
            or not is_users_data(os.path.abspath(os.fsdecode(folder)) + "/")
        ):
            return entries
        frames = user_frames(sys._getframe())
        if not frames or _is_librarys_own_listing(frames[0][0]):
            return entries
        source = self.source_of(frames[0])
        pin = Pin("sorted listing", source, f"sort the listing at {source}")
        reordering = Pin("reversed listing", source)
        if pin in self._pins:
            entries = sorted(entries, key=name_of)
        elif reordering in self._pins:
            entries = entries[::-1]
        ranks = sorted(range(len(entries)), key=lambda at: name_of(entries[at]))
        lines = (Line("listing", source, "a directory is listed in the file system's order"),)
        self.note(OutsideInput(lines, hash_bytes(ascii(ranks).encode()), pin, reordering))
        return entries

    def _list(self, original: Function, path: Any = None) -> list[Any]:
        return self.order("." if path is None else path, original(path))

    def _scan(self, original: Function, path: Any = None) -> _Scan:
        with original(path) as scan:
            return _Scan(self.order("." if path is None else path, list(scan), lambda entry: entry.name))


def _refresh_accessor(pathlib: Any, hooks: Hooks) -> None:
    """It keeps the functions that `os` had when it was imported."""
    for name in ("listdir", "scandir"):
        hooks.replace(pathlib._NormalAccessor, name, getattr(os, name))


def _refresh_globber(glob: Any, hooks: Hooks) -> None:
    """Likewise, for `Path.glob`."""
    hooks.replace(glob._StringGlobber, "scandir", staticmethod(os.scandir))


class _Scan:
    """What `os.scandir` returns, with its entries already read."""

    def __init__(self, entries: list[os.DirEntry[Any]]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> Iterator[os.DirEntry[Any]]:
        return self

    def __next__(self) -> os.DirEntry[Any]:
        return next(self._entries)

    def __enter__(self) -> _Scan:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())


def _is_librarys_own_listing(users_file: str) -> bool:
    frame: Any = sys._getframe()
    while frame.f_code.co_filename != users_file:
        if str(frame.f_globals.get("__name__")).startswith(_LIST_FOR_THEMSELVES):
            return True
        frame = frame.f_back
    return False
