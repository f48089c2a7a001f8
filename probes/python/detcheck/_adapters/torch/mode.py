"""The dispatch mode through which every op of every thread passes."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor

from detcheck._adapters.torch.by_hand import UpdatesByHand
from detcheck._adapters.torch.call import Call
from detcheck._adapters.torch.collectives import observe_collective
from detcheck._adapters.torch.graphs import CudaGraphs
from detcheck._adapters.torch.internals import (
    HigherOrderOperator,
    OpOverload,
    TransparentMode,
    admit_modes,
    is_tracing,
    pop_all_modes,
    pop_mode,
    push_mode,
    push_modes,
    run_kernel,
    skip_compilation,
    tracing_mode,
)
from detcheck._adapters.torch.kernels.choices import CHOICES
from detcheck._adapters.torch.kernels.mode import KernelMode, is_on_reference
from detcheck._adapters.torch.memory import Memory
from detcheck._adapters.torch.observer import Observer
from detcheck._adapters.torch.operators import Category, Operator, operator_of
from detcheck._adapters.torch.plain_ops import PlainOps
from detcheck._adapters.torch.regions import OpaqueRegions
from detcheck._adapters.torch.remedies import op_pins_of, run_with
from detcheck._adapters.torch.sites import Sites
from detcheck._adapters.torch.tensors import PLAIN_DISPATCH, parts_of
from detcheck._protocol.records import Level, Origin
from detcheck._recorder.hooks import Function, Hooks
from detcheck._recorder.recorder import Recorder

ORDINARY, VIEW, COMPOSITE, COLLECTIVE, IGNORED = Category
# The ops by which values from outside reach the dispatcher, and what the user called.
_WAYS_IN = {"lift_fresh": "tensor", "set_": "load"}


class ProbeMode(TransparentMode):
    def __init__(
        self,
        recorder: Recorder,
        sites: Sites,
        memory: Memory,
        observer: Observer,
        regions: OpaqueRegions,
        by_hand: UpdatesByHand,
        graphs: CudaGraphs,
    ) -> None:
        super().__init__()
        self._by_hand = by_hand
        self._graphs = graphs
        self._recorder = recorder
        self._sites = sites
        self._memory = memory
        self._plain_ops = PlainOps(recorder, memory, sites, observer)
        self._regions = regions
        self._pins = op_pins_of(recorder.settings)
        self._installed = threading.local()

    def install(self, hooks: Hooks) -> None:
        """In this thread, once it is needed, and in every thread that starts from now on."""
        if self._pins or self._recorder.settings.probes is Level.OPS:
            hooks.wrap(threading.Thread, "_bootstrap_inner", self._run_thread)
            hooks.callback(self.leave_thread)
            admit_modes(hooks)
            self.enter_thread_if_due()

    def install_here(self, hooks: Hooks) -> None:
        """In this thread alone. One that starts meanwhile is the job's, and would keep the mode for life."""
        hooks.callback(self.leave_thread)
        self._enter_thread()

    def enter_thread_if_due(self) -> None:
        if self._pins or self._recorder.sees_ops():
            self._enter_thread()

    def leave_thread(self) -> None:
        if vars(self._installed).pop("here", False):
            push_modes([mode for mode in pop_all_modes() if mode is not self])

    def _enter_thread(self) -> None:
        if not getattr(self._installed, "here", False):
            self._installed.here = True
            # Under the program's own modes, which expect to find themselves on top when they end.
            push_modes(sorted([self, *pop_all_modes()], key=lambda mode: not isinstance(mode, KernelMode)))

    def _run_thread(self, original: Function, thread: threading.Thread) -> None:
        self._enter_thread()
        try:
            original(thread)
        finally:
            self.leave_thread()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if type(func) is not OpOverload and isinstance(func, HigherOrderOperator):
            return func(*args, **kwargs) if is_tracing() else self._run_higher_order(func, args, kwargs)
        for kind in types:
            # A subclass turns the op into ops on plain tensors, which come back here.
            if kind.__torch_dispatch__ is not PLAIN_DISPATCH:
                return func(*args, **kwargs) if is_tracing() else NotImplemented
        operator = operator_of(func)
        sort = operator.sort
        if sort is IGNORED or tracing_mode() is not None:
            return func(*args, **kwargs)
        if not self._recorder.is_on:
            capture = self._graphs.capture
            if capture is None or sort is VIEW:
                return func(*args, **kwargs)
            return capture.note(Call(operator, args, kwargs), self._run_unseen)
        if self._by_hand.awaits_update:
            self._by_hand.before_op()
        try:
            if sort is VIEW:
                return self._view(operator, args, kwargs)
            if sort is COMPOSITE and operator.decomposes_for(args):
                return self._decompose(operator, args, kwargs)
            if not self._recorder.sees_ops():
                return self._run_unseen(Call(operator, args, kwargs))
            if sort is COLLECTIVE:
                site = self._sites.of_op(operator, args, origin=Origin.RECEIVED)
                return observe_collective(Call(operator, args, kwargs), site, self._recorder, self._memory)
            return self._plain_ops.observe(operator, args, kwargs, self._sites.of_op(operator, args, kwargs))
        except Exception as error:
            self._recorder.caught.note(error)
            raise

    def _run_higher_order(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if func.name() != "cond":
            return self._regions.run_higher_order(func, args, kwargs)
        condition, if_true, if_false, operands = args
        with self._seeing_inside():
            return (if_true if condition else if_false)(*operands)

    @contextmanager
    def _seeing_inside(self) -> Iterator[None]:
        push_mode(self)
        try:
            yield
        finally:
            pop_mode()

    def _run_unseen(self, call: Call) -> Any:
        pin = self._sites.of_op(call.operator, call.args, call.kwargs).pin if self._pins else None
        return run_with(pin if pin in self._pins else None, call)

    def _decompose(self, operator: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
        """Autograd would have, but inference mode skips it."""
        with self._seeing_inside():
            if operator.function in CHOICES and is_on_reference():
                return CHOICES[operator.function](*args, **kwargs)
            return run_kernel(operator.function, operator.composite_key, args, kwargs)

    def _view(self, operator: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
        self._sites.note_view(operator, args)
        result = operator.bare_function(*args, **kwargs)
        if args and not operator.resizes and self._memory.shortcut.has_met(args[0]):
            return result
        if self._recorder.sees_ops() and args and isinstance(args[0], Tensor):
            with self._recorder.lock:
                if operator.resizes:
                    self._memory.resized(args[0])
                    return result
                for part in parts_of(args[0]):
                    self._memory.meet(part, _WAYS_IN.get(operator.base, "tensor"))
        return result


skip_compilation(ProbeMode.__torch_dispatch__)
