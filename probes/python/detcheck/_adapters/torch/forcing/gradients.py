"""Forces the gradients at the candidate's boundaries, up to one factor for each backward pass."""

from __future__ import annotations

import math

from torch import Tensor

from detcheck._adapters.torch.forcing.deviations import Comparison
from detcheck._adapters.torch.forcing.forced_run import UNITS_OF_AGREEMENT, ForcedRun
from detcheck._adapters.torch.forcing.gaps import factor_between, gap_between, relative_gap, widened
from detcheck._adapters.torch.forcing.layouts import Layout
from detcheck._adapters.torch.forcing.partners import Partner
from detcheck._adapters.torch.forcing.reference import LOSS, gradient_slot
from detcheck._adapters.torch.forcing.store import Entry
from detcheck._adapters.torch.forcing.stretches import Stretch, joined
from detcheck._protocol.records import Meeting, Site

LEAST_LOSS_SCALE = 64
_UNRELATED = 0.7  # Gradients that are this far apart show no factor.


class Gradients:
    def __init__(self, run: ForcedRun) -> None:
        self._run = run
        self._factor: float | None = None  # Of this pass's gradients, over the reference's.
        self._losses: list[tuple[Tensor, Stretch, Site]] = []
        self.factors: list[float] = []  # Of the step's passes.
        self.epsilon_of_factor = 0.0

    def begin_step(self) -> None:
        self.factors, self._losses = [], []

    def begin_pass(self) -> None:
        self._factor = None

    def note_loss(self) -> None:
        if loss := self.loss_comparison():
            self._run.note(loss)
        self._losses = []

    def meet_loss(self, loss: Tensor) -> None:
        self._losses.append(
            (widened(loss).clone(), self._run.follower.stretches.of(loss), self._run.here("backward"))
        )

    def meet(
        self, name: str, partner: Partner, layout: Layout, place: Site, count: int, gradient: Tensor
    ) -> Tensor | None:
        other = partner.other(self._run.reader, gradient_slot(partner.first.slot, count))
        if other is None or not self._run.released.isdisjoint(other.keys):
            return None
        expected, stretch = (
            widened(layout(other.load(self._run.reader, gradient.device))),
            self._run.follower.stretches.of(gradient),
        )
        is_first = not stretch.has_forced_gradient
        if is_first and self._losses:
            stretch = joined((self._losses[-1][1], stretch))
        if self._factor is None and expected.any():
            self._factor = self._choose_factor(gradient, expected, max(stretch.epsilon, other.first.epsilon))
            self.factors.append(self._factor)
        factor = self._factor or 1
        # Under a loss scale, an overflow is the scaler's business.
        if abs(factor) < LEAST_LOSS_SCALE or bool(gradient.isfinite().all()):
            meeting = Meeting.FIRST_GRADIENT if is_first else Meeting.GRADIENT
            gap = gap_between(widened(gradient) / factor, expected)
            self._run.note(
                Comparison(
                    meeting, f"gradient of {name}", other.entries, gap, expected, stretch, place, factor
                )
            )
        return self._run.follower.marked(expected * factor, other.keys)

    def _choose_factor(self, gradient: Tensor, expected: Tensor, epsilon: float) -> float:
        """A loss may be scaled, or be the mean of fewer samples. The update shows if that is undone."""
        is_finite = gradient.isfinite()
        factor = factor_between(gradient[is_finite], expected[is_finite])
        if (
            not math.isfinite(factor)
            or relative_gap(gradient[is_finite], expected[is_finite] * factor) > _UNRELATED
            or not factor
        ):
            return self.factors[0] if self.factors else 1
        for simple in (*self.factors[:1], *_powers_of_two_near(factor, self._run.ranks)):
            if abs(factor - simple) <= UNITS_OF_AGREEMENT * epsilon * abs(simple):
                return simple
        self.epsilon_of_factor = epsilon
        return factor

    def loss_comparison(self) -> Comparison | None:
        """Only where both sides have one, of the same samples."""
        first = Entry(self._run.reference.rank, self._run.follower.step, LOSS, 0, LOSS)
        entry, losses = self._run.reader.entries.get(first.key), self._losses
        is_same = (
            len(losses) == 1
            and not self._run.is_split
            and first._replace(call=1).key not in self._run.reader.entries
        )
        if entry and is_same and math.prod(entry.shape) == 1:
            (loss, stretch, place), factor = losses[0], (*self.factors, 1)[0]
            expected = widened(self._run.reader.load(entry, loss.device)).reshape(loss.shape)
            scaled = min((loss, loss / factor), key=lambda one: relative_gap(one, expected))
            return Comparison(
                Meeting.LOSS, LOSS, [entry], gap_between(scaled, expected), expected, stretch, place
            )
        return None


def _powers_of_two_near(factor: float, ranks: int) -> list[float]:
    return [base * 2.0 ** round(math.log2(abs(factor) / base)) for base in (1, ranks, 1 / ranks)]
