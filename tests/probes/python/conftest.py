"""Writes small training programs, which share an interpreter unless the test is marked `real_processes`."""

import shlex
import textwrap
from functools import partial

import pytest

# Keeping the garbage collector away from a framework's own objects saves a third of a real process's time.
PRELUDE = """\
import gc, os, random, sys
gc.disable()
import torch
import torch._dynamo
import torch.nn.functional as F
from torch import nn
gc.freeze()
gc.enable()

def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()  # optimizer
"""
TENSORFLOW_PRELUDE = """\
import gc, os, sys, threading
gc.disable()
import numpy as np
import tensorflow as tf
import keras
gc.freeze()
gc.enable()

rng = np.random.default_rng(0)

def normal(*shape):
    return rng.normal(size=shape).astype("float32")
"""


SMALL_MODEL = """\
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 2))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
x = torch.randn(7, 3)

def train():
    update(optimizer, model(x).square().mean())
"""
UNIT_MODEL = """\
class Unit(nn.Module):
    def forward(self, x):
        return x / x.norm(dim=1, keepdim=True)  # cause

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(6, 8, bias=False), Unit(), nn.Dropout(0.2), nn.Linear(8, 2))
optimizer = torch.optim.AdamW(net.parameters(), lr=1e-2)

def batch(is_bad=False, rows=8):
    x = torch.randn(rows, 6)
    if is_bad:
        x[5] = 0
    return x
"""


class Program:
    def __init__(self, path, body, python, prelude):
        self.path = path
        self.python = python
        path.write_text(prelude + textwrap.dedent(body))
        self.command = ["--", python, path.name]

    def at(self, mark):
        """The `file:line` of the line that ends in this comment."""
        lines = self.path.read_text().splitlines()
        (number,) = (number for number, line in enumerate(lines, 1) if line.endswith(f"# {mark}"))
        return f"{self.path.name}:{number}"


@pytest.fixture
def program_with(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    return lambda python, prelude, body, name="train.py": Program(tmp_path / name, body, python, prelude)


@pytest.fixture
def program(program_with, torch_python):
    return partial(program_with, torch_python, PRELUDE)


@pytest.fixture
def small_program(program_with, torch_python):
    """It has a seeded `model`, an `optimizer`, a batch `x`, and `train()`, which takes a step."""
    return partial(program_with, torch_python, PRELUDE + SMALL_MODEL)


@pytest.fixture
def unit_program(program_with, torch_python):
    """It has an `optimizer`, `batch()`, and a `net` whose result is finite unless a row of its input is 0."""
    return partial(program_with, torch_python, PRELUDE + UNIT_MODEL)


@pytest.fixture
def tf_program(program_with, tensorflow_python):
    return partial(program_with, tensorflow_python, TENSORFLOW_PRELUDE)


@pytest.fixture
def on_two_ranks(tmp_path, monkeypatch):
    """Has torchrun start a program."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("TORCH_DISABLE_SHARE_RDZV_TCP_STORE", "1")
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    meeting = ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={tmp_path}/meeting"]

    def launch(train):
        train.command = [
            "--before-each",
            "rm -f meeting",
            "--",
            train.python,
            *launcher,
            *meeting,
            "train.py",
        ]
        return train

    return launch


@pytest.fixture
def compare(detcheck, program):
    """Gives the result, with the script as `script`."""

    def run(body, reference="", candidate="", *options):
        script = program(body)
        theirs = f"{shlex.quote(str(script.python))} train.py {reference}"
        result = detcheck("compare", *options, "--reference", theirs, *script.command, *candidate.split())
        result.script = script
        return result

    return run


@pytest.fixture
def watch(detcheck, unit_program):
    """Gives the result, with the script as `script`."""

    def run(body, *options):
        script = unit_program(body)
        result = detcheck("watch", *options, *script.command)
        result.script = script
        return result

    return run
