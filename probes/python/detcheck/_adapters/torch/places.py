"""Where in the user's program the current op is."""

from __future__ import annotations

import os
import sys
from types import FrameType
from typing import Any

import torch

from detcheck._adapters.torch.internals import BACKWARD_CALL, MODULE_CALL
from detcheck._adapters.torch.modules import Modules
from detcheck._recorder.place import (
    MOST_LIBRARY_FRAMES,
    MOST_USER_FRAMES,
    Owner,
    Place,
    call_from_past,
    owner_of,
)

_TORCH = (os.path.dirname(torch.__file__) + "/",)
_CHECKPOINT = _TORCH[0] + "utils/checkpoint.py"
_DISTRIBUTED = (_TORCH[0] + "distributed/", _TORCH[0] + "nn/parallel/distributed.py")
_CALL_FROM_PAST = call_from_past.__code__
USER, LIBRARY, RUNTIME = Owner


class Places:
    def __init__(self, modules: Modules, working_folder: str) -> None:
        self._modules = modules
        self.working_folder = working_folder
        self._owners: dict[str, Owner] = {}
        self._places: dict[tuple[Any, ...], Place] = {}

    def here(self, *, within_backward: bool = False) -> Place:
        """`within_backward` leaves out the frames that called backward()."""
        frame: FrameType | None = sys._getframe(2)
        owners = self._owners
        key: list[Any] = []
        module = None
        users = libraries = 0
        while frame is not None:
            code = frame.f_code
            file = code.co_filename
            owner = owners.get(file) or owners.setdefault(file, owner_of(file, _TORCH))
            if owner is RUNTIME:
                if code is MODULE_CALL and module is None:
                    module = frame.f_locals["self"]
                elif code is BACKWARD_CALL and within_backward:
                    break
                elif code is _CALL_FROM_PAST:
                    frame = frame.f_locals["past"]
                    continue
            elif owner is USER:
                if users < MOST_USER_FRAMES:
                    users += 1
                    key += (file, frame.f_lineno, code.co_name)
            elif not users and libraries < MOST_LIBRARY_FRAMES:
                libraries += 1
                key += (file, frame.f_lineno, code.co_name)
            frame = frame.f_back
        key.append("" if module is None else self._modules.path_of(module))

        place = self._places.get(tuple(key))
        if place is None:
            frames = list(zip(key[:-1:3], key[1::3], key[2::3]))
            place = Place(frames, libraries if users else None, key[-1], self.working_folder)
            self._places[tuple(key)] = place
        return place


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
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(os.path.dirname(__file__)):
        frame = frame.f_back
    return frame is not None and frame.f_code.co_filename.startswith(_DISTRIBUTED)
