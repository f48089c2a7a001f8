"""Answers detcheck's questions about the step at which the job is paused. It measures, and judges nothing."""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from torch import Tensor
from torch.nn import Parameter
from torch.optim import Optimizer

from detcheck._adapters.torch.generators import generator_states
from detcheck._adapters.torch.internals import unobserved
from detcheck._adapters.torch.modules import Modules
from detcheck._adapters.torch.places import Places
from detcheck._adapters.torch.sites import Sites
from detcheck._adapters.torch.watch.capsule import SCRIPT, CapsuleViewer
from detcheck._adapters.torch.watch.gauge import Reading
from detcheck._adapters.torch.watch.guard import Obstacle
from detcheck._adapters.torch.watch.layers import LayerViewer
from detcheck._adapters.torch.watch.module_state import ModuleState, Tree
from detcheck._adapters.torch.watch.norms import norms_of, read
from detcheck._adapters.torch.watch.playback import Playback, Scene, Viewer, entries_for
from detcheck._adapters.torch.watch.sharded import WholeWeights
from detcheck._adapters.torch.watch.tape import Entry, Held, Result, measured_among, past_frames
from detcheck._adapters.torch.watch.taping import Taping
from detcheck._adapters.torch.watch.traced import MadeUpdate, ProbeViewer, probing, trace_update
from detcheck._protocol.records import Measure, Occasion, Phase, Redo, Redone, Reply, Vitals
from detcheck._protocol.requests import GatherWeights, RedoStep, Request, WriteCapsule
from detcheck._recorder.place import call_from_past
from detcheck._recorder.python_state import own_generators


class Job(NamedTuple):
    """What lasts from step to step."""

    taping: Taping
    modules: Modules
    places: Places
    folder: str
    library: str


class EarlierBatch:
    """The first call of a model in a sound step. It keeps the data alive, and not the model."""

    def __init__(self, entry: Entry) -> None:
        assert entry.state
        self._module = weakref.ref(entry.state.modules[0])
        (_, *self._args), self._kwargs = entry.arguments
        self._rest = entry.function, entry.sources, entry.autocasts, entry.frames

    def as_entry(self, first_call: Entry | None) -> Entry:
        """With the model as this step's call found it: Lightning gives it another `forward` for each call."""
        if (module := self._module()) is None:
            raise Obstacle("its model is gone")
        entry = Entry(0, self._rest[0])
        entry.sources, entry.autocasts, entry.frames = self._rest[1:]
        entry.arguments = [module, *self._args], self._kwargs
        state = first_call.state if first_call else None
        entry.state = state if state and state.modules[0] is module else ModuleState(Tree.of(module))
        entry.is_opaque = entry.has_gradients = True
        entry.draws = generator_states(list(module.parameters()))
        return entry


class Step(NamedTuple):
    vitals: Vitals
    reading: Reading
    parameters: Sequence[Tensor]
    names: Sequence[str]
    scale: Tensor | None
    shown: Result | None  # What was printed, or given up before a backward pass.
    earlier: EarlierBatch | None
    earlier_norms: Sequence[float]  # Of the parameters, before the latest update.
    update: tuple[Optimizer, MadeUpdate, dict[str, Tensor]] | None  # The latest, with its parameters.


def rows_in(entry: Entry | None) -> int:
    """The size of the batch that a call is given, or 0."""
    data = (one.tensor for one in entry.sources if isinstance(one, Held)) if entry else ()
    return next(
        (len(one) for one in data if one.dim() and not (one.is_nested or isinstance(one, Parameter))), 0
    )


class _Comparing(Viewer):
    def __init__(self, job: Job, step: Step) -> None:
        self.measures: list[Measure] = []
        self.reading = Reading([], [], 0, [])
        self.passes = 0
        self._job = job
        self._step = step
        self._losses = 0

    def after_entry(self, entry: Entry, results: list[Tensor]) -> None:
        if entry.state and entry.norms:
            module, place = entry.state.modules[0], call_from_past(past_frames(entry.frames), self._here)
            pairs = list(zip(read(entry.norms)[0], norms_of(measured_among(results))))
            for at, (before, again) in enumerate(pairs):
                which = f"output {at}" if len(pairs) > 1 else "the output"
                name = f"{which} of {self._job.modules.path_of(module)}"
                self.measures.append(Measure(name, place, Phase.FORWARD, before, again))

    def before_backward(self, outputs: list[Tensor]) -> None:
        step = self._step
        for output in outputs:
            if output.numel() == 1 and self._losses < len(step.reading.losses):
                again = output.float().item() / (step.reading.scale or 1)
                before, self._losses = step.reading.losses[self._losses], self._losses + 1
                self.measures.append(Measure("the loss", self._here(), Phase.FORWARD, before, again))
        self.passes += 1

    def at_end(self, playback: Playback) -> None:
        self.reading = playback.gauge.read(playback.parameters, self._step.scale)
        if playback.shown is not None:
            self.reading.losses[:] = [playback.shown.float().sum().item()]

    def _here(self) -> str:
        return self._job.places.here().source


