"""Shows detcheck the tensors of a paused TensorFlow event, and replays its op with others."""

from __future__ import annotations

from collections.abc import Sequence

from detcheck._adapters.tensorflow.call import Call
from detcheck._adapters.tensorflow.internals import Tensor
from detcheck._adapters.tensorflow.reproducer import write_reproducer
from detcheck._adapters.tensorflow.tensors import pack_tensor, take_tensor
from detcheck._protocol.wire import Reader, ReplayMode
from detcheck._recorder.inspector import make_inspector
from detcheck._recorder.recorder import Inspector, Site


def inspect_values(reads: Sequence[Tensor], writes: Sequence[Tensor]) -> Inspector:
    """For an event that cannot be run again."""
    return make_inspector(pack_tensor, reads, writes)


def inspect_op(site: Site, call: Call, operands: Sequence[Tensor], writes: Sequence[Tensor]) -> Inspector:
    return make_inspector(
        pack_tensor,
        operands,
        writes,
        lambda fields: _replay(call, operands, fields),
        lambda folder: write_reproducer(folder, site, call, operands),
    )


def _replay(call: Call, operands: Sequence[Tensor], fields: Reader) -> list[Tensor] | None:
    mode = ReplayMode(fields.take("B")[0])
    chosen = list(operands)
    for at in range(fields.count()):
        if (substitute := take_tensor(fields)) is not None:
            chosen[at] = substitute
    if mode is ReplayMode.OTHER_SIDE:
        return None  # A process cannot change its threads once it has run an op.
    return call.again_in_float64(chosen) if mode is ReplayMode.FLOAT64 else call.again(chosen)
