"""Meets a program's module boundaries, gradients, weights and draws, in each run of a comparison."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module

from detcheck._adapters.torch.call import Call
from detcheck._adapters.torch.forcing.stretches import Stretch, Stretches, is_plain
from detcheck._adapters.torch.internals import (
    DYNAMO,
    MODULE_CALL,
    admit_modes,
    current_backward_pass,
    is_tracing,
    own_buffers_of,
    own_parameters_of,
    pop_all_modes,
    push_modes,
    unobserved,
    version_of,
)
from detcheck._adapters.torch.modules import Modules
from detcheck._adapters.torch.places import is_building_module
from detcheck._adapters.torch.sites import Sites
from detcheck._adapters.torch.tensors import is_broadcast
from detcheck._adapters.torch.updates import Update, gradient_of, parameters_of
from detcheck._protocol.records import Deviation, Forced, Forcing
from detcheck._recorder.hooks import Function, Hooks
from detcheck._recorder.recorder import Recorder

# A parameter's slots: as a step begins, its gradient after backward and at the update, and after that.
START, RAW_GRADIENT, GIVEN_GRADIENT, UPDATED = "start", "raw", "given", "updated"
DRAW = "draw"
GradientHook = Callable[[int, Tensor], "Tensor | None"]  # It is also told how often it has been called.


class Surroundings(NamedTuple):
    recorder: Recorder
    forcing: Forcing
    modules: Modules
    sites: Sites
    place_among_ranks: Callable[[], tuple[int, int]]


class Weight(NamedTuple):
    name: str
    parameter: Tensor

    @property
    def owner(self) -> str:
        return self.name.rpartition(".")[0]

    @property
    def values(self) -> Tensor:
        return local_part_of(self.parameter)


@dataclass
class ModuleCall:
    module: Module
    path: str
    number: int  # Among the module's calls in this step.
    is_recomputed: bool  # By activation checkpointing.
    partner: Any = None  # The reference's call, in the follower's own terms.


def local_part_of(tensor: Tensor) -> Tensor:
    """Of a DTensor; any other is itself."""
    return tensor if is_plain(tensor) else getattr(tensor, "to_local", lambda: tensor)()


class Follower(ABC):
    """A step begins at the first outermost module call after an update, however many optimizers there are."""

    def __init__(self, surroundings: Surroundings) -> None:
        self.recorder, self.forcing, self.modules, self.sites, self.place_among_ranks = surroundings
        self.stretches = Stretches(self.sites, lambda: self.recorder.is_on, self.after_op)
        self.deviations: list[Deviation] = []
        self.classes: dict[str, str] = {}  # By the paths of modules.
        self.step = self._depth = 0
        self.calls: Counter[str] = Counter()
        self.weights: dict[int, Weight] = {}  # Those met in this step, by their addresses.
        self._versions: dict[int, int] = {}  # Theirs after the latest backward pass.
        self._loose_names: dict[int, str] = {}
        self._has_updated = False

    @abstractmethod
    def meet_weights(self, weights: list[Weight]) -> None:
        """Before their first use in a step."""

    @abstractmethod
    def meet_value(
        self, call: ModuleCall, slot: str, value: Tensor
    ) -> tuple[Tensor | None, GradientHook | None]:
        """Gives what to go on with, if anything else, and what to do with its gradient."""

    @abstractmethod
    def meet_loss(self, loss: Tensor) -> None: ...

    @abstractmethod
    def meet_parameter(self, weight: Weight, slot: str, value: Tensor | None) -> None:
        """Its gradient, which may be None, or its value after an update."""

    @abstractmethod
    def meet_draw(self, name: str, value: Tensor) -> Tensor | None:
        """Gives what it is to be instead."""

    def begin_call(self, _call: ModuleCall) -> None:
        return

    def outcome(self) -> Forced:
        return Forced(self.deviations)

    def begin_step(self) -> None:
        self.step += 1
        self._has_updated, self.calls, self.weights, self._versions = False, Counter(), {}, {}

    def install(self, hooks: Hooks) -> None:
        def run_eagerly(original: Function, *args: Any, **kwargs: Any) -> Any:
            self.recorder.unseen_once_probed(
                "what torch.compile does, since its code was run op by op; "
                "`run --against compile=off` checks that"
            )
            return original(*args, **kwargs)

        admit_modes(hooks)
        hooks.wrap(Module, MODULE_CALL.co_name, self._call)
        hooks.wrap(torch, "compile", run_eagerly)
        hooks.when_imported(DYNAMO, lambda _: hooks.enter_context(torch.compiler.set_stance("force_eager")))
        push_modes((*pop_all_modes(), self.stretches))

    def _call(self, original: Function, module: Module, /, *args: Any, **kwargs: Any) -> Any:
        if not self.recorder.is_on or is_tracing():
            return original(module, *args, **kwargs)
        is_recomputed, path = current_backward_pass() != -1, self.modules.path_of(module)
        self.classes[path] = type(module).__name__
        with unobserved():
            if not is_recomputed:
                self._before_call(module)
            call = ModuleCall(module, path, self.calls[path], is_recomputed)
            self.calls[path] += not is_recomputed
            self.begin_call(call)
        args, kwargs = self._cross(call, "input", (args, kwargs))
        self._depth += 1
        try:
            result = original(module, *args, **kwargs)
        finally:
            self._depth -= 1
        for name, buffer in own_buffers_of(module).items():  # Such as a batch norm's running statistics.
            if is_plain(buffer) and buffer.is_floating_point() and self.stretches.of(buffer).is_live:
                self._cross_with(call, f"output {name}", buffer, is_input=False)
        return self._cross(call, "output", result)

    def _before_call(self, module: Module) -> None:
        if self._depth == 0:
            self._begin_step_if_due()
        self._meet(own_parameters_of(module).values() if self._depth else module.parameters())

    def _begin_step_if_due(self) -> None:
        """An update by hand shows only in the weights."""
        changed = (version_of(self.weights[at].parameter) != was for at, was in self._versions.items())
        if self._has_updated or self.recorder.step > self.step or any(changed):
            self.begin_step()

    def _meet(self, parameters: Any) -> None:
        new = [one for one in parameters if one is not None and id(one) not in self.weights]
        new = [one for one in new if is_plain(local_part_of(one)) and one.is_floating_point()]
        if not new:
            return
        names = {id(tensor): name for name, tensor, _ in [*itertools.chain(*self.modules.models())][::-1]}
        met = {one.name for one in self.weights.values()}
        for one in new:
            name = names.get(id(one)) or self._loose_names.setdefault(id(one), f"#{len(self._loose_names)}")
            if name not in met:  # FSDP gathers a whole weight from shards that have been met.
                self.weights[id(one)] = Weight(name, one)
        self.meet_weights([self.weights[id(one)] for one in new if id(one) in self.weights])

    def _cross(self, call: ModuleCall, side: str, values: Any) -> Any:
        """A tensor that is passed twice stays one tensor."""
        crossed: dict[int, Tensor] = {}
        counts: Counter[str] = Counter()

        def cross(tensor: Tensor) -> Tensor:
            if id(tensor) not in crossed:
                slot = f"{side} {counts[side]}"
                counts[side] += 1
                crossed[id(tensor)] = self._cross_with(call, slot, tensor, is_input=side == "input")
            return crossed[id(tensor)]

        return _replaced(values, cross)

    def _cross_with(self, call: ModuleCall, slot: str, tensor: Tensor, *, is_input: bool) -> Tensor:
        with unobserved():
            forced, on_gradient = self.meet_value(call, slot, tensor)
            stretch = self.stretches.of(tensor)
        if forced is not None:
            # The caller may use its own tensor again, as a residual does. Data may be used in a later step.
            if not (stretch.is_live and stretch.ops + tuple(stretch.sources) and _is_writable(tensor)):
                tensor = tensor.clone()
            with unobserved(), torch.inference_mode(tensor.is_inference()):
                tensor.data.copy_(forced)
                self.stretches.set(tensor, self.stretches.of(forced))
        if on_gradient and tensor.grad_fn is not None and torch.is_grad_enabled():
            # The view has this module's share of the gradient.
            tensor = tensor.view_as(tensor) if is_input else tensor
            self._add_hook(tensor, self._gradient_hook(on_gradient))
        return tensor

    @staticmethod
    def _add_hook(tensor: Any, hook: Callable[[Tensor], Tensor]) -> None:
        """A gradient meets a tensor's boundaries in reverse, and PyTorch would call their hooks in order."""
        hooks = tensor.grad_fn.metadata.setdefault(("detcheck", tensor.output_nr), [])
        if not hooks:
            tensor.register_hook(lambda gradient: reduce(lambda held, one: one(held), hooks[::-1], gradient))
        hooks.append(hook)

    def _gradient_hook(self, on_gradient: GradientHook) -> Callable[[Tensor], Tensor]:
        count = itertools.count()

        def hook(gradient: Tensor) -> Tensor:
            if not self.recorder.is_on or not is_plain(gradient):
                return gradient
            with unobserved():
                forced = on_gradient(next(count), gradient)
            if forced is None:
                return gradient
            result = gradient.clone()  # It may be differentiated again.
            with unobserved():
                result.data.copy_(forced)
                self.stretches.set(result, self.stretches.of(forced)._replace(has_forced_gradient=True))
            return result

        return hook

    def marked(self, forced: Tensor, keys: list[str], *, is_live: bool = True) -> Tensor:
        """A stretch begins here."""
        forced = forced.clone()
        self.stretches.set(forced, Stretch(sources=frozenset(keys), is_live=is_live))
        return forced

    def put(self, target: Tensor, values: Tensor, keys: list[str]) -> None:
        """For a weight or its gradient."""
        target.data.copy_(values)
        self.stretches.set(target, Stretch(sources=frozenset(keys), is_live=True))

    def before_backward(self, outputs: list[Tensor]) -> None:
        with unobserved():
            for loss in outputs[:1]:
                if is_plain(loss) and loss.numel() == 1:
                    self.meet_loss(loss)

    def after_backward(self) -> None:
        with unobserved():
            self._versions = {at: version_of(one.parameter) for at, one in self.weights.items()}
            for weight in self.weights.values():
                self.meet_parameter(weight, RAW_GRADIENT, _dense(gradient_of([], weight.parameter)))

    def before_update(self, update: Update) -> None:
        with unobserved():
            for weight in self._weights_of(update):
                self.meet_parameter(weight, GIVEN_GRADIENT, _dense(gradient_of([update], weight.parameter)))

    def after_update(self, update: Update, *, is_applied: bool) -> None:
        self._has_updated = True
        with unobserved():
            for weight in self._weights_of(update) if is_applied else ():
                self.meet_parameter(weight, UPDATED, weight.values)

    def _weights_of(self, update: Update) -> Iterator[Weight]:
        parameters = parameters_of([update])
        if not self.classes and self.recorder.step > self.step:  # It has no modules.
            self.begin_step()
        self._meet(parameters.values())
        return (self.weights[at] for at in parameters if at in self.weights)

    def after_op(self, call: Call, result: Any) -> None:
        operator = call.operator
        if (
            operator.is_custom
            or not operator.may_draw
            or "attention" in operator.base
            or "rnn" in operator.base
        ):
            return
        if not self.classes and is_building_module():
            return
        with unobserved():
            if operator.base == "native_dropout":
                self._meet_dropout(call, *result)
            elif is_plain(result):
                numbers = [round(one, 6) for one in call.plain if isinstance(one, float)]
                name = operator.name.removesuffix("_like")
                self._give(f"{name} {numbers}" if name != "bernoulli" else name, result)

    def _meet_dropout(self, call: Call, result: Tensor, mask: Tensor) -> None:
        x, chance, is_training = call.args
        if is_training is not False and chance < 1 and is_plain(mask) and self._give("bernoulli", mask):
            result.copy_(x * mask * (1 / (1 - chance)))

    def _give(self, name: str, draw: Tensor) -> bool:
        if self._depth == 0 and self._has_updated:  # It makes the next step's data.
            self.begin_step()
        given = self.meet_draw(name, draw)
        if given is not None:
            with torch.inference_mode(draw.is_inference()):
                draw.data.copy_(given)
        return given is not None


def _dense(gradient: Tensor | None) -> Tensor | None:
    if gradient is None:
        return None
    return gradient.to_dense() if gradient.is_sparse else local_part_of(gradient)


def _is_writable(tensor: Tensor) -> bool:
    return not is_broadcast(tensor) and not (tensor.is_leaf and tensor.requires_grad)


def _replaced(value: Any, replace: Callable[[Tensor], Tensor]) -> Any:
    """A list or a dict stays the same object, since its owner may count on that."""
    if isinstance(value, Tensor):
        return replace(value) if is_plain(value) and not isinstance(value, torch.nn.Parameter) else value
    if isinstance(value, tuple):
        items = [_replaced(one, replace) for one in value]
        if all(new is old for new, old in zip(items, value)):
            return value
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if isinstance(value, (list, dict)):
        for key, old in list(value.items() if isinstance(value, Mapping) else enumerate(value)):
            if (new := _replaced(old, replace)) is not old:
                value[key] = new
    return value
