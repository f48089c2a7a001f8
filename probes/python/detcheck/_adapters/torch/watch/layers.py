"""Measures what each module takes and gives in a playback, as a whole and sample by sample."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from detcheck._adapters.torch.internals import unobserved
from detcheck._adapters.torch.modules import Modules
from detcheck._adapters.torch.places import Places
from detcheck._adapters.torch.tensors import is_freed
from detcheck._adapters.torch.watch.nested import tensors_in
from detcheck._adapters.torch.watch.playback import Viewer
from detcheck._protocol.records import Activation, Phase

_MOST = 1 << 16


class LayerViewer(Viewer):
    """The inputs of an outermost module have no module's name."""

    def __init__(self, modules: Modules, places: Places, rows: int) -> None:
        self.activations: list[Activation] = []
        self._modules = modules
        self._places = places
        self._rows = rows
        self._passes = 0
        self._depth = 0

    def on_module(self, module: Module, run: Callable[[], Any], inputs: Any) -> Any:
        source = self._places.here().source
        for tensor in () if self._depth else tensors_in(inputs):
            self._measure("", source, True, Phase.FORWARD, tensor)
        self._depth += 1
        try:
            result = run()
        finally:
            self._depth -= 1
        name = self._modules.path_of(module)
        for tensor in tensors_in(result):
            self._measure(name, source, not self._depth, Phase.FORWARD, tensor)
            if tensor.grad_fn is not None:
                tensor.register_hook(partial(self._measure, name, source, not self._depth, Phase.BACKWARD))
        return result

    def after_backward(self) -> None:
        self._passes += 1

    def _measure(self, module: str, source: str, is_outermost: bool, phase: Phase, tensor: Any) -> None:
        if (
            type(tensor) is not Tensor
            or tensor.layout is not torch.strided
            or tensor.is_nested
            or is_freed(tensor)
        ):
            return
        if not tensor.is_floating_point() or not tensor.numel() or len(self.activations) >= _MOST:
            return
        rows = self._rows if tensor.dim() and len(tensor) == self._rows else 1
        with unobserved():
            # A -Inf is most often a mask.
            values = tensor.detach().reshape(rows, -1).float().nan_to_num(math.nan, math.inf, 0)
            squares = torch.linalg.vector_norm(values, dim=1, dtype=torch.float64).square().tolist()
        bad = [at for at, square in enumerate(squares) if not math.isfinite(square)]
        total, row = sum(squares), bad[0] if bad else squares.index(max(squares))
        share = squares[row] / total if total and not bad else 0
        size = math.sqrt(total / tensor.numel())
        self.activations.append(
            Activation(module, source, phase, is_outermost, self._passes, size, rows, row, share, len(bad))
        )
