"""The values that leave PyTorch, which are the results of a program that takes no step."""

import threading
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from detcheck._adapters.torch.call import Call
from detcheck._adapters.torch.internals import skip_compilation
from detcheck._adapters.torch.memory import Memory
from detcheck._adapters.torch.observer import Observer
from detcheck._adapters.torch.operators import operator_of
from detcheck._adapters.torch.sites import Sites
from detcheck._adapters.torch.tensors import all_parts_of
from detcheck._protocol.records import Origin
from detcheck._recorder.hooks import Function, Hooks
from detcheck._recorder.recorder import Recorder
from detcheck._recorder.results import Results

_WAYS_OUT = ("item", "tolist", "numpy", "__float__", "__int__", "__repr__")


class WaysOut:
    def __init__(
        self, recorder: Recorder, sites: Sites, memory: Memory, observer: Observer, results: Results
    ) -> None:
        self._recorder = recorder
        self._sites = sites
        self._memory = memory
        self._observer = observer
        self._results = results
        self._leaving = threading.local()

    def install(self, hooks: Hooks) -> None:
        hooks.callback(self._results.stop)
        skip_compilation(self._leave)
        for name in _WAYS_OUT:
            skip_compilation(self._results.hooks.wrap(Tensor, name, self._leave), callees=False)

    def note(self, value: Any) -> None:
        if self._results.are_wanted and not self._sites.thread.is_updating:
            tensors = [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]
            with self._memory.probing():
                for piece in all_parts_of(list(filter(_has_values, tensors))):
                    self._keep(piece)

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
        if self._recorder.sees_ops():
            # The probe comes late, so it names a copy that nothing overwrites or releases.
            copy = self._observer.observe(Call(operator_of(torch.ops.aten.clone.default), [tensor], {}), site)
            use = self._memory.peek(copy)
            self._memory.hold(copy).last_write = None
        else:
            use = self._memory.look_at(tensor)
        self._results.add(site.source, use)


def _has_values(tensor: Tensor) -> bool:
    is_traced = torch._C._functorch.is_functorch_wrapped_tensor(tensor) or hasattr(tensor, "fake_mode")
    return not is_traced and not torch.nn.parameter.is_lazy(tensor)
