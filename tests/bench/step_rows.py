"""A training step on reference kernels, and its memory, beside eager PyTorch's."""

import ctypes
import multiprocessing
import re
import statistics
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from comparison import Round, Run, run_detcheck, run_pytorch
from model_file import ModelFile
from table import NotComparable, Row, Setup, cost_of

# Training magnifies differences in rounding, so this catches only another computation.
LARGEST_LOSS_GAP = 1e-3


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def train(path: Path, threads: int, is_tuned: bool = False) -> Run:
    if is_tuned:
        # By default, glibc makes PyTorch fault its large buffers in again in each step.
        trim_threshold, mmap_max = -1, -4  # The parameters' numbers in malloc.h.
        ctypes.CDLL(None).mallopt(trim_threshold, -1)
        ctypes.CDLL(None).mallopt(mmap_max, 0)
    model = ModelFile.read(path)
    if is_tuned:
        model.document["optimizer"]["fused"] = True
    return run_pytorch(model, model.document.get("steps", 10), threads)


def saved(path: Path, folder: str) -> Path:
    """A copy that starts both sides from the same values."""
    cost_of("record", path, "--steps", "1")  # It explains a faulty model, which ModelFile does not check.
    return ModelFile.read(path).save(Path(folder))


def step_rows(setup: Setup) -> Iterator[Row]:
    for model in setup.models:
        with tempfile.TemporaryDirectory() as folder, new_process() as default, new_process() as tuned:
            path = saved(model, folder)
            turns: dict[bool, list[Round]] = {False: [], True: []}
            for _ in range(setup.rounds):
                theirs = default.submit(train, path, setup.threads).result()
                ours = run_detcheck(path, len(theirs.losses), setup.options)
                turns[False].append(Round(ours, theirs))
                turns[True].append(Round(ours, tuned.submit(train, path, setup.threads, True).result()))
        for is_tuned, rounds in turns.items():
            if (gap := max(turn.loss_gap for turn in rounds)) > LARGEST_LOSS_GAP:
                raise NotComparable(f"the losses of {model.name} differ by {gap:.1e} of the largest")
            own = statistics.median(turn.detcheck.step_seconds for turn in rounds) * 1e3
            other = statistics.median(turn.pytorch.step_seconds for turn in rounds) * 1e3
            yield Row(
                f"Step over {'tuned' if is_tuned else 'default'} PyTorch's: {model.stem}",
                [turn.ratio for turn in rounds],
                note=f"{own:.0f} and {other:.0f} ms",
            )


def megabytes_of_training(path: Path, threads: int) -> float:
    import torch._dynamo  # noqa: F401  An optimizer imports it on first use, and imports do not count.

    def megabytes(key: str) -> float:
        return int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024

    before = megabytes("VmRSS")
    train(path, threads)
    return megabytes("VmHWM") - before


def memory_rows(setup: Setup) -> Iterator[Row]:
    for model in setup.models:
        with tempfile.TemporaryDirectory() as folder, new_process() as process:
            path = saved(model, folder)
            theirs = process.submit(megabytes_of_training, path, setup.threads).result()
            ours = cost_of("record", path, "--kernels", "reference", *setup.options).megabytes
        note = f"{ours:.0f} and {theirs:.0f} MB"
        yield Row(f"Peak memory of `record` over PyTorch's: {model.stem}", [ours / theirs], note=note)
