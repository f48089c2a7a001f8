"""The calls of a step that stand outside any module, with all that it takes to make them again.

An entry refers to the entries that made its tensors, and keeps only data. So no activation stays alive, and
an entry that leads to no backward pass goes when its results do.
"""

from __future__ import annotations

import itertools
import sys
import weakref
from collections import deque
from collections.abc import Iterable
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from detcheck._adapters.torch.generators import Draw
from detcheck._adapters.torch.internals import (
    is_any_autocast_on,
    is_view,
    next_node_number,
    number_of_node,
    unobserved,
    version_of,
)
from detcheck._adapters.torch.tensors import is_freed
from detcheck._adapters.torch.watch.module_state import ModuleState
from detcheck._adapters.torch.watch.nested import mapped, tensors_in
from detcheck._adapters.torch.watch.norms import Norms
from detcheck._recorder.hooks import Function
from detcheck._recorder.python_state import DefaultGenerators

_LARGEST_COPY = 1 << 26
_ALWAYS_COPIED = 1 << 16  # NumPy and `.data` change a tensor without a trace.
# What calls that build no graph may hold, such as those of a validation loop.
_MOST_LOOSE_BYTES = 1 << 26
_MOST_LOOSE_ENTRIES = 256
_MOST_ROOTS = 1 << 13
_RECENT_MODULE_CALLS = 16
_MOST_FRAMES = 48
_MEASURED_RESULTS = 4
_PLAIN = {int, float, bool, str, slice, type(None), type(...), torch.dtype, torch.device}
_FLAT = {Tensor, *_PLAIN}


# What an entry's results come of, as flags.
DATA = 0
ACTIVATION = 1  # A module.
GRAPH = 2  # Something that needs a gradient.
GRADIENT = 4


class PastFrame(NamedTuple):
    """It stands in for a frame that has returned."""

    f_code: CodeType
    f_lineno: int
    f_back: Any


def past_frames(frames: list[tuple[CodeType, int]]) -> PastFrame | None:
    past = None
    for code, line in reversed(frames):
        past = PastFrame(code, line, past)
    return past


def frames_here() -> list[tuple[CodeType, int]]:
    frames: list[tuple[CodeType, int]] = []
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and len(frames) < _MOST_FRAMES:
        frames.append((frame.f_code, frame.f_lineno))
        frame = frame.f_back
    return frames


class Source:
    """Where a tensor among a call's arguments comes from."""

    __slots__ = ("entry", "version")
    entry: Entry | None
    version: int
    made_as: Result | None = None


class Result(Source):
    __slots__ = ("position",)

    def __init__(self, entry: Entry, position: int, version: int) -> None:
        self.entry, self.position, self.version = entry, position, version


class Inner(Source):
    """It was made inside a module, and came out by a hook or an attribute. Its node of autograd finds it."""

    __slots__ = ("node", "position")

    def __init__(self, entry: Entry, node: int, position: int) -> None:
        self.entry, self.node, self.position = entry, node, position


class Held(Source):
    """A parameter or data. Its entry, if it has one, is made again only to find the origin of a NaN."""

    __slots__ = ("is_copy", "made_as", "needs_gradient", "tensor")

    def __init__(self, tensor: Tensor, made_as: Result | None = None, *, copies: bool = False) -> None:
        self.entry, self.made_as, self.version = None, made_as, _version(tensor)
        self.is_copy = (
            copies and tensor.numel() * tensor.element_size() <= _LARGEST_COPY and not is_freed(tensor)
        )
        self.needs_gradient = tensor.grad_fn is not None
        self.tensor = tensor.detach() if self.needs_gradient else tensor
        if self.is_copy:
            with torch.no_grad():
                self.tensor = self.tensor.clone()

    def is_stale(self) -> bool:
        return not self.is_copy and _version(self.tensor) != self.version


class Entry:
    __slots__ = (
        "arguments",
        "autocasts",
        "draws",
        "first_node",
        "frames",
        "function",
        "generators",
        "has_gradients",
        "is_opaque",
        "is_spent",
        "kind",
        "nodes",
        "norms",
        "number",
        "sources",
        "state",
    )
    arguments: tuple[Any, Any]
    draws: list[Draw]
    first_node: int

    def __init__(self, number: int, function: Function) -> None:
        self.number, self.function = number, function
        self.sources: list[Source] = []
        self.kind = DATA
        self.frames = frames_here()
        self.has_gradients = torch.is_grad_enabled()
        self.autocasts = _autocasts() if is_any_autocast_on() else []
        self.is_opaque = False  # What it does inside is not on the tape, as with a module.
        self.generators: DefaultGenerators | None = None
        self.state: ModuleState | None = None  # Of a module's call.
        self.norms: Norms | None = None  # Of its first results.
        self.nodes: int | None = None  # Those that autograd made for it, once it has returned.
        self.is_spent = False  # A backward pass has gone through it.


