"""Writes small PyTorch programs. Each run of one costs seconds, so a program often holds several cases."""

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


class Program:
    def __init__(self, path, body):
        self.path = path
        path.write_text(PRELUDE + textwrap.dedent(body))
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
