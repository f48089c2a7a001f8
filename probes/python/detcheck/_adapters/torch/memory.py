"""Names storages, digests views of them, and notices values that no op wrote."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from detcheck._adapters.torch.devices import Devices
from detcheck._adapters.torch.headroom import Headroom
from detcheck._adapters.torch.internals import NATIVE_LIBRARY, foreach_largest, keep_attributes_of, unobserved
from detcheck._adapters.torch.places import is_in_distributed, spells_nan
from detcheck._adapters.torch.shortcut import WORTH_THREADS, Shortcut
from detcheck._adapters.torch.sites import Sites
from detcheck._adapters.torch.tensors import (
    Layout,
    bytes_of,
    element_of,
    holds_one_finite_value,
    layout_of,
    parts_of,
    repaired,
    sizes_in,
    sorts_in,
    tensor_of,
    values_of,
)
from detcheck._protocol import uses
from detcheck._protocol.pending import is_pending, resolved
from detcheck._protocol.records import Origin, Site, Unseen, Use
from detcheck._recorder.adapter import Tensors
from detcheck._recorder.digest import Digester
from detcheck._recorder.hooks import Function
from detcheck._recorder.ops import Ops
from detcheck._recorder.recorder import Recorder

_MOST_CACHED_VIEWS = 64
# A view is checked by way of the last write to its storage, unless that is far more work.
_CHEAP_ELEMENTS = 1 << 14
_FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
_OUTSIDE_WRITE = "write outside any op"
_UNSEEN_WRITES = "what NumPy, a custom kernel or another process wrote into a tensor"


class Block:
    """What is known of one storage. The storage holds it, so it ends when the storage does."""

    __slots__ = (
        "arrivals",
        "headroom",
        "is_blank",
        "is_scratch",
        "last_write",
        "maker",
        "name",
        "released",
        "size",
        "source",
        "uses",
    )

    def __init__(self, number: int, maker: int, released: list[int], size: int, headroom: Headroom) -> None:
        self.size, self.headroom = size, headroom
        headroom.add(size)
        self.name = uses.STORAGE.pack(number)
        self.maker = maker  # The thread that first used it.
        self.released = released
        self.uses: dict[Layout, Use] = {}  # Of other views, since the last write.
        self.last_write: tuple[Layout, Use] | None = None
        self.source: Site | None = None  # Where it came in from outside, until an op writes to it.
        self.is_blank = False  # Freshly allocated or filled, as a custom kernel's output is before it runs.
        self.is_scratch = False
        self.arrivals: list[tuple[Layout, Callable[[Tensor], None]]] = []

    # Python may have cleared the modules by then.
    def __del__(self, unpack: Function = uses.STORAGE.unpack) -> None:
        self.headroom.live -= self.size
        if self.last_write:
            self.released += unpack(self.name)


class Memory(Tensors):
    """Call it with the recorder's lock held, on strided tensors."""

    pieces_of = staticmethod(parts_of)
    values_of = staticmethod(values_of)
    tensor_of = staticmethod(tensor_of)
    sorts_in = staticmethod(sorts_in)
    element_of = staticmethod(element_of)
    repaired = staticmethod(repaired)

    def __init__(self, recorder: Recorder, sites: Sites, library: str) -> None:
        self._recorder = recorder
        self._sites = sites
        self._digester = Digester(library, NATIVE_LIBRARY)
        self._numbers = itertools.count(1)
        self._rereads = recorder.settings.replay or recorder.settings.inspect
        self.ops = Ops(recorder, self)
        self.devices = Devices(recorder, library)
        self._headrooms: dict[torch.device, Headroom] = defaultdict(Headroom)
        self.shortcut = Shortcut(library, recorder, self)

    @contextmanager
    def probing(self) -> Iterator[None]:
        """For calls from outside the dispatcher."""
        with self._recorder.lock, unobserved():
            yield

    def look_at(self, tensor: Tensor) -> Use:
        self._wait_if_in_flight(tensor)
        return self.reread(tensor) if self._recorder.sees_ops() else self.peek(tensor)

    def look_at_dense(self, tensors: Sequence[Tensor]) -> list[Use | None]:
        return self.shortcut.look_at(tensors, self._recorder.sees_ops(), self.devices.kind != "cpu")

    def largest_in(self, tensors: Sequence[Tensor]) -> list[float | None]:
        floats = [one for one in tensors if one.dtype in _FLOATS]
        sizes = iter(foreach_largest(floats) if floats else ())
        return [next(sizes).item() if one.dtype in _FLOATS else None for one in tensors]

    def number_in(self, tensor: Tensor) -> float | None:
        return tensor.item() if tensor.numel() == 1 else None

    def number_later(self, tensor: Tensor) -> Callable[[], float | None]:
        later = self.devices.queue_number(tensor) if tensor.numel() == 1 else None
        return later or super().number_later(tensor)

    def without_history(self, tensor: Tensor) -> Tensor:
        return tensor.detach()

    def sizes_in(self, tensor: Tensor) -> Tensor | None:
        """They take two copies in float32, which the host has room for if the device has not."""
        fits = 8 * tensor.numel() <= self.headroom_on(tensor.device)
        return sizes_in(tensor if fits else tensor.cpu())

    def headroom_on(self, device: torch.device) -> int:
        """The bytes that copies for replays may take now."""
        return self._headrooms[device].available()

    def read(self, tensor: Tensor, *, reread: bool = False) -> Use:
        """First sends an event for whatever has come into the view from outside any op."""
        storage = tensor.untyped_storage()
        block = self.block_of(storage)
        layout = layout_of(tensor, storage)
        if block.arrivals:
            self._receive(block, storage, layout)
        if block.is_scratch:
            return block.name + layout.packed + uses.NO_DIGEST
        if block.last_write is None:
            return self._bring_in(tensor, block, "tensor")
        # Sharing a storage with NumPy or another process makes it unresizable.
        is_shared = tensor.is_cpu and not storage.resizable()
        if is_shared or reread or block.is_blank or self._rereads:
            return self._reread(tensor, block, layout, is_shared)
        written, as_written = block.last_write
        # A reshape has the same elements in the same order.
        if layout.walk == written.walk and layout.start == written.start:
            return block.name + layout.packed + as_written[-len(uses.NO_DIGEST) :]
        return block.uses.get(layout) or self._keep(block, layout, self._use(block, storage, layout))

    def reread(self, tensor: Tensor) -> Use:
        return self.read(tensor, reread=True)

    def wrote(self, tensor: Tensor, *, blank: bool = False) -> Use:
        storage = tensor.untyped_storage()
        block = self.block_of(storage)
        layout = layout_of(tensor, storage)
        use = self._use(block, storage, layout)
        block.uses.clear()
        block.last_write = (layout, use)
        block.source = None
        block.is_blank = blank
        block.is_scratch = False
        return use

    def peek(self, tensor: Tensor) -> Use:
        """The view as it is now, with no event and nothing remembered."""
        storage = tensor.untyped_storage()
        return self._use(self.block_of(storage), storage, layout_of(tensor, storage))

    def content_of(self, tensor: Tensor) -> bytes:
        self._wait_if_in_flight(tensor)
        storage = tensor.untyped_storage()
        layout = layout_of(tensor, storage)
        return ascii(layout.shape).encode() + self.digest(storage, layout)

    def meet(self, tensor: Tensor, name: str) -> None:
        """Sends the event of a storage that is new, so that it has the line where it came in."""
        block = self.block_of(tensor.untyped_storage())
        if block.last_write is None and not block.is_scratch and not block.arrivals and tensor.numel():
            self._bring_in(tensor, block, name)

    def adopt(self, tensor: Tensor, name: str) -> None:
        """Gives a tensor that has come in from outside, and is now put to use as it is, the present line."""
        block = self.block_of(tensor.untyped_storage())
        if block.source:
            self._bring_in(tensor, block, name)

    def resized(self, tensor: Tensor) -> None:
        storage = tensor.untyped_storage()
        block = self.block_of(storage)
        if tensor.numel() and (block.last_write is None or block.last_write[0].elements == 0):
            site = self._sites.of_outside("resize", Origin.ALLOCATION)
            self.ops.bring_in(site, self.wrote(tensor, blank=True), tensor)

    def mark_scratch(self, tensor: Tensor) -> None:
        block = self.block_of(tensor.untyped_storage())
        block.is_scratch = block.last_write is None

    def expect(self, tensor: Tensor, on_arrival: Callable[[Tensor], None]) -> None:
        """Another thread is filling the view. The program will have waited for it before it next reads it."""
        storage = tensor.untyped_storage()
        self.block_of(storage).arrivals.append((layout_of(tensor, storage), on_arrival))

    def settle(self, tensor: Tensor) -> None:
        """Before a plain overwrite, after which a late arrival would take the credit for the values."""
        storage = tensor.untyped_storage()
        block = self.block_of(storage)
        if block.arrivals:
            self._receive(block, storage, layout_of(tensor, storage))

    def hold(self, tensor: Tensor) -> Block:
        """Puts off the storage's release event for as long as the result lives."""
        return self.block_of(tensor.untyped_storage())

    def _wait_if_in_flight(self, tensor: Tensor) -> None:
        """The probe looks at a time of its own, when a copy from a GPU may still be filling pinned memory."""
        if self.devices.kind != "cpu" and tensor.is_cpu and tensor.is_pinned():
            self.devices.wait_for_copies()

    def block_of(self, storage: Any) -> Block:
        block: Block | None = storage.__dict__.get("_detcheck")
        # After a fork, the blocks that were inherited belong to another process's events.
        if block is None or block.released is not self._recorder.released:
            keep_attributes_of(storage)
            maker = self._recorder.threads.current.number
            block = storage._detcheck = Block(
                next(self._numbers),
                maker,
                self._recorder.released,
                storage.nbytes(),
                self._headrooms[storage.device],
            )
        return block

    def _use(self, block: Block, storage: Any, layout: Layout) -> Use:
        return block.name + layout.packed + self.digest(storage, layout)

    def digest(self, storage: Any, layout: Layout) -> bytes:
        digest = self._digest_as_stored(storage, layout)
        if not layout.is_float8 or digest == uses.NO_DIGEST or is_pending(digest):
            return digest
        wide = layout.view_of(storage).float()
        return uses.with_counts(digest, int(wide.isnan().sum()), int(wide.isinf().sum()))

    def _digest_as_stored(self, storage: Any, layout: Layout) -> bytes:
        if layout.walk is None or not layout.fits(storage) or not (address := storage.data_ptr()):
            return uses.NO_DIGEST
        if storage.device.type == "cpu":
            # By the second step PyTorch has started its threads. Doing it earlier could hang a forked child.
            is_shared = layout.elements >= WORTH_THREADS and self._recorder.step > 0
            threads = torch.get_num_threads() if is_shared else 1
            return self._digester.digest(address + layout.start, layout.walk, threads)
        if ticket := self.devices.queue_digest(storage, layout):
            return ticket
        on_host = bytes_of(storage, layout.start, layout.end).cpu()
        return self._digester.digest(on_host.data_ptr(), layout.walk)

    @staticmethod
    def _keep(block: Block, layout: Layout, use: Use) -> Use:
        if len(block.uses) >= _MOST_CACHED_VIEWS:
            block.uses.clear()
        block.uses[layout] = use
        return use

    def _receive(self, block: Block, storage: Any, read: Layout) -> None:
        for arrival in block.arrivals.copy():
            layout, on_arrival = arrival
            if layout.start < read.end and read.start < layout.end:
                block.arrivals.remove(arrival)
                if layout.fits(storage):
                    on_arrival(layout.view_of(storage))

    def _reread(self, tensor: Tensor, block: Block, layout: Layout, is_shared: bool) -> Use:
        storage = tensor.untyped_storage()
        use = self._use(block, storage, layout)
        block.is_blank = False
        assert block.last_write
        written, as_written = block.last_write
        if not written.fits(storage):
            return use
        if known := block.uses.get(layout, as_written if layout is written else None):
            self._note_any_change(tensor, block, known, use)
        elif written.elements <= max(_CHEAP_ELEMENTS, 8 * layout.elements):
            if not block.arrivals and (now := self._use(block, storage, written)) != as_written:
                self._note_any_change(written.view_of(storage), block, as_written, now)
        elif is_shared and block.source:
            # It may have changed, and if it has not, this says nothing new.
            self.ops.bring_in(block.source, use, tensor)
        return self._keep(block, layout, use)

    def _may_wait_for(self, use: Use) -> bool:
        return self._recorder.settings.inspect or not is_pending(use)

    def _note_any_change(self, tensor: Tensor, block: Block, before: Use, now: Use) -> None:
        if before == now or (self._may_wait_for(now) and resolved(before) == resolved(now)):
            return
        is_unforeseen = block.source is None and not is_in_distributed()
        if self._may_wait_for(now):
            if is_unforeseen:
                self._recorder.unseen(_UNSEEN_WRITES)
            self._bring_in(tensor, block, _OUTSIDE_WRITE)
            return

        def has_changed() -> bool:
            return resolved(before) != resolved(now)

        if is_unforeseen:
            self._recorder.send_later(lambda: Unseen(_UNSEEN_WRITES) if has_changed() else None)
        origin = Origin.RECEIVED if is_in_distributed() else Origin.DATA
        self.ops.bring_in_if(has_changed, self._sites.of_outside(_OUTSIDE_WRITE, origin), now)
        layout = layout_of(tensor, tensor.untyped_storage())
        # What was known of its other views may be out of date.
        block.uses, block.last_write = {}, (layout, now)

    def _bring_in(self, tensor: Tensor, block: Block, name: str) -> Use:
        use = self.wrote(tensor)
        origin = Origin.DATA
        if is_in_distributed():
            origin = Origin.RECEIVED  # A backend fills buffers of its own.
        elif self._may_wait_for(use) and not uses.is_finite(use) and _is_constant(tensor, use):
            origin = Origin.CONSTANT
        block.source = self._sites.of_outside(name, origin)
        self.ops.bring_in(block.source, use, tensor)
        return use


def _is_constant(tensor: Tensor, use: Use) -> bool:
    """Of a tensor that has come in with a NaN or Inf."""
    if uses.has_only_infs(use):
        return holds_one_finite_value(tensor)
    # By its bits alone, a literal could be an earlier NaN that is coming back.
    return tensor.numel() == 1 and spells_nan()
