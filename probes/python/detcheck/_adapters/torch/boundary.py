"""The gradient boundary: losses, gradients before an update, all that lasts after it, and a step's end."""

from __future__ import annotations

import gc
import sys
import weakref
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
from detcheck._adapters.torch.modules import NamedTensor
from detcheck._adapters.torch.named_tensors import Prober
from detcheck._adapters.torch.sites import Sites
from detcheck._adapters.torch.state import TrainingState, leaves_of
from detcheck._protocol.wire import SKIPPED, Level, Part, Phase, is_finite
from detcheck._recorder.hooks import Function, Hooks
from detcheck._recorder.recorder import Recorder

_OPTIMIZER_FILE = Optimizer.profile_hook_step.__code__.co_filename


class Boundary:
    def __init__(
        self,
        recorder: Recorder,
        sites: Sites,
        prober: Prober,
        state: TrainingState,
        on_step: Callable[[], None],
    ) -> None:
        self._recorder = recorder
        self._sites = sites
        self._prober = prober
        self._state = state
        self._on_step = on_step
        self._wants_gradients = recorder.settings.level is not Level.NONE
        self._unscaled: dict[Tensor, Tensor] = WeakIdKeyDictionary()  # type: ignore[assignment]
        self._started: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        self._program_ends_steps = False
        self._updates = 0
        self._has_gate = False  # A loss scaler, or a gate of the program's own that has been seen to shut.
        self._usual_passes = 0  # The fewest backward passes that an update has followed.
        self._first_versions: list[int] = []  # Of the parameters, at the first backward pass.
        # Of the step so far.
        self._optimizers: list[Optimizer] = []
        self._scaler: Any = None
        self._has_updated = False
        self._has_finite_gradients = True
        self._backward_passes = 0
        self._bad_losses: list[
            Tensor
        ] = []  # NamedTensor back until it is known whether their batch is dropped.
        # Kept alive for the end of a run that takes no step.
        self._learned: list[NamedTensor] = []

    def install(self, hooks: Hooks) -> None:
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
        if self._state.probes_all:
            for holder in (torch.nn.Module, Optimizer):
                hooks.wrap(holder, "load_state_dict", self._load)
        _steps.listeners.append(self._end_step_by_request)
        hooks.callback(_steps.listeners.remove, self._end_step_by_request)

    def probe_learned(self) -> None:
        with self._prober.probing():
            self._send_bad_losses()
            for name, tensor, part in self._learned:
                self._prober.probe(name, tensor, part, Phase.UPDATE)
            if self._first_versions == self._versions() and self._backward_passes > 1:
                self._probe_waiting_gradients(self._learned)

    def probe_last_state(self) -> None:
        """For the end of a run that took steps. What follows its last update counts as a skipped step."""
        with self._prober.probing():
            self._send_bad_losses(flags=SKIPPED)
            if self._backward_passes > 1:
                self._recorder.unseen("the backward passes that no update followed, at the end of the run")
            is_unfinished = 0 < self._backward_passes < self._usual_passes
            is_waiting = is_unfinished and self._probe_waiting_gradients(self._state.trained([]))
            if self._state.probe_if_spoilt() or is_waiting:
                self._recorder.end_step(True, self._prober.generator_state(), accumulates=is_waiting)

    def _probe_waiting_gradients(self, trained: list[NamedTensor]) -> bool:
        """Without a gate, a NaN or Inf in an unfinished accumulation is state that the next update would use."""
        gradients = {
            name: tensor.grad for name, tensor, _ in trained if tensor.is_leaf and not self._has_gate
        }
        bad = {
            name: one
            for name, one in gradients.items()
            if one is not None and not is_finite(self._prober.digest_of(one))
        }
        for name, gradient in bad.items():
            self._prober.probe(f"grad:{name}", gradient, Part.STATE, Phase.UPDATE)
        return bool(bad)

    def _versions(self) -> list[int]:
        return [held.tensor._version for held in self._learned if held.part is Part.PARAMETER]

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
        if self._recorder.step == 0 and not self._backward_passes and not torch.compiler.is_compiling():
            wrapped = C._functorch.is_functorch_wrapped_tensor
            self._learn([tensor for tensor in _tensors_in(inputs) if tensor.is_leaf and not wrapped(tensor)])
        return original(outputs, inputs, *args, **kwargs)

    def _load(self, original: Function, *args: Any, **kwargs: Any) -> Any:
        self._started.clear()
        return original(*args, **kwargs)

    def _learn(self, leaves: list[Tensor]) -> None:
        self._learned = [
            NamedTensor(f"parameter {at}", leaf, Part.PARAMETER) for at, leaf in enumerate(leaves)
        ]

    def _probe_loss(self, outputs: list[Tensor]) -> None:
        with self._prober.probing():
            # The gradients that they spoilt are gone, and no update has used them.
            if self._bad_losses and self._state.has_finite_gradients():
                self._has_gate = True
                self._send_bad_losses(flags=SKIPPED)
            for output in outputs:
                if output.numel() == 1 and output.is_floating_point():
                    loss = self._unscaled.get(output, output)
                    if is_finite(self._prober.digest_of(loss)):
                        self._prober.probe("loss", loss, Part.LOSS, Phase.FORWARD)
                    else:
                        self._bad_losses.append(loss.detach())

    def _after_backward(self, outputs: list[Tensor]) -> None:
        self._sites.is_after_backward = True
        self._backward_passes += 1
        with self._prober.probing():
            if self._bad_losses and self._state.has_finite_gradients():
                self._send_bad_losses()
        if self._recorder.step == 0:
            self._learned = self._state.trained([])
            if not self._learned:
                self._learn(leaves_of(outputs))
            self._first_versions = self._first_versions or self._versions()

    def _send_bad_losses(self, flags: int = 0) -> None:
        losses, self._bad_losses = self._bad_losses, []
        for loss in losses:
            self._prober.probe("loss", loss, Part.LOSS, Phase.FORWARD, flags=flags)

    def _scale(self, original: Function, scaler: Any, outputs: Any) -> Any:
        scaled = original(scaler, outputs)
        if isinstance(scaled, Tensor) and scaled is not outputs:
            self._unscaled[scaled] = outputs
            self._has_gate = True
        return scaled

    def _step_scaled(self, original: Function, scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._recorder.is_on or not scaler.is_enabled():
            return original(scaler, optimizer, *args, **kwargs)
        self._scaler = scaler
        updates = self._updates
        result = original(scaler, optimizer, *args, **kwargs)
        if self._updates == updates:
            self._begin_update(optimizer)
            self._probe_gradients(optimizer)
            self._end_update(applied=False)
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
            with self._prober.probing():
                overflowed = bool(getattr(optimizer, "found_inf", None))
            self._end_update(applied=not overflowed)

    def _begin_update(self, optimizer: Optimizer) -> None:
        self._updates += 1
        with self._prober.probing():
            if optimizer not in self._optimizers:
                self._optimizers.append(optimizer)
            if optimizer not in self._started:
                self._started.add(optimizer)
                self._state.probe_values([optimizer], Phase.INIT)
            elif self._state.probes_all:
                self._state.probe_values([optimizer], Phase.REDUCE)

    def _probe_gradients(self, optimizer: Optimizer) -> None:
        with self._prober.probing():
            self._send_bad_losses()
            if self._wants_gradients and not self._state.probe_gradients([optimizer]):
                self._has_finite_gradients = False

    def _end_update(self, applied: bool) -> None:
        self._has_updated = self._has_updated or applied
        if not self._program_ends_steps:
            self._end_step()

    def _end_step_by_request(self) -> None:
        if not self._recorder.is_on:
            return
        if not self._program_ends_steps:
            self._program_ends_steps = True
            # The optimizer could not know of the program's wish, and has just ended this step.
            if self._recorder.step > 0 and not self._sites.is_after_backward:
                return
            gc.collect()
        if not self._optimizers and self._wants_gradients:
            with self._prober.probing():
                self._state.probe_gradients([])
        self._end_step()

    def _end_step(self) -> None:
        with self._prober.probing():
            optimizers, self._optimizers = self._optimizers, []
            self._send_bad_losses()
            is_unchanged = self._state.probe_values(optimizers, Phase.UPDATE)
            if self._scaler is not None:
                self._prober.probe("optimizer.loss_scale", self._scaler._scale, Part.STATE, Phase.UPDATE)
            # A program, or an optimizer of its own, may have a gate that only its effect shows.
            was_withheld = not self._has_finite_gradients if optimizers else self._backward_passes > 0
            is_skipped = (bool(optimizers) and not self._has_updated) or (is_unchanged and was_withheld)
            self._recorder.end_step(is_skipped, self._prober.generator_state())
            self._has_gate = self._has_gate or (is_skipped and bool(optimizers))
            if optimizers and self._backward_passes:
                self._usual_passes = min(self._usual_passes or self._backward_passes, self._backward_passes)
            self._scaler, self._has_updated, self._learned = None, False, []
            self._has_finite_gradients, self._backward_passes = True, 0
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
