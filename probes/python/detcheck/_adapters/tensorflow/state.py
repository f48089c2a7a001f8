"""Chooses the variables to probe, and names them."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence

from detcheck._adapters.tensorflow.internals import Tensor
from detcheck._adapters.tensorflow.marks import Update
from detcheck._adapters.tensorflow.memory import Memory
from detcheck._adapters.tensorflow.variables import Variable, Variables, values_of
from detcheck._protocol.records import Part, Phase, Use
from detcheck._protocol.uses import has_nans, is_finite
from detcheck._recorder.adapter import TrainingState
from detcheck._recorder.digest import hash_bytes
from detcheck._recorder.probes import LOSS_SCALE, Probes
from detcheck._recorder.recorder import Recorder

_NAMES_OF_LOSS_SCALES = ("dynamic_scale", "current_loss_scale")


class TensorFlowState(TrainingState):
    """What an update touches is probed in full, and another variable when it is new, changed or not finite.

    Call it with the recorder's lock held.
    """

    def __init__(self, recorder: Recorder, memory: Memory, probes: Probes, variables: Variables) -> None:
        self._recorder = recorder
        self._memory = memory
        self._variables = variables
        self._latest: weakref.WeakKeyDictionary[Variable, Use] = weakref.WeakKeyDictionary()
        self._probes = probes
        self._last_updates: dict[int, list[Update]] = {}  # By stream.

    def expect(self, updates: list[Update]) -> None:
        """A step that makes no update is probed as if it had made these."""
        self._last_updates[self._stream] = updates

    def probe_before_update(self, update: Update, phase: Phase, is_first_in_step: bool) -> None:
        self._probe_values([update], phase, with_others=is_first_in_step)

    def probe_after_step(self, updates: list[Update]) -> bool:
        if updates:
            self.expect(updates)
        return self._probe_values(self._last_updates.get(self._stream, []), Phase.UPDATE, with_others=True)

    def probe_all(self) -> None:
        self.probe_variables(self._variables.alive(), Phase.UPDATE)

    def probe_variables(self, variables: Iterable[Variable], phase: Phase) -> bool:
        """Returns whether they have parameters among them, each as it was at its latest probe."""
        unchanged = []
        for variable, value in values_of(variables).items():
            use = self._memory.read_variable(variable, value)
            if variable.is_parameter:
                unchanged.append(self._latest.get(variable) == use and not has_nans(use))
            self._send_variable(variable, value, use, phase)
        return bool(unchanged) and all(unchanged)

    def _probe_others(self, trained: Sequence[Variable], phase: Phase) -> None:
        known = set(trained)
        for variable in self._variables.alive():
            if variable.is_slot or variable in known or (value := variable.read()) is None:
                continue
            use = self._memory.read_variable(variable, value)
            is_due = self._latest.get(variable) != use or not is_finite(use)
            if is_due or self._recorder.settings.probes_all_state:
                self._send_variable(variable, value, use, phase)

    def generator_state(self) -> int:
        """It explains a difference after a resume, and is not one."""
        if not self._recorder.settings.probes_all_state:
            return 0
        values = (generator.read() for generator in self._variables.generators())
        return hash_bytes(b"".join(sorted(self._memory.content_of(one) for one in values if one is not None)))

    def is_probed(self, variable: Variable, value: Tensor) -> bool:
        return self._latest.get(variable, b"").endswith(self._memory.content_of(value))

    def everything(self) -> list[Variable]:
        return self._variables.alive()

    def parameters(self) -> list[Variable]:
        return [variable for variable in self._variables.alive() if variable.is_parameter]

    def parameter_contents(self) -> list[bytes]:
        values = (variable.read() for variable in self.parameters())
        return [self._memory.content_of(value) for value in values if value is not None]

    def are_finite(self, variables: Iterable[Variable]) -> bool:
        values = (variable.read() for variable in variables)
        return all(self._probes.is_finite(value) for value in values if value is not None)

    def has_gone_nonfinite(self) -> bool:
        for variable in self._variables.alive():
            if (value := variable.read()) is not None:
                use, latest = self._memory.read_variable(variable, value), self._latest.get(variable)
                if use != latest and not (is_finite(use) and is_finite(latest or use)):
                    return True
        return False

    @property
    def _stream(self) -> int:
        return self._recorder.threads.current.stream.number

    def _probe_values(self, updates: list[Update], phase: Phase, *, with_others: bool) -> bool:
        trained = [variable for update in updates for variable in (*update.parameters, *update.slots)]
        trained = trained or self.parameters()
        is_unchanged = self.probe_variables(trained, phase)
        # A worker leaves alone the variables that it does not train, since others may be changing them.
        if with_others and self._stream == 0:
            self._probe_others(trained, phase)
        return is_unchanged

    def _send_variable(self, variable: Variable, value: Tensor, use: Use, phase: Phase) -> None:
        self._latest[variable] = use
        name = variable.name
        if variable.is_slot:
            is_scale = name.partition("#")[0].endswith(_NAMES_OF_LOSS_SCALES)
            name = LOSS_SCALE if is_scale else f"optimizer.{name}"
        part = Part.PARAMETER if variable.is_parameter else Part.STATE
        self._probes.send(name, value, use, part, phase, replica=variable.replica)