class Incident:
    def __init__(self, job: Job, step: Step) -> None:
        self._job = job
        self._step = step

    def answer(self, request: Request) -> Reply:
        try:
            if isinstance(request, GatherWeights):
                vitals = self._step.vitals
                self._scene.weights.gather(f"detcheck step {vitals.step} {vitals.occasion}")
            elif isinstance(request, RedoStep):
                return Reply(redone=self._redo(request.how))
            elif isinstance(request, WriteCapsule):
                return self._write_capsule(request)
        except Obstacle as obstacle:
            return Reply(error=str(obstacle), redone=Redone(str(obstacle)))
        return Reply()

    @cached_property
    def _scene(self) -> Scene:
        step, taping = self._step, self._job.taping
        roots = [step.shown.entry] if step.shown and step.shown.entry else taping.tape.roots
        members = [one for entry in entries_for(roots) if entry.state for one in entry.state.modules]
        spoiled = [one.name for one in step.vitals.spoiled]
        return Scene(
            taping, roots, step.parameters, step.shown, spoiled, WholeWeights(members), own_generators()
        )

    def _redo(self, how: Redo) -> Redone:
        job, step = self._job, self._step
        if how is Redo.TRACED_UPDATE:
            self._trace_update()
            return Redone()
        if not self._scene.roots:
            raise Obstacle("no backward pass of it was seen")
        if how is Redo.AS_RUN:
            return self._compare()
        if how in (Redo.LAYERS, Redo.EARLIER_BATCH):
            return self._measure_layers(is_earlier=how is Redo.EARLIER_BATCH)
        with probing(job.folder, job.library, job.modules, step.vitals.step) as adapter:
            is_logged = step.vitals.occasion is Occasion.LOGGED
            Playback(self._scene, ProbeViewer(adapter, job.modules, step.names, is_logged=is_logged)).run()
        return Redone()

    def _compare(self) -> Redone:
        playback = Playback(self._scene, viewer := _Comparing(self._job, self._step), is_as_run=True)
        try:
            playback.run()
        except Obstacle:
            if not playback.has_compiled:
                raise
            playback = Playback(self._scene, viewer := _Comparing(self._job, self._step))
            playback.run()
        step, reading = self._step, viewer.reading
        gradients = zip(step.names, step.reading.norms, reading.norms) if not playback.is_shared else ()
        measures = [Measure(f"grad:{name}", "", Phase.BACKWARD, *norms) for name, *norms in gradients]
        return Redone(
            doubt=self._job.taping.tape.doubt or playback.doubt,
            is_shared=playback.is_shared,
            passes=viewer.passes,
            loss=sum(reading.losses) if reading.losses else None,
            norm=math.hypot(*reading.norms) * _share_of_scale(step),
            measures=viewer.measures + measures[::-1],
        )

    def _measure_layers(self, *, is_earlier: bool) -> Redone:
        job, scene = self._job, self._scene
        if is_earlier:
            if self._step.earlier is None:
                raise Obstacle("no earlier batch was kept")
            scene = scene._replace(
                roots=[self._step.earlier.as_entry(job.taping.tape.first_call)], shown=None
            )
        entries = sorted(entries_for(scene.roots), key=lambda one: one.state is None)
        members = (one for entry in entries if entry.state for one in entry.state.modules)
        has_time_first = any(vars(one).get("batch_first") is False for one in members)
        rows = next(filter(None, map(rows_in, entries)), 0)
        viewer = LayerViewer(job.modules, job.places, 0 if has_time_first else rows)
        Playback(scene, viewer).run()
        return Redone(activations=viewer.activations, grown=self._most_grown())

    def _most_grown(self) -> Measure | None:
        step = self._step
        with unobserved():
            sizes = zip(step.names, step.earlier_norms, norms_of(step.parameters))
        measures = [Measure(name, "", Phase.UPDATE, before, now) for name, before, now in sizes if before]
        return max(measures, key=lambda one: one.again / one.before, default=None)

    def _trace_update(self) -> None:
        job, step = self._job, self._step
        spoiled = step.vitals.spoiled[0]
        if step.update is None or spoiled.name not in step.update[2]:
            raise Obstacle("its optimizer is gone")
        optimizer, update, parameters = step.update
        with probing(job.folder, job.library, job.modules, spoiled.last_step) as adapter:
            trace_update(adapter, optimizer, update, spoiled.name, parameters[spoiled.name])

    def _write_capsule(self, request: WriteCapsule) -> Reply:
        job = self._job
        sites = Sites(Places(job.modules, job.places.working_folder, job.library))
        viewer = CapsuleViewer(sites, job.modules, self._step.names, request.most_bytes)
        Playback(self._scene, viewer).run()
        try:
            viewer.write(request.folder, request.title)
        except OSError as error:
            return Reply(error=error.strerror or str(error))
        return Reply(file="capsule.pt" if viewer.left_out else SCRIPT, error=viewer.left_out)


def _share_of_scale(step: Step) -> float:
    """A fused optimizer is given its gradients still scaled."""
    own = math.hypot(*step.reading.norms)
    return math.hypot(*step.vitals.norms) / own if own and math.isfinite(own) else 1.0
