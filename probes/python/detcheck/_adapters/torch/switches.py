"""PyTorch's global settings for deterministic kernels, turned on for a while."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import ExitStack

import torch
from torch.backends import cuda, cudnn

from detcheck._adapters.torch.internals import set_cudnn_benchmark, set_deterministic


class SharedSettings:
    """PyTorch's settings are global, so they stay changed until the last thread that wants that is done."""

    def __init__(self, change: Callable[[ExitStack], None]) -> None:
        self._change = change
        self._lock = threading.Lock()
        self._users = 0
        self._undo = ExitStack()

    @property
    def is_held(self) -> bool:
        return self._users > 0

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._change(self._undo)

    def __exit__(self, *_error: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._undo.close()


def _choose_deterministic_kernels(undo: ExitStack) -> None:
    if not torch.are_deterministic_algorithms_enabled():
        undo.callback(set_deterministic, False)
        set_deterministic(True, warn_only=True)
    if cudnn.benchmark:
        undo.callback(set_cudnn_benchmark, True)
        set_cudnn_benchmark(False)
    # cuDNN's attention has no deterministic form.
    if cuda.cudnn_sdp_enabled():
        undo.callback(cuda.enable_cudnn_sdp, True)
        undo.callback(cuda.enable_math_sdp, cuda.math_sdp_enabled())
        cuda.enable_cudnn_sdp(False)
        cuda.enable_math_sdp(True)


def _stop_only_warning(undo: ExitStack) -> None:
    if torch.is_deterministic_algorithms_warn_only_enabled():
        undo.callback(set_deterministic, True, warn_only=True)
        set_deterministic(True, warn_only=False)


deterministic = SharedSettings(_choose_deterministic_kernels)
strictly = SharedSettings(_stop_only_warning)
