"""Deterministic algorithms for some ops only."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch
from torch.backends import cuda, cudnn
from torch.overrides import TorchFunctionMode

from detcheck._adapters.torch.compiled.origins import PIN_MARK
from detcheck._adapters.torch.internals import (
    annotator,
    next_node_number,
    number_of_node,
    set_cudnn_benchmark,
    set_deterministic,
    skip_compilation,
    tree_leaves,
)
from detcheck._recorder.hooks import Function

_ANNOTATE = annotator()


class _SharedSettings:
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


deterministic = _SharedSettings(_choose_deterministic_kernels)
_strictly = _SharedSettings(_stop_only_warning)


def is_fused_attention(name: str) -> bool:
    """By the name of an op or of an autograd node."""
    name = name.lower().replace("_", "")
    return (
        name.startswith(("scaleddotproduct", "flashattention", "efficientattention")) and "cudnn" not in name
    )


@contextmanager
def pinning(name: str) -> Iterator[None]:
    """For one op. Fused attention keeps its atomics while the switch only warns; others could raise."""
    with deterministic, _strictly if is_fused_attention(name) else ExitStack():
        yield


def marking_as_pinned() -> AbstractContextManager[object]:
    """While torch.compile traces. Inductor is then told of the marked nodes, and of their gradients."""
    return _ANNOTATE({PIN_MARK: True}) if _ANNOTATE else PinnedBlock()


class PinnedBlock(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _ANNOTATE and torch.compiler.is_compiling():
            with marking_as_pinned():
                return func(*args, **(kwargs or {}))
        return call_pinned(func, args, kwargs or {})


def call_pinned(function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    """With its gradient. It is never compiled."""
    first = next_node_number()
    with deterministic:
        result = function(*args, **kwargs)
    if made := range(first, next_node_number()):
        # An assignment returns nothing, and one through a view changes the history of its base.
        tensors = [leaf for leaf in tree_leaves((result, args)) if isinstance(leaf, torch.Tensor)]
        nodes = [tensor.grad_fn for tensor in tensors]
        _pin_backward(nodes, range(made.start, next_node_number()))
    return result


skip_compilation(call_pinned)


def _pin_backward(nodes: list[Any], made: range) -> None:
    pinned = set()
    while nodes:
        node = nodes.pop()
        if node is not None and number_of_node(node) in made and node not in pinned:
            pinned.add(node)
            _pin_node(node, node.name())
            nodes.extend(earlier for earlier, _ in node.next_functions)


def _pin_node(node: Any, name: str) -> None:
    running = ExitStack()
    node.register_prehook(lambda _gradients: running.enter_context(pinning(name)))
    node.register_hook(lambda _results, _gradients: running.close())
