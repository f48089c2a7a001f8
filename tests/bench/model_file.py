"""Reads a model file with its tensors, and saves a copy that starts from exactly those values."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from table import NotComparable

SECTIONS = ("inputs", "parameters", "state")
STRING_OR_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*")|//[^\n]*|/\*.*?\*/', re.DOTALL)


class Unsupported(NotComparable):
    """The model uses something that has no PyTorch form here."""


@dataclass
class ModelFile:
    """Each drawn tensor is drawn once, by PyTorch, so a drawn input is the same in every step."""

    document: dict[str, Any]
    tensors: dict[str, torch.Tensor]

    @staticmethod
    def read(path: Path) -> "ModelFile":
        text = path.read_text(encoding="utf-8-sig")
        document = json.loads(STRING_OR_COMMENT.sub(lambda match: match[1] or "", text))
        generator = torch.Generator().manual_seed(document.get("seed") or 0)
        tensors = {}
        for section in SECTIONS:
            specs = document.setdefault(section, {})
            for name, spec in specs.items():
                specs[name] = spec if isinstance(spec, dict) else {"values": spec}
                tensors[name] = tensor_of(specs[name], path.parent, generator)
        return ModelFile(document, tensors)

    def save(self, folder: Path) -> Path:
        save_file(self.tensors, folder / "tensors.safetensors")
        document = dict(self.document)
        for section in SECTIONS:
            document[section] = {
                name: {"file": "tensors.safetensors", "key": name}
                | ({"batch": spec["batch"]} if "batch" in spec else {})
                for name, spec in self.document[section].items()
            }
        path = folder / "model.json"
        path.write_text(json.dumps(document), encoding="utf-8")
        return path


def tensor_of(spec: dict[str, Any], folder: Path, generator: torch.Generator) -> torch.Tensor:
    shape = spec.get("shape", [])
    dtype = torch.float32
    if "file" in spec:
        tensor = stored_tensor(folder / spec["file"], spec.get("key"))
        dtype = tensor.dtype
    elif "integers" in spec:
        low, high = spec["integers"]
        tensor = torch.randint(low, high, shape, generator=generator)
        dtype = tensor.dtype
    elif "normal" in spec:
        tensor = torch.empty(shape).normal_(*spec["normal"], generator=generator)
    elif "uniform" in spec:
        tensor = torch.empty(shape).uniform_(*spec["uniform"], generator=generator)
    elif "fill" in spec:
        tensor = torch.full(shape, float(spec["fill"]), dtype=torch.float64)
    else:
        tensor = torch.from_numpy(np.array(spec["values"], dtype=np.float64))
        tensor = tensor.reshape(spec.get("shape", tensor.shape))
    return tensor.to(getattr(torch, spec["dtype"]) if "dtype" in spec else dtype, copy=True).contiguous()


def stored_tensor(path: Path, key: str | None) -> torch.Tensor:
    if "{step}" in f"{path}{key}":
        raise Unsupported(f"{path}: a tensor for each step")
    if path.suffix == ".npy":
        return torch.from_numpy(np.load(path))
    if path.suffix == ".npz":
        tensors = {name: torch.from_numpy(array) for name, array in np.load(path).items()}
    elif path.suffix == ".safetensors":
        tensors = load_file(path)
    else:
        raise Unsupported(f"{path}: data other than .safetensors, .npy and .npz")
    return tensors[key] if key is not None else next(iter(tensors.values()))
