"""Writes a short script that runs one op alone on the operands that it had."""

from __future__ import annotations

from pathlib import Path

import torch
from torch import Tensor

from detcheck._adapters.torch.call import Call
from detcheck._adapters.torch.operators import Role
from detcheck._protocol.records import Site
from detcheck._recorder.reproducer import write_script

_BODY = """\
import torch
from torch.utils._pytree import tree_leaves

torch.set_num_threads({threads})
torch.use_deterministic_algorithms({deterministic}, warn_only=True)


def run():
    args, kwargs = torch.load(Path(__file__).with_name("inputs.pt"), weights_only=True)
    result = torch.ops.{kernel}(*args, **kwargs)
    leaves = tree_leaves({results})
    return [leaf.to_dense().cpu() for leaf in leaves if isinstance(leaf, torch.Tensor)]


def bits(tensors):
    return b"".join(bytes(tensor.flatten().clone().view(torch.uint8).tolist()) for tensor in tensors)


def count_nonfinite(tensor):
    return int((~tensor.isfinite()).sum())
"""


def write_reproducer(folder: str, site: Site, call: Call) -> str:
    """Returns the script's name."""
    operator = call.operator
    call = call.mapped(_compact)
    kwargs = {name: value for name, value in call.kwargs.items() if name != "generator"}
    args = [None if isinstance(value, torch.Generator) else value for value in call.args]
    results = "args[0] if result is None else result"
    if operator.scratch_results:
        results = f"[part for at, part in enumerate(result) if at not in {operator.scratch_results}]"

    deterministic = torch.are_deterministic_algorithms_enabled()
    body = _BODY.format(
        threads=torch.get_num_threads(), deterministic=deterministic, kernel=operator.kernel, results=results
    )
    script = write_script(folder, site, body)
    with Path(folder, "inputs.pt").open("wb") as file:
        torch.serialization.save((args, kwargs), file)
    return script


def _compact(tensor: Tensor, _role: Role) -> Tensor:
    """Saving a view would save all of its storage, which may be the whole data set."""
    return tensor.detach().clone()
