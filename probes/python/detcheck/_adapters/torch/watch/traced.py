"""Does a step or an update again under the probe of every op, as a short run of its own."""

from __future__ import annotations

import copy
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim import Optimizer

from detcheck._adapters.torch.adapter import TorchAdapter
from detcheck._adapters.torch.internals import unobserved
from detcheck._adapters.torch.modules import Modules
from detcheck._adapters.torch.updates import bad_setting_of
from detcheck._adapters.torch.watch.guard import Obstacle
from detcheck._adapters.torch.watch.playback import Playback, Viewer
from detcheck._adapters.torch.watch.tape import past_frames
from detcheck._protocol.records import Found, Part, Phase
from detcheck._recorder.hooks import Hooks
from detcheck._recorder.place import call_from_past
from detcheck._recorder.recorder import Recorder


class MadeUpdate(NamedTuple):
    settings: list[dict[str, Any]]  # Of its groups, without their parameters.
    frames: Any


@contextmanager
def probing(folder: str, library: str, modules: Modules, step: int) -> Iterator[TorchAdapter]:
    with Hooks() as hooks:
        recorder = Recorder(os.path.join(folder, "redo"), hooks, at_startup=False)
        hooks.callback(recorder.hang_up)
        recorder.threads.current.stream.step = step
        yield TorchAdapter(recorder, hooks, library, known=modules)


class ProbeViewer(Viewer):
    def __init__(
        self, adapter: TorchAdapter, modules: Modules, names: Sequence[str], *, is_logged: bool
    ) -> None:
        self._adapter = adapter
        self._modules = modules
        self._names = names
        self._is_logged = is_logged

    def on_data(self, tensor: Tensor) -> None:
        self._adapter.meet(tensor)

    def before_backward(self, outputs: list[Tensor]) -> None:
        self._adapter.sites.backward_place = self._adapter.sites.here()
        for output in outputs:
            if output.numel() == 1:
                self._adapter.probe("loss", output.detach(), Part.LOSS, Phase.FORWARD)

    def after_backward(self) -> None:
        self._adapter.sites.is_after_backward = True

    def at_end(self, playback: Playback) -> None:
        adapter, shown = self._adapter, playback.scene.shown
        if shown and shown.entry and playback.shown is not None:
            if self._is_logged:
                source = call_from_past(past_frames(shown.entry.frames), adapter.sites.here).source
                adapter.probe(source, playback.shown, Part.RESULT, Phase.FORWARD, found=Found.LOGGED)
            else:
                adapter.probe("loss", playback.shown, Part.LOSS, Phase.FORWARD)
            return
        for name, parameter in zip(self._names, playback.parameters):
            if parameter.grad is not None:
                adapter.probe(f"grad:{name}", parameter.grad, Part.GRADIENT, Phase.REDUCE)
        for name, buffer in playback.wanted_buffers(self._modules).items():
            adapter.probe(name, buffer, Part.STATE, Phase.UPDATE)


def trace_update(
    adapter: TorchAdapter, optimizer: Optimizer, update: MadeUpdate, name: str, bad: Tensor
) -> None:
    """Its operands are gone. So it gets copies of what it left, without their NaNs, and a gradient of 0.

    That shows a fault of the optimizer's settings and types, and none that took the gradient.
    """
    if type(bad) is not torch.nn.Parameter or not type(optimizer).__module__.startswith("torch.optim."):
        raise Obstacle("only the optimizers of torch.optim can be run on copies")
    groups = zip(optimizer.param_groups, update.settings)
    settings = next(own for group, own in groups if any(one is bad for one in group["params"]))
    with unobserved():
        parameter = torch.nn.Parameter(_mended(bad))
        parameter.grad = torch.zeros_like(parameter)
        state = {slot: _mended(value) for slot, value in optimizer.state[bad].items()}
    double = object.__new__(type(optimizer))
    vars(double).update(vars(optimizer), state=defaultdict(dict, {parameter: state}))
    double.param_groups = [{**settings, "params": [parameter]}]
    adapter.sites.thread.is_updating, adapter.sites.bad_setting = True, bad_setting_of(double)
    try:
        # The wrapper round it would call the optimizer's hooks.
        call_from_past(past_frames(update.frames), vars(type(optimizer).step)["__wrapped__"], double)
    except (TypeError, RuntimeError, KeyError) as error:
        raise Obstacle(f"it raised {error!r}") from None
    with unobserved():
        adapter.probe(name, parameter, Part.PARAMETER, Phase.UPDATE)


def _mended(value: Any) -> Any:
    return value.detach().nan_to_num(0, 0, 0) if isinstance(value, Tensor) else copy.copy(value)
