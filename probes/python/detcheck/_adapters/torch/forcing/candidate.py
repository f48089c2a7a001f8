"""The candidate's run. Where a boundary pairs, it notes its own value and goes on with the reference's."""

from __future__ import annotations

import math
from collections.abc import Iterable

from torch import Tensor

from detcheck._adapters.torch.forcing.follower import (
    START,
    Follower,
    GradientHook,
    ModuleCall,
    Surroundings,
    Weight,
)
from detcheck._adapters.torch.forcing.forced_run import ForcedRun
from detcheck._adapters.torch.forcing.gradients import Gradients
from detcheck._adapters.torch.forcing.layouts import Layout, Layouts
from detcheck._adapters.torch.forcing.parameters import Parameters
from detcheck._adapters.torch.forcing.values import Values
from detcheck._adapters.torch.internals import current_backward_pass, own_parameters_of, unobserved
from detcheck._adapters.torch.updates import Update
from detcheck._protocol.records import Forced


class Candidate(Follower):
    def __init__(self, surroundings: Surroundings) -> None:
        super().__init__(surroundings)
        self._run = ForcedRun(self)
        self._layouts = Layouts()
        self._gradients = Gradients(self._run)
        self._values = Values(self._run, self._layouts, self._gradients)
        self._parameters = Parameters(self._run, self._gradients)
        self._given_draws: set[tuple[str, tuple[int, ...]]] = set()

    def begin_step(self) -> None:
        super().begin_step()
        for part in (self._run, self._gradients, self._parameters):
            part.begin_step()

    def meet_weights(self, weights: list[Weight]) -> None:
        if self._run.reference.exists:
            self._run.pairs.add(weights, self._run.reference.weights)
            self._force_weights(weights)
        for weight in weights if self.step == 0 else ():
            # The ops that made one which does not pair say nothing of the module that holds a stretch.
            stretch = self.stretches.of(weight.values)
            ops = tuple(op._replace(is_live=False) for op in stretch.ops)
            self.stretches.set(weight.values, stretch._replace(ops=ops))

    def _force_weights(self, weights: list[Weight]) -> None:
        for weight in weights:
            self._parameters.meet(weight, START, weight.values)

    def begin_call(self, call: ModuleCall) -> None:
        if not call.is_recomputed:
            self._gradients.begin_pass()
        addresses = map(id, own_parameters_of(call.module).values())
        own = [self.weights[address] for address in addresses if address in self.weights]
        self._force_weights(self._run.pairs.settle(own, self._run.reference))
        call.partner = self._values.partner_of(call, own)

    def meet_value(
        self, call: ModuleCall, slot: str, value: Tensor
    ) -> tuple[Tensor | None, GradientHook | None]:
        return self._values.meet(call, slot, value)

    def before_backward(self, outputs: list[Tensor]) -> None:
        self._gradients.begin_pass()
        super().before_backward(outputs)

    def meet_loss(self, loss: Tensor) -> None:
        self._gradients.meet_loss(loss)

    def meet_parameter(self, weight: Weight, slot: str, value: Tensor | None) -> None:
        self._parameters.meet(weight, slot, value)

    def before_update(self, update: Update) -> None:
        with unobserved():
            scale = getattr(update, "grad_scale", None)
            self._parameters.scale_in_update = 1.0 if scale is None else float(scale)
            self._gradients.note_loss()
        super().before_update(update)

    def after_update(self, update: Update, *, is_applied: bool) -> None:
        if not is_applied:
            self._parameters.has_skipped = True
            self.recorder.unseen("the updates after one that the loss scaler skipped; start its scale lower")
        super().after_update(update, is_applied=is_applied)

    def outcome(self) -> Forced:
        if not self.weights and not self.classes:
            return Forced()
        paired = {key for one in self.deviations for key in one.keys}
        step = self._run.reference_in(0)
        weights = [(math.prod(one.shape), one.key in paired) for one in step.weights.values()]
        paired_offsets = {one.offset for one in step.values if one.key in paired}
        return Forced(
            [one._replace(rank=self.place_among_ranks()[0]) for one in self.deviations],
            len({one.offset for one in step.values}),
            len(paired_offsets),
            sum(size for size, is_paired in weights if is_paired) / sum(size for size, _ in weights)
            if weights
            else 1,
            bool(step.values) and step.values[-1].offset in paired_offsets,
            [one.module for one in step.weights.values() if one.key not in paired],
            [
                own
                for own, other in self.forcing.names.items()
                if not _has(self.classes, own) or not _has(step.modules, other)
            ],
            [path for path, is_found in self._values.has_found_data.items() if not is_found],
        )

    def meet_draw(self, name: str, value: Tensor) -> Tensor | None:
        """The next of its kind since the latest boundary that paired, unless it has been given already."""
        is_again = current_backward_pass() != -1
        for entry in self._run.reference.draws:
            if entry.module != name or entry.time < self._run.reference.time:
                continue
            layouts = [*self._layouts.known(value.shape, entry.shape)][:1]
            if not layouts and math.prod(entry.shape) == value.numel():
                layouts = [Layout(tuple(value.shape))]
            for layout in layouts:
                given = (entry.key, tuple([] if layout.picks is None else layout.picks.tolist()))
                if is_again or given not in self._given_draws:
                    self._given_draws.add(given)
                    self._run.reference.time = entry.time + 1
                    return layout(self._run.reader.load(entry, value.device))
        return None


def _has(modules: Iterable[str], prefix: str) -> bool:
    return any(f"{name}.".startswith(f"{prefix}.") for name in modules)
