"""Hooks on backward passes, optimizers, loss scalers and clipping, which say when figures are due."""

from __future__ import annotations

import gc
import math
import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.nn import Module
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from detcheck import _steps
from detcheck._adapters.torch.internals import (
    LOADER_WORKER,
    current_backward_pass,
    loss_scale_of,
    skip_compilation,
    unobserved,
)
from detcheck._adapters.torch.modules import Modules
from detcheck._adapters.torch.places import Places
from detcheck._adapters.torch.process import describe_process, on_joining_job, place_among_ranks
from detcheck._adapters.torch.state import leaves_of
from detcheck._adapters.torch.updates import closure_in, is_nested_update, with_closure
from detcheck._adapters.torch.watch.incident import Job
from detcheck._adapters.torch.watch.nested import tensors_in
from detcheck._adapters.torch.watch.norms import measure_on_host_with
from detcheck._adapters.torch.watch.playback import Playback, UpdateReached
from detcheck._adapters.torch.watch.tape import GRAPH, Result, frames_here
from detcheck._adapters.torch.watch.taping import Taping, is_capturing
from detcheck._adapters.torch.watch.vitals import VitalsTaker, trained_by
from detcheck._protocol.records import Occasion, Outcome, Update
from detcheck._recorder.hooks import Function, Hooks, call_after_fork
from detcheck._recorder.sentry import Sentry

_MOST_SHOWN_NANS = 8


