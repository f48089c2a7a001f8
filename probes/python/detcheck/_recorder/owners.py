"""Tells the user's files from libraries."""

from __future__ import annotations

import os
import sys
from enum import Enum

Owner = Enum("Owner", "USER LIBRARY RUNTIME")

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + "/"
_PACKAGE_FOLDERS = ("/site-packages/", "/dist-packages/")
_TYPED_IN = ("<stdin>", "<string>", "<ipython-input", "<python-input")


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
