"""What a program may call. `detcheck run -- python train.py` needs none of it."""

from detcheck import torch
from detcheck._check import CheckFailed, check, watch
from detcheck._steps import step

__all__ = ["CheckFailed", "check", "step", "torch", "watch"]
