"""Runs an op between two looks at its tensors and variables, and sends its event."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext

from detcheck._adapters.tensorflow.call import Call
from detcheck._adapters.tensorflow.inspector import inspect_op, inspect_values
from detcheck._adapters.tensorflow.internals import RESOURCE, VARIANT, Tensor, pywrap, tf, type_of
from detcheck._adapters.tensorflow.memory import Memory, block_of, share
from detcheck._adapters.tensorflow.sites import OpLocation, site_of
from detcheck._adapters.tensorflow.tensors import NO_CONTENT, content_made_from, pack_tensor
from detcheck._adapters.tensorflow.variables import Variable, variable_of
from detcheck._protocol import wire as _wire
from detcheck._protocol.wire import Evidence, Origin, Part, Phase, Use
from detcheck._recorder.recorder import Recorder, Site

# Every execution of an op is replayed, so one replay each adds up. A race may be rare, and gets more chances.
_REPLAYS = 1
_REPLAYS_OF_A_RACE = 8
_FEWEST_ELEMENTS_OF_A_RACE = 1024
# After its first assignments at a line, a worker gives the others time to come between it and its read.
_PAUSES = 2
_PAUSE_SECONDS = 0.05
_STORAGE = _wire.SIZE.size


class Observer:
    def __init__(self, recorder: Recorder, memory: Memory) -> None:
        self._recorder = recorder
        self._memory = memory
        self._settings = recorder.settings
        self._assignments: Counter[tuple[int, Site]] = Counter()
        # Many programs stop at a NaN loss, before a tape could show which tensor the loss is.
        self.unused_loss: Tensor | None = None

    def observe(self, call: Call, location: OpLocation, run: Callable[[], list[Tensor]]) -> list[Tensor]:
        operator, lock = call.operator, self._recorder.lock
        if operator.keeps_values:
            return self._pass_on(call, location, run)
        if operator.name == "AssignVariableOp" and not variable_of(call.inputs[0]):
            Variable(call.inputs[0], type_of(call.inputs[1]))
        if operator.name.startswith("IteratorGetNext"):
            self._recorder.unseen("the work of tf.data pipelines; their elements count as data")
        variables = {} if operator.is_collective else call.variables()
        site = site_of(location, operator.name, _origin_of(call, bool(variables)))
        can_rerun = _can_rerun(call, site)
        replays = self._replays_for(call, site) if can_rerun else 0
        # Races are found from the order of events, which must then be that of the ops.
        with lock if variables and not operator.is_opaque else nullcontext():
            with lock:
                reads, operands = self._read(call, location, replays > 0 or self._settings.inspect)
                self._recorder.last_op.begin(operator.name, site.source)
            outputs = run()
            with lock:
                self._report(call, location, site, reads, operands, outputs, replays, can_rerun)
        if (
            operator.name == "AssignVariableOp"
            and site.phase is not Phase.INIT
            and not location.is_optimizers
        ):
            self._let_others_in(site)
        return outputs

    def _let_others_in(self, site: Site) -> None:
        worker = self._recorder.threads.actor.number
        if worker > 0 and self._settings.inspect:
            self._assignments[worker, site] += 1
            if self._assignments[worker, site] <= _PAUSES:
                time.sleep(_PAUSE_SECONDS)

    def _pass_on(self, call: Call, location: OpLocation, run: Callable[[], list[Tensor]]) -> list[Tensor]:
        outputs = run()
        with self._recorder.lock:
            for given, output in zip(call.inputs, outputs):
                self._memory.read(given, location)
                share(given, output)
        return outputs

    def _read(self, call: Call, location: OpLocation, keeps_values: bool) -> tuple[list[Use], list[Tensor]]:
        reads, operands = [], []
        # The value is at hand, so this is the place to notice a write that was not seen.
        keeps_values = keeps_values or call.operator.name == "ReadVariableOp"
        for at in call.read_places():
            operand = call.inputs[at]
            if variable := variable_of(operand):
                operand = variable.read() if keeps_values else None
                reads.append(self._memory.read_variable(variable, operand, location))
            else:
                reads.append(self._memory.read(operand, location))
            operands.append(operand)
        return reads, operands

    def _report(
        self,
        call: Call,
        location: OpLocation,
        site: Site,
        reads: list[Use],
        operands: list[Tensor],
        outputs: list[Tensor],
        replays: int,
        can_rerun: bool,
    ) -> None:
        memory, operator = self._memory, call.operator
        arguments, seeds = call.hashes()
        written: list[Tensor] = []
        writes: list[Use] = []
        for variable in call.variables().values() if operator.writes_variables else ():
            before, value = variable.use, variable.read()
            use = memory.wrote_variable(variable, value)
            if use != before or not operator.is_opaque:
                written.append(value)
                writes.append(use)
        if writes and operator.is_opaque and operator.is_stateful:
            self._recorder.unseen(f"the ops and updates inside `{operator.name}`, which counts as one op")
        for at in operator.scratch:
            memory.wrote(outputs[at], NO_CONTENT)
        for output in call.results_among(outputs):
            written.append(output)
            if type_of(output) == VARIANT:
                content = content_made_from([read[_STORAGE:] for read in reads], arguments)
                writes.append(memory.wrote(output, content, is_data=site.origin is Origin.DATA))
                replays, can_rerun = 0, False
            else:
                writes.append(memory.wrote(output, memory.content_of(output)))
        if not writes:
            return
        if outputs and (self.unused_loss is not None or not _wire.is_finite(writes[-1])):
            self._note_loss(site, written[-1], writes[-1])

        has_varied = replays > 0 and self._replay(call, site, operands, written, writes, replays)
        inspector = None
        if self._settings.inspect and (has_varied or not all(map(_wire.is_finite, writes))):
            inspector = (
                inspect_op(site, call, operands, written) if can_rerun else inspect_values(operands, written)
            )
        name, part = _named_variable(call, location)
        self._recorder.op(site, reads, writes, inspector, arguments, seeds, replays, text=name, part=part)

    def _note_loss(self, site: Site, result: Tensor, use: Use) -> None:
        """The loss is taken to be the latest single number that was computed under a tape."""
        if site.phase is Phase.BACKWARD:
            self.unused_loss = None
        elif pywrap.TFE_Py_TapeSetIsEmpty() or result is None:
            return
        elif result.dtype.is_floating and result._num_elements() == 1:
            self.unused_loss = None if _wire.is_finite(use) else result

    def _replays_for(self, call: Call, site: Site) -> int:
        operator = call.operator
        if not self._settings.replay or site.has_varied or operator.is_order_free:
            return 0
        if operator.may_race and any(
            tensor._num_elements() >= _FEWEST_ELEMENTS_OF_A_RACE or "GPU" in tensor.device
            for tensor in call.inputs
        ):
            return _REPLAYS_OF_A_RACE
        return _REPLAYS

    def _replay(
        self, call: Call, site: Site, operands: list[Tensor], own: list[Tensor], writes: list[Use], count: int
    ) -> bool:
        expected = tuple(write[_STORAGE:] for write in writes)
        seen = {expected}
        pairs: list[tuple[Tensor, Tensor]] = []
        for other in filter(None, (call.again(operands) for _ in range(count))):
            contents = tuple(map(self._memory.content_of, other))
            seen.add(contents)
            pairs = pairs or [(a, b) for a, b, x, y in zip(own, other, expected, contents) if x != y]
        if pairs:
            site.has_varied = True
            self._recorder.variation(Evidence.OBSERVED, len(seen), *map(pack_tensor, pairs[0]))
        return bool(pairs)


def _named_variable(call: Call, location: OpLocation) -> tuple[bytes, Part]:
    """See RaceWatcher. What a function does to its variables, and in which order, is not known."""
    operator = call.operator
    variable = variable_of(call.inputs[0]) if call.inputs and not operator.is_opaque else None
    if variable and operator.writes_variables and not location.is_optimizers:
        return _wire.encode(variable.name), Part.STATE
    return _wire.encode(variable.name) if variable and operator.reads_variables else b"", Part.RESULT


def _origin_of(call: Call, has_variables: bool) -> Origin:
    if _takes_outside_state(call.inputs) and not call.operator.is_collective:
        return Origin.DATA
    return Origin.COMPUTED if has_variables and "PyFunc" not in call.operator.name else call.operator.origin


def _takes_outside_state(inputs: Sequence[Tensor]) -> bool:
    """Such as an iterator, a table, or an element that an iterator gave."""
    for tensor in inputs:
        dtype = type_of(tensor)
        if dtype == RESOURCE and not variable_of(tensor):
            return True
        if dtype == VARIANT and ((block := block_of(tensor)) is None or block.is_data):
            return True
    return False


def _can_rerun(call: Call, site: Site) -> bool:
    if site.origin is not Origin.COMPUTED or call.operator.is_opaque or call.operator.passes_variables:
        return False
    return not any(tensor.dtype == tf.variant for tensor in call.inputs)
