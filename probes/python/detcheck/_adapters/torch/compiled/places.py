"""The place in the user's program of a node of a compiled region."""

from __future__ import annotations

from detcheck._adapters.torch.compiled import pins
from detcheck._adapters.torch.compiled.origins import NodeOrigin
from detcheck._adapters.torch.sites import Placement
from detcheck._protocol.records import Phase
from detcheck._recorder.place import MOST_LIBRARY_FRAMES, MOST_USER_FRAMES, Owner, Place, owner_of_code


class NodePlaces:
    def __init__(self, working_folder: str) -> None:
        self._working_folder = working_folder
        self._places: dict[tuple[object, ...], Place] = {}

    def placement_of(self, origin: NodeOrigin, call: Place, phase: Phase) -> Placement:
        """`call` is where the region was called."""
        key = (origin.frames, origin.module, call)
        if key not in self._places:
            self._places[key] = self._make(origin, call)
        return Placement(self._places[key], origin.op, phase, (pins.KIND, origin.pin_subject))

    def _make(self, origin: NodeOrigin, call: Place) -> Place:
        own = [frame for frame in origin.frames if owner_of_code(frame[0]) is Owner.USER]
        inside = origin.frames[: origin.frames.index(own[0])] if own else origin.frames
        libraries, users = list(inside[:MOST_LIBRARY_FRAMES]), (own or call.user_frames)[:MOST_USER_FRAMES]
        first_user = len(libraries) if users else None
        # An outermost module goes by its class, which is no part of its children's paths.
        is_outermost = call.module[:1].isupper() and "." not in call.module
        if "compiled_submod_" in call.module:  # Under DDP, Dynamo cuts the graph into modules of its own.
            return Place([*libraries, *users], first_user, origin.module, self._working_folder)
        module = ".".join(filter(None, ("" if is_outermost else call.module, origin.module))) or call.module
        return Place([*libraries, *users], first_user, module, self._working_folder)
