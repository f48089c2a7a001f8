"""CUDA graphs. Nothing runs while one is captured, so nothing is probed; each replay counts as one op."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook

from detcheck._adapters.torch.boundary import Boundary
from detcheck._adapters.torch.call import Call
from detcheck._adapters.torch.internals import (
    current_backward_pass,
    identity_of_storage,
    unobserved,
    weak_reference_to,
)
from detcheck._adapters.torch.regions import OpaqueRegions
from detcheck._adapters.torch.sites import Region
from detcheck._adapters.torch.tensors import Layout, layout_of, storage_of
from detcheck._recorder.hooks import Function, Hooks
from detcheck._recorder.recorder import Recorder

_REPLAY = Region("CUDA graph", "cuda graph")

# By storage and layout. Keeping the tensors would keep the graph from reusing their memory.
_Views = dict[tuple[int, Layout], Callable[[], Any]]


@dataclass
class Capture:
    reads: _Views = field(default_factory=dict)  # Of what it did not write first.
    writes: _Views = field(default_factory=dict)
    written: set[int] = field(default_factory=set)
    losses: list[Tensor] = field(default_factory=list)
    optimizers: list[Optimizer] = field(default_factory=list)

    def note(self, call: Call, run: Callable[[Call], Any]) -> Any:
        for tensor in call.reads:
            if storage_of(tensor) not in self.written:
                _add(self.reads, tensor)
        result = run(call)
        for tensor in call.written(result):
            self.written.add(_add(self.writes, tensor))
        return result


class CudaGraphs:
    def __init__(self, recorder: Recorder, regions: OpaqueRegions, boundary: Boundary) -> None:
        self._recorder = recorder
        self._regions = regions
        self._boundary = boundary
        self._while_capturing = Hooks()
        self.capture: Capture | None = None

    def install(self, hooks: Hooks) -> None:
        hooks.wrap(torch.cuda.CUDAGraph, "capture_begin", self._begin)
        hooks.wrap(torch.cuda.CUDAGraph, "capture_end", self._end)
        hooks.wrap(torch.cuda.CUDAGraph, "replay", self._replay)

    def _begin(self, original: Function, /, graph: Any, *args: Any, **kwargs: Any) -> None:
        # No other thread of the probe's may be at work on the GPU from here on.
        with self._recorder.lock:
            original(graph, *args, **kwargs)
            if not self._recorder.is_on:
                return
            self._recorder.is_on = False
        capture = self.capture = graph.detcheck_capture = Capture()
        self._while_capturing.wrap(torch.autograd, "backward", partial(self._note_losses, capture))
        hook = register_optimizer_step_post_hook(lambda optimizer, *_: capture.optimizers.append(optimizer))
        self._while_capturing.callback(hook.remove)

    def _end(self, original: Function, /, graph: Any) -> None:
        try:
            original(graph)
        finally:
            self._while_capturing.close()
            self._recorder.is_on, self.capture = self._recorder.is_on or self.capture is not None, None

    def _note_losses(
        self, capture: Capture, original: Function, /, tensors: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if current_backward_pass() == -1:
            with unobserved():
                capture.losses += self._boundary.losses_among(tensors)
        return original(tensors, *args, **kwargs)

    def _replay(self, original: Function, /, graph: Any) -> None:
        if not self._recorder.is_programs_call():
            original(graph)
            return
        capture: Capture = getattr(graph, "detcheck_capture", None) or Capture()
        with self._boundary.replaying_graph(capture.losses, capture.optimizers):
            if self._recorder.sees_ops():
                self._recorder.unseen("the ops inside a CUDA graph, which counts as one op")
            with unobserved():
                reads, writes = _alive(capture.reads), _alive(capture.writes)
            self._regions.run(_REPLAY, lambda: original(graph), reads, writes)


def _add(views: _Views, tensor: Tensor) -> int:
    storage = tensor.untyped_storage()
    identity: int = identity_of_storage(storage)
    views[identity, layout_of(tensor, storage)] = weak_reference_to(storage)
    return identity


def _alive(views: _Views) -> list[Tensor]:
    storages = ((layout, reference()) for (_, layout), reference in views.items())
    return [
        layout.view_of(storage)
        for layout, storage in storages
        if storage is not None and layout.fits(storage)
    ]
