"""The values that leave TensorFlow, which are the results of a program that takes no step."""

from __future__ import annotations

import os
import sys
from types import FrameType
from typing import Any

import numpy as np

from detcheck._adapters.tensorflow.activity import activity
from detcheck._adapters.tensorflow.internals import FOLDER, EagerTensor, Tensor, module, ops
from detcheck._adapters.tensorflow.memory import Memory, block_of
from detcheck._adapters.tensorflow.sites import Sites
from detcheck._adapters.tensorflow.threads import is_foreign_thread
from detcheck._protocol.wire import is_finite
from detcheck._recorder.hooks import Function, Hooks
from detcheck._recorder.recorder import Recorder
from detcheck._recorder.results import WaitingResults

# The methods of tensors and variables that turn them into arrays, numbers or text.
_WAYS_OUT = (ops.__file__, module("ops.resource_variable_ops").__file__, module("distribute.values").__file__)


class Results:
    def __init__(self, recorder: Recorder, sites: Sites, memory: Memory) -> None:
        self._recorder = recorder
        self._sites = sites
        self._memory = memory
        self._hooks = Hooks()
        self._waiting = WaitingResults(recorder)
        self._nonfinite = WaitingResults(recorder)
        self._set_aside = WaitingResults(recorder)
        self.are_wanted = True

    def install(self, hooks: Hooks) -> None:
        hooks.callback(self.stop)
        self._hooks.wrap(ops._EagerTensorBase, "_numpy", self._leave)
        # NumPy reads a tensor's memory directly, and `tf.print` formats it in a kernel.
        for name in ("save", "savez", "savez_compressed", "savetxt"):
            self._hooks.wrap(np, name, self._write_out)
        self._hooks.wrap(module("ops.gen_string_ops"), "string_format", self._write_out)
        os.register_at_fork(after_in_child=self._forget)

    def stop(self) -> None:
        self.are_wanted = False
        self._hooks.close()
        self._forget()

    def has_nonfinite(self) -> bool:
        return bool(self._nonfinite)

    def set_nonfinite_aside(self) -> None:
        """A program that trains on after an overflow has looked at them to skip it. The first are kept."""
        if not self._set_aside:
            self._set_aside, self._nonfinite = self._nonfinite, self._set_aside
        self._nonfinite.forget()

    def take_nonfinite_back(self) -> None:
        if self._set_aside:
            self._nonfinite.forget()
            self._set_aside, self._nonfinite = self._nonfinite, self._set_aside

    def note(self, tensor: Tensor) -> None:
        recorder = self._recorder
        with recorder.lock:
            # Another framework may be the one that takes the steps.
            if self.are_wanted and recorder.is_on and recorder.step == 0:
                use = self._memory.read(tensor)
                waiting = self._waiting if is_finite(use) else self._nonfinite
                waiting.add(self._sites.place_here().source, use)
                if block := block_of(tensor):
                    block.released = []  # Its probe comes late.

    def send(self) -> None:
        self._waiting.send()
        self._nonfinite.send()

    def _forget(self) -> None:
        self._waiting.forget()
        self._nonfinite.forget()
        self._set_aside.forget()

    def _write_out(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        for given in (*args, *kwargs.values()):
            for one in given if isinstance(given, (list, tuple)) else [given]:
                if isinstance(one, EagerTensor) and not is_foreign_thread():
                    self.note(one)
        return original(*args, **kwargs)

    def _leave(self, original: Function, tensor: Tensor) -> Any:
        frame: FrameType | None = sys._getframe(2)
        while frame is not None and frame.f_code.co_filename in _WAYS_OUT:
            frame = frame.f_back
        is_own = frame is not None and frame.f_code.co_filename.startswith(FOLDER)
        if not is_own and activity.update is None and not is_foreign_thread():
            self.note(tensor)
        return original(tensor)
