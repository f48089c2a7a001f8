"""One execution of an op, which can be run again without changing the program's variables."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from detcheck._adapters.tensorflow.internals import (
    RESOURCE,
    Attributes,
    OpFailure,
    Tensor,
    assign_variable,
    execute,
    make_variable,
    read_variable,
    tf,
    type_of,
)
from detcheck._adapters.tensorflow.operators import Operator
from detcheck._adapters.tensorflow.variables import Variable, variable_of
from detcheck._recorder.digest import hash_bytes

_NARROW = {dtype.as_datatype_enum for dtype in (tf.float16, tf.bfloat16, tf.float32)}
_FLOAT64 = tf.float64.as_datatype_enum
_SEEDS = ("seed", "seed2")


class Call(NamedTuple):
    operator: Operator
    inputs: Sequence[Tensor]
    attributes: Attributes
    outputs: int
    device: str

    def run(self) -> list[Tensor]:
        return execute(self.operator.name, self.inputs, self.attributes, self.outputs, self.device)

    def named_attributes(self) -> list[tuple[str, Any]]:
        return list(zip(self.attributes[::2], self.attributes[1::2]))

    def hashes(self) -> tuple[int, int]:
        """Of its attributes, and of its seeds."""
        if "seed2" not in self.attributes[::2]:
            return _hash_of(repr(self.attributes)), 0
        seeds = [pair for pair in self.named_attributes() if pair[0] in _SEEDS]
        others = [pair for pair in self.named_attributes() if pair[0] not in _SEEDS]
        return hash_bytes(repr(others).encode()), hash_bytes(repr(seeds).encode())

    def read_places(self) -> list[int]:
        """The inputs whose values it uses."""
        takes_variables = self.operator.reads_variables
        return [
            at
            for at, tensor in enumerate(self.inputs)
            if type_of(tensor) != RESOURCE or (takes_variables and variable_of(tensor))
        ]

    def variables(self) -> dict[int, Variable]:
        """By their places among the inputs."""
        return {at: variable for at, tensor in enumerate(self.inputs) if (variable := variable_of(tensor))}

    def again(self, operands: Sequence[Tensor]) -> list[Tensor] | None:
        """On these values at its read places. Gives the variables that it writes and then its outputs."""
        inputs = list(self.inputs)
        given = dict(zip(self.read_places(), operands))
        doubles = []
        try:
            for at, value in given.items():
                inputs[at] = value
            for at in self.variables():
                dtype = type_of(given.get(at, inputs[-1]))
                inputs[at] = make_variable(dtype, self.device or self.inputs[at].device)
                doubles.append((inputs[at], dtype))
                if at in given:
                    assign_variable(inputs[at], given[at])
            outputs = self._replace(inputs=inputs).run()
        except OpFailure:
            return None
        written = [read_variable(*double) for double in doubles] if self.operator.writes_variables else []
        return written + self.results_among(outputs)

    def again_in_float64(self, operands: Sequence[Tensor]) -> list[Tensor] | None:
        attributes: list[Any] = []
        for name, value in self.named_attributes():
            is_narrow = name in self.operator.types and getattr(value, "as_datatype_enum", value) in _NARROW
            attributes += (name, _FLOAT64 if is_narrow else value)
        return self._replace(attributes=tuple(attributes)).again(list(map(_widened, operands)))

    def results_among(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        scratch = self.operator.scratch
        return [one for at, one in enumerate(outputs) if at not in scratch and type_of(one) != RESOURCE]


@lru_cache(maxsize=1 << 12)
def _hash_of(text: str) -> int:
    return hash_bytes(text.encode())


def _widened(tensor: Tensor) -> Tensor:
    return cast(tensor, _FLOAT64) if type_of(tensor) in _NARROW else tensor


def cast(tensor: Tensor, dtype: int) -> Tensor:
    if type_of(tensor) == dtype:
        return tensor
    return execute("Cast", [tensor], ("SrcT", type_of(tensor), "DstT", dtype), 1, "")[0]
