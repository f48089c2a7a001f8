"""Gives each op its site. A backward op gets the line of the forward op whose gradient it computes."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from torch import Tensor

from detcheck._adapters.torch.call import Call
from detcheck._adapters.torch.forwards import Forwards, name_of
from detcheck._adapters.torch.internals import current_node, is_view
from detcheck._adapters.torch.operators import Operator
from detcheck._adapters.torch.places import Places, is_building_module, is_recomputing
from detcheck._adapters.torch.remedies import (
    CALL,
    NO_CUDNN_ATTENTION,
    SWITCH,
    Remedy,
    may_fuse_attention,
    remedy_for,
    switch_for,
)
from detcheck._protocol.records import Origin, Phase, Pin, Site
from detcheck._recorder.place import STATED_PHASES, Place

SEED = Pin(
    "seed", "torch", "call `torch.manual_seed(0)` before the first draw, and before the model is built"
)
_FORWARD, _BACKWARD, _UPDATE = Phase.FORWARD, Phase.BACKWARD, Phase.UPDATE
# See Site::common_op.
_COMMON_NAMES = {
    "to_copy": "cast",
    "copy": "cast",
    "convert_element_type": "cast",
    "quantize_per_tensor": "cast",
    "quantize_per_channel": "cast",
    "nll_loss_forward": "nllloss",
    "addcdiv": "add_quotient",
    "addcmul": "add_product",
    "baddbmm": "add_matmul",
    "cat": "concat",
    "clone": "identity",
    "constant_pad_nd": "pad",
    "index": "gather",
    "index_select": "gather",
    "index_fill": "overwrite",
    "masked_fill": "overwrite",
    "mv": "matvec",
    "repeat": "tile",
}
_COMMON_NAMES |= dict.fromkeys(("mm", "bmm", "addmm", "addbmm"), "matmul")
_COMMON_NAMES |= {"safe_softmax": "softmax", "scaled_dot_product_flash_attention_for_cpu": "attention"}
_COMMON_NAMES |= {
    f"scaled_dot_product_{kind}_attention": "attention" for kind in ("efficient", "flash", "cudnn")
}
_COMMON_NAMES |= dict.fromkeys(("convolution", "convolution_backward"), "conv")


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
    is_updating = False
    placement: Callable[[], Placement] | None = None
    place: Place | None = None  # Of its latest op.
    is_recomputing = False  # In its latest op.


class Sites:
    def __init__(self, places: Places) -> None:
        self._places = places
        self._forward_places: dict[tuple[str, str], list[Place]] = defaultdict(list)  # By kernel and module.
        self._unfused_attention: set[Place] = set()  # Where the CPU runs in parts what a GPU would fuse.
        self.forwards = Forwards()
        self.remedies: dict[Site, Remedy] = {}  # Of those that are known to vary.
        self.thread = _Thread()
        self.backward_place: Place | None = None  # A GPU's own thread for backward cannot see it.
        self.is_after_backward = False
        self.bad_setting = ""  # The one of the running optimizer that is NaN or Inf.

    def of_op(
        self,
        operator: Operator,
        args: Any,
        kwargs: dict[str, Any] | None = None,
        origin: Origin | None = None,
    ) -> Site:
        """Without the keyword arguments, its remedy is the switch."""
        origin = origin or operator.origin
        thread = self.thread
        if thread.placement:
            thread.is_recomputing = False
            call = None if kwargs is None else Call(operator, args, kwargs)
            return self._of_placed(operator.kernel, origin, thread.placement(), call)
        node = current_node()
        place = self._places.here(within_backward=node is not None)
        name = operator.name
        phase = _UPDATE if thread.is_updating else None
        first_place = (
            self._first_place(place, operator) if node is not None and (place.stack or place.module) else None
        )
        thread.is_recomputing = first_place is not None
        if first_place:
            place = first_place
        elif node is not None:
            phase = _BACKWARD
            # A hook or a Function's backward has a line of its own.
            if not place.is_users:
                forward = self.forwards.of(node)
                place, name = forward[:2] if forward else (self._caller_of_backward(), name_of(node))
        if self.forwards.has_new_node():
            changes_view = operator.mutates and isinstance(args[0], Tensor) and is_view(args[0])
            self.forwards.remember(
                place, name, operator.name, is_recomputed=thread.is_recomputing, changes_view=changes_view
            )
            phase = phase or _FORWARD
        thread.place = place
        key = (operator, name, phase in STATED_PHASES and phase, origin)
        if (site := place.sites.get(key)) is None:
            remedy = None if kwargs is None else self._remedy_for(Call(operator, args, kwargs), place, name)
            site = place.sites[key] = self._make(place, name, operator.kernel, origin, phase, remedy)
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

    def of_kernel(self, name: str, placement: Placement, pin: Pin | None) -> Site:
        """`pin` is for a kernel that its op's own would not mend."""
        self.thread.is_recomputing = False
        site = self._of_placed(name, Origin.COMPUTED, placement, is_generated=True)
        return site._replace(pin=pin) if pin else site

    def of_traced(self, placement: Placement) -> Site:
        return self._of_placed(placement.op, Origin.COMPUTED, placement)

    def of_passing(self) -> Site:
        """For a copy that the probe makes."""
        return self.of_outside("clone", Origin.COMPUTED)._replace(common_kernel="identity")

    def _of_placed(
        self,
        kernel: str,
        origin: Origin,
        placement: Placement,
        call: Call | None = None,
        *,
        is_generated: bool = False,
    ) -> Site:
        place, name, phase, pin = placement
        if (site := place.sites.get((kernel, name, phase, origin))) is None:
            remedy = remedy_for(call, name, place.source) if call else Remedy(switch_for(name, place.source))
            # The attention's backend is chosen as it is traced, and a pin comes too late for that.
            if "cudnn_attention" in kernel:
                remedy = remedy._replace(pin=NO_CUDNN_ATTENTION)
            elif remedy.pin.kind in (SWITCH, CALL):
                remedy = remedy._replace(pin=Pin(*pin, remedy.pin.advice))
            site = self._make(place, name, kernel, origin, phase, remedy)
            site = place.sites[kernel, name, phase, origin] = site._replace(is_generated=is_generated)
        return site

    def _remedy_for(self, call: Call, place: Place, name: str) -> Remedy:
        own = call.operator.name
        if own == "safe_softmax" and call.args[0].is_cpu and may_fuse_attention():
            self._unfused_attention.add(place)
        is_attention = (name, own) == (
            "safe_softmax",
            "softmax_backward_data",
        ) and place in self._unfused_attention
        return remedy_for(call, name, place.source, is_attention=is_attention)

    def _caller_of_backward(self) -> Place:
        here = self._places.here()
        return here if here.is_users else self.backward_place or here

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
        if self.forwards.has_new_node():
            self.of_op(operator, args)

    def of_outside(self, name: str, origin: Origin) -> Site:
        """For values that no op made."""
        place = self.thread.placement().place if self.thread.placement else self._places.here()
        return place.sites.get((name, origin)) or place.sites.setdefault(
            (name, origin), self._make(place, name, "outside", origin, None)
        )

    def _make(
        self,
        place: Place,
        name: str,
        kernel: str,
        origin: Origin,
        phase: Phase | None,
        remedy: Remedy | None = None,
    ) -> Site:
        remedy = remedy or Remedy(switch_for(name, place.source))
        phase = self._guess_phase(place, origin) if phase is None else phase
        own_name = kernel.split(".")[1].strip("_") if kernel.startswith(("aten.", "prims.")) else kernel
        common = [_COMMON_NAMES.get(one, one) for one in (name, own_name)]
        pin = {Origin.COMPUTED: remedy.pin, Origin.DRAW: SEED}.get(origin, Pin())
        site = place.make_site(place.module, name, kernel, phase, origin, pin, remedy.note, common)
        if remedy.note:
            self.remedies[site] = remedy
        return site

    def _guess_phase(self, place: Place, origin: Origin) -> Phase:
        """Settled when a site is first met, so that one line is not two sites."""
        if place.module:
            return Phase.FORWARD
        if is_building_module():
            return Phase.INIT
        if self.is_after_backward or origin is Origin.RECEIVED:
            return Phase.REDUCE
        return Phase.FORWARD if origin is Origin.COMPUTED else Phase.INPUT
