"""Gives each op its site. A backward op gets the line of the forward op whose gradient it computes."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from torch import Tensor

from detcheck._adapters.torch.documented import note_for
from detcheck._adapters.torch.internals import C
from detcheck._adapters.torch.operators import Operator
from detcheck._adapters.torch.places import Places, is_building_module, is_recomputing
from detcheck._protocol.records import Origin, Phase, Pin, Site
from detcheck._recorder.place import STATED_PHASES, Place

# For each thread: the autograd nodes that may still be waiting for backward.
_REMEMBERED_NODES = 1 << 20
_next_node_number = C._autograd._get_sequence_nr
_current_node = C._current_autograd_node

SEED = Pin(
    "seed", "torch", "call `torch.manual_seed(0)` before the first draw, and before the model is built"
)
# See Site::common_op.
_COMMON_NAMES = {
    "to_copy": "cast",
    "copy": "cast",
    "convert_element_type": "cast",
    "quantize_per_tensor": "cast",
    "quantize_per_channel": "cast",
    "nll_loss_forward": "nllloss",
}
_COMMON_NAMES |= dict.fromkeys(("mm", "bmm", "addmm"), "matmul")
_COMMON_NAMES |= {"safe_softmax": "softmax", "scaled_dot_product_flash_attention_for_cpu": "attention"}
_COMMON_NAMES |= {
    f"scaled_dot_product_{kind}_attention": "attention" for kind in ("efficient", "flash", "cudnn")
}
_COMMON_NAMES |= dict.fromkeys(("convolution", "convolution_backward"), "conv")

Forward = tuple[Place, str]


@dataclass(frozen=True)
class Region:
    """What a site needs of an operator."""

    name: str
    kernel: str
    origin = Origin.COMPUTED
    mutates = False


class Placement(NamedTuple):
    """Of an op of a compiled region, of which the stack says nothing."""

    place: Place
    op: str
    phase: Phase
    pin: tuple[str, str]  # Its kind and its subject.


class _Thread(threading.local):
    """Autograd numbers its nodes in each thread from 0."""

    def __init__(self, all_forwards: list[dict[int, Forward]]) -> None:
        self.forwards: dict[int, Forward] = {}
        self.next_number = _next_node_number()
        self.is_updating = False
        self.placement: Callable[[], Placement] | None = None
        self.place: Place | None = None  # Of its latest op.
        self.is_recomputing = False  # In its latest op.
        all_forwards.append(self.forwards)


class Sites:
    def __init__(self, places: Places) -> None:
        self._places = places
        self._all_forwards: list[dict[int, Forward]] = []
        self._forward_places: dict[tuple[str, str], list[Place]] = defaultdict(list)  # By kernel and module.
        self.thread = _Thread(self._all_forwards)
        self.is_after_backward = False
        self.bad_setting = ""  # The one of the running optimizer that is NaN or Inf.

    def of_op(self, operator: Operator, args: Any, origin: Origin | None = None) -> Site:
        origin = origin or operator.origin
        thread = self.thread
        if thread.placement:
            thread.is_recomputing = False
            return self._of_placed(operator.kernel, origin, thread.placement())
        node = _current_node()
        place = self._places.here(within_backward=node is not None)
        name = operator.name
        phase = Phase.UPDATE if thread.is_updating else None
        first_place = (
            self._first_place(place, operator) if node is not None and (place.stack or place.module) else None
        )
        thread.is_recomputing = first_place is not None
        if first_place:
            place = first_place
        elif node is not None:
            phase = Phase.BACKWARD
            # A hook or a Function's backward has a line of its own.
            if not place.is_users:
                place, name = self._forward_of(node) or (self._places.here(), _name_of(node))
        if _next_node_number() > thread.next_number:
            self._remember((place, name), operator, args)
            phase = phase or Phase.FORWARD
        thread.place = place
        key = (operator, name, phase in STATED_PHASES and phase, origin)
        if (site := place.sites.get(key)) is None:
            site = place.sites[key] = self._make(place, name, operator.kernel, origin, phase)
            if node is None:
                self._forward_places[operator.kernel, place.module].append(place)
        return site

    def of_region(self, region: Region) -> tuple[Site, Place]:
        site = self.of_op(cast(Operator, region), ())
        return site, cast(Place, self.thread.place)

    @contextmanager
    def placing(self, placement: Callable[[], Placement]) -> Iterator[None]:
        outer, self.thread.placement = self.thread.placement, placement
        try:
            yield
        finally:
            self.thread.placement = outer

    def of_kernel(self, name: str, placement: Placement) -> Site:
        self.thread.is_recomputing = False
        return self._of_placed(name, Origin.COMPUTED, placement, is_generated=True)

    def of_traced(self, placement: Placement) -> Site:
        return self._of_placed(placement.op, Origin.COMPUTED, placement)

    def of_passing(self) -> Site:
        """For a copy that the probe makes."""
        return self.of_outside("clone", Origin.COMPUTED)._replace(common_kernel="clone")

    def _of_placed(
        self, kernel: str, origin: Origin, placement: Placement, *, is_generated: bool = False
    ) -> Site:
        place, name, phase, pin = placement
        if (site := place.sites.get((kernel, name, phase, origin))) is None:
            site = self._make(place, name, kernel, origin, phase)
            if origin is Origin.COMPUTED:
                site = site._replace(pin=Pin(*pin, site.pin.advice), is_generated=is_generated)
            place.sites[kernel, name, phase, origin] = site
        return site

    def has_new_node(self) -> bool:
        """Whether autograd has made a node for the op that is about to run."""
        return bool(_next_node_number() > self.thread.next_number)

    def here(self) -> Place:
        return self._places.here()

    def forward_places(self) -> set[Place]:
        return {place for places in self._forward_places.values() for place in places}

    def _first_place(self, place: Place, operator: Operator) -> Place | None:
        """Where an op ran in the forward pass, if activation checkpointing is now running it again."""
        stack = place.stack
        while stack and stack[-1].endswith(" in backward"):  # Of a checkpoint that the program has written.
            stack = stack[:-1]
        earlier = reversed(self._forward_places.get((operator.kernel, place.module), ()))
        found = next((one for one in earlier if one.stack[: len(stack)] == stack), None)
        return found if found and (stack or place.module) and is_recomputing() else None

    def note_view(self, operator: Operator, args: Any) -> None:
        if self.has_new_node():
            self.of_op(operator, args)

    def of_outside(self, name: str, origin: Origin) -> Site:
        """For values that no op made."""
        place = self.thread.placement().place if self.thread.placement else self._places.here()
        return place.sites.get((name, origin)) or place.sites.setdefault(
            (name, origin), self._make(place, name, "outside", origin, None)
        )

    def _remember(self, forward: Forward, operator: Operator, args: Any) -> None:
        thread = self.thread
        # Autograd makes the node of a change to a view after the op has run.
        changes_view = operator.mutates and isinstance(args[0], Tensor) and args[0]._is_view()
        end = _next_node_number() + changes_view
        for number in range(max(thread.next_number, end - 8), end):
            thread.forwards[number % _REMEMBERED_NODES] = forward
        thread.next_number = end

    def _forward_of(self, node: Any) -> Forward | None:
        if isinstance(node, C._functions.AccumulateGrad):
            return None
        number = node._sequence_nr() % _REMEMBERED_NODES
        if len(self._all_forwards) == 1:
            return self._all_forwards[0].get(number)
        found = [
            forwards[number] for forwards in (self.thread.forwards, *self._all_forwards) if number in forwards
        ]
        name = _name_of(node).lower()
        return max(found, key=lambda forward: forward[1].replace("_", "") == name, default=None)

    def _make(self, place: Place, name: str, kernel: str, origin: Origin, phase: Phase | None) -> Site:
        advice = (
            f"run the `{name}` at {place.source} inside `with detcheck.torch.pin():`, "
            "or call `torch.use_deterministic_algorithms(True)`"
        )
        pins = {Origin.COMPUTED: Pin("op", f"{name}@{place.source}", advice), Origin.DRAW: SEED}
        phase = self._guess_phase(place, origin) if phase is None else phase
        own_name = kernel.split(".")[1].strip("_") if kernel.startswith(("aten.", "prims.")) else kernel
        common = [_COMMON_NAMES.get(one, one) for one in (name, own_name)]
        pin = pins.get(origin, Pin())
        return place.make_site(place.module, name, kernel, phase, origin, pin, note_for(kernel), common)

    def _guess_phase(self, place: Place, origin: Origin) -> Phase:
        """Settled when a site is first met, so that one line is not two sites."""
        if place.module:
            return Phase.FORWARD
        if is_building_module():
            return Phase.INIT
        if self.is_after_backward or origin is Origin.RECEIVED:
            return Phase.REDUCE
        return Phase.FORWARD if origin is Origin.COMPUTED else Phase.INPUT


def _name_of(node: Any) -> str:
    return str(node.name()).rpartition("::")[2].rstrip("0123456789").removesuffix("Backward")
