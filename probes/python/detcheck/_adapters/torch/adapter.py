"""Attaches all the parts of the probe to PyTorch."""

from __future__ import annotations

import os
import random
import threading
from typing import Any

import torch
import torch.utils.data

from detcheck._adapters.torch.boundary import Boundary
from detcheck._adapters.torch.internals import C, unobserved
from detcheck._adapters.torch.memory import Memory
from detcheck._adapters.torch.mode import ProbeMode
from detcheck._adapters.torch.modules import Modules
from detcheck._adapters.torch.named_tensors import Prober
from detcheck._adapters.torch.places import Places
from detcheck._adapters.torch.replicas import Replicas
from detcheck._adapters.torch.results import Results
from detcheck._adapters.torch.sites import Sites
from detcheck._adapters.torch.state import TrainingState
from detcheck._adapters.torch.tensors import pack_tensor
from detcheck._protocol.wire import SKIPPED, Part, Phase
from detcheck._recorder.hooks import Function, Hooks
from detcheck._recorder.recorder import Recorder, Setup


class TorchAdapter:
    def __init__(self, recorder: Recorder, hooks: Hooks, library: str) -> None:
        self._recorder = recorder
        self.modules = Modules(hooks)
        sites = Sites(Places(self.modules, recorder.settings.working_folder))
        memory = Memory(recorder, sites, library)
        self._mode = ProbeMode(recorder, sites, memory)
        self._prober = Prober(recorder, memory, self._mode)
        self._results = Results(recorder, sites, memory, self._mode, self._prober)
        replicas = Replicas(self.modules, hooks)
        state = TrainingState(self.modules, replicas, self._prober, recorder.settings.probes_all_state)
        self._boundary = Boundary(recorder, sites, self._prober, state, self._on_step)

        self._take_side(hooks)
        self._watch_generator(hooks)
        self._boundary.install(hooks)
        self._results.install(hooks)
        hooks.wrap(torch, "save", self._save)
        hooks.wrap(torch.utils.data._utils.worker, "_worker_loop", self._run_loader_worker)
        hooks.wrap(torch.utils.data.dataloader._MultiProcessingDataLoaderIter, "__init__", self._start_loader)
        hooks.when_imported(
            "torch.distributed.launcher.api", lambda api: hooks.wrap(api, "launch_agent", _launch)
        )
        os.register_at_fork(after_in_child=self._results.forget)
        if threading.current_thread() is not threading.main_thread():
            recorder.unseen("the ops of the main thread, because another thread imported torch")
        self._mode.install(hooks)

    def setup(self) -> Setup:
        rank, ranks = (os.environ.get(name, "") for name in ("RANK", "WORLD_SIZE"))
        setup = Setup(
            device=self._prober.device,
            kernels="reference" if torch.are_deterministic_algorithms_enabled() else "native",
            isa=torch.backends.cpu.get_cpu_capability().lower().replace("default", "scalar"),
            threads=torch.get_num_threads(),
            rank=int(rank) if rank.isdecimal() else 0,
            ranks=int(ranks) if ranks.isdecimal() else 1,
            environment={"torch": str(torch.__version__)},
        )
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            setup.rank, setup.ranks = torch.distributed.get_rank(), torch.distributed.get_world_size()
        if setup.device == "cuda":
            setup.environment.update(
                gpu=torch.cuda.get_device_name(),
                cuda=str(torch.version.cuda),
                cudnn=str(torch.backends.cudnn.version()),  # type: ignore[no-untyped-call]
                cudnn_benchmark=str(torch.backends.cudnn.benchmark),
            )
        return setup

    def probe_abandoned_loss(self) -> None:
        if (loss := self._mode.observer.unused_loss) is not None:
            with self._prober.probing():
                self._prober.probe("loss", loss, Part.LOSS, Phase.FORWARD, flags=SKIPPED)

    def probe_stepless_run(self) -> bool:
        self._results.send()
        self._boundary.probe_learned()
        return False

    def probe_last_state(self) -> None:
        self._boundary.probe_last_state()

    def _on_step(self) -> None:
        self._results.stop()
        self._mode.observer.unused_loss = None
        self._mode.enter_thread_if_due()

    def _take_side(self, hooks: Hooks) -> None:
        settings = self._recorder.settings
        if settings.side.threads:
            torch.set_num_threads(settings.side.threads)
        if settings.side.reference:
            C._set_deterministic_algorithms(True, warn_only=True)
        if settings.side.threads or settings.other_side:
            hooks.wrap(torch, "set_num_threads", self._set_threads)

    def _set_threads(self, original: Function, count: int) -> None:
        """The program would do the same on the other side."""
        original(count)
        observer = self._mode.observer
        observer.other_side = observer.other_side and observer.other_side._replace(threads=0)
        self._recorder.unseen(
            f"any other number of threads: the program calls torch.set_num_threads({count})"
        )

    def _watch_generator(self, hooks: Hooks) -> None:
        def seed(number: int) -> None:
            torch.default_generator.manual_seed(number)
            torch.cuda.manual_seed_all(number)

        def state() -> bytes:
            with unobserved():
                return pack_tensor(torch.default_generator.get_state().int())

        def seed_from_system(_original: Function) -> int:
            generator.look()
            generator.restart()
            return torch.initial_seed()

        generator = self._recorder.seeds.watch("seed:torch", seed, state)
        for owner in (torch, torch.random):
            hooks.wrap(owner, "manual_seed", generator.reseed)
            hooks.wrap(owner, "seed", seed_from_system)

    def _save(self, original: Function, obj: Any, f: Any, *args: Any, **kwargs: Any) -> None:
        self._results.note(obj)
        self._recorder.files.note(f, writes=True)
        original(obj, f, *args, **kwargs)

    def _start_loader(self, original: Function, *args: Any, **kwargs: Any) -> None:
        self._recorder.unseen("the work of data loader workers; their batches count as data")
        original(*args, **kwargs)

    def _run_loader_worker(self, original: Function, *args: Any, **kwargs: Any) -> None:
        self._recorder.is_on = False
        self._mode.leave_thread()
        original(*args, **kwargs)
        self._recorder.finish_unprobed()


def _launch(original: Function, *args: Any, **kwargs: Any) -> Any:
    """torchrun draws its waiting times from `random`, which is no unseeded draw of the program's."""
    state = random.getstate()
    try:
        return original(*args, **kwargs)
    finally:
        random.setstate(state)
