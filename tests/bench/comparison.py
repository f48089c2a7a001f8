"""Trains one model with detcheck's reference kernels or with PyTorch."""

import json
import math
import statistics
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import torch
from model_file import ModelFile
from table import cost_of
from torch_model import TorchModel


@dataclass
class Run:
    step_seconds: float  # The median; of two, the lower.
    losses: list[float]


@dataclass
class Round:
    detcheck: Run
    pytorch: Run

    @property
    def ratio(self) -> float:
        return self.detcheck.step_seconds / self.pytorch.step_seconds

    @property
    def loss_gap(self) -> float:
        """The largest difference in a step, as a share of the largest loss; infinite if one is not finite."""
        pairs = list(zip(self.detcheck.losses, self.pytorch.losses, strict=True))
        if not all(math.isfinite(loss) for pair in pairs for loss in pair):
            return math.inf
        return max(abs(a - b) for a, b in pairs) / (max(abs(b) for _, b in pairs) or 1)


def run_detcheck(path: Path, steps: int, options: list[str]) -> Run:
    plain = f"--kernels reference --probe none --steps {steps}".split()
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.json"
        cost_of("record", path, *plain, *options, "--json", report)
        run = json.loads(report.read_text(encoding="utf-8"))["runs"][0]
    return Run(run["step_seconds"], [float(loss) for loss in run["losses"]])


def run_pytorch(model: ModelFile, steps: int, threads: int) -> Run:
    torch.set_num_threads(threads)
    training = TorchModel(model)
    losses, seconds = [], []
    for step in range(steps):
        start = time.perf_counter()
        losses.append(training.train_step(step))
        seconds.append(time.perf_counter() - start)
    return Run(statistics.median_low(seconds), losses)