class Tape:
    def __init__(self) -> None:
        self.roots: list[Entry] = []  # Backward passes, and what was then done to gradients.
        self.passes = 0
        self.doubt = ""  # Why the step may go otherwise when it is done again.
        self.first_call: Entry | None = None  # Of a module that trains, in this step.
        self.unused_loss: tuple[Result, Tensor] | None = None  # The latest number that no pass has followed.
        self._numbers = itertools.count()
        self._known: dict[int, tuple[weakref.ref[Tensor], Source]] = {}
        self._module_calls: deque[Entry] = deque((), _RECENT_MODULE_CALLS)
        self._loose_bytes = self._loose_entries = 0

    def begin(
        self, function: Function, args: Any, kwargs: Any, kind: int, *, may_draw: bool = False
    ) -> Entry:
        entry = Entry(next(self._numbers), function)
        tensors = [one for one in args if type(one) is Tensor]
        is_flat = _are_flat(args, _FLAT) and _are_flat(kwargs.values(), _PLAIN)
        if not is_flat:
            tensors = tensors_in((args, kwargs))
        for tensor in tensors:
            if tensor.requires_grad:
                kind |= GRAPH
            if (source := self.source_of(tensor)) and source.entry:
                kind |= source.entry.kind
        entry.kind = kind
        entry.sources = [self._source_for(tensor, entry) for tensor in tensors]
        sources = iter(entry.sources)
        if is_flat:
            entry.arguments = [next(sources) if type(one) is Tensor else one for one in args], kwargs
        else:
            entry.arguments = mapped((args, kwargs), Tensor, lambda _: next(sources))
        entry.draws = _draws(kwargs.get("generator")) if may_draw else []
        entry.first_node = next_node_number()
        return entry

    def end(self, entry: Entry, result: Any, changed: Iterable[Tensor] = ()) -> None:
        entry.nodes = next_node_number() - entry.first_node
        changed = list(changed)
        results = tensors_in(result) + changed
        has_graph = False
        for position, tensor in enumerate(results):
            if tensor.grad_fn is not None:
                has_graph = True
                if tensor.numel() == 1:
                    self.unused_loss = Result(entry, position, 0), tensor.detach()
            if tensor.grad_fn is not None or not tensor.requires_grad:
                self._remember(tensor, Result(entry, position, _version(tensor)))
        if has_graph:
            entry.kind |= GRAPH
        if changed and (entry.kind & GRADIENT or (has_graph and is_view(changed[0]))):
            self.add_root(entry)
        if entry.state and entry.has_gradients:
            self._note_module_call(entry, results)
        if not has_graph and not entry.kind & GRADIENT:
            self._note_loose(entry)

    def add_root(self, entry: Entry, *, is_pass: bool = False) -> None:
        if len(self.roots) >= _MOST_ROOTS:
            self.roots, self.doubt = [], "the step is too long to be kept whole"
        if not self.roots or self.roots[-1] is not entry:
            self.roots.append(entry)
        if is_pass:
            self.passes += 1
            self.unused_loss = None
            for one in _graph_behind(entry):
                one.is_spent = True

    def called_modules(self) -> list[ModuleState]:
        return list({id(one.state.modules[0]): one.state for one in self._module_calls if one.state}.values())

    def source_of(self, tensor: Tensor) -> Source | None:
        known = self._known.get(id(tensor))
        return known[1] if known and known[0]() is tensor else None

    def restart(self) -> None:
        """A graph that no pass has used may yet serve the next step, as a GAN's generator does."""
        self.roots, self.passes, self.doubt, self.first_call, self.unused_loss = [], 0, "", None, None
        self._module_calls.clear()
        self._loose_bytes = self._loose_entries = 0
        for address, (reference, source) in list(self._known.items()):
            tensor = reference()
            if isinstance(source, Held):
                is_kept = source.is_copy and source.made_as is None and source.tensor.numel() > _ALWAYS_COPIED
            else:
                is_kept = tensor is not None and tensor.grad_fn is not None and _is_unspent(source)
            if not is_kept:
                self._known.pop(address, None)

    def _source_for(self, tensor: Tensor, entry: Entry) -> Source:
        source = self.source_of(tensor)
        if tensor.grad_fn is not None:
            return source if isinstance(source, Result) else self._inner(tensor)
        if tensor.requires_grad:
            return Held(tensor)
        if source and source.version != _version(tensor):
            source = None
        if isinstance(source, Result) and source.entry and (source.entry.kind or not entry.kind):
            return source
        if not entry.kind:
            return (source and source.made_as) or Held(tensor)
        if isinstance(source, Held) and source.is_copy and _changes_only_by_ops(tensor):
            return source
        made_as = source if source is None or isinstance(source, Result) else source.made_as
        held = Held(tensor, made_as, copies=True)
        if held.is_copy:
            self._remember(tensor, held)
        return held

    def _inner(self, tensor: Tensor) -> Source:
        node = number_of_node(tensor.grad_fn)
        for entry in self._module_calls:
            if 0 <= node - entry.first_node < (entry.nodes or 0):
                return Inner(entry, node - entry.first_node, tensor.output_nr)
        self.doubt = "part of its graph was built out of sight"
        return Held(tensor, copies=True)

    def _remember(self, tensor: Tensor, source: Source) -> None:
        known, address = self._known, id(tensor)
        known[address] = weakref.ref(tensor, lambda _: known.pop(address, None)), source

    def _note_module_call(self, entry: Entry, results: list[Tensor]) -> None:
        if entry.nodes:
            self._module_calls.append(entry)
            self.first_call = self.first_call or entry
            with unobserved():
                entry.norms = Norms(measured_among(results))

    def _note_loose(self, entry: Entry) -> None:
        self._loose_entries += 1
        for source in entry.sources:
            if isinstance(source, Held) and not source.tensor.requires_grad:
                self._loose_bytes += source.tensor.numel() * source.tensor.element_size()
        if self._loose_entries > _MOST_LOOSE_ENTRIES or self._loose_bytes > _MOST_LOOSE_BYTES:
            self._loose_bytes = self._loose_entries = 0
            for address, (reference, source) in list(self._known.items()):
                tensor, made = reference(), source.entry
                if tensor is None or not (tensor.grad_fn is not None or (made and made.kind & GRADIENT)):
                    self._known.pop(address, None)


