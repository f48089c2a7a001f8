"""Makes Inductor keep pinned ops out of its kernels, and run them on PyTorch's deterministic ones.

It works without the probe too, since `detcheck.torch.pin()` stays in the user's program.
"""

from __future__ import annotations

from contextlib import nullcontext
from functools import cache
from typing import Any

from detcheck._adapters.torch.compiled.origins import is_marked_as_pinned, nodes_of, origin_of
from detcheck._adapters.torch.internals import (
    CACHE_KEY,
    LOWER_NODE,
    MAKE_COMPILED,
    RUN_COMPILED,
    TransparentMode,
    skip_compilation,
)
from detcheck._adapters.torch.kernels.mode import mending
from detcheck._adapters.torch.pins import is_fused_attention, pinning
from detcheck._adapters.torch.switches import deterministic
from detcheck._recorder.hooks import Function, Hooks

KIND = "compiled op"
subjects: set[str] = set()  # Those that a check has pinned.


@cache
def install() -> None:
    """For good."""
    hooks = Hooks()
    hooks.wrap_at(CACHE_KEY, _add_to_key)
    hooks.wrap_at(LOWER_NODE, _lower)
    hooks.wrap_at(MAKE_COMPILED, _make)
    hooks.wrap_at(RUN_COMPILED, _run)


def _is_pinned(node: Any) -> bool:
    return is_marked_as_pinned(node) or (bool(subjects) and origin_of(node).pin_subject in subjects)


def _add_to_key(original: Function, /, details: Any, module: Any, *args: Any, **kwargs: Any) -> None:
    original(details, module, *args, **kwargs)
    marked = [node.name for node in nodes_of(module) if is_marked_as_pinned(node)] if module else []
    if marked or subjects:
        details.detcheck_pins = (marked, sorted(subjects))


def _lower(original: Function, /, lowering: Any, node: Any) -> Any:
    if not _is_pinned(node):
        return original(lowering, node)
    with deterministic:
        return original(lowering, node)


def _make(
    original: Function, /, compiled: Any, call: Any, lowering: Any, module: Any, *args: Any, **kwargs: Any
) -> None:
    original(compiled, call, lowering, module, *args, **kwargs)
    if pinned := list(filter(_is_pinned, nodes_of(module))):
        # Inductor's cache keeps it.
        compiled.detcheck_pins_attention = any(is_fused_attention(_name_of(node.target)) for node in pinned)


def _name_of(operator: Any) -> str:
    return str(getattr(operator, "__name__", ""))


class _PinningEachOp(TransparentMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with pinning(_name_of(func)):
            return func(*args, **(kwargs or {}))


skip_compilation(_PinningEachOp.__torch_dispatch__)


def _run(original: Function, /, compiled: Any, inputs: Any) -> Any:
    """The switch is on for all of the region's library calls."""
    if not hasattr(compiled, "detcheck_pins_attention"):
        return original(compiled, inputs)
    with deterministic, mending(), _PinningEachOp() if compiled.detcheck_pins_attention else nullcontext():
        return original(compiled, inputs)
