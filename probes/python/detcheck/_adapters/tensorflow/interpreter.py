"""Runs a traced function one op at a time, so that each can be seen and replayed like an eager one."""

from __future__ import annotations

from _thread import start_new_thread
from collections.abc import Callable, Sequence
from functools import lru_cache
from queue import SimpleQueue

from detcheck._adapters.tensorflow.call import Call
from detcheck._adapters.tensorflow.functions import Function, Node
from detcheck._adapters.tensorflow.internals import Tensor, execute, make_tensor, tf, type_of
from detcheck._adapters.tensorflow.marks import Mark
from detcheck._adapters.tensorflow.memory import Memory, share
from detcheck._adapters.tensorflow.observer import Observer
from detcheck._adapters.tensorflow.operators import Operator
from detcheck._adapters.tensorflow.sites import OpLocation, Sites
from detcheck._adapters.tensorflow.tensors import array_of
from detcheck._recorder.recorder import Recorder

OnMark = Callable[[Mark, Sequence[Tensor]], None]


class Interpreter:
    def __init__(self, recorder: Recorder, sites: Sites, memory: Memory, observer: Observer) -> None:
        self._recorder = recorder
        self._sites = sites
        self._memory = memory
        self._observer = observer

    def run(self, function: Function, inputs: Sequence[Tensor], device: str, on_mark: OnMark) -> list[Tensor]:
        # A tape tells tensors apart by their objects, so a result must not be an input's.
        return list(map(_anew, self._run(function, inputs, device, on_mark)))

    def run_whole(
        self, call: Call, location: OpLocation, run: Callable[[], list[Tensor]], *, compiled: bool
    ) -> list[Tensor]:
        name = "XLA region" if compiled else "function"
        self._recorder.unseen(
            "the ops inside regions that XLA compiled; each region counts as one op"
            if compiled
            else "the ops inside functions with v1 control flow or nested collectives; each counts as one op"
        )
        return self._observer.observe(
            call._replace(operator=Operator(name, None)), location._replace(op=name), run, is_scope=True
        )

    def _run(
        self, function: Function, inputs: Sequence[Tensor], device: str, on_mark: OnMark
    ) -> list[Tensor]:
        values = dict(zip(function.parameters, inputs))
        for turn, last_uses in zip(function.turns, function.last_uses):
            node = turn[0]
            if len(turn) > 1:
                self._run_together(function, turn, values, device)
            else:
                operands = [values[name] for name in node.inputs]
                outputs = self._run_node(
                    function, node, operands, _merged(device, node.proto.device), on_mark
                )
                values.update(zip(node.outputs, outputs))
            for name in last_uses:
                del values[name]
        return [values[name] for name in function.results]

    def _run_together(
        self, function: Function, nodes: list[Node], values: dict[str, Tensor], device: str
    ) -> None:
        calls = [
            Call(
                node.operator,
                [values[name] for name in node.inputs],
                node.attributes,
                len(node.outputs),
                _merged(device, node.proto.device),
            )
            for node in nodes
        ]
        results = _run_at_once(calls)
        for node, call, outputs in zip(nodes, calls, results):
            self._observer.observe(call, self._location_of(function, node), outputs.copy)
            values.update(zip(node.outputs, outputs))

    def _location_of(self, function: Function, node: Node) -> OpLocation:
        """A function that was loaded has no lines, and gets its caller's."""
        return function.location_of(node) or self._sites.location_here(
            node.proto.op, node.name.rpartition("/")[0]
        )

    def _run_node(
        self, function: Function, node: Node, operands: list[Tensor], device: str, on_mark: OnMark
    ) -> list[Tensor]:
        if node.mark is not None:
            on_mark(node.mark, operands)
            return operands
        if node.kind in ("NoOp", "IdentityN") or (node.kind == "Identity" and not node.proto.device):
            return operands
        if node.callees and not node.is_compiled:
            return self._run_callees(node, operands, device, on_mark)
        location = self._location_of(function, node)
        if node.kind == "Const":
            return [self._constant(node, location)]
        if not node.is_compiled:
            call = Call(node.operator, operands, node.attributes, len(node.outputs), device)
            return self._observer.observe(call, location, call.run)

        call = Call(Operator(node.callees[0].name, None), operands, (), len(node.outputs), device)
        outputs = self.run_whole(call, location, call.run, compiled=True)
        for update in dict.fromkeys(node.updates):
            on_mark(update, [])
        return outputs

    def _run_callees(self, node: Node, operands: list[Tensor], device: str, on_mark: OnMark) -> list[Tensor]:
        callees = node.callees
        if node.kind == "While":
            while _is_true(self._run(callees[0], operands, device, on_mark)[0]):
                operands = self._run(callees[1], operands, device, on_mark)
            return operands
        if node.kind == "PartitionedCall":
            return self._run(callees[0], operands, device, on_mark)
        branch = int(array_of(operands[0])) if node.kind == "Case" else int(not _is_true(operands[0]))
        return self._run(callees[branch if 0 <= branch < len(callees) else -1], operands[1:], device, on_mark)

    def _constant(self, node: Node, location: OpLocation) -> Tensor:
        with self._recorder.lock:
            if node.constant is None:
                value = node.proto.attr["value"].tensor
                node.constant = make_tensor(tf.make_ndarray(value), value.dtype)
                self._memory.read(node.constant, location)
        return node.constant


def _run_at_once(calls: list[Call]) -> list[list[Tensor]]:
    """On bare threads, since starting a `threading.Thread` counts as something that the program did."""
    answers: list[SimpleQueue[list[Tensor] | Exception]] = [SimpleQueue() for _ in calls]

    def run(at: int) -> None:
        try:
            answers[at].put(calls[at].run())
        except Exception as error:
            answers[at].put(error)

    for at in range(len(calls)):
        start_new_thread(run, (at,))
    results = []
    for answer in answers:
        if isinstance(result := answer.get(), Exception):
            raise result
        results.append(result)
    return results


def _is_true(tensor: Tensor) -> bool:
    array = array_of(tensor)
    return bool(array.size if array.ndim else array)


def _anew(tensor: Tensor) -> Tensor:
    (copy,) = execute("Identity", [tensor], ("T", type_of(tensor)), 1, tensor.device)
    share(tensor, copy)
    return copy


@lru_cache(maxsize=1024)
def _merged(outer: str, own: str) -> str:
    return str(tf.DeviceSpec.from_string(outer).make_merged_spec(tf.DeviceSpec.from_string(own)).to_string())
