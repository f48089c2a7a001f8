"""Names the storages of tensors and variables, and notices values that no op wrote."""

from __future__ import annotations

import itertools

from detcheck._adapters.tensorflow.internals import (
    RESOURCE,
    VARIANT,
    Tensor,
    count_elements,
    note_on,
    type_of,
)
from detcheck._adapters.tensorflow.sites import OpLocation, Sites, site_of
from detcheck._adapters.tensorflow.tensors import (
    NO_CONTENT,
    Content,
    array_of,
    content_of,
    element_of,
    holds_one_finite_value,
    repaired,
    sizes_in,
    sorts_in,
    tensor_of,
    values_of,
)
from detcheck._adapters.tensorflow.variables import Variable, variable_of
from detcheck._protocol import uses
from detcheck._protocol.records import Origin, Use
from detcheck._recorder.adapter import Tensors
from detcheck._recorder.digest import Digester
from detcheck._recorder.hooks import Function
from detcheck._recorder.ops import Ops
from detcheck._recorder.recorder import Recorder

# PyTorch's storages in the same process count from 1.
_FIRST_STORAGE = 1 << 43


class Block:
    """What is known of a tensor, which never changes. The tensors with these values hold it."""

    __slots__ = ("is_data", "released", "use")

    def __init__(self, use: Use, released: list[int]) -> None:
        self.use = use
        self.released = released
        self.is_data = False  # A container that an input pipeline filled.

    # Python may have cleared the modules by then.
    def __del__(self, unpack: Function = uses.STORAGE.unpack_from) -> None:
        self.released += unpack(self.use)


def block_of(tensor: Tensor) -> Block | None:
    block: Block | None = note_on(tensor, "_detcheck_block")
    return block


def share(tensor: Tensor, copy: Tensor) -> None:
    if block := block_of(tensor):
        copy._detcheck_block = block
    if variable := variable_of(tensor):
        copy._detcheck_variable = variable


class Memory(Tensors):
    """Call it with the recorder's lock held."""

    values_of = staticmethod(values_of)
    tensor_of = staticmethod(tensor_of)
    sizes_in = staticmethod(sizes_in)
    sorts_in = staticmethod(sorts_in)
    element_of = staticmethod(element_of)
    repaired = staticmethod(repaired)

    def __init__(self, recorder: Recorder, sites: Sites, library: str) -> None:
        self._recorder = recorder
        self._sites = sites
        self._digester = Digester(library, library)
        self._numbers = itertools.count(_FIRST_STORAGE)
        self.device = "cpu"
        self.ops = Ops(recorder, self)

    def look_at(self, tensor: Tensor) -> Use:
        return self.read(tensor)

    def number_in(self, tensor: Tensor) -> float | None:
        return float(array_of(tensor).item()) if count_elements(tensor) == 1 else None

    def content_of(self, tensor: Tensor) -> Content:
        return content_of(tensor, self._digester)

    def read(self, tensor: Tensor, location: OpLocation | None = None) -> Use:
        """A tensor that no op made first gets an event of its own."""
        if block := block_of(tensor):
            return block.use
        if not self._recorder.sees_ops():
            return self._new_storage() + self.content_of(tensor)
        use = self.wrote(tensor, self.content_of(tensor))
        self._bring_in(tensor, use, "tensor", location)
        return use

    def wrote(self, tensor: Tensor, content: Content, *, is_data: bool = False) -> Use:
        block = tensor._detcheck_block = Block(self._new_storage() + content, self._recorder.released)
        block.is_data = is_data
        return block.use

    def in_place_of(self, rerun: Tensor | None, real: Tensor) -> Tensor:
        """Gives `real` the history of a tensor that the same ops made again."""
        if block := block_of(rerun):
            real._detcheck_block = Block(block.use[: uses.STORAGE.size] + self.content_of(real), [])
            block.released = []  # A bad loss or a result is probed late.
        return real

    def stand_for(self, variable: Variable, value: Tensor) -> None:
        """Gives a value that the probe has read the history of its variable."""
        value._detcheck_block = Block(self.read_variable(variable, value), [])

    def read_variable(
        self, variable: Variable, value: Tensor | None, location: OpLocation | None = None
    ) -> Use:
        """With its present value, this also checks that ops have made every change to it."""
        if value is None and variable.use is not None:
            return variable.use
        value = variable.read() if value is None else value
        use = self._use_of(variable, value)
        if self._recorder.sees_ops() and use != variable.use and value is not None:
            if variable.use is not None:
                self._recorder.unseen("what an input pipeline or another process wrote into a variable")
            self._bring_in(
                value, use, "variable" if variable.use is None else "write outside any op", location
            )
            variable.use = use
        return use

    def wrote_variable(self, variable: Variable, value: Tensor | None) -> Use:
        variable.use = self._use_of(variable, value)
        return variable.use

    def _use_of(self, variable: Variable, value: Tensor | None) -> Use:
        if not variable.storage:
            variable.storage = self._new_storage()
            if value is not None and "GPU" in value.device:
                self.device = "cuda"
        return variable.storage + (NO_CONTENT if value is None else self.content_of(value))

    def _new_storage(self) -> bytes:
        return uses.STORAGE.pack(next(self._numbers))

    def _bring_in(self, tensor: Tensor, use: Use, name: str, location: OpLocation | None) -> None:
        if type_of(tensor) in (RESOURCE, VARIANT):
            return
        place, _, phase = (location or self._sites.location_here(name))[:3]
        is_mask = uses.has_only_infs(use) and holds_one_finite_value(tensor)
        site = site_of(OpLocation(place, name, phase), "outside", Origin.CONSTANT if is_mask else Origin.DATA)
        self.ops.bring_in(site, use, tensor)
