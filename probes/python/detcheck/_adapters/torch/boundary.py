"""Hooks on backward passes, optimizers and loss scalers, which tell the recorder of each."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.utils.weak import WeakIdKeyDictionary

from detcheck import _steps
from detcheck._adapters.torch.internals import C, skip_compilation
from detcheck._adapters.torch.memory import Memory
from detcheck._adapters.torch.sites import Sites
from detcheck._adapters.torch.state import TorchState, leaves_of
from detcheck._protocol.records import Level
from detcheck._recorder.hooks import Function, Hooks
from detcheck._recorder.recorder import Recorder
from detcheck._recorder.steps import Steps

_OPTIMIZER_FILE = Optimizer.profile_hook_step.__code__.co_filename


class Boundary:
    def __init__(
        self, recorder: Recorder, sites: Sites, memory: Memory, state: TorchState, steps: Steps
    ) -> None:
        self._recorder = recorder
        self._sites = sites
        self._probing = memory.probing
        self._state = state
        self._steps = steps
        self._wants_gradients = recorder.settings.probes is not Level.NONE
        self._unscaled: dict[Tensor, Tensor] = WeakIdKeyDictionary()  # type: ignore[assignment]
        self._updates = 0

    def install(self, hooks: Hooks, on_step: Callable[[], None]) -> None:
        self._on_step = on_step
        hooks.callback(register_optimizer_step_pre_hook(self._before_update).remove)
        hooks.callback(register_optimizer_step_post_hook(self._after_update).remove)
        for owner, name, around in (
            (torch.autograd, "backward", self._backward),
            (torch.autograd, "grad", self._grad),
            (torch.amp.GradScaler, "scale", self._scale),
            (torch.amp.GradScaler, "step", self._step_scaled),
        ):
            skip_compilation(around, callees=False)
            skip_compilation(hooks.wrap(owner, name, around), callees=False)
        for own in (
            self._before_update,
            self._after_update,
            self._end_step_by_request,
            self._probe_loss,
            self._after_backward,
        ):
            skip_compilation(own)
        if self._recorder.settings.probes_all_state:
            for holder in (torch.nn.Module, Optimizer):
                hooks.wrap(holder, "load_state_dict", self._load)
        _steps.listeners.append(self._end_step_by_request)
        hooks.callback(_steps.listeners.remove, self._end_step_by_request)

    def _backward(self, original: Function, tensors: Any, *args: Any, **kwargs: Any) -> Any:
        # Checkpointing calls backward from inside backward.
        if not self._recorder.is_on or C._current_graph_task_id() != -1:
            return original(tensors, *args, **kwargs)
        outputs = _tensors_in(tensors)
        self._probe_loss(outputs)
        result = original(tensors, *args, **kwargs)
        self._after_backward(outputs)
        return result

    def _grad(self, original: Function, outputs: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if self._recorder.step == 0 and not self._steps.current.passes and not torch.compiler.is_compiling():
            wrapped = C._functorch.is_functorch_wrapped_tensor
            leaves = [tensor for tensor in _tensors_in(inputs) if tensor.is_leaf and not wrapped(tensor)]
            self._state.learn(leaves.copy, has_gradients=False)
        return original(outputs, inputs, *args, **kwargs)

    def _load(self, original: Function, *args: Any, **kwargs: Any) -> Any:
        self._steps.after_restore()
        return original(*args, **kwargs)

    def _probe_loss(self, outputs: list[Tensor]) -> None:
        with self._probing():
            if self._steps.current.bad_losses and self._state.has_finite_gradients():
                self._steps.drop_bad_losses()
            for output in outputs:
                if output.numel() == 1 and output.is_floating_point():
                    self._steps.note_loss(self._unscaled.get(output, output).detach())

    def _after_backward(self, outputs: list[Tensor]) -> None:
        self._sites.is_after_backward = True
        with self._probing():
            self._steps.after_backward(self._state.has_finite_gradients)
        if self._recorder.step == 0:
            self._state.learn(lambda: leaves_of(outputs), has_gradients=True)

    def _scale(self, original: Function, scaler: Any, outputs: Any) -> Any:
        scaled = original(scaler, outputs)
        if isinstance(scaled, Tensor) and scaled is not outputs:
            self._unscaled[scaled] = outputs
            self._steps.has_gate = True
        return scaled

    def _step_scaled(self, original: Function, scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._recorder.is_on or not scaler.is_enabled():
            return original(scaler, optimizer, *args, **kwargs)
        self._state.scaler = scaler
        updates = self._updates
        result = original(scaler, optimizer, *args, **kwargs)
        if self._updates == updates:
            self._begin_update(optimizer)
            self._probe_gradients(optimizer)
            self._end_update(optimizer, is_applied=False)
        return result

    def _before_update(self, optimizer: Optimizer, args: Any, kwargs: dict[str, Any]) -> Any:
        if not self._recorder.is_on or _is_nested_update():
            return None
        self._begin_update(optimizer)
        thread = self._sites.thread
        thread.is_updating = True
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        if not callable(closure):
            self._probe_gradients(optimizer)
            return None

        def probed_closure() -> Any:
            thread.is_updating = self._sites.is_after_backward = False
            loss = closure()
            thread.is_updating = True
            self._probe_gradients(optimizer)
            return loss

        if len(args) > 1:
            return (args[0], probed_closure, *args[2:]), kwargs
        return args, {**kwargs, "closure": probed_closure}

    def _after_update(self, optimizer: Optimizer, _args: Any, _kwargs: Any) -> None:
        if self._recorder.is_on and not _is_nested_update():
            self._sites.thread.is_updating = False
            # A fused optimizer is told of the overflow, and skips the update itself.
            with self._probing():
                overflowed = bool(getattr(optimizer, "found_inf", None))
            self._end_update(optimizer, is_applied=not overflowed)

    def _begin_update(self, optimizer: Optimizer) -> None:
        self._updates += 1
        with self._probing():
            self._steps.before_update(optimizer, optimizer)

    def _probe_gradients(self, optimizer: Optimizer) -> None:
        with self._probing():
            self._steps.note_gradients(not self._wants_gradients or self._state.probe_gradients([optimizer]))

    def _end_update(self, optimizer: Optimizer, *, is_applied: bool) -> None:
        with self._probing():
            self._steps.after_update(optimizer, is_applied=is_applied)
        if not self._steps.program_ends_steps:
            self._after_step()

    def _end_step_by_request(self) -> None:
        if self._recorder.is_on and not self._steps.program_ends_steps:
            gc.collect()
        with self._probing():
            if not self._steps.accepts_request():
                return
            if not self._steps.current.begun and self._wants_gradients:
                self._state.probe_gradients([])
            self._steps.end_step()
        self._after_step()

    def _after_step(self) -> None:
        self._sites.is_after_backward = False
        self._on_step()


def _tensors_in(given: Any) -> list[Tensor]:
    return [
        item for item in (given if isinstance(given, (list, tuple)) else [given]) if isinstance(item, Tensor)
    ]


def _is_nested_update() -> bool:
    """Whether one optimizer's step has called another's. A counter would be left wrong by an exception."""
    frame: FrameType | None = sys._getframe(1)
    steps = 0
    while frame is not None:
        steps += frame.f_code.co_name == "wrapper" and frame.f_code.co_filename == _OPTIMIZER_FILE
        frame = frame.f_back
    return steps > 1
