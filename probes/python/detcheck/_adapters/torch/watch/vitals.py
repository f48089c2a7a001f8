"""Takes the figures of each step with one wait for the device, and hands them to the sentry."""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer

from detcheck._adapters.torch.internals import own_parameters_of, unobserved
from detcheck._adapters.torch.updates import slots_of
from detcheck._adapters.torch.watch.gauge import Gauge
from detcheck._adapters.torch.watch.incident import EarlierBatch, Incident, Job, Step, rows_in
from detcheck._adapters.torch.watch.norms import Norms, read
from detcheck._adapters.torch.watch.tape import Held, Result, frames_here, past_frames
from detcheck._adapters.torch.watch.traced import MadeUpdate
from detcheck._adapters.torch.watch.weights import Look, Weights, buffers_of, look_at
from detcheck._protocol.records import Occasion, Part, Spoilage, Spoiled, Update, Vitals
from detcheck._recorder.place import call_from_past
from detcheck._recorder.sentry import Sentry

# Optimizers' state, and the models that are not trained, are looked at this often, and at the end.
_STEPS_BETWEEN_SWEEPS = 64


@dataclass
class Track:
    """The parameters that one optimizer's steps give figures for."""

    number: int
    addresses: list[int] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    are_names_sent: bool = False
    earlier: EarlierBatch | None = None
    # Of the parameters, after the last two updates.
    norms: list[list[float]] = field(default_factory=lambda: [[], []])


class _Updated(NamedTuple):
    look: Look
    track: Track | None  # If the look is at all its parameters, and no others.
    optimizer: weakref.ref[Optimizer]
    update: MadeUpdate


def trained_by(optimizer: Optimizer | None) -> list[Tensor]:
    groups = optimizer.param_groups if optimizer else ()
    return [one for group in groups for one in group["params"] if one.requires_grad]


