"""A place in the user's program."""

from __future__ import annotations

import linecache
import os
import re
from typing import Any

from detcheck._recorder.owners import name_in_library
from detcheck._recorder.recorder import Site


class Place:
    def __init__(self, frames: list[tuple[str, int, str]], first_user: int | None, module: str) -> None:
        self.is_users = first_user is not None
        self.file, self.line, self.function = frames[first_user or 0] if frames else ("", 0, "")
        self.source = f"{self.file}:{self.line}" if frames else ""
        self.stack = [f"{file}:{line} in {function}" for file, line, function in frames]
        self.module = module
        self.sites: dict[Any, Site] = {}


def shortened(file: str, working_folder: str) -> str:
    if file.startswith("<"):
        return file
    return name_in_library(file) or os.path.normpath(file).removeprefix(working_folder.rstrip("/") + "/")


def spells_inf(file: str, line: int) -> bool:
    return re.search(r"\binf\b", linecache.getline(file, line).partition("#")[0], re.IGNORECASE) is not None
