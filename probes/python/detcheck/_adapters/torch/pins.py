"""Deterministic algorithms for some ops only."""

import threading
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from detcheck._adapters.torch.compiled.origins import PIN_MARK
from detcheck._adapters.torch.internals import C


class _Deterministic:
    """PyTorch's switch is global, so it stays on until the last thread that wants it is done."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._was_off = False

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if not torch.are_deterministic_algorithms_enabled():
                self._was_off = True
                C._set_deterministic_algorithms(True, warn_only=True)

    def __exit__(self, *_error: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0 and self._was_off:
                self._was_off = False
                C._set_deterministic_algorithms(False)


deterministic = _Deterministic()


def marking_as_pinned() -> AbstractContextManager[object]:
    """While torch.compile traces. Inductor is then told of the marked nodes, and of their gradients."""
    return torch.fx.traceback.annotate({PIN_MARK: True})


class PinnedBlock(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_compiling():
            with marking_as_pinned():
                return func(*args, **(kwargs or {}))
        first = C._autograd._get_sequence_nr()
        with deterministic:
            result = func(*args, **(kwargs or {}))
        made = range(first, C._autograd._get_sequence_nr())
        if made:
            # An assignment returns nothing, and one through a view changes the history of its base.
            tensors = [leaf for leaf in tree_leaves((result, args)) if isinstance(leaf, torch.Tensor)]
            _pin_backward(
                [tensor.grad_fn for tensor in tensors], range(first, C._autograd._get_sequence_nr())
            )
        return result


def _pin_backward(nodes: list[Any], made: range) -> None:
    pinned = set()
    while nodes:
        node = nodes.pop()
        if node is not None and node._sequence_nr() in made and node not in pinned:
            pinned.add(node)
            node.register_prehook(lambda _gradients: deterministic.__enter__())
            node.register_hook(lambda _results, _gradients: deterministic.__exit__())
            nodes.extend(earlier for earlier, _ in node.next_functions)
