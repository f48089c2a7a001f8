"""The values that leave PyTorch, which are the results of a program that takes no step."""

from __future__ import annotations

import threading
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from detcheck._adapters.torch.call import Call
from detcheck._adapters.torch.internals import skip_compilation
from detcheck._adapters.torch.memory import Memory
from detcheck._adapters.torch.mode import ProbeMode
from detcheck._adapters.torch.named_tensors import Prober
from detcheck._adapters.torch.operators import operator_of
from detcheck._adapters.torch.sites import Sites
from detcheck._adapters.torch.tensors import parts_of
from detcheck._protocol.wire import Origin
from detcheck._recorder.hooks import Function, Hooks
from detcheck._recorder.recorder import Recorder
from detcheck._recorder.results import WaitingResults

_WAYS_OUT = ("item", "tolist", "numpy", "__float__", "__int__", "__repr__")


class Results:
    def __init__(
        self, recorder: Recorder, sites: Sites, memory: Memory, mode: ProbeMode, prober: Prober
    ) -> None:
        self._recorder = recorder
        self._sites = sites
        self._memory = memory
        self._mode = mode
        self._prober = prober
        self._hooks = Hooks()
        self._leaving = threading.local()
        self._waiting = WaitingResults(recorder)

    def install(self, hooks: Hooks) -> None:
        hooks.callback(self.stop)
        skip_compilation(self._leave)
        for name in _WAYS_OUT:
            skip_compilation(self._hooks.wrap(Tensor, name, self._leave), callees=False)

    def stop(self) -> None:
        self._hooks.close()
        self.forget()

    def forget(self) -> None:
        self._waiting.forget()

    def note(self, value: Any) -> None:
        if self._recorder.step > 0 or not self._recorder.is_on or self._sites.thread.is_updating:
            return
        tensors = [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]
        with self._prober.probing():
            for tensor in filter(_has_values, tensors):
                for piece in parts_of(tensor):
                    self._keep(piece)

    def send(self) -> None:
        self._waiting.send()

    def _leave(self, original: Function, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        # Printing a tensor calls `item`, and so may the probe.
        if getattr(self._leaving, "now", False) or self._recorder.lock._is_owned():  # type: ignore[attr-defined]
            return original(tensor, *args, **kwargs)
        self._leaving.now = True
        try:
            self.note(tensor)
            return original(tensor, *args, **kwargs)
        finally:
            self._leaving.now = False

    def _keep(self, tensor: Tensor) -> None:
        site = self._sites.of_outside("result", Origin.COMPUTED)
        if self._mode.is_observing():
            # The probe comes late, so it names a copy that nothing overwrites or releases.
            copy = self._mode.observer.observe(
                Call(operator_of(torch.ops.aten.clone.default), [tensor], {}), site
            )
            use = self._memory.peek(copy)
            self._memory.hold(copy).last_write = None
        else:
            use = self._prober.look_at(tensor)
        self._waiting.add(site.source, use)


def _has_values(tensor: Tensor) -> bool:
    is_traced = torch._C._functorch.is_functorch_wrapped_tensor(tensor) or hasattr(tensor, "fake_mode")
    return not is_traced and not torch.nn.parameter.is_lazy(tensor)
