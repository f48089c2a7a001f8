"""Runs of consecutive ops of a graph that Dynamo has traced, each as a graph of its own."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from detcheck._adapters.torch.internals import GRAPH_SWITCHES


class Excerpts:
    def __init__(self, module: GraphModule) -> None:
        """Call it before the backend's passes change the graph."""
        self.whole = GraphModule(module, copy.deepcopy(module.graph))
        nodes = list(self.whole.graph.nodes)
        for node in nodes:
            # An eager checkpoint would refuse the buffers that its function changes, which are operands here.
            if _name_of(node) == "tag_activation_checkpoint":
                node.target, node.kwargs = torch.ops.higher_order.wrap, {}
        self.whole.recompile()
        self._inputs = [node for node in nodes if node.op == "placeholder"]
        self.ops = [node for node in nodes if node.op.startswith("call") and not _is_switch(node)]

    def cut(self, begin: int, end: int, inputs: Sequence[Any]) -> tuple[GraphModule, list[Any]]:
        """The excerpt and its operands. The ops before it make those, and may change the graph's inputs."""
        ops = self.ops[begin:end]
        inside = set(ops)
        used = (one for op in ops for one in op.all_input_nodes)
        needs = list(dict.fromkeys(one for one in used if one not in inside and one.op != "get_attr"))
        results = [op for op in ops if not op.users or any(user not in inside for user in op.users)]
        with torch.set_grad_enabled(torch.is_grad_enabled()):
            operands = self._graph_of(self._inputs, self.ops[:begin], needs)(*inputs)
        return self._graph_of(needs, ops, results), list(operands)

    def _graph_of(self, inputs: Sequence[Node], ops: Sequence[Node], results: Sequence[Node]) -> GraphModule:
        graph, kept = Graph(), set(ops)
        copies = {node: graph.placeholder(f"given_{at}") for at, node in enumerate(inputs)}
        for node in self.whole.graph.nodes:
            if node in kept or node.op == "get_attr" or _is_switch(node):
                copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output(tuple(copies[node] for node in results))
        return GraphModule(self.whole, graph)


def _name_of(node: Node) -> str:
    return getattr(node.target, "__name__", "")


def _is_switch(node: Node) -> bool:
    """It turns a mode on or off, so every excerpt needs it."""
    return _name_of(node) in GRAPH_SWITCHES
