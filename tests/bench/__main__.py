"""Times a training step of a model file on reference kernels, beside the same model in eager PyTorch."""

import argparse
import ctypes
import os
import statistics
import subprocess
import sys
from pathlib import Path

import torch
from comparison import compare, run_detcheck
from model_file import ModelFile, Unsupported

# Training magnifies differences in rounding, so this catches only another computation.
LARGEST_LOSS_GAP = 1e-3


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def keep_freed_memory() -> bool:
    """detcheck reuses its buffers. By default, glibc makes PyTorch fault large ones in again in each step."""
    trim_threshold, mmap_max = -1, -4  # The parameters' numbers in malloc.h.
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    return bool(mallopt and mallopt(trim_threshold, -1) and mallopt(mmap_max, 0))


def benchmark(path: Path, steps: int | None, threads: int, round_count: int) -> int:
    run_detcheck(path, 1, threads)  # It explains a faulty model, which the reader here does not check.
    model = ModelFile.read(path)
    steps = steps or model.document.get("steps", 10)
    print(f"{path.name}: median step of {steps}, threads {threads}, PyTorch {torch.__version__}")
    rounds = []
    for turn in compare(model, steps, threads, round_count):
        rounds.append(turn)
        ours, theirs = turn.detcheck.step_seconds * 1e3, turn.pytorch.step_seconds * 1e3
        print(f"  detcheck {ours:8.2f} ms   PyTorch {theirs:8.2f} ms   {turn.ratio:.2f}x", flush=True)
    gap = max(turn.loss_gap for turn in rounds)
    if gap > LARGEST_LOSS_GAP:
        print(f"the losses differ by {gap:.1e} of the largest, so the times do not compare", file=sys.stderr)
        return 1
    ratios = [turn.ratio for turn in rounds]
    print(f"the losses agree to {gap:.1e} of the largest")
    print(f"ratio {statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})")
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--threads", type=count, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--steps", type=count, help="in each round; by default, the model's own")
    parser.add_argument("--rounds", type=count, default=7, help="turns that each side takes")
    arguments = parser.parse_args()
    if not keep_freed_memory():
        print("malloc cannot be told to keep freed memory, which may slow PyTorch", file=sys.stderr)
    try:
        return benchmark(arguments.model, arguments.steps, arguments.threads, arguments.rounds)
    except Unsupported as error:
        print(f"{arguments.model}: the benchmark has no PyTorch form of {error}", file=sys.stderr)
    except subprocess.CalledProcessError as error:
        print(f"detcheck failed:\n{error.output}", file=sys.stderr)
    except (OSError, ValueError) as error:
        print(f"{arguments.model}: {error}", file=sys.stderr)
    return 2


if __name__ == "__main__":
    sys.exit(main())
