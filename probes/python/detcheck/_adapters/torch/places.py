"""Where in the user's program the current op is."""

from __future__ import annotations

import linecache
import os
import re
import sys
from collections.abc import Callable
from functools import cache
from types import FrameType
from typing import Any, NamedTuple

import torch

from detcheck._adapters.torch.internals import BACKWARD_CALL, FOLDER, MODULE_CALL
from detcheck._adapters.torch.modules import Modules
from detcheck._recorder.digest import bind_native
from detcheck._recorder.place import (
    MOST_LIBRARY_FRAMES,
    MOST_USER_FRAMES,
    Frame,
    Owner,
    Place,
    call_from_past,
    owner_of,
)

_CHECKPOINT = FOLDER + "utils/checkpoint.py"
_DISTRIBUTED = (FOLDER + "distributed/", FOLDER + "nn/parallel/distributed.py")
_LITERAL_NAN = re.compile(r"""tensor\(\[?(float\(["']nan["']\)|(\w+\.)?nan)[],)]""", re.IGNORECASE)


class _Stack(NamedTuple):
    frames: tuple[Frame, ...]
    first_user: int | None
    places: dict[str, Place]  # By module.


class _Walker:
    """`native/frames.cpp` reads its attributes, and adds the function."""

    walk: Callable[[bool], tuple[_Stack, Any]]

    module_call, backward_call, call_from_past = MODULE_CALL, BACKWARD_CALL, call_from_past.__code__
    most_frames = (MOST_USER_FRAMES, MOST_LIBRARY_FRAMES)

    def __init__(self, library: str) -> None:
        stacks: dict[tuple[Frame, ...], _Stack] = {}

        def stack_of(counted: list[FrameType], first_user: int | None) -> _Stack:
            frames = tuple((one.f_code.co_filename, one.f_lineno, one.f_code.co_name) for one in counted)
            return stacks.setdefault(frames, _Stack(frames, first_user, {}))

        owner_of_file = cache(lambda file: list(Owner).index(owner_of(file, (FOLDER,))))
        self.stack_of, self.owner_of = stack_of, lambda code: owner_of_file(code.co_filename)
        bind_native(library, "walker", self)


class Places:
    def __init__(self, modules: Modules, working_folder: str, library: str) -> None:
        self._modules = modules
        self.working_folder = working_folder
        self._walk = _Walker(library).walk

    def here(self, *, within_backward: bool = False) -> Place:
        """`within_backward` leaves out the frames that called backward()."""
        (frames, first_user, places), module = self._walk(within_backward)
        path = "" if module is None else self._modules.path_of(module)
        return places.get(path) or places.setdefault(
            path, Place(frames, first_user, path, self.working_folder)
        )


def is_building_module() -> bool:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        if code.co_filename == torch.nn.init.__file__:
            return True
        if code.co_name == "__init__" and isinstance(frame.f_locals.get("self"), torch.nn.Module):
            return True
        frame = frame.f_back
    return False


def is_recomputing() -> bool:
    """For an op that Python code has called during backward."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code is not BACKWARD_CALL:
        if frame.f_code.co_filename == _CHECKPOINT:
            return True
        frame = frame.f_back
    return torch.is_grad_enabled()


def is_in_distributed() -> bool:
    """Whether the op was called by PyTorch's own code for collectives."""
    frame = _caller_of_op()
    return frame is not None and frame.f_code.co_filename.startswith(_DISTRIBUTED)


def spells_nan() -> bool:
    """Whether the op was called by a line that makes a tensor of a literal NaN."""
    frame = _caller_of_op()
    line = linecache.getline(frame.f_code.co_filename, frame.f_lineno) if frame else ""
    return _LITERAL_NAN.search(line) is not None


def _caller_of_op() -> FrameType | None:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(os.path.dirname(__file__)):
        frame = frame.f_back
    return frame