def measured_among(results: list[Tensor]) -> list[Tensor]:
    return [one for one in results if one.requires_grad and type(one) is Tensor][:_MEASURED_RESULTS]


def _graph_behind(entry: Entry) -> list[Entry]:
    """With itself. It ends where a tensor was detached."""
    found, waiting = {entry.number: entry}, [entry]
    while waiting:
        for source in waiting.pop().sources:
            one = source.entry
            if one and one.nodes and one.number not in found:
                found[one.number] = one
                if not one.is_spent:
                    waiting.append(one)
    return list(found.values())


def _is_unspent(source: Source) -> bool:
    return source.entry is not None and not any(one.is_spent for one in _graph_behind(source.entry))


def _are_flat(values: Iterable[Any], kinds: set[type]) -> bool:
    """Most calls have no tensor inside another value."""
    return all(
        type(one) in kinds or (type(one) is tuple and _PLAIN.issuperset(map(type, one))) for one in values
    )


def _version(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else int(version_of(tensor))


def _changes_only_by_ops(tensor: Tensor) -> bool:
    """Sharing a storage with NumPy or another process makes it unresizable."""
    is_plain = type(tensor) is Tensor and tensor.layout is torch.strided and not tensor.is_nested
    return is_plain and tensor.numel() > _ALWAYS_COPIED and tensor.untyped_storage().resizable()


def _autocasts() -> list[tuple[str, torch.dtype]]:
    kinds = ("cpu", "cuda")
    return [(kind, torch.get_autocast_dtype(kind)) for kind in kinds if torch.is_autocast_enabled(kind)]


def _draws(own: Any) -> list[Draw]:
    generators = [torch.default_generator]
    if torch.cuda.is_initialized():
        generators.append(torch.cuda.default_generators[torch.cuda.current_device()])
    if isinstance(own, torch.Generator) and own not in generators:
        generators.append(own)
    return [Draw(one, one.get_state()) for one in generators]
