"""The values that leave PyTorch: those that the program prints, turns into numbers, or saves."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from detcheck._adapters.torch.by_hand import UpdatesByHand
from detcheck._adapters.torch.call import Call
from detcheck._adapters.torch.internals import DISTRIBUTED_SAVE, is_functorch_tensor, skip_compilation
from detcheck._adapters.torch.memory import Memory
from detcheck._adapters.torch.observer import Observer
from detcheck._adapters.torch.operators import operator_of
from detcheck._adapters.torch.sites import Sites
from detcheck._adapters.torch.state import TorchState
from detcheck._adapters.torch.tensors import all_parts_of, parts_of
from detcheck._protocol.records import Origin
from detcheck._recorder.hooks import Function, Hooks
from detcheck._recorder.probes import Probes
from detcheck._recorder.recorder import Recorder
from detcheck._recorder.results import Results
from detcheck._recorder.saves import SavedTensor, Saves, is_computed_array, leaves_in, watch_common_writers

_WAYS_OUT = ("item", "tolist", "numpy", "__float__", "__int__", "__repr__")


class WaysOut:
    def __init__(
        self,
        recorder: Recorder,
        sites: Sites,
        memory: Memory,
        observer: Observer,
        state: TorchState,
        results: Results,
        by_hand: UpdatesByHand,
    ) -> None:
        self._recorder = recorder
        self._sites = sites
        self._memory = memory
        self._observer = observer
        self._state = state
        self._results = results
        self._by_hand = by_hand
        self._probes = Probes(recorder, memory)
        self._saves = Saves(recorder, self._probes)
        self._leaving = threading.local()

    def install(self, hooks: Hooks) -> None:
        skip_compilation(self._leave)
        for name in _WAYS_OUT:
            skip_compilation(hooks.wrap(Tensor, name, self._leave), callees=False)
        hooks.wrap(torch, "save", self._save_with)
        for name in ("save", "save_file"):
            hooks.when_imported("safetensors.torch", partial(hooks.wrap, name=name, around=self._save_with))
        hooks.wrap_at(DISTRIBUTED_SAVE, self._save_with)
        watch_common_writers(hooks, self.save)

    def save(self, file: Any, saved: Any) -> None:
        if not self._recorder.is_programs_call():
            return
        self._by_hand.end_step_if_updated()
        with self._memory.probing():
            leaves = list(leaves_in(saved))
            if not self._results.are_wanted:
                found = [(key, tensor) for key, leaf in leaves if (tensor := _tensor_of(leaf)) is not None]
                if found and self._state.has_updated:
                    self._saves.probe(file, self._describe(found))
                return
            for piece in all_parts_of(
                [leaf for _, leaf in leaves if isinstance(leaf, Tensor) and _has_values(leaf)]
            ):
                self._keep(piece)
                self._log_if_nonfinite(piece)  # So that it is known again, should the program load it.

    def _describe(self, found: list[tuple[str, Tensor]]) -> Iterator[SavedTensor]:
        names, digests = self._state.known()
        for key, tensor in found:
            storages = [id(part.untyped_storage()) for part in parts_of(tensor)]
            is_trained = any(storage in names for storage in storages)
            if is_trained and names.get(storages[-1]):
                self._recorder.saved_as.setdefault(names[storages[-1]], key)
            if not _is_generator_state(tensor):
                values = tensor.dequantize() if tensor.is_quantized else tensor
                yield SavedTensor(
                    key, values, tensor.dim(), is_trained, self._probes.digest_of(values) in digests
                )

    def _save_with(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        """For a function that takes the object, and then the file."""
        given = [*args, *kwargs.values(), None]
        file = kwargs.get("f", kwargs.get("filename", given[1]))
        self.save(file, kwargs.get("obj", kwargs.get("tensors", kwargs.get("state_dict", given[0]))))
        self._recorder.files.note(file, writes=True)
        return original(*args, **kwargs)

    def _leave(self, original: Function, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        # Printing a tensor calls `item`, and so may the probe.
        if (
            self._sites.thread.is_updating
            or getattr(self._leaving, "now", False)
            or not self._recorder.is_programs_call()
        ):
            return original(tensor, *args, **kwargs)
        self._leaving.now = True
        try:
            value = original(tensor, *args, **kwargs)
            is_plainly_finite = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
            if (self._results.are_wanted or not is_plainly_finite) and _has_values(tensor):
                with self._memory.probing():
                    for piece in parts_of(tensor):
                        (self._keep if self._results.are_wanted else self._log_if_nonfinite)(piece)
            return value
        finally:
            self._leaving.now = False

    def _log_if_nonfinite(self, tensor: Tensor) -> None:
        if tensor.is_floating_point() and not self._probes.is_finite(tensor):
            self._results.log(self._sites.here().source, self._memory.look_at(tensor))

    def _keep(self, tensor: Tensor) -> None:
        site = self._sites.of_outside("result", Origin.COMPUTED)
        if self._recorder.sees_ops():
            # The probe comes late, so it names a copy that nothing overwrites or releases.
            copy = self._observer.observe(Call(operator_of(torch.ops.aten.clone.default), [tensor], {}), site)
            use = self._memory.peek(copy)
            self._memory.hold(copy).last_write = None
        else:
            use = self._memory.look_at(tensor.resolve_conj().resolve_neg())  # As a copy has it.
        self._results.add(site.source, use)


def _tensor_of(leaf: Any) -> Tensor | None:
    """An array that `numpy()` has made stands for its tensor."""
    if isinstance(leaf, Tensor):
        return leaf if _has_values(leaf) else None
    if type(leaf).__name__ != "ndarray":
        return None
    if isinstance(leaf.base, Tensor) and leaf.base.shape == leaf.shape:
        return leaf.base
    return torch.from_numpy(leaf.copy()) if is_computed_array(leaf) else None


def _is_generator_state(tensor: Tensor) -> bool:
    """The sizes are those of the CPU's and of CUDA's."""
    return tensor.dtype is torch.uint8 and tensor.shape in (torch.default_generator.get_state().shape, (16,))


def _has_values(tensor: Tensor) -> bool:
    is_traced = is_functorch_tensor(tensor) or hasattr(tensor, "fake_mode")
    return not is_traced and not torch.nn.parameter.is_lazy(tensor)
