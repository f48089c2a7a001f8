"""Hooks on backward passes, optimizers and loss scalers, which tell the recorder of each."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.utils.weak import WeakIdKeyDictionary

from detcheck import _steps
from detcheck._adapters.torch.by_hand import UpdatesByHand
from detcheck._adapters.torch.forcing.follower import Follower
from detcheck._adapters.torch.internals import current_backward_pass, is_functorch_tensor, skip_compilation
from detcheck._adapters.torch.memory import Memory
from detcheck._adapters.torch.sites import Sites
from detcheck._adapters.torch.state import TorchState, leaves_of
from detcheck._adapters.torch.tensors import all_parts_of
from detcheck._adapters.torch.updates import (
    Update,
    bad_setting_of,
    closure_in,
    gradient_of,
    is_nested_update,
    parameters_of,
    with_closure,
)
from detcheck._protocol.records import Level
from detcheck._recorder.hooks import Function, Hooks
from detcheck._recorder.recorder import Recorder
from detcheck._recorder.steps import Steps


class Boundary:
    def __init__(
        self,
        recorder: Recorder,
        sites: Sites,
        memory: Memory,
        state: TorchState,
        steps: Steps,
        by_hand: UpdatesByHand,
    ) -> None:
        self._by_hand = by_hand
        self._recorder = recorder
        self._sites = sites
        self._memory = memory
        self._probing = memory.probing
        self._state = state
        self._steps = steps
        self._wants_gradients = recorder.settings.probes is not Level.NONE
        self._unscaled: dict[Tensor, Tensor] = WeakIdKeyDictionary()  # type: ignore[assignment]
        self._updates = 0
        self.follower: Follower | None = None  # In a run of `compare`.
        self._in_dry_run: int | None = None  # The optimizer's address.

    def install(self, hooks: Hooks, on_step: Callable[[], None]) -> None:
        self._on_step = on_step
        self._by_hand.install(hooks, self._after_step)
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
            self._note_caller,
            self._probe_loss,
            self._after_backward,
            self._after_grad,
        ):
            skip_compilation(own)
        if self._recorder.settings.probes_all_state:
            for holder in (torch.nn.Module, Optimizer):
                hooks.wrap(holder, "load_state_dict", self._load)
            hooks.wrap(torch, "load", self._load_file)
        _steps.listen(self._end_step_by_request, until=hooks)

    def _backward(self, original: Function, tensors: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._recorder.is_on:
            return original(tensors, *args, **kwargs)
        # Checkpointing calls backward from inside backward.
        if current_backward_pass() != -1:
            with self._sites.forwards.nested_pass():
                return original(tensors, *args, **kwargs)
        outputs = _tensors_in(tensors)
        self._note_caller()
        self._probe_loss(outputs)
        if self.follower:
            self.follower.before_backward(outputs)
        result = original(tensors, *args, **kwargs)
        if self.follower:
            self.follower.after_backward()
        self._after_backward(outputs)
        return result

    def _grad(self, original: Function, outputs: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or not self._recorder.is_programs_call():
            return original(outputs, inputs, *args, **kwargs)
        if self._recorder.step == 0 and not self._steps.current.passes:
            leaves = [
                tensor for tensor in _tensors_in(inputs) if tensor.is_leaf and not is_functorch_tensor(tensor)
            ]
            self._state.learn(leaves.copy, has_gradients=False)
        if current_backward_pass() != -1:
            with self._sites.forwards.nested_pass():
                return original(outputs, inputs, *args, **kwargs)
        self._note_caller()
        gradients = original(outputs, inputs, *args, **kwargs)
        self._after_grad(outputs, inputs, gradients)
        return gradients

    def _after_grad(self, outputs: Any, inputs: Any, gradients: Any) -> None:
        """Gradients that are differentiated again are part of the forward pass."""
        if not self._recorder.is_on or not self._by_hand.are_possible:
            return
        leaves = _tensors_in(inputs)
        are_leaves = leaves and all(one.is_leaf and not is_functorch_tensor(one) for one in leaves)
        if are_leaves and not any(one.requires_grad for one in _tensors_in(gradients)):
            self._by_hand.end_step_if_updated()
            if self._recorder.step > 0:
                self._probe_loss(_tensors_in(outputs))
            self._by_hand.after_backward(leaves, list(gradients))

    def _load_file(self, original: Function, *args: Any, **kwargs: Any) -> Any:
        self._recorder.generator_states.restore_pinned()
        return original(*args, **kwargs)

    def _load(self, original: Function, /, holder: Any, *args: Any, **kwargs: Any) -> Any:
        self._steps.after_restore()
        result = original(holder, *args, **kwargs)
        if isinstance(holder, Optimizer) and self._recorder.sees_ops():
            with self._probing():
                for slot in all_parts_of(list(holder.state.values())):
                    self._memory.adopt(slot, "load_state_dict")
        return result

    def _note_caller(self) -> None:
        self._sites.backward_place = self._sites.here()

    def losses_among(self, outputs: Any) -> list[Tensor]:
        """Before any loss scale."""
        numbers = (one for one in _tensors_in(outputs) if one.numel() == 1 and one.is_floating_point())
        return [self._unscaled.get(one, one).detach() for one in numbers]

    def _probe_loss(self, outputs: list[Tensor]) -> None:
        self._by_hand.end_step_if_updated()
        with self._probing():
            if self._steps.has_bad_losses() and self._state.has_finite_gradients():
                self._steps.drop_bad_losses()
            for loss in self.losses_among(outputs):
                self._steps.note_loss(loss)

    def _after_backward(self, outputs: list[Tensor]) -> None:
        self._sites.is_after_backward = True
        with self._probing():
            self._steps.after_backward(self._state.has_finite_gradients)
        if self._recorder.step == 0:
            self._state.learn(lambda: leaves_of(outputs), has_gradients=True)
        if self._by_hand.are_possible:
            self._by_hand.after_backward(leaves_of(outputs), [])

    def _scale(self, original: Function, scaler: Any, outputs: Any) -> Any:
        scaled = original(scaler, outputs)
        self.note_scaled(outputs, scaled)
        return scaled

    def note_scaled(self, loss: Any, scaled: Any) -> None:
        if isinstance(scaled, Tensor) and scaled is not loss:
            self._unscaled[scaled] = loss
            self._steps.has_gate = True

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
        if not self._recorder.is_on or is_nested_update():
            return None
        closure = closure_in(args, kwargs)
        if not callable(closure) and self._is_dry_run(optimizer):
            self._in_dry_run, self._updates = id(optimizer), self._updates + 1
            return None
        self._begin_update(optimizer)
        thread = self._sites.thread
        thread.is_updating, self._sites.bad_setting = True, bad_setting_of(optimizer)
        if not callable(closure):
            self._probe_gradients(optimizer)
            return None

        def probed_closure() -> Any:
            thread.is_updating = self._sites.is_after_backward = False
            loss = closure()
            thread.is_updating = True
            self._probe_gradients(optimizer)
            return loss

        return with_closure(args, kwargs, probed_closure)

    def _is_dry_run(self, optimizer: Optimizer) -> bool:
        with self._probing():
            return self._steps.is_dry_run(optimizer, lambda: _has_nothing_to_apply(optimizer))

    def _after_update(self, optimizer: Optimizer, _args: Any, _kwargs: Any) -> None:
        if not self._recorder.is_on or is_nested_update():
            return
        if self._in_dry_run == id(optimizer):
            self._in_dry_run = None
        else:
            self._sites.thread.is_updating = False
            # A fused optimizer is told of the overflow, and skips the update itself.
            with self._probing():
                overflowed = bool(getattr(optimizer, "found_inf", None))
            self._end_update(optimizer, is_applied=not overflowed)

    @contextmanager
    def updating(self, update: Update, *, may_accumulate: bool) -> Iterator[None]:
        """For an optimizer that is none of `torch.optim`."""
        self._begin_update(update)
        self._probe_gradients(update)
        self._sites.thread.is_updating, self._sites.bad_setting = True, ""
        try:
            yield
        finally:
            self._sites.thread.is_updating = False
        self._end_update(update, is_applied=True, may_accumulate=may_accumulate)

    @contextmanager
    def replaying_graph(self, losses: list[Tensor], optimizers: list[Optimizer]) -> Iterator[None]:
        """For a CUDA graph that holds these backward passes and updates. All shows only afterwards."""
        for optimizer in optimizers[:1]:
            self._begin_update(optimizer)
        yield
        if losses:
            self._probe_loss(losses)
            self._after_backward([])
        for optimizer in optimizers:
            if optimizer is not optimizers[0]:
                self._begin_update(optimizer)
            self._probe_gradients(optimizer)
            self._end_update(optimizer, is_applied=True)

    def _begin_update(self, optimizer: Update) -> None:
        self._updates += 1
        self._by_hand.add_optimizer(optimizer)
        with self._probing():
            self._steps.before_update(optimizer, optimizer)

    def _probe_gradients(self, optimizer: Update) -> None:
        if self.follower:
            self.follower.before_update(optimizer)
        with self._probing():
            self._steps.note_gradients(
                self._state.probe_gradients([optimizer]) if self._wants_gradients else []
            )

    def _end_update(self, optimizer: Update, *, is_applied: bool, may_accumulate: bool = False) -> None:
        if self.follower:
            self.follower.after_update(optimizer, is_applied=is_applied)
        with self._probing():
            self._steps.after_update(optimizer, is_applied=is_applied, may_accumulate=may_accumulate)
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


def _has_nothing_to_apply(optimizer: Optimizer) -> bool:
    """An optimizer of the program's own may need no gradients."""
    gradients = (gradient_of([], one) for one in parameters_of([optimizer]).values())
    parts = all_parts_of([one for one in gradients if one is not None])
    needs_gradients = bool(parts) or type(optimizer).__module__.startswith("torch.optim.")
    return needs_gradients and not any(part.any() for part in parts)
