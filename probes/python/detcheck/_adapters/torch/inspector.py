"""Shows detcheck the tensors of a paused PyTorch event, and replays its op with others."""

from __future__ import annotations

from pathlib import Path

import torch
from torch import Tensor

from detcheck._adapters.torch.call import Call
from detcheck._adapters.torch.execution import Execution
from detcheck._adapters.torch.operators import Role
from detcheck._adapters.torch.reproducer import write_reproducer
from detcheck._adapters.torch.tensors import pack_tensor, parts_of, take_tensor
from detcheck._protocol.settings import Side
from detcheck._protocol.wire import Reader, ReplayMode
from detcheck._recorder.inspector import make_inspector
from detcheck._recorder.recorder import Inspector, Site


def inspect_values(reads: list[Tensor], writes: list[Tensor]) -> Inspector:
    """For an event that cannot be run again."""
    return make_inspector(pack_tensor, reads, writes)


def inspect_op(site: Site, execution: Execution, writes: list[Tensor], other_side: Side | None) -> Inspector:
    return make_inspector(
        pack_tensor,
        execution.call.reads,
        writes,
        lambda fields: _replay(execution, fields, other_side),
        lambda folder: write_reproducer(Path(folder), site, execution.call),
    )


def _replay(execution: Execution, fields: Reader, other_side: Side | None) -> list[Tensor] | None:
    mode = ReplayMode(fields.take("B")[0])
    call = _substituted(execution.call, [take_tensor(fields) for _ in range(fields.count())])
    if call is None:
        return None
    if mode is ReplayMode.FLOAT64:
        call = call.mapped(lambda tensor, _role: tensor.double() if tensor.is_floating_point() else tensor)
        if call["dtype"] is not None and call["dtype"].is_floating_point:
            call = call.with_arguments(dtype=torch.float64)
    return execution._replace(call=call).again(other_side if mode is ReplayMode.OTHER_SIDE else None)


def _substituted(call: Call, substitutes: list[Tensor | None]) -> Call | None:
    remaining = iter(substitutes)
    refused = []

    def substitute(tensor: Tensor, role: Role) -> Tensor:
        if role not in (Role.READ, Role.UPDATE):
            return tensor
        parts = parts_of(tensor)
        given = [next(remaining, None) for _ in parts]
        if all(new is None for new in given):
            return tensor
        chosen = [old if new is None else torch.empty_like(old).copy_(new) for old, new in zip(parts, given)]
        if tensor.is_sparse:
            return torch.sparse_coo_tensor(chosen[0], chosen[1], tensor.shape, check_invariants=False)
        if parts[0] is not tensor:
            refused.append(tensor)
        return chosen[0]

    substituted = call.mapped(substitute)
    return None if refused else substituted
