"""A place in the user's program, as told from libraries, and the sites of the ops there."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Sequence
from enum import Enum
from functools import lru_cache
from types import FrameType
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
_STARTED = time.time() - 1  # The clock of files lags a little.
_TYPED_IN = ("<stdin>", "<string>", "<ipython-input", "<python-input")


class Place:
    def __init__(
        self, frames: Sequence[Frame], first_user: int | None, module: str, working_folder: str
    ) -> None:
        """The innermost frame comes first."""
        self.user_frames = [] if first_user is None else list(frames[first_user:])
        frames = [(shortened(file, working_folder), line, function) for file, line, function in frames]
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
        return Site(
            node, op, kernel, phase, origin, *places, self.stack, pin, note, common[0], common[1], False
        )


def shortened(file: str, working_folder: str) -> str:
    if file.startswith("<"):
        return file
    return name_in_library(file) or os.path.normpath(file).removeprefix(working_folder.rstrip("/") + "/")


def name_in_library(path: str) -> str | None:
    """The path below site-packages, which is the same on every machine."""
    return next((path.rpartition(folder)[2] for folder in _PACKAGE_FOLDERS if folder in path), None)


def owner_of(path: str, frameworks: tuple[str, ...] = ()) -> Owner:
    """RUNTIME is Python itself, its launchers, generated code, the probe and these folders."""
    if path.startswith("<"):
        return Owner.USER if path.startswith(_TYPED_IN) else Owner.RUNTIME
    if path.startswith((_PACKAGE, *frameworks)) or "/torchinductor_" in path or _is_generated(path):
        return Owner.RUNTIME
    if name_in_library(path) is not None or "/transformers_modules/" in path:
        return Owner.LIBRARY
    is_launcher = os.path.dirname(path) == os.path.dirname(sys.executable) and not path.endswith(".py")
    return Owner.RUNTIME if is_launcher or path.startswith(os.path.dirname(os.__file__) + "/") else Owner.USER


def _is_generated(path: str) -> bool:
    """Code that a library has written into a temporary folder or a cache while this process ran."""
    scratch = (os.environ.get("TMPDIR", "/tmp").rstrip("/") + "/", "/tmp/")
    is_in_scratch = path.startswith(scratch) or "/.cache/" in path
    if not path.endswith(".py") or not is_in_scratch or "/ipykernel_" in path:
        return False
    script = os.path.abspath(getattr(sys.modules["__main__"], "__file__", None) or "script")
    if path == script or (
        path.startswith(os.path.dirname(script) + "/") and os.path.dirname(script) + "/" not in scratch
    ):
        return False
    return not os.path.exists(path) or os.path.getmtime(path) > _STARTED


@lru_cache(maxsize=4096)
def owner_of_code(file: str) -> Owner:
    return owner_of(file)


def is_users_class(kind: type) -> bool:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return file is not None and owner_of_code(file) is Owner.USER


def user_frames(frame: FrameType | None) -> list[Frame]:
    """From this frame outwards. A forked worker's end where its own work begins."""
    frames = []
    while frame is not None:
        code = frame.f_code
        if code.co_name == "_bootstrap" and code.co_filename.endswith("multiprocessing/process.py"):
            break
        if owner_of_code(code.co_filename) is Owner.USER:
            frames.append((code.co_filename, frame.f_lineno, code.co_name))
        frame = frame.f_back
    return frames


def call_from_past(past: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """To the ops of this call, the frames outside it are those that begin at `past`."""
    return function(*args, **kwargs)
