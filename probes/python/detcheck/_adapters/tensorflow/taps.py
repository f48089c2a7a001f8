"""Copies of traced functions that call back at their marks, and otherwise run as TensorFlow runs any."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from detcheck._adapters.tensorflow.functions import Function, Node
from detcheck._adapters.tensorflow.internals import Tensor, context, host_device, python_callbacks
from detcheck._adapters.tensorflow.interpreter import OnMark
from detcheck._adapters.tensorflow.marks import Gradients, Mark

_STATEFUL = {"PartitionedCall": "StatefulPartitionedCall"}


class _Tap:
    def __init__(self, taps: Taps, marks: Sequence[Mark]) -> None:
        self._taps = taps
        self._marks = marks
        self.token: str = python_callbacks.insert(self)  # The registry's reference is weak.

    def __call__(self, *tensors: Tensor) -> list[Tensor]:
        for mark in self._marks:
            self._taps.on_mark(mark, tensors)
        return []


class Taps:
    """A tap runs on one of TensorFlow's threads and cannot tell who called, so each caller has its own."""

    def __init__(self, caller: int, on_mark: OnMark) -> None:
        self.on_mark = on_mark
        self._suffix = f"_detcheck_{caller}"
        self._taps: dict[str, list[_Tap]] = {}  # By the function that was copied.

    def copy_of(self, function: Function) -> str:
        if function.name not in self._taps:
            self._taps[function.name] = []
            context.context().add_function_def(self._tapped(function))
        return function.name + self._suffix

    def forget(self, name: str) -> None:
        if self._taps.pop(name, None) is not None:
            with suppress(Exception):  # The context may be gone, as the process ends.
                context.remove_function(name + self._suffix)

    def _tapped(self, function: Function) -> Any:
        """Taps keep their order. Around one that reads the variables, so does every op with an effect."""
        copy = type(function.proto)()
        copy.CopyFrom(function.proto)
        copy.signature.name += self._suffix
        copy.signature.is_stateful = True
        protos = {proto.name: proto for proto in copy.node_def}
        effects: list[str] = []
        last_tap: list[str] = []
        barrier: list[str] = []
        for node in function.nodes:
            proto = protos[node.name]
            if node.has_effects or node.inputs:
                _wait_for(proto, barrier)
            if node.has_effects:
                effects.append(node.name)
            if not node.marks or (node.is_compiled and not node.updates):
                continue
            if node.callees and not node.is_compiled:
                self._call_copies(proto, node)
            else:
                proto = self._add_tap(copy, function, node)
            _wait_for(proto, last_tap + (effects if node.updates else []))
            last_tap = [proto.name]
            if node.updates:
                effects = []
            # A bad index would end the run before the tap that explains it.
            if node.updates or (_has_rows(node.mark) and not function.collective_devices):
                barrier = last_tap
            if proto.name not in copy.control_ret.values():
                copy.signature.control_output.append(output := f"detcheck_{len(copy.control_ret)}")
                copy.control_ret[output] = proto.name
        return copy

    def _call_copies(self, proto: Any, node: Node) -> None:
        copies = {callee.name: self.copy_of(callee) for callee in node.callees if callee.marks}
        proto.op = copies.get(proto.op) or _STATEFUL.get(node.kind, node.kind)
        for value in proto.attr.values():
            for callee in [value.func] if value.HasField("func") else value.list.func:
                callee.name = copies.get(callee.name, callee.name)
        if node.kind == "While":
            proto.attr["parallel_iterations"].i = 1

    def _add_tap(self, copy: Any, function: Function, node: Node) -> Any:
        tap = _Tap(self, list(dict.fromkeys(node.updates)) if node.is_compiled else node.marks)
        self._taps[function.name].append(tap)
        proto = copy.node_def.add(name=f"{node.name}/tap", op="EagerPyFunc", device=host_device())
        has_tensors = node.kind == "IdentityN"
        proto.input.extend(node.inputs if has_tensors else [f"^{node.name}"])
        proto.attr["token"].s = tap.token.encode()
        proto.attr["is_async"].b = False
        proto.attr["Tin"].list.type.extend(node.proto.attr["T"].list.type if has_tensors else [])
        proto.attr["Tout"].list.SetInParent()
        return proto


def _wait_for(proto: Any, names: list[str]) -> None:
    controls = (f"^{name}" for name in dict.fromkeys(names) if name != proto.name)
    proto.input.extend([control for control in controls if control not in proto.input])


def _has_rows(mark: Mark | None) -> bool:
    return isinstance(mark, Gradients) and any(gradient.is_sparse for gradient in mark.gradients)
