"""Gives each op the user's line: as it runs eagerly, or as it is added to a graph."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

from detcheck._adapters.tensorflow.activity import Forward, Frames, activity
from detcheck._adapters.tensorflow.internals import (
    AUTOGRAPH_CONVERT,
    CREATE_OP,
    DEFINE_FUNCTION,
    DIFFERENTIATE_NODE,
    FOLDER,
    context,
    gradient_function,
    kept_by,
    ops,
    pywrap,
)
from detcheck._adapters.tensorflow.operators import note_for
from detcheck._protocol.records import Origin, Phase, Pin, Site
from detcheck._recorder.hooks import Function, Hooks
from detcheck._recorder.place import (
    MOST_LIBRARY_FRAMES,
    MOST_USER_FRAMES,
    STATED_PHASES,
    Frame,
    Owner,
    Place,
    owner_of,
    owner_of_code,
)

SEED = Pin(
    "seed",
    "tensorflow",
    "call `tf.random.set_seed(0)` before the first draw",
)
_AUTOGRAPH = "__autograph_generated_file"
_DETERMINISM_ADVICE = "call `tf.config.experimental.enable_op_determinism()` as the program starts"
# See Site::common_op.
_COMMON_NAMES = {
    "AddV2": "add",
    "AssignAddVariableOp": "add",
    "AssignSubVariableOp": "sub",
    "BiasAdd": "add_bias",
    "BroadcastTo": "expand",
    "ConcatV2": "concat",
    "Conv2D": "conv",
    "ExpandDims": "unsqueeze",
    "GatherV2": "gather",
    "Pack": "stack",
    "RealDiv": "div",
    "SelectV2": "where",
    "StridedSlice": "slice",
}


class OpLocation(NamedTuple):
    """A backward op has the place and the name of its forward op."""

    place: Place
    op: str
    phase: Phase
    is_optimizers: bool = False
    recomputes: bool = False


class _Scope(str):
    """A tape hands each op's name scope to its gradient function, so this takes the op's place along."""

    forward: Forward


class Sites:
    def __init__(self, working_folder: str) -> None:
        self._working_folder = working_folder
        self._owners: dict[str, Owner] = {}
        self._places: dict[tuple[Frames, str], Place] = {}
        self._sources: dict[tuple[str, int], Frame] = {}  # Of the code that AutoGraph wrote.
        self.by_function: dict[str, dict[str, OpLocation]] = {}

    def install(self, hooks: Hooks) -> None:
        hooks.wrap_at(AUTOGRAPH_CONVERT, self._convert)

    def install_for_ops(self, hooks: Hooks) -> None:
        hooks.wrap_at(CREATE_OP, self._create_op)
        hooks.wrap_at(DEFINE_FUNCTION, self._define)
        hooks.wrap_at(DIFFERENTIATE_NODE, _differentiate_node)
        hooks.wrap(pywrap, "TFE_Py_RecordGradient", self._record)

        def differentiate(*args: Any) -> Any:
            with activity.during(forward=getattr(args[-1], "forward", None)):
                return gradient_function(*args)

        pywrap.TFE_Py_RegisterGradientFunction(differentiate)
        hooks.callback(pywrap.TFE_Py_RegisterGradientFunction, gradient_function)

    def location_here(self, op: str, scope: str | None = None) -> OpLocation:
        if activity.phase is Phase.BACKWARD and _is_recomputing():
            return OpLocation(self.place_here(scope), op, Phase.FORWARD, recomputes=True)
        if activity.forward and activity.phase is Phase.BACKWARD:
            return OpLocation(*activity.forward, Phase.BACKWARD)
        phase = activity.guess if activity.phase is None else activity.phase
        return OpLocation(self.place_here(scope), op, phase, activity.update is not None)

    def place_here(self, scope: str | None = None) -> Place:
        key = (self.frames_here(), (context.context().scope_name if scope is None else scope).rstrip("/"))
        if key not in self._places:
            users = [at for at, frame in enumerate(key[0]) if self._owner_of(frame[0]) is Owner.USER]
            self._places[key] = Place(key[0], users[0] if users else None, key[1], self._working_folder)
        return self._places[key]

    def frames_here(self) -> Frames:
        frames = []
        users = 0
        for frame in self._stack():
            owner = self._owner_of(frame[0])
            if owner is Owner.USER:
                frames.append(frame)
                users += 1
                if users == MOST_USER_FRAMES:
                    break
            elif owner is Owner.LIBRARY and not users and len(frames) < MOST_LIBRARY_FRAMES:
                frames.append(frame)
        return tuple(frames)

    def _stack(self) -> Iterator[Frame]:
        frame: FrameType | None = sys._getframe(2)
        converted = None
        while frame is not None:
            file = frame.f_code.co_filename
            if not file.startswith(FOLDER):
                if _AUTOGRAPH not in file:
                    yield file, frame.f_lineno, frame.f_code.co_name
                elif (source := self._sources.get((file, frame.f_lineno))) and source[::2] != converted:
                    converted = source[::2]  # AutoGraph makes a function of each branch and loop.
                    yield source
            frame = frame.f_back
        yield from activity.callers

    def _owner_of(self, file: str) -> Owner:
        return self._owners.get(file) or self._owners.setdefault(file, owner_of(file, (FOLDER,)))

    def _convert(self, original: Function, *args: Any) -> Any:
        converted = original(*args)
        for line, origin in converted.ag_source_map.items():
            source = (origin.loc.filename, origin.loc.lineno, origin.function_name or "<lambda>")
            self._sources[line.filename, line.lineno] = source
        return converted

    def _create_op(self, original: Function, graph: Any, *args: Any, **kwargs: Any) -> Any:
        op = original(graph, *args, **kwargs)
        locations_of(graph)[op.name] = self.location_here(op.type, op.name.rpartition("/")[0])
        return op

    def _define(self, original: Function, name: Any, graph: Any, *args: Any, **kwargs: Any) -> Any:
        function = original(name, graph, *args, **kwargs)
        self.by_function[function.name.decode()] = locations_of(graph)
        return function

    def _record(self, original: Function, op: str, inputs: Any, attrs: Any, outputs: Any, scope: str) -> Any:
        tagged = _Scope(scope)
        node = outputs[0].op if outputs and isinstance(outputs[0], ops.SymbolicTensor) else None
        location = locations_of(node.graph).get(node.name) if node else None
        tagged.forward = Forward(*(location or self.location_here(op, scope))[:2])
        return original(op, inputs, attrs, outputs, tagged)


def _is_recomputing() -> bool:
    """Whether `tf.recompute_grad` is calling its function again, and not yet taking the gradient of that."""
    frame: FrameType | None = sys._getframe(1)
    has_left_tensorflow = False
    while frame is not None and frame.f_code.co_name not in ("_differentiate", "inner_recompute_grad"):
        file = frame.f_code.co_filename
        is_outside = not file.startswith(FOLDER) and (
            owner_of_code(file) is not Owner.RUNTIME or _AUTOGRAPH in file
        )
        has_left_tensorflow = has_left_tensorflow or is_outside
        frame = frame.f_back
    return has_left_tensorflow and frame is not None and frame.f_code.co_name == "inner_recompute_grad"


def locations_of(graph: Any) -> dict[str, OpLocation]:
    """By the names of its ops."""
    return kept_by(graph, "locations")


def _differentiate_node(original: Function, scope: str, op: Any, *args: Any) -> Any:
    location = locations_of(op.graph).get(op.name)
    with activity.during(forward=Forward(*location[:2]) if location else None):
        return original(scope, op, *args)


def site_of(location: OpLocation, kernel: str, origin: Origin) -> Site:
    """A phase that is only guessed is settled when the site is first met, so that one line is one site."""
    place, op, phase = location[:3]
    key = (op, kernel, origin, phase in STATED_PHASES and phase)
    if key not in place.sites:
        is_input = origin is Origin.DATA and phase in (Phase.FORWARD, Phase.REDUCE)
        pins = {
            Origin.COMPUTED: Pin("determinism", f"{op}@{place.source}", _DETERMINISM_ADVICE),
            Origin.DRAW: SEED,
        }
        common = [_COMMON_NAMES.get(name, name) for name in (op, kernel)]
        phase, pin = Phase.INPUT if is_input else phase, pins.get(origin, Pin())
        place.sites[key] = place.make_site(
            f"{place.module}/{op}", op, kernel, phase, origin, pin, note_for(kernel), common
        )
    return place.sites[key]
