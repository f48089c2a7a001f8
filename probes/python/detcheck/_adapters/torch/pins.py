"""Deterministic algorithms for some ops only."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from detcheck._adapters.torch.compiled.origins import PIN_MARK
from detcheck._adapters.torch.internals import (
    annotator,
    next_node_number,
    number_of_node,
    skip_compilation,
    tree_leaves,
)
from detcheck._adapters.torch.kernels.mode import mending
from detcheck._adapters.torch.switches import deterministic, strictly
from detcheck._recorder.hooks import Function

_ANNOTATE = annotator()


def is_fused_attention(name: str) -> bool:
    """By the name of an op or of an autograd node."""
    name = name.lower().replace("_", "")
    return (
        name.startswith(("scaleddotproduct", "flashattention", "efficientattention")) and "cudnn" not in name
    )


@contextmanager
def pinning(name: str) -> Iterator[None]:
    """For one op. Fused attention keeps its atomics while the switch only warns; others could raise."""
    with deterministic, mending(), strictly if is_fused_attention(name) else ExitStack():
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
    with deterministic, mending():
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
