"""Stands where every eager op and every call of a traced function passes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from detcheck._adapters.tensorflow.activity import activity
from detcheck._adapters.tensorflow.boundary import Boundary
from detcheck._adapters.tensorflow.call import Call
from detcheck._adapters.tensorflow.functions import Function, Functions
from detcheck._adapters.tensorflow.internals import (
    CONVERT_TO_TENSOR,
    COPY_TENSOR,
    EagerTensor,
    FallBack,
    OpFailure,
    Tensor,
    context,
    is_remote,
    public_error,
    pywrap,
    tf,
)
from detcheck._adapters.tensorflow.interpreter import Interpreter, OnMark
from detcheck._adapters.tensorflow.marks import Mark, Update
from detcheck._adapters.tensorflow.memory import Memory, share
from detcheck._adapters.tensorflow.observer import Observer
from detcheck._adapters.tensorflow.operators import Operator, operator_of
from detcheck._adapters.tensorflow.sites import Sites
from detcheck._adapters.tensorflow.taps import Taps
from detcheck._protocol.records import Level, Phase
from detcheck._recorder.hooks import Function as Original
from detcheck._recorder.hooks import Hooks
from detcheck._recorder.recorder import Recorder
from detcheck._recorder.threads import ProgramThread, is_foreign_thread


class Dispatch:
    def __init__(
        self, recorder: Recorder, sites: Sites, memory: Memory, functions: Functions, boundary: Boundary
    ) -> None:
        self._recorder = recorder
        self._sites = sites
        self._memory = memory
        self._functions = functions
        self._boundary = boundary
        self._observer = Observer(recorder, memory)
        self._interpreter = Interpreter(recorder, sites, memory, self._observer)
        self._taps: dict[ProgramThread | None, Taps] = {}

    def install(self, hooks: Hooks) -> None:
        hooks.wrap(pywrap, "TFE_Py_Execute", self._execute)
        hooks.wrap(pywrap, "TFE_Py_ExecuteCancelable", self._execute)
        hooks.wrap(context.Context, "remove_function", self._remove_function)
        if self._recorder.settings.probes is Level.OPS:
            hooks.wrap(pywrap, "TFE_Py_FastPathExecute", self._execute_fast)
            hooks.wrap_at(CONVERT_TO_TENSOR, self._convert)
            hooks.wrap_at(COPY_TENSOR, _copy)

    def _sees_ops(self) -> bool:
        """An input pipeline's threads run ahead of the steps by chance."""
        return not is_foreign_thread() and self._recorder.sees_ops()

    def _execute_fast(self, original: Original, *args: Any) -> Any:
        """The fast path reads variables and converts numbers out of sight. Each op has a slow one too."""
        if self._sees_ops():
            raise FallBack
        return original(*args)

    def _convert(self, original: Original, *args: Any, **kwargs: Any) -> Tensor:
        tensor = original(*args, **kwargs)
        if self._sees_ops():
            with self._recorder.lock:
                self._memory.read(tensor)
        return tensor

    def _execute(
        self, original: Original, handle: Any, device: str, op: Any, inputs: Any, attributes: Any, *rest: Any
    ) -> Any:
        def run(name: Any = op) -> list[Tensor]:
            try:
                return original(handle, device, name, inputs, attributes, *rest) or []
            except Exception as error:
                shown = public_error(error) if isinstance(error, OpFailure) else error
                # That is how an iterator ends.
                if not isinstance(shown, tf.errors.OutOfRangeError) and not is_foreign_thread():
                    self._recorder.caught.note(shown)
                raise

        sees_ops = self._sees_ops()
        is_watched = sees_ops or (self._functions.marks and self._recorder.is_on)
        if not is_watched or not all(isinstance(tensor, EagerTensor) for tensor in inputs):
            return run()
        name = op.decode() if isinstance(op, bytes) else op
        operator = operator_of(name)
        call = Call(operator or Operator(name, None), inputs, tuple(attributes or ()), rest[-1], device or "")
        if operator is None and context.context().has_function(name):
            return self._call_function(self._functions.named(name), call, run, sees_ops)
        if not sees_ops:
            return run()
        return self._observer.observe(call, self._sites.location_here(name), run)

    def _call_function(self, function: Function, call: Call, run: Original, sees_ops: bool) -> list[Tensor]:
        boundary = self._boundary
        if function.updates:
            activity.guess = Phase.FORWARD  # Its tracing is over.
        boundary.before_call(function.marks)
        thread = self._recorder.threads.current
        made: list[Update] = []

        def on_mark(mark: Mark, tensors: Sequence[Tensor]) -> None:
            if isinstance(mark, Update):
                made.append(mark)
            with self._recorder.threads.acting_for(thread):
                boundary.on_mark(mark, tensors)

        if sees_ops and not function.is_compiled and not function.needs_executor:
            outputs = self._interpreter.run(function, call.inputs, call.device, on_mark)
        else:
            outputs = self._call_whole(function, call, run, sees_ops, on_mark)
        if function.updates and not made:
            boundary.after_withheld(function.marks)
        return outputs

    def _call_whole(
        self, function: Function, call: Call, run: Original, sees_ops: bool, on_mark: OnMark
    ) -> list[Tensor]:
        late: list[tuple[Mark, Sequence[Tensor]]] = []
        if function.is_compiled:
            late = [(update, []) for update in function.updates]
        elif function.marks:
            # A tap that waited for a parameter server could hold the very thread that has to answer.
            waits = sees_ops or is_remote(call.device)
            caller = None if is_foreign_thread() else self._recorder.threads.current
            with self._recorder.lock:
                taps = self._taps.setdefault(caller, Taps(len(self._taps), on_mark))
                taps.on_mark = (lambda mark, tensors: late.append((mark, tensors))) if waits else on_mark
                run = partial(run, taps.copy_of(function))
        if sees_ops:
            location = self._sites.location_here("function")
            outputs = self._interpreter.run_whole(call, location, run, compiled=function.is_compiled)
        else:
            try:
                outputs = run()
            finally:
                # TensorFlow turns a tap's SystemExit into an error that the program may catch.
                if self._recorder.is_exiting:
                    self._recorder.stop()
        for mark, tensors in late:
            on_mark(mark, tensors)
        return outputs

    def _remove_function(self, original: Original, owner: Any, name: Any) -> None:
        original(owner, name)
        text = name.decode() if isinstance(name, bytes) else name
        self._functions.forget(text)
        for taps in list(self._taps.values()):
            taps.forget(text)


def _copy(original: Original, tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    copy = original(tensor, *args, **kwargs)
    share(tensor, copy)
    return copy
