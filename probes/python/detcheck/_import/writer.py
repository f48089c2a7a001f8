"""Names the graph's tensors and nodes, and saves it as a model file with its weights."""

from __future__ import annotations

import json
import math
import os
import re
import shutil
from collections import Counter
from functools import partial
from typing import Any

import numpy as np
import onnx

from detcheck._import.graph import OPSET, Array, Node, Value, type_name
from detcheck._safetensors import Entry, write_safetensors

_LONGEST_LITERAL = 8
_RESERVED = re.compile(r"(step|worker|optimizer|nan|-?inf|(grad:|optimizer[.:]|reduce:).*|)", re.DOTALL)
_SELF_TYPED = {"Pow": (1,), "Dropout": (1,), "Resize": (1, 2)}  # Numbers, whatever the data's type.
_WHOLE_OR_BOOL = {"tensor(int32)", "tensor(int64)"}, {"tensor(bool)"}


def weights_path(model_path: str) -> str:
    return os.path.splitext(model_path)[0] + ".weights.safetensors"


def _plain(number: Any, exactly: bool = False) -> Any:
    """A float32 gets the fewest digits that read back as it."""
    if not isinstance(number, float):
        return number
    if not math.isfinite(number):
        return str(number)
    with np.errstate(over="ignore"):
        short = float(str(np.float32(number)))
    return short if not exactly and float(np.float32(short)) == number else number


def _literal(array: Array, exactly: bool) -> Any:
    numbers = (array if array.dtype.kind in "biu" else array.astype(np.float64)).ravel().tolist()
    plain = [_plain(number, exactly or array.dtype == np.float64) for number in numbers]
    return plain if array.ndim else plain[0]


def _has_implied_type(node: Node, position: int, named: list[int]) -> bool:
    """Whether the engine would give a literal here the type that it has in ONNX."""
    if not onnx.defs.has(node.op) or position in _SELF_TYPED.get(node.op, ()):
        return True
    formals = onnx.defs.get_schema(node.op, OPSET).inputs
    formal, *others = (formals[min(at, len(formals) - 1)] for at in (position, *named))
    is_setting = any(set(formal.types) <= types for types in _WHOLE_OR_BOOL)
    return is_setting or any(other.type_str == formal.type_str for other in others)


class Writer:
    def __init__(self, path: str) -> None:
        self.path = path
        self.sections: dict[str, dict[str, Any]] = {"inputs": {}, "parameters": {}, "state": {}}
        self.forward: list[dict[str, Any]] = []
        self.names: dict[Value, str] = {}
        self._taken: set[str] = set()
        self._suffixes: Counter[str] = Counter()
        self._stored: list[Entry] = []
        self._constants: dict[tuple[Any, ...], str] = {}

    def unique(self, wanted: str) -> str:
        stem = re.sub(r"[{}]|:(?=backward$)", "_", wanted)  # In a key, {step} would be replaced.
        name = stem = "_" + stem if _RESERVED.fullmatch(stem) else stem
        while name in self._taken:
            self._suffixes[stem] += 1
            name = f"{stem}_{self._suffixes[stem] + 1}"
        self._taken.add(name)
        return name

    def declare(self, section: str, value: Value, declaration: dict[str, Any] | None = None) -> str:
        """Without a declaration, its contents are stored."""
        name = self.names[value] = self.unique(value.name or "constant")
        if not declaration:
            array = np.asarray(value.initial if value.initial is not None else value.constant)
            read = partial(np.ndarray.tobytes, array)
            self._stored.append(Entry(name, type_name(value.dtype), list(array.shape), array.nbytes, read))
            declaration = {"file": os.path.basename(weights_path(self.path)), "key": name}
        self.sections[section][name] = declaration
        return name

    def _operands(self, node: Node) -> list[Any]:
        named = [at for at, value in enumerate(node.inputs) if value and value.constant is None]
        operands: list[Any] = []
        for at, value in enumerate(node.inputs):
            array = None if value is None else value.constant
            if value is None or array is None:
                operands.append("" if value is None else self.names[value])
            elif array.ndim <= 1 and array.size <= _LONGEST_LITERAL and _has_implied_type(node, at, named):
                operands.append(_literal(array, exactly=node.op == "Resize"))
            else:
                key = (value.dtype, array.shape, array.tobytes())
                operands.append(self._constants.get(key) or self.declare("state", value))
                self._constants[key] = operands[-1]
                named.append(at)
        return operands

    def add_nodes(self, nodes: list[Node], kept: set[Value]) -> None:
        """A result gets a name if it is read or kept."""
        needed = kept.union(*(node.given for node in nodes))
        shares = Counter(node.origin.name for node in nodes)
        for node in nodes:
            wanted = node.origin.name if shares[node.origin.name] == 1 else f"{node.origin.name}.{node.op}"
            own = self.names.get(node.outputs[0])
            name = own if own == node.origin.name else self.unique(wanted)
            line: dict[str, Any] = {"name": name, "op": node.op, "inputs": self._operands(node)}
            if node.attributes:
                line["attributes"] = {key: _plain(node.get(key)) for key in node.attributes}
            for at, value in enumerate(node.outputs):
                if value in needed and value not in self.names:
                    self.names[value] = self.unique(f"{name}:{at}") if at else name
            outputs = [self.names.get(value, "") for value in node.outputs]
            extras = {"outputs": outputs != [name] and outputs, **node.origin._asdict()}
            self.forward.append(
                line | {key: extras[key] for key in ("outputs", "source", "note") if extras[key]}
            )

    def add_assignment(self, target: Value, value: Value) -> None:
        operands = [self.names[target], self.names[value]]
        self.forward.append(
            {"name": self.unique(f"{operands[0]}.update"), "op": "Assign", "inputs": operands}
        )

    def save(self, settings: dict[str, Any]) -> None:
        """One tensor or node to a line. Neither file is replaced until both are whole."""
        dump = partial(json.dumps, ensure_ascii=False, allow_nan=False)
        parts = [f"{dump(key)}: {dump(value)}" for key, value in settings.items()]
        for section, tensors in self.sections.items():
            lines = ",".join(f"\n    {dump(name)}: {dump(tensor)}" for name, tensor in tensors.items())
            parts += [f'"{section}": {{{lines}\n  }}'] if tensors else []
        parts.append('"forward": [' + ",".join(f"\n    {dump(node)}" for node in self.forward) + "\n  ]")
        paths = [weights_path(self.path), self.path] if self._stored else [self.path]
        drafts = [f"{path}.{os.getpid()}.part" for path in paths]
        try:
            os.makedirs(os.path.dirname(self.path) or ".", exist_ok=True)
            if self._stored:
                write_safetensors(self._stored, drafts[0])
            with open(drafts[-1], "w", encoding="utf-8") as file:
                file.write("{\n  " + ",\n  ".join(parts) + "\n}\n")
            for draft, path in zip(drafts, paths):
                if os.path.exists(path):
                    shutil.copymode(path, draft)
                os.replace(draft, path)
        finally:
            for draft in filter(os.path.exists, drafts):
                os.remove(draft)
