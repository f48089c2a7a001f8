"""Where a node of a traced graph comes from in the user's code."""

from __future__ import annotations

import os
import re
from typing import Any, NamedTuple

import torch

from detcheck._adapters.torch.internals import FOLDER, MODULE_CHILDREN, WRAPPED_MODULES
from detcheck._recorder.place import Frame, Owner, owner_of

PIN_MARK = "detcheck_pin"
_FRAME = re.compile(r'File "(.+)", line (\d+), in (.+)')
_PATH_PART = re.compile(r"\[['\"]?([^'\"\]]+)['\"]?\]|\.(\w+)")


class NodeOrigin(NamedTuple):
    node: str
    op: str  # As the user knows it. A node of the backward pass has its forward op's.
    frames: tuple[Frame, ...]  # The innermost first.
    module: str  # Within the compiled one.

    @property
    def pin_subject(self) -> str:
        """It must be known while compiling, when the caller's frames are not."""
        frames = [frame for frame in self.frames if owner_of(frame[0]) is Owner.USER] or self.frames
        return f"{self.op}@{os.path.basename(frames[0][0])}:{frames[0][1]}" if frames else self.op


def origin_of(node: Any) -> NodeOrigin:
    meta = node.meta
    found = (
        (file, int(line), function) for file, line, function in _FRAME.findall(meta.get("stack_trace") or "")
    )
    frames = [frame for frame in found if owner_of(frame[0], (FOLDER,)) is not Owner.RUNTIME]
    modules = list((meta.get("nn_module_stack") or meta.get("fwd_nn_module_stack") or {}).values())
    parts = [key or name for key, name in _PATH_PART.findall(modules[-1][0])][1:] if modules else []
    module = ".".join(part for part in parts if part not in (MODULE_CHILDREN, *WRAPPED_MODULES))
    return NodeOrigin(node.name, _op_of(node), tuple(reversed(frames)), module)


def is_marked_as_pinned(node: Any) -> bool:
    return PIN_MARK in (node.meta.get("custom") or ())


def _op_of(node: Any) -> str:
    called = node.meta.get("fwd_source_fn_stack")
    target = called[-1][1] if called else node.meta.get("original_aten") or node.target
    name = target if isinstance(target, str) else getattr(target, "__name__", "op")
    return name.partition(".")[0].strip("_").lower()


def nodes_of(module: Any) -> list[Any]:
    """With those of its subgraphs."""
    graphs = (one.graph for one in module.modules() if isinstance(one, torch.fx.GraphModule))
    return [node for graph in graphs for node in graph.nodes]
