"""A place in the user's program, as told from libraries, and the sites of the ops there."""

from __future__ import annotations

import linecache
import os
import re
import sys
from collections.abc import Sequence
from enum import Enum
from typing import Any

from detcheck._protocol.records import Origin, Phase, Pin, Site

MOST_USER_FRAMES = 4
MOST_LIBRARY_FRAMES = 3
# An adapter knows these phases. It guesses the others, once for each site, so that one line is not two sites.
STATED_PHASES = (Phase.BACKWARD, Phase.UPDATE)

Frame = tuple[str, int, str]  # The file, the line and the function.
Owner = Enum("Owner", "USER LIBRARY RUNTIME")

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + "/"
_PACKAGE_FOLDERS = ("/site-packages/", "/dist-packages/")
_TYPED_IN = ("<stdin>", "<string>", "<ipython-input", "<python-input")


class Place:
    def __init__(
        self, frames: Sequence[Frame], first_user: int | None, module: str, working_folder: str
    ) -> None:
        """The innermost frame comes first."""
        frames = [(_shortened(file, working_folder), line, function) for file, line, function in frames]
        self.is_users = first_user is not None
        self.file, self.line, self.function = frames[first_user or 0] if frames else ("", 0, "")
        self.source = f"{self.file}:{self.line}" if frames else ""
        self.stack = tuple(f"{file}:{line} in {function}" for file, line, function in frames)
        self.module = module
        self.sites: dict[Any, Site] = {}

    def make_site(
        self,
        node: str,
        op: str,
        kernel: str,
        phase: Phase,
        origin: Origin,
        pin: Pin,
        note: str,
        common: Sequence[str],
    ) -> Site:
        """`node` is for an op in a module. `common` has the common names of `op` and `kernel`."""
        identity = f"{self.file} {self.function} {self.module} {op}"
        node = node if self.module else f"{op}@{self.line}"
        places = (self.source, self.source, identity, self.module)
        return Site(node, op, kernel, phase, origin, *places, self.stack, pin, note, common[0], common[1])


def _shortened(file: str, working_folder: str) -> str:
    if file.startswith("<"):
        return file
    return name_in_library(file) or os.path.normpath(file).removeprefix(working_folder.rstrip("/") + "/")


def spells_inf(file: str, line: int) -> bool:
    return re.search(r"\binf\b", linecache.getline(file, line).partition("#")[0], re.IGNORECASE) is not None


def name_in_library(path: str) -> str | None:
    """The path below site-packages, which is the same on every machine."""
    return next((path.rpartition(folder)[2] for folder in _PACKAGE_FOLDERS if folder in path), None)


def owner_of(path: str, frameworks: tuple[str, ...] = ()) -> Owner:
    """RUNTIME is Python itself, its launchers, generated code, the probe and these folders."""
    if path.startswith("<"):
        return Owner.USER if path.startswith(_TYPED_IN) else Owner.RUNTIME
    if path.startswith((_PACKAGE, *frameworks)) or "/torchinductor_" in path:
        return Owner.RUNTIME
    if name_in_library(path) is not None:
        return Owner.LIBRARY
    is_launcher = os.path.dirname(path) == os.path.dirname(sys.executable) and not path.endswith(".py")
    return Owner.RUNTIME if is_launcher or path.startswith(os.path.dirname(os.__file__) + "/") else Owner.USER
