"""Reads where a node came from in the metadata that PyTorch's exporter leaves on it."""

from __future__ import annotations

import os
import re

import onnx

from detcheck._import.graph import Origin
from detcheck._recorder.place import Owner, name_in_library, owner_of, shortened

_FRAME = re.compile(r'File "(.*)", line (\d+)')
_ATEN_OP = re.compile(r"target=torch\.ops\.aten\.(\w+)")
_DECOMPOSED = re.compile(r"adaptive_(avg|max)_pool2d|index_add|index_select|upsample_(bi|tri)?linear")
_SCOPE = re.compile(r"'([^']*)'")

# From the documentation of torch.use_deterministic_algorithms.
_MENDED = "torch.use_deterministic_algorithms(True) selects a kernel that repeats"
_UNMENDED = "torch.use_deterministic_algorithms(True) has no kernel that repeats, and raises"
_VARYING = {
    r"conv(olution|[12]d|_transpose[12]d)": ("its gradient varies on CUDA", _MENDED),
    r"index": ("its gradient varies on the CPU", _MENDED),
    r"index_put|index_copy|put": ("it varies on the CPU and on CUDA", _MENDED),
    r"index_add|scatter|scatter_add|scatter_reduce": ("it varies on CUDA", _MENDED),
    r"gather|index_select|repeat_interleave|replication_pad[12]d": ("its gradient varies on CUDA", _MENDED),
    r"adaptive_(avg|max)_pool2d|grid_sampler(_2d)?|reflection_pad[12]d|upsample_(bi|tri)?linear([123]d)?": (
        "its gradient varies on CUDA",
        _UNMENDED,
    ),
}
_REPEATING = r"embedding|select|unfold|(max|avg)_pool[12]d(_with_indices)?|upsample_nearest(_exact)?[123]d"


def _source(trace: str) -> str:
    """The innermost line that is neither PyTorch's nor ours, or else the innermost."""
    frames = [(file, line) for file, line in _FRAME.findall(trace) if owner_of(file) is not Owner.RUNTIME]
    outside = [frame for frame in frames if not (name_in_library(frame[0]) or "").startswith("torch/")]
    if not frames:
        return ""
    file, line = (outside or frames)[-1]
    return f"{shortened(file, os.getcwd())}:{line}"


def _note(call: str, trace: str) -> str:
    found = _ATEN_OP.search(call)
    op = found[1].strip("_") if found else ""
    # These reach the graph as other ops, so only the innermost line of code tells.
    if written := _DECOMPOSED.search(_FRAME.split(trace)[-1]):
        op = written[0]
    for pattern, (what, remedy) in _VARYING.items():
        if re.fullmatch(pattern, op):
            return f"in PyTorch this is `{op}`, and PyTorch documents that {what}; {remedy}"
    if re.fullmatch(_REPEATING, op):
        return f"in PyTorch this is `{op}`, which repeats: PyTorch does not list it among the ops that vary"
    return ""


def origin_of(node: onnx.NodeProto, caller: Origin | None = None) -> Origin:
    metadata = {entry.key.removeprefix("pkg.torch.onnx."): entry.value for entry in node.metadata_props}
    trace = metadata.get("stack_trace", "")
    *_, module, op = "", "", *_SCOPE.findall(metadata.get("name_scopes", ""))
    # One of PyTorch's own layers is one op, so its path is name enough.
    is_layer = module and any("torch/nn/modules/" in file for file, _ in _FRAME.findall(trace)[-1:])
    name = module if is_layer else ".".join(filter(None, (module, op)))
    name = name or node.name or next(filter(None, node.output), node.op_type)
    own = Origin(name, _source(trace), _note(metadata.get("fx_node", ""), trace))
    return (
        own if caller is None else Origin(caller.name, own.source or caller.source, own.note or caller.note)
    )
