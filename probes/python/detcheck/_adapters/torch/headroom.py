"""How much memory a replay may take, so that the program's peak stays within 1.15 times its own."""

from __future__ import annotations

# The rest is left for the kernels' own workspaces.
_GROWTH = 1.1
ALWAYS_ALLOWED = 32 << 20


class Headroom:
    """Of one device. It counts the storages that ops have used, while they live."""

    __slots__ = ("live", "peak")

    def __init__(self) -> None:
        self.live = self.peak = 0

    def add(self, size: int) -> None:
        self.live += size
        if self.live > self.peak:
            self.peak = self.live

    def available(self) -> int:
        return max(ALWAYS_ALLOWED, int(_GROWTH * self.peak) - self.live)