class VitalsTaker:
    """Call it with the taping closed."""

    def __init__(self, sentry: Sentry, job: Job) -> None:
        self.step = 0
        self.gauge = Gauge()
        self.optimizers: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        self.made_at: dict[tuple[int, str], Any] = {}  # The frames that gave each module each parameter.
        self._sentry = sentry
        self._job = job
        self._weights = Weights()
        self._by_hand = Track(0)
        self._tracks: weakref.WeakKeyDictionary[Optimizer, Track] = weakref.WeakKeyDictionary()
        self._count = 0
        self._updated: list[_Updated] = []
        self._swept = -_STEPS_BETWEEN_SWEEPS

    def take(
        self,
        optimizer: Optimizer | None,
        parameters: list[Tensor],
        occasion: Occasion = Occasion.STEP,
        update: Update = Update.MADE,
        *,
        scale: Tensor | None = None,
        shown: Result | None = None,
    ) -> None:
        """It may pause."""
        tape, track = self._job.taping.tape, self._track_of(optimizer, parameters, occasion)
        had_bad_weights = bool(self._weights.bad_parameters)
        with unobserved():
            updated, self._updated = self._updated, []
            looks = [look for look, *_ in updated] + self._looks(track, parameters, occasion)
            reading = self.gauge.read(parameters, scale, [look.norms for look in looks])
            spoiled = [one for pair in zip(looks, reading.others) for one in self._weights.judge(*pair)]
            for (_, own, *_), norms in zip(updated, reading.others):
                if own:
                    own.norms = [own.norms[1], norms]
            is_finite = math.isfinite(sum(reading.losses) + sum(reading.norms))
            if not is_finite or had_bad_weights:
                spoiled += self._look_again(track, parameters)
        is_scaled = reading.scale and getattr(optimizer, "grad_scale", None) is not None
        if reading.scale and not math.isfinite(sum(reading.norms)):
            update = Update.SKIPPED
        vitals = Vitals(
            self.step,
            track.number,
            occasion,
            update,
            False,
            had_bad_weights and bool(self._weights.bad_parameters),
            rows_in(tape.first_call) * max(tape.passes, 1),
            _rate_of(optimizer),
            reading.scale,
            sum(reading.losses) if reading.losses else None,
            [norm / reading.scale for norm in reading.norms] if is_scaled else reading.norms,
            () if track.are_names_sent else track.names,
            self._with_sources(spoiled, looks, updated),
            "",
        )
        track.are_names_sent = True
        if self._sentry.needs_pause(vitals):
            vitals = vitals._replace(
                is_paused=True, source=self._source_of(tape.roots[0].frames if tape.roots else frames_here())
            )
        elif is_finite and tape.first_call and all(isinstance(one, Held) for one in tape.first_call.sources):
            track.earlier = EarlierBatch(tape.first_call)
        if not vitals.is_paused:
            self._sentry.report(vitals)
            return
        latest = self._latest_update(updated, spoiled) if spoiled else None
        step = Step(
            vitals, reading, parameters, track.names, scale, shown, track.earlier, track.norms[0], latest
        )
        self._sentry.pause(vitals, Incident(self._job, step).answer)

    def after_update(self, optimizer: Optimizer) -> None:
        """What it has left is read with the next step's figures."""
        parameters, track, reference = (
            trained_by(optimizer),
            self._tracks.get(optimizer),
            weakref.ref(optimizer),
        )
        if track is None or track.addresses != list(map(id, parameters)):
            track = None
        names = track.names if track else self._names_of(parameters)
        with unobserved():
            norms = Norms(parameters)
        look = Look(
            names,
            partial(_trained_if_alive, reference, len(names)),
            norms,
            Part.PARAMETER,
            Spoilage.UPDATE,
            self.step,
            self.step,
        )
        settings = [{**group, "params": None} for group in optimizer.param_groups]
        self._updated.append(_Updated(look, track, reference, MadeUpdate(settings, frames_here())))

    def restart(self) -> None:
        self.gauge = Gauge()
        self._job.taping.accumulators.step = self.step
        self._job.taping.tape.restart()

    def _track_of(self, optimizer: Optimizer | None, parameters: list[Tensor], occasion: Occasion) -> Track:
        if occasion is not Occasion.STEP:
            track = Track(-1)
        elif optimizer is None:
            track = self._by_hand
        elif (known := self._tracks.get(optimizer)) is None:
            self._count += 1
            track = self._tracks[optimizer] = Track(self._count)
        else:
            track = known
        if (addresses := list(map(id, parameters))) != track.addresses:
            track.addresses, track.names = addresses, self._names_of(parameters)
            track.are_names_sent, track.norms = False, [[], []]
        return track

    def _names_of(self, parameters: Sequence[Tensor]) -> list[str]:
        known = {
            id(held.tensor): held.name for model in self._job.modules.models()[::-1] for held in model[::-1]
        }
        return [known.get(id(one)) or f"parameter {at}" for at, one in enumerate(parameters)]

    def _looks(self, track: Track, parameters: list[Tensor], occasion: Occasion) -> list[Look]:
        step, looks, modules = self.step, [], self._job.modules
        if occasion is Occasion.STEP and not track.are_names_sent:
            how = Spoilage.INITIAL if step == 0 or track.number else Spoilage.BETWEEN_STEPS
            looks.append(look_at(dict(zip(track.names, parameters)), Part.PARAMETER, how, step, step))
        first = self._job.taping.tape.first_call
        if step == 0 and first and first.state:
            given = dict(first.state.buffers_by(modules.name_in))
            looks.append(look_at(given, Part.STATE, Spoilage.INITIAL, 0, 0)._replace(may_be_unused=True))
        called = self._job.taping.tape.called_modules() if occasion is Occasion.STEP else []
        if buffers := dict(buffers_of([one for state in called for one in state.with_buffers], modules)):
            looks.append(look_at(buffers, Part.STATE, Spoilage.FORWARD, step, step))
        if occasion is Occasion.END or (
            occasion is Occasion.STEP and step >= self._swept + _STEPS_BETWEEN_SWEEPS
        ):
            looks += self._sweep()
        return looks

    def _sweep(self) -> list[Look]:
        steps, self._swept = (max(self._swept, 0), max(self.step - 1, 0)), self.step
        named = {held.name: held.tensor for model in self._job.modules.models() for held in model}
        names = {id(tensor): name for name, tensor in named.items()}
        trained = {
            names.get(id(one), ""): one for optimizer in self.optimizers for one in trained_by(optimizer)
        }
        trained.pop("", None)
        slots = {
            f"optimizer.{slot}:{names.get(id(parameter), f'parameter {at}')}": value
            for optimizer in self.optimizers
            for at, parameter in enumerate(trained_by(optimizer))
            if parameter in optimizer.state
            for slot, value in slots_of(optimizer, parameter)
        }
        others = {name: tensor for name, tensor in named.items() if name not in trained}
        lasting = (one for one in self._job.taping.accumulators.lasting() if id(one) not in names)
        sums = {f"running sum {at}": one for at, one in enumerate(lasting)}
        return [
            look_at(trained, Part.PARAMETER, Spoilage.BETWEEN_STEPS, *steps),
            look_at(slots, Part.STATE, Spoilage.UPDATE, *steps),
            look_at(others, Part.STATE, Spoilage.BETWEEN_STEPS, *steps)._replace(may_be_unused=True),
            look_at(sums, Part.STATE, Spoilage.BETWEEN_STEPS, *steps),
        ]

    def _look_again(self, track: Track, parameters: list[Tensor]) -> list[Spoiled]:
        """The program may have changed the parameters itself, for worse or by loading a checkpoint."""
        step = max(self.step - 1, 0)
        look = look_at(dict(zip(track.names, parameters)), Part.PARAMETER, Spoilage.BETWEEN_STEPS, step, step)
        return self._weights.judge(look, read(look.norms)[0])

    def _with_sources(
        self, spoiled: list[Spoiled], looks: list[Look], updated: list[_Updated]
    ) -> list[Spoiled]:
        if not spoiled:
            return spoiled
        modules = self._job.modules
        tensors = {name: one for look in looks for name, one in zip(look.names, look.tensors())}
        updates = {name: one.update.frames for one in updated for name in one.look.names}
        made_at = {
            modules.name_in(module, name): self.made_at.get((id(module), name))
            for module in modules.of_kind(Module)
            for name in own_parameters_of(module).keys()  # noqa: SIM118
        }

        def frames_of(one: Spoiled) -> Any:
            if one.how is Spoilage.UPDATE:
                return updates.get(one.name, updated[-1].update.frames if updated else None)
            if one.how is Spoilage.INITIAL:
                return made_at.get(one.name)
            with unobserved():
                return self._job.taping.accumulators.frames_of(tensors.get(one.name))

        return [one._replace(source=self._source_of(frames_of(one))) for one in spoiled]

    def _source_of(self, frames: Any) -> str:
        return (
            str(call_from_past(past_frames(frames), lambda: self._job.places.here()).source) if frames else ""
        )

    @staticmethod
    def _latest_update(updated: list[_Updated], spoiled: list[Spoiled]) -> Any:
        for look, _, reference, made in updated:
            if spoiled[0].name in look.names and (optimizer := reference()) is not None:
                return optimizer, made, dict(zip(look.names, trained_by(optimizer)))
        return None


def _trained_if_alive(reference: weakref.ref[Optimizer], count: int) -> Sequence[Tensor | None]:
    parameters = trained_by(reference())
    return parameters if len(parameters) == count else [None] * count


def _rate_of(optimizer: Optimizer | None) -> float:
    """Reading one that is a tensor would be a second wait."""
    rates = (group.get("lr") for group in optimizer.param_groups) if optimizer else ()
    return float(max((rate for rate in rates if isinstance(rate, (int, float))), default=0))
