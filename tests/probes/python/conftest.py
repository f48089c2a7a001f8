"""Writes small training programs. Each run of one costs seconds, so a program often holds several cases."""

import sys
import textwrap

import pytest

PRELUDE = """\
import os, random, sys
import torch
import torch.nn.functional as F
from torch import nn

def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()  # optimizer
"""
TENSORFLOW_PRELUDE = """\
import os, sys, threading
import numpy as np
import tensorflow as tf
import keras

rng = np.random.default_rng(0)

def normal(*shape):
    return rng.normal(size=shape).astype("float32")
"""


class Program:
    def __init__(self, path, body, prelude=PRELUDE):
        self.path = path
        path.write_text(prelude + textwrap.dedent(body))
        self.command = ["--", sys.executable, path.name]

    def at(self, mark):
        """The `file:line` of the line that ends in this comment."""
        lines = self.path.read_text().splitlines()
        (number,) = (number for number, line in enumerate(lines, 1) if line.endswith(f"# {mark}"))
        return f"{self.path.name}:{number}"


@pytest.fixture
def program(tmp_path, monkeypatch):
    # Spinning threads starve each other where cores are shared.
    monkeypatch.setenv("OMP_WAIT_POLICY", "PASSIVE")
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    return lambda body, name="train.py": Program(tmp_path / name, body)


@pytest.fixture
def tf_program(tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_HOME", str(tmp_path / "keras"))
    monkeypatch.setenv("KERAS_BACKEND", "tensorflow")
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    return lambda body, name="train.py": Program(tmp_path / name, body, TENSORFLOW_PRELUDE)
