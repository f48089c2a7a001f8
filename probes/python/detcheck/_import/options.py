"""What the user asks of an import."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from detcheck._import.graph import Array, CannotImport

_OPTIMIZERS = ("SGD", "Adam", "AdamW", "RMSprop", "Adagrad", "LAMB")


@dataclass
class Options:
    loss: str = ""
    optimizer: dict[str, Any] | None = field(default_factory=lambda: {"type": "Adam"})
    steps: int = 3
    batch: int | None = None
    dims: dict[str, int] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # FILE[:KEY], by input.
    freeze: list[str] = field(default_factory=list)

    # What an exporter knows beside the ONNX model.
    arrays: dict[str, Array] = field(default_factory=dict)  # Values of inputs.
    names: dict[str, str] = field(default_factory=dict)  # Better ones, for inputs, initializers and outputs.
    assignments: dict[str, str] = field(default_factory=dict)  # Output -> the initializer that it replaces.


def optimizer_named(name: str) -> dict[str, Any] | None:
    known = {kind.lower(): {"type": kind} for kind in _OPTIMIZERS}
    if name.lower() not in (*known, "none"):
        raise CannotImport(f"the optimizer must be one of {', '.join(_OPTIMIZERS)} or none, not `{name}`")
    return known.get(name.lower())
