"""Runs an op between two looks at its tensors and variables, and reports it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext

from detcheck._adapters.tensorflow.call import Call
from detcheck._adapters.tensorflow.execution import TensorFlowExecution
from detcheck._adapters.tensorflow.internals import RESOURCE, VARIANT, Tensor, count_elements, pywrap, type_of
from detcheck._adapters.tensorflow.memory import Memory, block_of, share
from detcheck._adapters.tensorflow.sites import OpLocation, site_of
from detcheck._adapters.tensorflow.tensors import NO_CONTENT, content_made_from
from detcheck._adapters.tensorflow.variables import Variable, variable_of
from detcheck._protocol.records import Origin, Site, Use
from detcheck._protocol.uses import STORAGE
from detcheck._recorder.ops import OpCall
from detcheck._recorder.recorder import Recorder

_NOTHING = nullcontext()


class Observer:
    def __init__(self, recorder: Recorder, memory: Memory) -> None:
        self._recorder = recorder
        self._memory = memory
        self._ops = memory.ops

    def observe(
        self, call: Call, location: OpLocation, run: Callable[[], list[Tensor]], *, is_scope: bool = False
    ) -> list[Tensor]:
        operator, lock = call.operator, self._recorder.lock
        if operator.keeps_values:
            return self._pass_on(call, location, run)
        if operator.name == "AssignVariableOp" and not variable_of(call.inputs[0]):
            Variable(call.inputs[0], type_of(call.inputs[1]))
        if operator.name.startswith("IteratorGetNext"):
            self._recorder.unseen("the work of tf.data pipelines; their elements count as data")
        variables = {} if operator.is_collective else call.variables()
        site = site_of(location, operator.name, _origin_of(call, bool(variables)))
        may_replay = self._ops.may_replay(site, not operator.is_order_free) and _can_rerun(call, site)
        # What a function does to its variables, and in which order, is not known.
        variable = None if operator.is_opaque else variables.get(0)
        assigns = bool(variable) and operator.writes_variables and not location.is_optimizers
        with lock if variables and not operator.is_opaque else _NOTHING:
            with lock:
                reads, operands = self._read(call, location, may_replay or self._recorder.settings.inspect)
                self._recorder.last_op.begin(operator.name, site.source)
            with self._ops.scope(site) if is_scope else _NOTHING as end_scope:
                outputs = run()
                with lock:
                    writes, written, hashes = self._look_after(call, site, reads, outputs)
                    seen = OpCall(
                        site,
                        reads,
                        writes,
                        operands,
                        written,
                        None,
                        *hashes,
                        assigns=assigns,
                        recomputes=location.recomputes,
                    )
                    if (
                        variable
                        and variable.name
                        and variable.storage
                        and (assigns or operator.reads_variables)
                    ):
                        self._ops.share(variable.storage, variable.name)
                    if may_replay and not any(type_of(output) == VARIANT for output in outputs):
                        settings = self._recorder.settings
                        execution = TensorFlowExecution(call, operands, settings.side, settings.other_side)
                        seen = seen._replace(execution=execution, may_vary=not operator.is_order_free)
                    if end_scope:
                        end_scope(seen)
                    elif seen.writes:
                        self._ops.report(seen, _could_be_loss if outputs else None)
        if assigns and operator.name == "AssignVariableOp":
            self._ops.let_others_in(site)
        return outputs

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

    def _look_after(
        self, call: Call, site: Site, reads: list[Use], outputs: list[Tensor]
    ) -> tuple[list[Use], list[Tensor], tuple[int, int]]:
        """Gives the writes, their tensors, and the hashes of the attributes and of the seeds."""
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
                content = content_made_from([read[STORAGE.size :] for read in reads], arguments)
                writes.append(memory.wrote(output, content, is_data=site.origin is Origin.DATA))
            else:
                writes.append(memory.wrote(output, memory.content_of(output)))
        return writes, written, (arguments, seeds)


def _could_be_loss(result: Tensor | None) -> bool:
    """A single number that was computed under a tape."""
    if result is None or pywrap.TFE_Py_TapeSetIsEmpty():
        return False
    return bool(result.dtype.is_floating and count_elements(result) == 1)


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
    return not any(type_of(tensor) == VARIANT for tensor in call.inputs)
