"""What a process is among the ranks of its job, and what it runs on."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch

from detcheck._adapters.torch.internals import NEW_PROCESS_GROUP
from detcheck._adapters.torch.kernels.mode import Reference
from detcheck._protocol.records import Outcome
from detcheck._recorder.hooks import Function, Hooks


def describe_process(device: str, of_device: dict[str, str]) -> Outcome:
    own = "deterministic" if torch.are_deterministic_algorithms_enabled() else "native"
    kernels = "reference" if Reference.has_been_on else own
    isa = torch.backends.cpu.get_cpu_capability().lower().replace("default", "scalar")
    return Outcome(
        device, kernels, isa, torch.get_num_threads(), {"torch": str(torch.__version__), **of_device}
    )


def place_among_ranks() -> tuple[int, int]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    rank, ranks = (os.environ.get(name, "") for name in ("RANK", "WORLD_SIZE"))
    return int(rank) if rank.isdecimal() else 0, int(ranks) if ranks.isdecimal() else 1


def on_joining_job(hooks: Hooks, joined: Callable[[int, int, str], None]) -> None:
    """`joined` gets the rank, their count, and a name for this start of the job that all ranks agree on."""

    def join(
        original: Function,
        /,
        ranks: int,
        rank: int,
        members: list[int],
        backend: Any,
        store: Any,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        if ranks > 1 and not members and not torch.distributed.is_initialized():
            job = b""
            with suppress(RuntimeError):  # Not every store can.
                job = store.compare_set("detcheck job", "", f"{time.time_ns():x}")
            joined(rank, ranks, job.decode())
        return original(ranks, rank, members, backend, store, *args, **kwargs)

    hooks.wrap_at(NEW_PROCESS_GROUP, join)
