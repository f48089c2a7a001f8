"""Hooks on Keras 3, whose optimizers are none of `torch.optim` even when it runs on PyTorch."""

from __future__ import annotations

import weakref
from typing import Any

from torch import Tensor

from detcheck._adapters.torch.boundary import Boundary
from detcheck._adapters.torch.by_hand import UpdatesByHand
from detcheck._adapters.torch.internals import (
    KERAS_MODEL,
    KERAS_OPTIMIZERS,
    skip_compilation,
    tensor_of_keras_variable,
    trained_by_keras_optimizer,
)
from detcheck._adapters.torch.modules import NamedTensor
from detcheck._adapters.torch.results import WaysOut
from detcheck._adapters.torch.updates import OwnUpdate
from detcheck._protocol.records import Part
from detcheck._recorder.hooks import Function, Hooks
from detcheck._recorder.probes import LOSS_SCALE
from detcheck._recorder.recorder import Recorder


class KerasOnTorch:
    def __init__(
        self, recorder: Recorder, boundary: Boundary, by_hand: UpdatesByHand, ways_out: WaysOut
    ) -> None:
        self._recorder = recorder
        self._boundary = boundary
        self._by_hand = by_hand
        self._ways_out = ways_out
        self._updates: weakref.WeakKeyDictionary[Any, OwnUpdate] = weakref.WeakKeyDictionary()
        self._is_applying = False

    def install(self, hooks: Hooks) -> None:
        for kind in KERAS_OPTIMIZERS:
            for name, around in (
                ("__init__", self._make),
                ("apply", self._apply),
                ("scale_loss", self._scale),
            ):
                hooks.wrap_at(f"{kind}.{name}", around, then=skip_compilation)
        for name in ("save", "save_weights"):
            hooks.wrap_at(f"{KERAS_MODEL}.{name}", self._save)

    def _make(self, original: Function, /, optimizer: Any, *args: Any, **kwargs: Any) -> None:
        self._by_hand.add_optimizer(optimizer)
        original(optimizer, *args, **kwargs)

    def _scale(self, original: Function, /, optimizer: Any, loss: Any) -> Any:
        scaled = original(optimizer, loss)
        self._boundary.note_scaled(loss, scaled)
        return scaled

    def _apply(
        self, original: Function, /, optimizer: Any, grads: Any, trainable_variables: Any = None
    ) -> Any:
        given = None if trainable_variables is None else list(trainable_variables)
        parameters = [one for _, one in _tensors_of(given or trained_by_keras_optimizer(optimizer))]
        if self._is_applying or not parameters or not self._recorder.is_on:
            return original(optimizer, grads, given)
        update = self._updates.setdefault(optimizer, OwnUpdate())
        update.parameters, update.gradients = parameters, dict(zip(map(id, parameters), grads))
        update.slots = _slots_of(optimizer)
        self._is_applying = True
        try:
            with self._boundary.updating(update, may_accumulate=bool(optimizer.gradient_accumulation_steps)):
                result = original(optimizer, grads, given)
                update.slots, update.gradients = _slots_of(optimizer), {}
        finally:
            self._is_applying = False
        return result

    def _save(self, original: Function, /, model: Any, filepath: Any, *args: Any, **kwargs: Any) -> Any:
        self._ways_out.save(filepath, dict(_tensors_of(model.weights)))
        return original(model, filepath, *args, **kwargs)


def _tensors_of(variables: Any) -> list[tuple[str, Tensor]]:
    """None where Keras runs on another framework."""
    return [(one.path, own) for one in variables if isinstance(own := tensor_of_keras_variable(one), Tensor)]


def _slots_of(optimizer: Any) -> list[NamedTensor]:
    return [
        NamedTensor(LOSS_SCALE if path.endswith("dynamic_scale") else f"optimizer.{path}", tensor, Part.STATE)
        for path, tensor in _tensors_of(optimizer.variables)
    ]
