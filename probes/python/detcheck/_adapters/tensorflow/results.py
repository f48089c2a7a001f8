"""The values that leave TensorFlow: those that the program prints, turns into numbers, or saves."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import numpy as np

from detcheck._adapters.tensorflow.activity import activity
from detcheck._adapters.tensorflow.boundary import Boundary
from detcheck._adapters.tensorflow.internals import (
    FILES_OF_WAYS_OUT,
    FOLDER,
    FORMAT_STRING,
    TENSOR_TO_NUMPY,
    EagerTensor,
    Tensor,
    make_tensor,
    tf,
)
from detcheck._adapters.tensorflow.memory import Memory, block_of
from detcheck._adapters.tensorflow.sites import Sites
from detcheck._adapters.tensorflow.state import TensorFlowState
from detcheck._adapters.tensorflow.variables import variables_in
from detcheck._recorder.hooks import Function, Hooks
from detcheck._recorder.probes import Probes
from detcheck._recorder.recorder import Recorder
from detcheck._recorder.results import Results
from detcheck._recorder.saves import SavedTensor, Saves, is_computed_array, leaves_in, watch_common_writers
from detcheck._recorder.threads import is_foreign_thread


class WaysOut:
    def __init__(
        self,
        recorder: Recorder,
        sites: Sites,
        memory: Memory,
        state: TensorFlowState,
        boundary: Boundary,
        results: Results,
    ) -> None:
        self._state = state
        self._boundary = boundary
        self._probes = Probes(recorder, memory)
        self._saves = Saves(recorder, self._probes)
        self._recorder = recorder
        self._sites = sites
        self._memory = memory
        self.results = results

    def install(self, hooks: Hooks) -> None:
        hooks.wrap_at(TENSOR_TO_NUMPY, self._leave)
        # NumPy reads a tensor's memory directly, and `tf.print` formats it in a kernel.
        for name in ("save", "savez", "savez_compressed", "savetxt"):
            hooks.wrap(np, name, self._write_out)
        hooks.wrap_at(FORMAT_STRING, self._write_out)
        watch_common_writers(hooks, self.save)

    def note(self, tensor: Tensor) -> None:
        with self._recorder.lock:
            if self.results.are_wanted:
                self.results.add(self._sites.place_here().source, self._memory.read(tensor))
                if block := block_of(tensor):
                    block.released = []  # Its probe comes late.
            elif self._recorder.is_on and tensor.dtype.is_floating and not self._probes.is_finite(tensor):
                self.results.log(self._sites.place_here().source, self._memory.read(tensor))

    def save(self, file: Any, saved: Any) -> None:
        """`saved` holds tensors, arrays or variables."""
        if not self._recorder.is_programs_call() or not tf.executing_eagerly() or is_foreign_thread():
            return
        self._boundary.end_step_if_updated_by_hand()
        with self._recorder.lock:
            if not self.results.are_wanted and self._state.everything():
                self._saves.probe(file, self._describe(saved))

    def _describe(self, saved: Any) -> Iterator[SavedTensor]:
        for key, leaf in leaves_in(saved):
            if isinstance(leaf, EagerTensor) or is_computed_array(leaf):
                tensor = leaf if isinstance(leaf, EagerTensor) else make_tensor(leaf.copy())
                yield SavedTensor(key, tensor, len(leaf.shape))
                continue
            for variable in variables_in(leaf):
                if variable.name and (value := variable.read()) is not None:
                    self._memory.stand_for(variable, value)
                    yield SavedTensor(
                        variable.name, value, len(value.shape), True, self._state.is_probed(variable, value)
                    )

    def _write_out(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        for given in (*args, *kwargs.values()):
            for one in given if isinstance(given, (list, tuple)) else [given]:
                if (
                    isinstance(one, EagerTensor)
                    and self._recorder.is_programs_call()
                    and not is_foreign_thread()
                ):
                    self.note(one)
        return original(*args, **kwargs)

    def _leave(self, original: Function, tensor: Tensor) -> Any:
        frame: FrameType | None = sys._getframe(2)
        while frame is not None and frame.f_code.co_filename in FILES_OF_WAYS_OUT:
            frame = frame.f_back
        is_own = frame is not None and frame.f_code.co_filename.startswith(FOLDER)
        if (
            not is_own
            and self._recorder.is_programs_call()
            and activity.update is None
            and not is_foreign_thread()
        ):
            self.note(tensor)
        return original(tensor)
