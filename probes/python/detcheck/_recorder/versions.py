"""The versions of each framework that the probe is made for."""

from __future__ import annotations

import re
from typing import NamedTuple


def release_of(version: object) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", str(version))[:2]))


class Framework(NamedTuple):
    name: str
    module: str
    oldest: str
    newest: str  # That has been tested.
    trains_by: tuple[str, ...]  # Public functions that every version has, for `Hooks.wrap_at`.

    def is_too_old(self, version: str) -> bool:
        return release_of(version) < release_of(self.oldest)

    def is_untested(self, version: str) -> bool:
        return release_of(version) > release_of(self.newest)

    @property
    def support(self) -> str:
        return f"detcheck supports {self.name} {self.oldest} to {self.newest}"


PYTORCH = Framework("PyTorch", "torch", "2.6", "2.16", ("torch:autograd.backward",))
TENSORFLOW = Framework("TensorFlow", "tensorflow", "2.16", "2.22", ("tensorflow:GradientTape.gradient",))
