"""The orders that a kernel's atomic additions may take, worked out from the region's graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from detcheck._adapters.torch.compiled.graph import Graph, Node
from detcheck._adapters.torch.compiled.origins import NodeOrigin
from detcheck._adapters.torch.scatters import Scatter

_PUTS = ("index_put", "_unsafe_index_put", "_unsafe_masked_index_put_accumulate")
_SCATTERS = ("scatter_add", "scatter_reduce", "scatter")


def other_orders(
    graph: Graph, origins: Sequence[NodeOrigin], inputs: Sequence[Any]
) -> dict[NodeOrigin, list[Tensor]]:
    """For each of these nodes that can be found: its result in order, and then in other orders."""
    nodes = {origin: node for origin in origins if (node := _node_for(graph, origin))}
    operands = graph.operands_of(list(nodes.values()), inputs)
    return {
        origin: _results_of(_name_of(node), args)
        for (origin, node), (args, _) in zip(nodes.items(), operands)
    }


def _name_of(node: Node) -> str:
    return node.target.split(".")[1] if isinstance(node.target, str) else ""


def _node_for(graph: Graph, origin: NodeOrigin) -> Node | None:
    """A pass may have given it another name."""
    alike = [
        node
        for node in graph.nodes
        if _name_of(node) in _PUTS + _SCATTERS and node.origin.frames == origin.frames
    ]
    return max(
        alike,
        key=lambda node: (node.origin.node == origin.node, node.origin.module == origin.module),
        default=None,
    )


def _results_of(name: str, args: Any) -> list[Tensor]:
    target = args[0]
    positions = torch.arange(target.numel(), device=target.device).view(target.shape)
    if name in _SCATTERS:
        places = positions.gather(args[1], args[2])
        values = (
            args[3][tuple(map(slice, places.shape))]
            if isinstance(args[3], Tensor)
            else target.new_tensor(args[3])
        )
    elif name == "_unsafe_masked_index_put_accumulate":
        indices = [
            None if one is None else one.clamp(-size, size - 1) for one, size in zip(args[2], target.shape)
        ]
        places, values = torch.ops.aten.index(positions, indices), torch.where(args[1], args[3], 0)
    else:
        places, values = torch.ops.aten.index(positions, args[1]), args[2]
    values = values[(0,) * (values.dim() - places.dim())].expand(places.shape).to(target.dtype)
    scatter = Scatter(target.flatten().cpu(), places.flatten().cpu(), values.flatten().cpu(), adds=True)
    if not target.is_cpu:
        results = [scatter.from_element(0), scatter.backwards(), scatter.from_element(places.numel() // 2)]
    else:
        results = [scatter.from_element(first) for first in _first_elements_of_threads(places.shape)]
    return [result.view(target.shape) for result in results]


def _first_elements_of_threads(shape: Sequence[int]) -> range:
    """Each thread takes a run of the outermost axes that have enough rows, and keeps the order within it."""
    threads, rows, count = torch.get_num_threads(), 1, torch.Size(shape).numel()
    for size in shape:
        rows *= size if rows < threads else 1
    return range(0, count, -(-rows // threads) * (count // rows)) if count else range(0)
