"""Probes named tensors, and chooses the variables to probe."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence

from detcheck._adapters.tensorflow.inspector import inspect_values
from detcheck._adapters.tensorflow.internals import Tensor
from detcheck._adapters.tensorflow.memory import Memory
from detcheck._adapters.tensorflow.tensors import array_of
from detcheck._adapters.tensorflow.variables import Variable, Variables, values_of
from detcheck._protocol import wire as _wire
from detcheck._protocol.wire import REPLICATED, Part, Phase, Use, is_finite
from detcheck._recorder.digest import hash_bytes
from detcheck._recorder.recorder import Recorder

_LOSS_SCALE = "optimizer.loss_scale"
_NAMES_OF_LOSS_SCALES = ("dynamic_scale", "current_loss_scale")


class TrainingState:
    """What an update touches is probed in full, and another variable when it is new, changed or not finite.

    Call it with the recorder's lock held.
    """

    def __init__(self, recorder: Recorder, memory: Memory, variables: Variables) -> None:
        self._recorder = recorder
        self._memory = memory
        self._variables = variables
        self._latest: weakref.WeakKeyDictionary[Variable, Use] = weakref.WeakKeyDictionary()

    def probe(self, name: str, tensor: Tensor, part: Part, phase: Phase, flags: int = 0) -> Use:
        use = self._memory.read(tensor)
        self._send(name, tensor, use, part, phase, flags)
        return use

    def is_finite(self, tensor: Tensor) -> bool:
        return is_finite(self._memory.content_of(tensor))

    def probe_variables(self, variables: Iterable[Variable], phase: Phase) -> bool:
        """Returns whether they have parameters among them, each as it was at its latest probe."""
        unchanged = []
        for variable, value in values_of(variables).items():
            use = self._memory.read_variable(variable, value)
            if variable.is_parameter:
                unchanged.append(self._latest.get(variable) == use)
            self._send_variable(variable, value, use, phase)
        return bool(unchanged) and all(unchanged)

    def probe_others(self, trained: Sequence[Variable], phase: Phase) -> None:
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

    def everything(self) -> list[Variable]:
        return self._variables.alive()

    def parameters(self) -> list[Variable]:
        return [variable for variable in self._variables.alive() if variable.is_parameter]

    def parameter_contents(self) -> list[bytes]:
        values = (variable.read() for variable in self.parameters())
        return [self._memory.content_of(value) for value in values if value is not None]

    def are_finite(self, variables: Iterable[Variable]) -> bool:
        values = (variable.read() for variable in variables)
        return all(self.is_finite(value) for value in values if value is not None)

    def has_changed_in_nonfinite(self) -> bool:
        """Whether a variable that holds a NaN or Inf, or held one at its latest probe, has changed since."""
        for variable in self._variables.alive():
            if (value := variable.read()) is not None:
                use, latest = self._memory.read_variable(variable, value), self._latest.get(variable)
                if use != latest and not (is_finite(use) and is_finite(latest or use)):
                    return True
        return False

    def _send_variable(self, variable: Variable, value: Tensor, use: Use, phase: Phase) -> None:
        self._latest[variable] = use
        name = variable.name
        if variable.is_slot:
            is_scale = name.partition("#")[0].endswith(_NAMES_OF_LOSS_SCALES)
            name = _LOSS_SCALE if is_scale else f"optimizer.{name}"
        part = Part.PARAMETER if variable.is_parameter else Part.STATE
        flags = REPLICATED * (variable.replica is not None)
        self._send(name, value, use, part, phase, flags, variable.replica or 0)

    def _send(
        self, name: str, tensor: Tensor, use: Use, part: Part, phase: Phase, flags: int, replica: int = 0
    ) -> None:
        pauses = self._recorder.settings.inspect and not _wire.is_finite(use)
        has_value = (part is Part.LOSS or name == _LOSS_SCALE) and tensor._num_elements() == 1
        value = float(array_of(tensor).item()) if has_value else 0
        inspector = inspect_values([tensor], []) if pauses else None
        self._recorder.probe(name, use, part, phase, inspector, flags, value, replica)
