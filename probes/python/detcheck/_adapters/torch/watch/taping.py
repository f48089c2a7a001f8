"""Puts the calls round the model on the tape, and stays out of the way inside it."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable
from functools import cache, update_wrapper
from types import FunctionType
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.nn import Module
from torch.overrides import TorchFunctionMode

from detcheck._adapters.torch.internals import (
    LOADER_NEXT,
    MODULES_OF_OPERATORS,
    are_transforms_active,
    enter_function_mode,
    leave_function_mode,
    skip_compilation,
    skip_own_frame,
)
from detcheck._adapters.torch.modules import Modules
from detcheck._adapters.torch.watch.module_state import ModuleState, Trees
from detcheck._adapters.torch.watch.nested import tensors_in
from detcheck._adapters.torch.watch.tape import ACTIVATION, DATA, GRADIENT, Entry, Result, Tape
from detcheck._adapters.torch.watch.weights import Accumulators
from detcheck._recorder.hooks import Function, Hooks
from detcheck._recorder.python_state import DrawsInModels
from detcheck._recorder.sentry import Sentry
from detcheck._recorder.threads import is_foreign_thread

# How a function is treated.
_PASSED, _ORDINARY, _IN_PLACE, _ACCUMULATES, _SHOWS, _COLLECTIVE = range(6)
_GETS_GRADIENT, _SETS_GRADIENT, _HOOKS_GRADIENT = range(6, 9)
_WITHOUT_TENSORS = {
    *("backward", "grad", "size", "dim", "numel", "stride", "__len__", "__bool__", "__hash__", "data_ptr"),
    *("is_floating_point", "is_complex", "is_contiguous", "element_size", "numpy", "__array__", "tolist"),
    *("_set_grad_enabled", "_record_function_enter_new", "_record_function_exit", "untyped_storage"),
    *("__deepcopy__", "__reduce_ex__", "retain_grad", "__int__", "__index__"),
}
_TENSOR_PROPERTIES = ("data", "T", "mT", "H", "mH", "real", "imag")
_DRAWS = re.compile(
    "rand|dropout|normal_?$|uniform|bernoulli|multinomial|poisson|gumbel|rrelu|exponential|geometric|cauchy|"
    "gamma|dirichlet|binomial|attention|fractional|lowrank|lobpcg|lstm|gru|rnn|orthogonal|sparse_$"
)
_SUMS = ("add", "sub", "lerp", "addcmul", "addcdiv")
_SHOWING = ("item", "__float__", "__format__", "__repr__")
_IN_PLACE_OPERATORS = {"__setitem__"} | {
    f"__i{name}__" for name in ("add", "sub", "mul", "div", "truediv", "floordiv", "pow", "and", "or", "xor")
}


class Player(Protocol):
    def call_module(self, original: Function, module: Module, args: Any, kwargs: Any) -> Any: ...


class Taping(TorchFunctionMode):
    """It is among the modes only while it is open: in its own thread, outside modules, passes and updates."""

    def __init__(self, sentry: Sentry, modules: Modules, on_shown_nan: Callable[[Result], None]) -> None:
        super().__init__()
        self.tape = Tape()
        self.accumulators = Accumulators()
        self.running: Entry | None = None  # The opaque call that has not returned yet.
        self.player: Player | None = None
        self.thread = threading.get_ident()
        self._sentry = sentry
        self._trees = Trees(modules)
        self._generators = DrawsInModels()
        self._on_shown_nan = on_shown_nan
        self._is_open = False

    def install(self, hooks: Hooks) -> None:
        original = Module.__call__

        def call_module(module: Module, /, *args: Any, **kwargs: Any) -> Any:
            if is_dynamo_compiling():
                return original(module, *args, **kwargs)
            if self._is_open:
                return self.call_opaque(original, (module, *args), kwargs, module)
            if self.player is not None and self.playback_here():
                return self.player.call_module(original, module, args, kwargs)
            return original(module, *args, **kwargs)

        apply = vars(torch.autograd.Function)["apply"].__func__

        def apply_function(kind: type, /, *args: Any, **kwargs: Any) -> Any:
            if is_dynamo_compiling() or not self._is_open:
                return apply(kind, *args, **kwargs)
            return self.call_opaque(apply, (kind, *args), kwargs)

        for own in (call_module, apply_function, self.call_opaque, self.call_closed, self.__torch_function__):
            skip_own_frame(own)
        for helper in (self._begin, self._end, self.close, self.open):
            skip_compilation(helper)
        hooks.replace(Module, "__call__", update_wrapper(call_module, original, updated=()))
        hooks.replace(torch.autograd.Function, "apply", classmethod(update_wrapper(apply_function, apply)))
        hooks.wrap(torch, "compile", self._compile)
        hooks.wrap(torch.jit.ScriptFunction, "__call__", self._call_script)
        hooks.wrap_at(LOADER_NEXT, lambda next_, *args: self.call_closed(next_, args, {}))
        hooks.callback(self.close)
        self.open()

    def playback_here(self) -> Player | None:
        """On a GPU, autograd has threads of its own."""
        is_here = self.player is not None and (threading.get_ident() == self.thread or is_foreign_thread())
        return self.player if is_here else None

    def move_here(self) -> None:
        """To the thread that trains, if another has imported PyTorch."""
        if threading.get_ident() != self.thread:
            self.thread, self._is_open = threading.get_ident(), False
            self.open()

    def open(self) -> None:
        if not self._is_open and self._sentry.is_on and threading.get_ident() == self.thread:
            self._is_open = True
            enter_function_mode(self)

    def close(self) -> Callable[[], None]:
        """Returns what puts it back as it was."""
        if not self._is_open or threading.get_ident() != self.thread:
            return _do_nothing
        self._is_open = False
        # PyTorch takes a mode out while the mode has a call.
        return self.open if leave_function_mode(self) else self._reopen_in_call

    def call_closed(self, function: Function, args: Any, kwargs: Any) -> Any:
        reopen = self.close()
        try:
            return function(*args, **kwargs)
        finally:
            reopen()

    def call_opaque(self, function: Function, args: Any, kwargs: Any, module: Module | None = None) -> Any:
        """As one entry."""
        reopen = self.close()
        if reopen is _do_nothing:
            return function(*args, **kwargs)
        try:
            # A playback calls the module as the program did, so that it is seen there too.
            again = _call_module if module is not None else function
            self.running = entry = self._begin(again, args, kwargs, is_opaque=True, module=module)
            result = function(*args, **kwargs)
            self._end(entry, result)
            return result
        finally:
            self.running = None
            reopen()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if is_dynamo_compiling() or not self._is_open or threading.get_ident() != self.thread:
            return func(*args, **kwargs)
        treatment = _treatment_of(func)
        if treatment == _PASSED or (treatment == _GETS_GRADIENT and not self.tape.passes):
            return func(*args, **kwargs)
        self._is_open = False
        try:
            return self._call(func, treatment, args, kwargs)
        finally:
            self._reopen_in_call()

    def _call(self, function: Function, treatment: int, args: Any, kwargs: Any) -> Any:
        tape = self.tape
        if treatment == _SHOWS:
            shown = function(*args, **kwargs)
            if "nan" in shown if isinstance(shown, str) else shown != shown:
                source = tape.source_of(args[0])
                if isinstance(source, Result) and source.entry and source.entry.kind == ACTIVATION:
                    self._on_shown_nan(source)
            return shown
        changed = changed_by(function, args, kwargs)
        if (treatment == _SETS_GRADIENT and not tape.passes) or (
            treatment == _HOOKS_GRADIENT and args[0].is_leaf
        ):
            return function(*args, **kwargs)
        if treatment == _ACCUMULATES and not tape.first_call and not any(one.grad_fn for one in changed[:1]):
            self.accumulators.note(changed)
        if treatment == _COLLECTIVE or (changed and not self._is_followed(changed)):
            self._note_change_off_tape(tensors_in(args) if treatment == _COLLECTIVE else changed)
            return function(*args, **kwargs)
        entry = self._begin(function, args, kwargs)
        result = function(*args, **kwargs)
        if entry and treatment in (_GETS_GRADIENT, _SETS_GRADIENT):
            entry.kind |= GRADIENT
        if entry and treatment in (_SETS_GRADIENT, _HOOKS_GRADIENT):
            tape.add_root(entry)
        self._end(entry, result, changed)
        return result

    def _is_followed(self, changed: list[Tensor]) -> bool:
        source = self.tape.source_of(changed[0])
        return isinstance(source, Result) or bool(source and source.made_as) or changed[0].grad_fn is not None

    def _note_change_off_tape(self, changed: list[Tensor]) -> None:
        tape = self.tape
        for tensor in changed if tape.first_call else ():
            source = tape.source_of(tensor)
            if isinstance(source, Result) and source.entry and source.entry.kind & GRADIENT:
                tape.doubt = "the program exchanges its gradients with other ranks itself"
            elif tensor.requires_grad and tensor.is_leaf:
                tape.doubt = "the program changes parameters in the middle of the step"

    def _begin(
        self, function: Function, args: Any, kwargs: Any, *, is_opaque: bool = False, module: Any = None
    ) -> Entry | None:
        try:
            if are_transforms_active() or is_capturing():
                self.tape.doubt = "it runs under torch.func, or in a CUDA graph"
                return None
            state = ModuleState(self._trees.of(module)) if module is not None else None
            kind, may_draw = (ACTIVATION, True) if is_opaque else (DATA, _may_draw(function))
            entry = self.tape.begin(function, args, kwargs, kind, may_draw=may_draw)
            entry.state, entry.is_opaque = state, is_opaque
            entry.generators = self._generators.before_call() if is_opaque else None
        except Exception as error:
            self._sentry.fail(error)
            return None
        return entry

    def _end(self, entry: Entry | None, result: Any, changed: Any = ()) -> None:
        try:
            if entry and self._sentry.is_on:
                self.tape.end(entry, result, changed)
                if entry.generators:
                    self._generators.after_call(entry.generators)
        except Exception as error:
            self._sentry.fail(error)

    def _reopen_in_call(self) -> None:
        self._is_open = self._sentry.is_on

    def _call_script(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        return self.call_opaque(original, args, kwargs)

    def _compile(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        """Dynamo would trace this mode into the graph."""
        compiled = original(*args, **kwargs)
        if not isinstance(compiled, FunctionType) or not (args or kwargs.get("model")):
            return compiled

        def call_compiled(*args: Any, **kwargs: Any) -> Any:
            if is_dynamo_compiling():
                return compiled(*args, **kwargs)
            return self.call_opaque(compiled, args, kwargs)

        skip_own_frame(call_compiled)
        return update_wrapper(call_compiled, compiled)


def is_capturing() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def _call_module(module: Module, /, *args: Any, **kwargs: Any) -> Any:
    return Module.__call__(module, *args, **kwargs)


def _do_nothing() -> None:
    pass


def changed_by(function: Function, args: Any, kwargs: Any) -> list[Tensor]:
    if _treatment_of(function) in (_IN_PLACE, _ACCUMULATES) or kwargs.get("inplace"):
        return tensors_in(args[0] if args else next(iter(kwargs.values())))
    return tensors_in(kwargs["out"]) if "out" in kwargs else []


@cache
def _may_draw(function: Any) -> bool:
    name, module = getattr(function, "__name__", ""), getattr(function, "__module__", None) or "torch"
    is_own = module.partition(".")[0] == "torch" and not module.startswith(MODULES_OF_OPERATORS)
    return not is_own or bool(_DRAWS.search(name))


@cache
def _treatment_of(function: Any) -> int:
    name = getattr(function, "__name__", "").partition(".")[0]
    if name in ("__get__", "__set__", "__delete__"):
        attribute = getattr(function.__self__, "__name__", "")
        if attribute in ("grad", "_grad"):
            return _GETS_GRADIENT if name == "__get__" else _SETS_GRADIENT
        return _ORDINARY if name == "__get__" and attribute in _TENSOR_PROPERTIES else _PASSED
    if (getattr(function, "__module__", None) or "").startswith("torch.distributed"):
        return _COLLECTIVE
    if name in _WITHOUT_TENSORS or name in ("requires_grad_", "share_memory_"):
        return _PASSED
    if name == "register_hook":
        return _HOOKS_GRADIENT
    if name in _SHOWING:
        return _SHOWS
    if name not in _IN_PLACE_OPERATORS and (not name.endswith("_") or name.endswith("__")):
        return _ORDINARY
    return (
        _ACCUMULATES if name.removeprefix("_foreach").removeprefix("__i").strip("_") in _SUMS else _IN_PLACE
    )