class TrainingWatch:
    def __init__(self, sentry: Sentry, hooks: Hooks, library: str) -> None:
        measure_on_host_with(library)
        self.modules = Modules(hooks)
        self._sentry = sentry
        self._taping = Taping(sentry, self.modules, lambda shown: self._safely(self._take_shown, shown))
        places = Places(self.modules, sentry.working_folder, library)
        self._vitals = VitalsTaker(sentry, Job(self._taping, self.modules, places, sentry.folder, library))
        self._lock = threading.RLock()
        self._leaders: weakref.WeakSet[Optimizer] = weakref.WeakSet()  # Those that follow a backward pass.
        self._scaler: Any = None  # The one that is making an update.
        self._reopen: Callable[[], None] | None = None  # After the update that is being made.
        self._has_updated = False  # Since the scaler began.
        self._program_ends_steps = False
        self._shown_nans = 0
        self._device = torch.device("cpu")
        self._install(hooks)

    def _install(self, hooks: Hooks) -> None:
        sentry, clipping = self._sentry, torch.nn.utils.clip_grad
        sentry.describe, sentry.on_end, sentry.on_off = self._describe, self._end, self._turn_off
        on_joining_job(hooks, lambda _rank, _ranks, job: setattr(sentry, "job", job))
        hooks.callback(register_optimizer_step_pre_hook(self._before_update).remove)
        hooks.callback(register_optimizer_step_post_hook(self._after_update).remove)
        hooks.callback(register_module_parameter_registration_hook(self._on_parameter).remove)
        for owner, name, around in (
            (torch.autograd, "backward", self._backward),
            (torch.autograd, "grad", self._grad),
            (torch.amp.GradScaler, "step", self._step_scaled),
            (torch.amp.GradScaler, "unscale_", self._unscale),
            (Optimizer, "zero_grad", self._zero),
            (Module, "zero_grad", self._zero),
            (clipping, "clip_grad_norm_", self._clip),
            (clipping, "clip_grad_value_", self._clip),
        ):
            skip_compilation(around, callees=False)
            skip_compilation(own := hooks.wrap(owner, name, around), callees=False)
            if owner is clipping:
                hooks.replace(torch.nn.utils, name, own)
        for hook in (self._before_update, self._after_update, self._safely, self._end_step_by_request):
            skip_compilation(hook)
        hooks.wrap(Optimizer, "__init__", self._make_optimizer)
        hooks.wrap_at(LOADER_WORKER, self._run_loader_worker)
        _steps.listen(self._end_step_by_request, until=hooks)
        call_after_fork(self._after_fork)
        self._taping.install(hooks)

    @property
    def _playback(self) -> Playback | None:
        return self._taping.playback_here()  # type: ignore[return-value]

    def _safely(self, work: Function, *args: Any, **kwargs: Any) -> Any:
        """With the taping closed. A failure turns the watch off."""
        if not self._sentry.is_on or is_capturing():
            return None
        reopen = self._taping.close()
        try:
            with self._lock:
                return work(*args, **kwargs)
        except Exception as error:
            self._sentry.fail(error)
            return None
        finally:
            reopen()

    def _backward(self, original: Function, tensors: Any, *args: Any, **kwargs: Any) -> Any:
        if playback := self._playback:
            return playback.backward(original, tensors, *args, **kwargs)
        if current_backward_pass() != -1:
            return original(tensors, *args, **kwargs)
        self._safely(self._before_backward, (tensors, *args), kwargs)
        result = self._taping.call_closed(original, (tensors, *args), kwargs)
        if not self._vitals.optimizers and not self._program_ends_steps:
            self._safely(self._take_by_hand, tensors)
        return result

    def _before_backward(self, args: Any, kwargs: Any) -> None:
        with unobserved():
            self._vitals.gauge.note_losses(tensors_in(args[0]))
        self._add_root(torch.autograd.backward, args, kwargs, is_pass=True)

    def _add_root(self, function: Function, args: Any, kwargs: Any, *, is_pass: bool = False) -> None:
        """Inside a module or a compiled function, that call stands for it."""
        taping = self._taping
        if threading.get_ident() == taping.thread:
            entry = taping.running or taping.tape.begin(function, args, kwargs, GRAPH)
            taping.tape.add_root(entry, is_pass=is_pass)

    def _grad(self, original: Function, *args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return original(*args, **kwargs)
        return self._taping.call_opaque(original, args, kwargs)

    def _clip(self, original: Function, parameters: Any, *args: Any, **kwargs: Any) -> Any:
        parameters = [parameters] if isinstance(parameters, Tensor) else list(parameters)
        if playback := self._playback:
            with unobserved():
                playback.gauge.before_clipping(parameters)
        else:
            self._safely(self._before_clipping, original, parameters, args, kwargs)
        return self._taping.call_closed(original, (parameters, *args), kwargs)

    def _before_clipping(self, original: Function, parameters: list[Tensor], args: Any, kwargs: Any) -> None:
        with unobserved():
            self._vitals.gauge.before_clipping(parameters)
        self._add_root(self._clip, (original, parameters, *args), kwargs)

    def _zero(self, original: Function, holder: Any, *args: Any, **kwargs: Any) -> Any:
        if playback := self._playback:
            playback.set_gradients_aside(_parameters_in(holder))
        elif self._taping.tape.passes:
            self._safely(self._before_zeroing, holder)
        return self._taping.call_closed(original, (holder, *args), kwargs)

    def _before_zeroing(self, holder: Any) -> None:
        """Between a backward pass and its update, which may be how the program drops a bad batch."""
        vitals, parameters = self._vitals, _parameters_in(holder)
        if all(one.grad is None for one in parameters):
            return
        with unobserved():
            reading = vitals.gauge.read(parameters, None)
        if math.isfinite(sum(reading.losses) + sum(reading.norms)):
            self._add_root(_forget_gradients, (parameters,), {})
            return
        if not math.isfinite(sum(reading.losses)):
            vitals.take(None, parameters, Occasion.ABANDONED, Update.SKIPPED)
        vitals.restart()

    def _unscale(self, original: Function, scaler: Any, optimizer: Optimizer) -> Any:
        if not scaler.is_enabled() or loss_scale_of(scaler) is None:
            return original(scaler, optimizer)
        if playback := self._playback:
            playback.set_gradients_aside(trained_by(optimizer))
            return _divide_gradients(trained_by(optimizer), loss_scale_of(scaler))
        self._safely(
            lambda: self._add_root(_divide_gradients, (trained_by(optimizer), loss_scale_of(scaler)), {})
        )
        return self._taping.call_closed(original, (scaler, optimizer), {})

    def _step_scaled(self, original: Function, scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        if self._playback:
            raise UpdateReached
        if not scaler.is_enabled():
            return original(scaler, optimizer, *args, **kwargs)
        self._scaler, self._has_updated = scaler, False
        try:
            result = self._taping.call_closed(original, (scaler, optimizer, *args), kwargs)
            if not self._has_updated:
                self._safely(self._take, optimizer, Update.SKIPPED)
                self._safely(self._end_step)
        finally:
            self._scaler = None
        return result

    def _before_update(self, optimizer: Optimizer, args: Any, kwargs: dict[str, Any]) -> Any:
        if self._playback:
            raise UpdateReached
        if not self._sentry.is_on or is_nested_update() or self._is_in_backward():
            return None
        self._has_updated = True
        reopen = self._taping.close()
        self._reopen = self._reopen or reopen
        closure = closure_in(args, kwargs)
        if not callable(closure):
            self._safely(self._take, optimizer)
            return None
        calls: list[bool] = []

        def watched_closure() -> Any:
            if calls:
                self._safely(self._vitals.restart)
            calls.append(True)
            reopen()
            try:
                loss = closure()
            finally:
                self._taping.close()
            self._safely(self._take, optimizer, Update.MADE if len(calls) == 1 else Update.NOT_DUE)
            return loss

        return with_closure(args, kwargs, watched_closure)

    def _is_in_backward(self) -> bool:
        if current_backward_pass() == -1:
            return False
        self._sentry.refuse(
            "its optimizers step inside the backward pass, so the weights of a bad step are gone"
        )
        return True

    def _take(self, optimizer: Optimizer, update: Update = Update.MADE) -> None:
        """The first optimizer to step after a pass speaks for all, while the weights still stand."""
        vitals, parameters = self._vitals, trained_by(optimizer)
        vitals.optimizers.add(optimizer)
        if vitals.gauge.losses or self._taping.tape.passes:
            self._leaders.add(optimizer)
            followers = [one for one in vitals.optimizers if one not in self._leaders and not self._scaler]
            if followers:
                theirs = (one for follower in followers for one in trained_by(follower))
                parameters = list({id(one): one for one in (*parameters, *theirs)}.values())
        self._device = parameters[0].device if parameters else self._device
        vitals.take(
            optimizer, parameters, update=update, scale=loss_scale_of(self._scaler) if self._scaler else None
        )

    def _after_update(self, optimizer: Optimizer, _args: Any, _kwargs: Any) -> None:
        if self._playback or is_nested_update() or current_backward_pass() != -1:
            return
        self._safely(self._vitals.after_update, optimizer)
        self._safely(self._end_step)
        reopen, self._reopen = self._reopen, None
        if reopen:
            reopen()

    def _end_step(self) -> None:
        vitals = self._vitals
        if vitals.step == 0:
            self._taping.move_here()
        vitals.step += not self._program_ends_steps
        vitals.restart()

    def _take_by_hand(self, outputs: Any) -> None:
        """Without an optimizer, each backward pass is taken for a step."""
        parameters = [one for one in leaves_of(tensors_in(outputs)) if one.grad is not None]
        self._vitals.take(None, parameters[::-1])
        self._end_step()

    def _end_step_by_request(self) -> None:
        if not self._playback:
            self._safely(self._end_requested_step)

    def _end_requested_step(self) -> None:
        vitals, is_first = self._vitals, not self._program_ends_steps
        self._program_ends_steps = True
        if vitals.gauge.losses and not vitals.optimizers:
            called = (
                one for state in self._taping.tape.called_modules() for one in state.modules[0].parameters()
            )
            vitals.take(None, [one for one in called if one.requires_grad])
            vitals.restart()
        # At its first call, this step may have been ended already.
        vitals.step += not (is_first and vitals.step > 0)

    def _take_shown(self, shown: Result) -> None:
        if self._vitals.step > 0 and self._shown_nans < _MOST_SHOWN_NANS:
            self._shown_nans += 1
            self._vitals.take(None, [], Occasion.LOGGED, shown=shown)

    def _end(self) -> None:
        """Many programs stop at a NaN loss, before its backward pass or its update."""
        self._taping.close()
        vitals, tape = self._vitals, self._taping.tape
        with unobserved():
            has_bad_pass = not math.isfinite(sum(vitals.gauge.read([], None).losses))
            has_bad_loss = tape.unused_loss is not None and not tape.unused_loss[1].isfinite().all()
        if has_bad_pass:
            vitals.take(
                None, [one for own in vitals.optimizers for one in trained_by(own)], Occasion.ABANDONED
            )
        elif has_bad_loss and tape.unused_loss:
            vitals.take(None, [], Occasion.ABANDONED, shown=tape.unused_loss[0])
        if vitals.step > 0:
            vitals.restart()
            vitals.take(None, [], Occasion.END)

    def _make_optimizer(self, original: Function, /, optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
        original(optimizer, *args, **kwargs)
        self._vitals.optimizers.add(optimizer)

    def add_existing(self) -> None:
        self.modules.add_existing()
        self._vitals.optimizers.update(one for one in gc.get_objects() if issubclass(type(one), Optimizer))

    def _on_parameter(self, module: Module, name: str, _parameter: Any) -> None:
        if not is_compiling() and self._vitals.step == 0:
            self._vitals.made_at.setdefault((id(module), name), frames_here())

    def _run_loader_worker(self, original: Function, *args: Any, **kwargs: Any) -> None:
        self._sentry.turn_off()
        original(*args, **kwargs)

    def _after_fork(self) -> None:
        """The child of a process that trains is its helper."""
        self._lock = threading.RLock()
        self._sentry.after_fork()
        if self._vitals.step > 0:
            self._sentry.turn_off()

    def _turn_off(self) -> None:
        self._taping.close()
        self._vitals.restart()

    def _describe(self) -> tuple[int, int, Outcome]:
        device = self._device
        of_device = {"gpu": torch.cuda.get_device_name(device)} if device.type == "cuda" else {}
        return *place_among_ranks(), describe_process(str(device), of_device)


def _parameters_in(holder: Any) -> list[Tensor]:
    if isinstance(holder, Module):
        return [one for one in holder.parameters() if one.requires_grad]
    return trained_by(holder)


def _forget_gradients(parameters: list[Tensor]) -> None:
    for parameter in parameters:
        parameter.grad = None


def _divide_gradients(parameters: list[Tensor], scale: Tensor) -> None:
    for parameter in parameters:
        if parameter.grad is not None:
            parameter.grad = parameter.grad / scale.to(parameter.device)
