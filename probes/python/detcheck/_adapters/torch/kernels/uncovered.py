"""Keeps the names of the ops that the reference kernels did not take."""

from __future__ import annotations

import warnings
from collections.abc import Callable


class UncoveredOps:
    """Those that ran on PyTorch's kernels where the reference kernels were asked for."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        self.on_new: Callable[[str], None] = self._warn

    def note(self, name: str) -> None:
        if name not in self.names:
            self.names.add(name)
            self.on_new(name)

    @staticmethod
    def _warn(name: str) -> None:
        warnings.warn(
            f"detcheck has no reference kernel for this {name}, so its bits may depend on the machine",
            stacklevel=1,
        )


uncovered = UncoveredOps()
