"""What the parts of the candidate's run share."""

from __future__ import annotations

from functools import cached_property

from detcheck._adapters.torch.forcing.deviations import Comparison, deviation_of
from detcheck._adapters.torch.forcing.follower import Follower
from detcheck._adapters.torch.forcing.partners import ReferenceStep
from detcheck._adapters.torch.forcing.store import Reader
from detcheck._adapters.torch.forcing.weights import Pairs
from detcheck._protocol.records import Origin, Site

NEAR = 0.05  # A relative gap within which a tensor is surely the one that is meant.
UNITS_OF_AGREEMENT = 4


class ForcedRun:
    """It reads nothing until it is asked, since a launcher has one too."""

    def __init__(self, follower: Follower) -> None:
        self.follower = follower
        self.released = set(follower.forcing.released)
        self.is_split = False  # It takes the step's data in other parts than the reference does.
        self._reference: ReferenceStep | None = None

    @cached_property
    def reader(self) -> Reader:
        return Reader(self.follower.forcing.folder)

    @cached_property
    def pairs(self) -> Pairs:
        return Pairs(self.reader, self.follower.forcing.names)

    @property
    def ranks(self) -> int:
        return self.follower.place_among_ranks()[1]

    @property
    def reference(self) -> ReferenceStep:
        self._reference = self._reference or self.reference_in(self.follower.step)
        return self._reference

    def reference_in(self, step: int) -> ReferenceStep:
        return ReferenceStep(self.reader, step, self.follower.place_among_ranks()[0])

    def begin_step(self) -> None:
        self._reference, self.is_split = None, False

    def note(self, comparison: Comparison) -> None:
        self.follower.deviations.append(deviation_of(comparison, self.follower.step, self.follower.classes))

    def here(self, name: str) -> Site:
        return self.follower.sites.of_outside(name, Origin.COMPUTED)
