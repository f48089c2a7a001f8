"""Measures how near a float16 or float8 result comes to either end of its type's range."""

from __future__ import annotations

from collections.abc import Sequence

from detcheck._protocol.records import Phase, Range, ReplayMode, Site
from detcheck._recorder.adapter import Execution, Tensor, Tensors
from detcheck._recorder.recorder import Recorder


class Ranges:
    def __init__(self, recorder: Recorder, tensors: Tensors) -> None:
        self._recorder = recorder
        self._tensors = tensors
        self._has_narrow_results = False

    def may_replay(self, site: Site) -> bool:
        """Replays in float64 are slow, so steps are sampled ever more thinly."""
        if not self._has_narrow_results or site.phase is not Phase.BACKWARD:
            return False
        return self._recorder.step & (self._recorder.step - 1) == 0

    def measure(
        self, site: Site, operands: Sequence[Tensor], result: Tensor, execution: Execution | None
    ) -> Range | None:
        self._has_narrow_results = True
        sizes = None if result is None else self._tensors.sizes_in(result)
        if sizes is None or not len(sizes):
            return None
        exact = None
        # A cast may saturate, which only its operand shows.
        if site.common_kernel.lower() == "cast" and len(operands) == 1 and operands[0] is not None:
            exact = self._tensors.sizes_in(operands[0])
        measured = Range(float((sizes if exact is None else exact).max()), self.may_replay(site))
        if not measured.is_sampled or 2 * int((sizes == 0).sum()) <= len(sizes):
            return measured
        if exact is None and execution and (wide := execution.again(mode=ReplayMode.FLOAT64)):
            exact = self._tensors.sizes_in(wide[0])
        if exact is None or len(exact) != len(sizes):
            return measured
        lost = exact[(sizes == 0) & (exact > 0)]
        return measured._replace(
            nonzero=int((exact > 0).sum()),
            lost=len(lost),
            size=float(exact.sum()),
            lost_size=float(lost.sum()),
        )
