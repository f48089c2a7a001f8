"""The values that leave TensorFlow, which are the results of a program that takes no step."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

import numpy as np

from detcheck._adapters.tensorflow.activity import activity
from detcheck._adapters.tensorflow.internals import FOLDER, EagerTensor, Tensor, module, ops
from detcheck._adapters.tensorflow.memory import Memory, block_of
from detcheck._adapters.tensorflow.sites import Sites
from detcheck._recorder.hooks import Function, Hooks
from detcheck._recorder.recorder import Recorder
from detcheck._recorder.results import Results
from detcheck._recorder.threads import is_foreign_thread

# The methods of tensors and variables that turn them into arrays, numbers or text.
_WAYS_OUT = (ops.__file__, module("ops.resource_variable_ops").__file__, module("distribute.values").__file__)


class WaysOut:
    def __init__(self, recorder: Recorder, sites: Sites, memory: Memory, results: Results) -> None:
        self._recorder = recorder
        self._sites = sites
        self._memory = memory
        self.results = results

    def install(self, hooks: Hooks) -> None:
        hooks.callback(self.results.stop)
        own = self.results.hooks
        own.wrap(ops._EagerTensorBase, "_numpy", self._leave)
        # NumPy reads a tensor's memory directly, and `tf.print` formats it in a kernel.
        for name in ("save", "savez", "savez_compressed", "savetxt"):
            own.wrap(np, name, self._write_out)
        own.wrap(module("ops.gen_string_ops"), "string_format", self._write_out)

    def note(self, tensor: Tensor) -> None:
        with self._recorder.lock:
            if self.results.are_wanted:
                self.results.add(self._sites.place_here().source, self._memory.read(tensor))
                if block := block_of(tensor):
                    block.released = []  # Its probe comes late.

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
