"""The dispatch mode through which every op of every thread passes."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor
from torch._ops import HigherOrderOperator
from torch.utils._python_dispatch import TorchDispatchMode

from detcheck._adapters.torch.by_hand import UpdatesByHand
from detcheck._adapters.torch.call import Call
from detcheck._adapters.torch.collectives import observe_collective
from detcheck._adapters.torch.internals import C, skip_compilation
from detcheck._adapters.torch.memory import Memory
from detcheck._adapters.torch.observer import Observer
from detcheck._adapters.torch.operators import Category, Operator, operator_of
from detcheck._adapters.torch.pins import deterministic
from detcheck._adapters.torch.regions import OpaqueRegions
from detcheck._adapters.torch.sites import Sites
from detcheck._adapters.torch.tensors import parts_of
from detcheck._protocol.records import Level, Origin
from detcheck._recorder.hooks import Function, Hooks
from detcheck._recorder.recorder import Recorder

_PLAIN_DISPATCH = Tensor.__torch_dispatch__
# The ops by which values from outside reach the dispatcher, and what the user called.
_WAYS_IN = {"lift_fresh": "tensor", "set_": "load"}


class ProbeMode(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(
        self,
        recorder: Recorder,
        sites: Sites,
        memory: Memory,
        observer: Observer,
        regions: OpaqueRegions,
        by_hand: UpdatesByHand,
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._by_hand = by_hand
        self._recorder = recorder
        self._sites = sites
        self._memory = memory
        self._observer = observer
        self._regions = regions
        self._has_pins = any(pin.kind == "op" for pin in recorder.settings.pins)
        self._installed = threading.local()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skip_compilation does that, at no cost for each op.

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # Or torch.compile would fall back to eager ops, which give other bits.

    def install(self, hooks: Hooks) -> None:
        """In this thread, once it is needed, and in every thread that starts from now on."""
        if self._has_pins or self._recorder.settings.probes is Level.OPS:
            hooks.wrap(threading.Thread, "_bootstrap_inner", self._run_thread)
            hooks.callback(self.leave_thread)
            self.enter_thread_if_due()

    def enter_thread_if_due(self) -> None:
        if self._has_pins or self._recorder.sees_ops():
            self._enter_thread()

    def leave_thread(self) -> None:
        if vars(self._installed).pop("here", False):
            _set_modes([mode for mode in _take_modes() if mode is not self])

    def _enter_thread(self) -> None:
        if not getattr(self._installed, "here", False):
            self._installed.here = True
            # Under the program's own modes, which expect to find themselves on top when they end.
            _set_modes([self, *_take_modes()])

    def _run_thread(self, original: Function, thread: threading.Thread) -> None:
        self._enter_thread()
        try:
            original(thread)
        finally:
            self.leave_thread()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if isinstance(func, HigherOrderOperator):
            return func(*args, **kwargs) if _is_tracing() else self._run_higher_order(func, args, kwargs)
        for kind in types:
            # A subclass turns the op into ops on plain tensors, which come back here.
            if kind.__torch_dispatch__ is not _PLAIN_DISPATCH:
                return func(*args, **kwargs) if _is_tracing() else NotImplemented
        operator = operator_of(func)
        if operator.sort is Category.IGNORED or not self._recorder.is_on or _is_tracing():
            return func(*args, **kwargs)
        if self._by_hand.awaits_update:
            self._by_hand.before_op()
        try:
            return self._run(operator, args, kwargs)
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
        C._push_on_torch_dispatch_stack(self)
        try:
            yield
        finally:
            C._pop_torch_dispatch_stack(None)

    def _run(self, operator: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
        func, sort = operator.function, operator.sort
        if sort is Category.COMPOSITE:
            return self._decompose(operator, args, kwargs)
        if sort is Category.VIEW:
            return self._view(operator, args, kwargs)
        if not self._recorder.sees_ops():
            if self._has_pins and self._sites.of_op(operator, args).pin in self._recorder.settings.pins:
                with deterministic:
                    return func(*args, **kwargs)
            return func(*args, **kwargs)
        call = Call(operator, args, kwargs)
        if sort is Category.COLLECTIVE:
            site = self._sites.of_op(operator, args, Origin.RECEIVED)
            return observe_collective(call, site, self._recorder, self._memory)
        return self._observer.observe(call, self._sites.of_op(operator, args))

    def _decompose(self, operator: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
        """Autograd would have, but inference mode skips it."""
        with self._seeing_inside():
            return operator.function._op_dk(operator.composite_key, *args, **kwargs)

    def _view(self, operator: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
        self._sites.note_view(operator, args)
        result = operator.function(*args, **kwargs)
        if self._recorder.sees_ops() and args and isinstance(args[0], Tensor):
            with self._recorder.lock:
                if operator.base.startswith("resize"):
                    self._memory.resized(args[0])
                    return result
                for part in parts_of(args[0]):
                    self._memory.meet(part, _WAYS_IN.get(operator.base, "tensor"))
        return result


skip_compilation(ProbeMode.__torch_dispatch__)


def _is_tracing() -> bool:
    return C._get_dispatch_mode(C._TorchDispatchModeKey.FAKE) is not None


def _take_modes() -> list[Any]:
    return [C._pop_torch_dispatch_stack(None) for _ in range(C._len_torch_dispatch_stack())][::-1]


def _set_modes(modes: list[Any]) -> None:
    for mode in modes:
        C._push_on_torch_dispatch_stack(mode)
