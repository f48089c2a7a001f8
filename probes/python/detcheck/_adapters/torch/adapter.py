"""Attaches all the parts of the probe to PyTorch."""

from __future__ import annotations

import random
import threading
from collections.abc import Callable
from typing import Any

import torch

from detcheck._adapters.torch.boundary import Boundary
from detcheck._adapters.torch.by_hand import UpdatesByHand
from detcheck._adapters.torch.compiled.eager_form import EagerForms
from detcheck._adapters.torch.compiled.regions import CompiledRegions
from detcheck._adapters.torch.forcing.candidate import Candidate
from detcheck._adapters.torch.forcing.follower import Follower, Surroundings
from detcheck._adapters.torch.forcing.reference import Perturbing, Recording
from detcheck._adapters.torch.graphs import CudaGraphs
from detcheck._adapters.torch.internals import (
    LAUNCH_AGENT,
    LOADER_START,
    LOADER_WORKER,
    set_deterministic,
    unobserved,
)
from detcheck._adapters.torch.keras import KerasOnTorch
from detcheck._adapters.torch.kernels.mode import Reference
from detcheck._adapters.torch.kernels.uncovered import uncovered
from detcheck._adapters.torch.memory import Memory
from detcheck._adapters.torch.mode import ProbeMode
from detcheck._adapters.torch.modules import Modules
from detcheck._adapters.torch.nvtx import name_ranges
from detcheck._adapters.torch.observer import Observer
from detcheck._adapters.torch.places import Places
from detcheck._adapters.torch.process import describe_process, on_joining_job, place_among_ranks
from detcheck._adapters.torch.regions import OpaqueRegions
from detcheck._adapters.torch.remedies import apply_to_program
from detcheck._adapters.torch.replicas import Replicas
from detcheck._adapters.torch.results import WaysOut
from detcheck._adapters.torch.sites import SEED, Sites
from detcheck._adapters.torch.state import TorchState
from detcheck._adapters.torch.tensors import parts_of, values_of
from detcheck._protocol.records import Kernels, Outcome, Part, Phase, Role
from detcheck._recorder.adapter import Adapter
from detcheck._recorder.hooks import Function, Hooks
from detcheck._recorder.probes import Probes
from detcheck._recorder.recorder import Recorder
from detcheck._recorder.steps import Steps

_FOLLOWERS: dict[Role, Callable[[Surroundings], Follower]] = {
    Role.RECORDED: Recording,
    Role.CANDIDATE: Candidate,
    Role.PERTURBED: Perturbing,
}


