"""For PyTorch programs. Importing this does not import PyTorch."""

from __future__ import annotations

from contextlib import AbstractContextManager

__all__ = ["pin"]


def pin() -> AbstractContextManager[object]:
    """Makes the ops in a `with` block use PyTorch's deterministic algorithms, in backward too.

    Other ops keep their fast ones. An op that has no deterministic algorithm warns.
    """
    from detcheck._torch.pins import PinnedBlock

    return PinnedBlock()
