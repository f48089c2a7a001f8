"""What the recorder asks of a framework. It never looks inside a tensor."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from detcheck._protocol.records import Gap, Outcome, Phase, ReplayMode, Site, Use, Values

Tensor = Any


class Tensors(Protocol):
    """The digest of a tensor on a device may be pending; see `pending`."""

    def pieces_of(self, tensor: Tensor) -> list[Tensor]:
        """The dense tensors that hold it, with the values last. The other methods take such a piece."""
        return [tensor]

    def look_at(self, tensor: Tensor) -> Use:
        """As a probe names it."""

    def look_at_dense(self, tensors: Sequence[Tensor]) -> list[Use | None]:
        """`look_at` for many at once. It may leave any out, and must those that are not one piece."""
        return [None] * len(tensors)

    def largest_in(self, tensors: Sequence[Tensor]) -> list[float | None]:
        """The largest of `sizes_in` for each of some finite, dense ones. It may leave any out."""
        return [None] * len(tensors)

    def content_of(self, tensor: Tensor) -> bytes:
        """Equal for equal values and shapes, and ending in the digest. It sends no event."""

    def number_in(self, tensor: Tensor) -> float | None:
        """If it has one element."""

    def number_later(self, tensor: Tensor) -> Callable[[], float | None]:
        """As it is now, and with no wait for a device until it is asked for."""
        number = self.number_in(tensor)
        return lambda: number

    def without_history(self, tensor: Tensor) -> Tensor:
        """The same values, which keep no other tensor alive."""
        return tensor

    def values_of(self, tensor: Tensor) -> Values | None:
        """Float8 as float32. None for another type that detcheck lacks."""

    def sizes_in(self, tensor: Tensor) -> Any:
        """The absolute values, with 0 for NaN and Inf, as a flat array with NumPy's operators; or None."""
        return None

    def tensor_of(self, values: Values) -> Tensor: ...

    def sorts_in(self, tensor: Tensor) -> bytes:
        """A byte for each element: 0 if it is finite, 1 for Inf and 2 for NaN. Empty unless it is a float."""

    def element_of(self, tensor: Tensor, at: int) -> float | None:
        """By its row-major position. None for a type that detcheck lacks."""

    def repaired(self, tensor: Tensor, replaced: bytes, stand_in: float) -> Tensor:
        """A copy with the stand-in for each element whose byte is not 0."""


class Execution(Protocol):
    """An op or a scope that has just run, and can run again with no effect on the program."""

    @property
    def is_excerpt(self) -> bool:
        """It is one part of a call, and alone may be given another kernel than the whole was."""
        return False

    def again(
        self, substitutes: Sequence[Tensor] = (), mode: ReplayMode = ReplayMode.SAME
    ) -> list[Tensor] | None:
        """What it writes with these in place of its operands; None keeps one. None if it refuses."""

    def may_race(self) -> bool:
        """Whether its threads are known to meet at elements."""
        return False

    def other_orders(self) -> Iterable[list[Tensor]]:
        """What it writes with its elements in order, then in each other order that its threads may take."""
        return ()

    def varies_elsewhere(self) -> bool:
        """Whether its order is free on a GPU, and these operands make that matter."""
        return False

    def parts(self) -> Sequence[Site]:
        """The ops of a compiled region."""
        return ()

    def compare_parts(self, begin: int, end: int) -> list[Gap] | None:
        """Compiles these alone, and compares them with their eager form."""
        return None

    def write_reproducer(self, folder: str, site: Site) -> str:
        """Returns the script's name, or "" if there can be none."""
        return ""


class TrainingState(Protocol):
    """Chooses and probes parameters and state. An update is whatever the adapter gave to `Steps`."""

    def probe_before_update(self, update: Any, phase: Phase, is_first_in_step: bool) -> None: ...

    def probe_after_step(self, updates: list[Any]) -> bool:
        """Returns whether there are parameters, and each is as it was at its latest probe, with no NaN."""

    def has_gone_nonfinite(self) -> bool:
        """Whether a tensor has changed since its latest probe, and holds a NaN or Inf."""

    def probe_late_changes(self) -> None:
        """After the last step: state that the program has put back, or that it updates after each step."""
        return

    def probe_all(self) -> None:
        """At the end of the run."""

    def probe_waiting_gradients(self) -> bool:
        """Probes the NaN or Inf gradients of an unfinished accumulation; returns whether it found any."""
        return False

    def generator_state(self) -> int:
        return 0


class Adapter(Protocol):
    def describe(self) -> Outcome:
        """The device, the kernels, the threads and the versions."""

    def place_among_ranks(self) -> tuple[int, int]:
        """This process's rank, and how many there are."""
        return 0, 1

    def end_open_step(self) -> None:
        """Before `finish`. An update by hand shows only afterwards."""

    def finish(self) -> bool:
        """Calls `Steps.finish`. If there was no step, returns whether the one long step was skipped."""
