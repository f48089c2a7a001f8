"""All that a framework needs for detcheck's checks to work on it."""

import array
import itertools
import math
import sys
from dataclasses import dataclass
from unittest import mock

import toy

from detcheck import _startup, _steps
from detcheck._protocol import uses
from detcheck._protocol.records import DType, Origin, Outcome, Part, Phase, Pin, ReplayMode, Values
from detcheck._recorder.adapter import Adapter, Execution, Tensors, TrainingState
from detcheck._recorder.digest import hash_bytes
from detcheck._recorder.hooks import Hooks
from detcheck._recorder.ops import OpCall, Ops
from detcheck._recorder.place import Place
from detcheck._recorder.probes import Probes
from detcheck._recorder.steps import Steps

recorder = _startup.attached()
storages = itertools.count(1)
run_unseen = toy.run


def site_here(op, origin=Origin.COMPUTED):
    frame = sys._getframe()
    while frame.f_code.co_filename in (__file__, toy.__file__) or "/detcheck/" in frame.f_code.co_filename:
        frame = frame.f_back
    place = Place(
        [(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)], 0, "", recorder.working_folder
    )
    pin = Pin("op", f"{op}@{place.source}", "set `toy.is_deterministic`") if op == "racy_sum" else Pin()
    return place.make_site(op, op, op, Phase.FORWARD, origin, pin, "", (op, op))


class ToyTensors(Tensors):
    def look_at(self, tensor):
        is_new = not hasattr(tensor, "storage")
        use = self.use_of(tensor)
        if is_new and recorder.sees_ops():
            ops.bring_in(site_here("tensor", Origin.DATA), use, tensor)
        return use

    def use_of(self, tensor):
        return vars(tensor).setdefault("storage", uses.STORAGE.pack(next(storages))) + self.content_of(tensor)

    def content_of(self, tensor):
        counts = (sum(map(test, tensor.values)) for test in (math.isnan, math.isinf))
        values = self.values_of(tensor)
        return uses.pack_view(values.dtype, values.shape) + uses.DIGEST.pack(
            hash_bytes(values.content), *counts
        )

    def number_in(self, tensor):
        return tensor.values[0] if len(tensor.values) == 1 else None

    def values_of(self, tensor):
        return Values(DType.FLOAT64, [len(tensor.values)], array.array("d", tensor.values).tobytes())

    def tensor_of(self, values):
        return toy.Tensor(array.array("d", values.content))

    def sorts_in(self, tensor):
        return bytes(math.isinf(value) + 2 * math.isnan(value) for value in tensor.values)

    def element_of(self, tensor, at):
        return tensor.values[at]

    def repaired(self, tensor, replaced, stand_in):
        return toy.Tensor(
            [stand_in if is_bad else value for value, is_bad in zip(tensor.values, replaced, strict=False)]
        )


@dataclass
class ToyExecution(Execution):
    op: str
    operands: list
    is_pinned: bool

    def run(self, operands, out=None):
        with mock.patch.object(toy, "is_deterministic", toy.is_deterministic or self.is_pinned):
            return run_unseen(self.op, *operands, out=out)

    def again(self, substitutes=(), mode=ReplayMode.SAME):
        return [self.run([new or old for old, new in itertools.zip_longest(self.operands, substitutes)])]

    def may_race(self):
        return self.op == "racy_sum"


class ToyState(TrainingState):
    def __init__(self):
        self.latest = {}

    def probe(self, weights, phase):
        before = dict(self.latest)
        self.latest |= {one: probes.probe(one.name, one, Part.PARAMETER, phase) for one in weights}
        return bool(before) and before == self.latest

    def probe_before_update(self, update, phase, is_first_in_step):
        self.probe([update.weight], phase)

    def probe_after_step(self, updates):
        return self.probe(list(self.latest), Phase.UPDATE)

    def has_gone_nonfinite(self):
        return any(
            probes.digest_of(one) != old and not probes.is_finite(one) for one, old in self.latest.items()
        )

    def probe_all(self):
        self.probe_after_step([])


class ToyAdapter(Adapter):
    def describe(self):
        return Outcome(threads=1, environment={"toy": "1"})

    def finish(self):
        steps.finish()
        return False


def run(_original, op, *operands, out=None):
    site = site_here(op)
    execution = ToyExecution(
        op, [toy.Tensor(one.values) for one in operands], site.pin in recorder.settings.pins
    )
    if not recorder.sees_ops():
        return execution.run(operands, out)
    with recorder.lock:
        reads = [tensors.look_at(operand) for operand in operands]
        if op == "assign":
            ops.share(tensors.look_at(out), out.name)
        recorder.last_op.begin(op, site.source)
        result = execution.run(operands, out)
        call = OpCall(site, reads, [tensors.use_of(result)], execution.operands, [result], execution)
        ops.report(call._replace(assigns=op == "assign"), lambda tensor: len(tensor.values) == 1)
    return result


def region(original, function, *operands):
    if not recorder.sees_ops():
        return original(function, *operands)
    site, reads = site_here("region"), [tensors.look_at(operand) for operand in operands]
    with ops.scope(site) as end_scope:
        result = original(function, *operands)
        end_scope(OpCall(site, reads, [tensors.use_of(result)], operands, [result]))
    return result


def backward(original, loss, gradient):
    if steps.is_gate_shut():
        steps.end_step()
    steps.note_loss(loss)
    steps.after_backward(lambda: probes.is_finite(gradient), can_ask_later=True)
    return original(loss, gradient)


def apply(original, optimizer, gradient):
    steps.before_update(optimizer, optimizer)
    digest = probes.probe(f"grad:{optimizer.weight.name}", gradient, Part.GRADIENT, Phase.REDUCE)
    steps.note_gradients([digest])
    original(optimizer, gradient)
    steps.after_update(optimizer)


tensors = ToyTensors()
ops, probes = Ops(recorder, tensors), Probes(recorder, tensors)
steps = Steps(recorder, probes, ops, ToyState())
recorder.add(ToyAdapter())
hooks = Hooks()
_steps.listen(lambda: steps.accepts_request() and steps.end_step(), until=hooks)
for owner, hook in ((toy, run), (toy, region), (toy, backward), (toy.Optimizer, apply)):
    hooks.wrap(owner, hook.__name__, hook)
