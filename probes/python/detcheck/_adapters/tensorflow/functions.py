"""The definitions of traced functions, read into a form that can be run op by op or copied with taps."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from detcheck._adapters.tensorflow.internals import XLA_MUST_COMPILE, Attributes, Tensor, context, op_registry
from detcheck._adapters.tensorflow.marks import Mark, Marks, Update
from detcheck._adapters.tensorflow.operators import Operator, operator_of
from detcheck._adapters.tensorflow.sites import OpLocation, Sites

# The ops that run functions in line, with the attributes that name them.
_CALLERS = {
    "PartitionedCall": ("f",),
    "If": ("then_branch", "else_branch"),
    "Case": ("branches",),
    "While": ("cond", "body"),
}
# These work only under a graph's executor, or with what lasts for one of its runs.
_NEEDS_EXECUTOR = re.compile(
    "(Ref)?(Switch|Merge|Enter|Exit)$|TensorArray|Stack(V2|Push|Pop)|TPU|Xla|_Send|_Recv"
)


def _is_compiled(attributes: Any) -> bool:
    return XLA_MUST_COMPILE in attributes and bool(attributes[XLA_MUST_COMPILE].b)


def attributes_of(node: Any, definition: Any) -> Attributes:
    """As an eager op takes them."""
    known = [attribute.name for attribute in definition.attr if attribute.name in node.attr]
    return tuple(item for name in known for item in (name, _value_of(node.attr[name])))


def _value_of(value: Any) -> Any:
    kind = value.WhichOneof("value")
    if kind != "list":
        return _item_of(kind, getattr(value, kind))
    return [_item_of(field.name, item) for field, items in value.list.ListFields() for item in items]


def _item_of(kind: str, item: Any) -> Any:
    if kind == "shape":
        return None if item.unknown_rank else [dimension.size for dimension in item.dim]
    return item.name if kind == "func" else item


class Node:
    def __init__(self, proto: Any, functions: Functions) -> None:
        self.proto = proto
        self.name: str = proto.name
        self.inputs: list[str] = [name for name in proto.input if not name.startswith("^")]
        self.sources = [name.lstrip("^").partition(":")[0] for name in proto.input]
        self.mark = functions.marks.of_node(proto)
        self.constant: Tensor | None = None
        operator = operator_of(proto.op)
        # A function may be called by its bare name.
        self.kind: str = re.sub("^State(ful|less)", "", proto.op) if operator else "PartitionedCall"
        names = [name for key in _CALLERS.get(self.kind, ()) for name in _names_in(proto, key)]
        self.callees = [functions.named(name) for name in (names if operator else [proto.op])]
        self.definition = op_registry.get(proto.op) if operator else self.callees[0].proto.signature
        self.operator = operator or Operator(proto.op, None)
        self.is_compiled = self.kind == "PartitionedCall" and (
            _is_compiled(proto.attr) or self.callees[0].is_compiled
        )
        self.marks: list[Mark] = [] if self.mark is None else [self.mark]
        self.marks += [mark for callee in self.callees for mark in callee.marks]
        self.updates = [mark for mark in self.marks if isinstance(mark, Update)]
        self.has_effects = self.definition.is_stateful and (
            self.operator.writes_variables or bool(self.callees)
        )

    @cached_property
    def attributes(self) -> Attributes:
        return attributes_of(self.proto, self.definition)

    @cached_property
    def outputs(self) -> list[str]:
        names = []
        for output in self.definition.output_arg:
            count = self.proto.attr[output.number_attr].i if output.number_attr else 1
            if output.type_list_attr:
                count = len(self.proto.attr[output.type_list_attr].list.type)
            names += [f"{self.name}:{output.name}:{at}" for at in range(count)]
        return names


def _names_in(proto: Any, key: str) -> list[str]:
    value = _value_of(proto.attr[key])
    return value if isinstance(value, list) else [value]


class Function:
    def __init__(self, proto: Any, functions: Functions, locations: dict[str, OpLocation]) -> None:
        self.proto = proto
        self.name: str = proto.signature.name
        self.is_compiled = _is_compiled(proto.attr)
        self.parameters = [argument.name for argument in proto.signature.input_arg]
        self.results = [proto.ret[output.name] for output in proto.signature.output_arg]
        self._locations = locations
        self.nodes = self._needed(list(_in_order([Node(node, functions) for node in proto.node_def])))
        self.marks: list[Mark] = [mark for node in self.nodes for mark in node.marks]
        self.updates = list(dict.fromkeys(update for node in self.nodes for update in node.updates))

    def location_of(self, node: Node) -> OpLocation | None:
        """A node whose name an argument has taken gets a number."""
        return self._locations.get(node.name) or self._locations.get(node.name.rpartition("_")[0])

    @cached_property
    def collective_devices(self) -> set[str]:
        devices = set()
        for node in self.nodes:
            inner = {device for callee in node.callees for device in callee.collective_devices}
            devices |= {device or node.proto.device for device in inner}
            if node.operator.is_collective:
                devices.add(node.proto.device)
        return devices

    @cached_property
    def turns(self) -> list[list[Node]]:
        """A turn is one node, or the local parts of a collective, which wait for each other."""
        turns: list[list[Node]] = []
        waiting: list[Node] = []
        for node in self.nodes:
            waiting.append(node)
            if len(waiting) == 1 or node.operator.is_collective or _is_ready(node, waiting):
                while turn := _next_turn(waiting, self.collective_devices):
                    turns.append(turn)
                    waiting = [other for other in waiting if other not in turn]
        return turns

    @cached_property
    def needs_executor(self) -> bool:
        for node in self.nodes:
            for callee in node.callees:
                devices = {device or node.proto.device for device in callee.collective_devices}
                has_half = bool(devices) and devices != self.collective_devices
                if has_half or (callee.needs_executor and not node.is_compiled):
                    return True
        is_stuck = sum(map(len, self.turns)) < len(self.nodes)
        return is_stuck or any(_NEEDS_EXECUTOR.match(node.proto.op) for node in self.nodes)

    @cached_property
    def last_uses(self) -> list[list[str]]:
        """For each turn, the values that no later one takes."""
        later = set(self.results)
        last = []
        for turn in reversed(self.turns):
            inputs = [name for node in turn for name in node.inputs]
            last.append(list({*inputs, *(name for node in turn for name in node.outputs)} - later))
            later.update(inputs)
        return last[::-1]

    def _needed(self, nodes: list[Node]) -> list[Node]:
        wanted = {name.partition(":")[0] for name in self.results} | set(self.proto.control_ret.values())
        for node in reversed(nodes):
            if node.name in wanted or node.has_effects or node.marks:
                wanted.update(node.sources, [node.name])
        return [node for node in nodes if node.name in wanted]


def _is_ready(node: Node, waiting: list[Node]) -> bool:
    """Marks have few inputs or none, and keep their place."""
    return node is waiting[0] or not (node.marks or any(other.name in node.sources for other in waiting))


def _next_turn(waiting: list[Node], devices: set[str]) -> list[Node]:
    parts: dict[str, Node] = {}
    for node in waiting:
        if _is_ready(node, waiting):
            if not node.operator.is_collective:
                return [node]
            parts.setdefault(node.proto.device, node)
    return list(parts.values()) if len(parts) == len(devices) else []


def _in_order(nodes: list[Node]) -> Iterator[Node]:
    """The order in which they were traced, unless an input comes later."""
    waiting = {node.name: node for node in nodes}
    for first in nodes:
        stack = [waiting.pop(first.name)] if first.name in waiting else []
        while stack:
            source = next((name for name in stack[-1].sources if name in waiting), None)
            if source is None:
                yield stack.pop()
            else:
                stack.append(waiting.pop(source))


class Functions:
    def __init__(self, marks: Marks, sites: Sites) -> None:
        self.marks = marks
        self._sites = sites
        self._known: dict[str, Function] = {}

    def named(self, name: str) -> Function:
        if name not in self._known:
            locations = self._sites.by_function.get(name, {})
            self._known[name] = Function(context.get_function_def(name), self, locations)
        return self._known[name]

    def forget(self, name: str) -> None:
        self._known.pop(name, None)
        self._sites.by_function.pop(name, None)
