"""Makes Inductor keep pinned ops out of its kernels, and run them on PyTorch's deterministic ones.

It works without the probe too, since `detcheck.torch.pin()` stays in the user's program.
"""

from __future__ import annotations

from functools import cache
from typing import Any

from detcheck._adapters.torch.compiled.origins import is_marked_as_pinned, nodes_of, origin_of
from detcheck._adapters.torch.pins import deterministic
from detcheck._recorder.hooks import Function, Hooks

KIND = "compiled op"
subjects: set[str] = set()  # Those that a check has pinned.


@cache
def install() -> None:
    """For good, once Inductor has been imported."""
    from torch._inductor import codecache, graph, output_code

    hooks = Hooks()
    hooks.wrap(codecache.FxGraphHashDetails, "__init__", _add_to_key)
    hooks.wrap(graph.GraphLowering, "run_node", _lower)
    hooks.wrap(output_code.CompiledFxGraph, "__init__", _make)
    hooks.wrap(output_code.CompiledFxGraph, "__call__", _run)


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
    if any(map(_is_pinned, nodes_of(module))):
        compiled.detcheck_is_pinned = True  # Inductor's cache keeps it.


def _run(original: Function, /, compiled: Any, inputs: Any) -> Any:
    """The switch is on for all of the region's library calls."""
    if not hasattr(compiled, "detcheck_is_pinned"):
        return original(compiled, inputs)
    with deterministic:
        return original(compiled, inputs)
