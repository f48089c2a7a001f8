"""Finds CUDA's libraries in this process, and calls them."""

from __future__ import annotations

import ctypes
import re
from typing import Any


class CudaError(RuntimeError):
    pass


def loaded(name: str) -> str | None:
    """The path of the framework's own copy, whatever its version."""
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        found = re.search(rf"/.*/lib{name}(-[0-9a-f]+)?\.so[.\d]*$", maps.read(), re.MULTILINE)
    return found[0] if found else None


def call(library: ctypes.CDLL, function: str, *args: Any) -> None:
    if status := getattr(library, function)(*args):
        raise CudaError(f"{function} failed with status {status}")