class TorchAdapter(Adapter):
    def __init__(self, recorder: Recorder, hooks: Hooks, library: str, known: Modules | None = None) -> None:
        """With modules that are `known`, it follows only ops, and the caller says what to probe."""
        self._recorder = recorder
        self.modules = modules = known or Modules(hooks)
        self.sites = sites = Sites(Places(modules, recorder.working_folder, library))
        self._memory = memory = Memory(recorder, sites, library)
        self._observer = Observer(recorder, memory, modules, sites)
        self._probes = probes = Probes(recorder, memory)
        state = TorchState(
            recorder, modules, Replicas(modules, sites, hooks, probes.digest_of), memory, probes
        )
        self._steps = Steps(recorder, probes, memory.ops, state)
        self._by_hand = by_hand = UpdatesByHand(recorder, sites, memory, state, self._steps)
        regions = OpaqueRegions(recorder, sites, memory)
        ways_out = WaysOut(recorder, sites, memory, self._observer, state, self._steps.results, by_hand)
        boundary = Boundary(recorder, sites, memory, state, self._steps, by_hand)
        graphs = CudaGraphs(recorder, regions, boundary)
        self._mode = ProbeMode(recorder, sites, memory, self._observer, regions, by_hand, graphs)
        self._follower = None
        if known:
            self._mode.install_here(hooks)
            return

        self._take_side(hooks)
        apply_to_program(recorder.settings, hooks, lambda: sites.here().source)
        graphs.install(hooks)
        name_ranges(modules, hooks)
        self._watch_generator(hooks)
        boundary.install(hooks, self._mode.enter_thread_if_due)
        ways_out.install(hooks)
        CompiledRegions(recorder, sites, memory, self._observer, regions).install(hooks)
        if recorder.settings.offers_eager_forms:
            EagerForms(recorder, sites, memory).install(hooks)
        KerasOnTorch(recorder, boundary, by_hand, ways_out).install(hooks)
        hooks.wrap_at(LOADER_WORKER, self._run_loader_worker)
        hooks.wrap_at(LOADER_START, self._start_loader)
        hooks.wrap_at(LAUNCH_AGENT, _launch)
        on_joining_job(hooks, recorder.join_job)
        if threading.current_thread() is not threading.main_thread():
            recorder.unseen("the ops of the main thread, because another thread imported torch")
        self._mode.install(hooks)
        if forcing := recorder.settings.forcing:
            surroundings = Surroundings(recorder, forcing, modules, sites, self.place_among_ranks)
            self._follower = boundary.follower = _FOLLOWERS[forcing.role](surroundings)
            self._follower.install(hooks)

    def probe(self, name: str, tensor: torch.Tensor, part: Part, phase: Phase, **fields: Any) -> None:
        with self._memory.probing():
            self._probes.probe(name, tensor, part, phase, **fields)

    def meet(self, data: torch.Tensor) -> None:
        with self._memory.probing():
            for part in parts_of(data):
                self._memory.meet(part, "tensor")

    def describe(self) -> Outcome:
        outcome = describe_process(self._memory.devices.kind, self._memory.devices.describe())
        return outcome._replace(forced=self._follower.outcome() if self._follower else None)

    def place_among_ranks(self) -> tuple[int, int]:
        return place_among_ranks()

    def end_open_step(self) -> None:
        self._by_hand.end_step_if_updated()

    def finish(self) -> bool:
        with self._memory.probing():
            self._steps.finish()
        return False

    def _take_side(self, hooks: Hooks) -> None:
        settings = self._recorder.settings
        if settings.side.threads:
            torch.set_num_threads(settings.side.threads)
        hooks.replace(uncovered, "on_new", self._recorder.note_uncovered)
        if settings.side.kernels is Kernels.REFERENCE:
            self._recorder.uncovered = []
            hooks.enter_context(Reference())
        elif settings.side.kernels is Kernels.DETERMINISTIC:
            set_deterministic(True, warn_only=True)
        if settings.side.threads or settings.other_side:
            hooks.wrap(torch, "set_num_threads", self._set_threads)

    def _set_threads(self, original: Function, count: int) -> None:
        """The program would do the same on the other side."""
        original(count)
        observer = self._observer
        observer.other_side = observer.other_side and observer.other_side._replace(threads=None)
        self._recorder.unseen(
            f"any other number of threads: the program calls torch.set_num_threads({count})"
        )

    def _watch_generator(self, hooks: Hooks) -> None:
        def seed(number: int) -> None:
            torch.default_generator.manual_seed(number)
            torch.cuda.manual_seed_all(number)

        def state() -> object:
            with unobserved():
                return values_of(torch.default_generator.get_state().int())

        def seed_from_system(_original: Function) -> int:
            generator.reseed(_original)
            return torch.initial_seed()

        def restore(saved: bytes) -> None:
            with unobserved():
                torch.set_rng_state(torch.tensor(list(saved), dtype=torch.uint8, device="cpu"))

        def save() -> bytes:
            with self._memory.probing():
                return bytes(torch.get_rng_state().tolist())

        self._recorder.generator_states.add(save, restore, "torch.get_rng_state", "torch.set_rng_state")
        generator = self._recorder.seeds.watch(SEED, seed, state)
        for owner in (torch, torch.random):
            hooks.wrap(owner, "manual_seed", generator.reseed)
            hooks.wrap(owner, "seed", seed_from_system)

    def _start_loader(self, original: Function, *args: Any, **kwargs: Any) -> None:
        self._recorder.unseen("the work of data loader workers; their batches count as data")
        original(*args, **kwargs)

    def _run_loader_worker(self, original: Function, *args: Any, **kwargs: Any) -> None:
        self._recorder.begin_unprobed()
        self._mode.leave_thread()
        original(*args, **kwargs)
        self._recorder.report_unprobed()


def _launch(original: Function, *args: Any, **kwargs: Any) -> Any:
    """torchrun draws its waiting times from `random`, which is no unseeded draw of the program's."""
    state = random.getstate()
    try:
        return original(*args, **kwargs)
    finally:
        random.setstate(state)
