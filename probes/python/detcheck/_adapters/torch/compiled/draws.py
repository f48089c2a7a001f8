"""Inductor's own random ops, with the numbers that its kernels draw. Their eager forms draw others."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from detcheck._adapters.torch.internals import unobserved

_LOW = 0xFFFFFFFF
# Of Philox 4x32-10 (Salmon and others, 2011).
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_ROUNDS = 10


def _philox(seed: int, counter: Tensor) -> list[Tensor]:
    """The four words at each position, in int64, whose products wrap round."""
    words = [counter, *[torch.zeros_like(counter)] * 3]
    keys = [seed & _LOW, (seed >> 32) & _LOW]
    for _ in range(_ROUNDS):
        first, second = words[0] * _MULTIPLIERS[0], words[2] * _MULTIPLIERS[1]
        words = [((second >> 32) ^ words[1] ^ keys[0]), second, ((first >> 32) ^ words[3] ^ keys[1]), first]
        words = [word & _LOW for word in words]
        keys = [(key + step) & _LOW for key, step in zip(keys, _KEY_STEPS)]
    return words


def _uniform(word: Tensor) -> Tensor:
    """C++ kernels drop the top bit, and Triton's fold the upper half of the range back."""
    kept = word & 0x7FFFFFFF if word.is_cpu else torch.minimum(word, _LOW - word)
    return kept.float() * 4.6566127342e-10


def _random(size: Sequence[int], seed: Tensor, mode: str, **_options: Any) -> Tensor:
    with unobserved():
        counter = torch.arange(math.prod(size), device=seed.device).view(*size, 1).squeeze(-1)
        words = _philox(int(seed) & _LOW if seed.is_cpu else int(seed), counter)
        first, second = map(_uniform, words[:2])
        if mode == "rand":
            return first
        first, second = (1 - first, 1 - second) if seed.is_cpu else (first.clamp(min=1e-7), second)
        return (-2 * first.log()).sqrt() * (2 * math.pi * second).cos()


def _seeds(count: int, device: torch.device) -> Tensor:
    limits = torch.iinfo(torch.int64)
    return torch.randint(limits.min, limits.max, [count], device=device)


STAND_INS = {
    "prims.inductor_random.default": _random,
    "prims.inductor_seeds.default": _seeds,
    "prims.inductor_lookup_seed.default": operator.getitem,
}
