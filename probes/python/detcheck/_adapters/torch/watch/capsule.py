"""Writes a step as its ops and their first operands, so that it runs without the program's own code."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from detcheck._adapters.torch.call import Call
from detcheck._adapters.torch.generators import draw_of
from detcheck._adapters.torch.internals import unobserved, weak_reference_to
from detcheck._adapters.torch.modules import Modules
from detcheck._adapters.torch.operators import Category
from detcheck._adapters.torch.sites import Sites
from detcheck._adapters.torch.tensors import is_freed, is_plain_strided, name_of_type, storage_of
from detcheck._adapters.torch.watch.playback import Playback, Viewer
from detcheck._adapters.torch.watch.tape import Entry

SCRIPT = "step.py"
_NAMED_KINDS = (torch.dtype, torch.layout, torch.memory_format)
_ROOM_LEFT = 2  # The job's own checkpoint must still fit, so a capsule takes at most half of the free space.


class CapsuleViewer(Viewer):
    """A tensor is written down as a view of a numbered storage, so ops that only make views are left out."""

    def __init__(self, sites: Sites, modules: Modules, names: Sequence[str], most_bytes: int) -> None:
        self.left_out = ""  # Why it has only the batch.
        self._sites = sites
        self._modules = modules
        self._names = names
        self._most_bytes = self._bytes_left = most_bytes
        self._numbers: dict[int, int] = {}  # By the storage's address.
        self._addresses: list[object] = []  # Weak references, which keep each from being used again.
        self._given: dict[int, Tensor] = {}
        self._ops: list[dict[str, Any]] = []
        self._results: list[tuple[str, Any]] = []
        self._batch: list[Tensor] = []
        self._generators: list[dict[str, Tensor]] = []
        self._weights: dict[str, Tensor] = {}

    def on_data(self, tensor: Tensor) -> None:
        if (
            type(tensor) is Tensor
            and not is_freed(tensor)
            and tensor.numel() * tensor.element_size() <= self._most_bytes
        ):
            self._batch.append(tensor.to("cpu", copy=True))

    def run_op(self, call: Call) -> Any:
        operator = call.operator
        if operator.sort is Category.VIEW:
            self._sites.note_view(operator, call.args)
        if operator.sort is Category.VIEW or self.left_out:
            return call.run()
        site = self._sites.of_op(operator, call.args)
        with unobserved():
            op = {
                "kernel": operator.kernel,
                "place": f"{site.op}, {site.phase.name.lower()}, at {site.source}",
            }
            written = {**op, "args": self._written(call.args), "kwargs": self._written(call.kwargs)}
            draw = draw_of(call) if operator.may_draw else None
        result = call.run()
        with unobserved():
            if draw and draw.has_moved():
                written["generator"] = (str(draw.generator.device), draw.state)
            made = result if isinstance(result, (list, tuple)) else [result]
            written["results"] = [self._number_result(one, call) for one in made]
            written["writes"] = self._written(call.written(result))
        if operator.is_custom:
            self.left_out = f"it has the custom op {operator.kernel}"
        self._ops.append(written)
        return result

    def after_entry(self, entry: Entry, results: list[Tensor]) -> None:
        if entry.state:
            self._generators.append({str(draw.generator.device): draw.state for draw in entry.draws})

    def before_backward(self, outputs: list[Tensor]) -> None:
        self._sites.backward_place = self._sites.here()
        self._results += [("loss", self._written(one)) for one in outputs if one.numel() == 1]

    def at_end(self, playback: Playback) -> None:
        if playback.shown is not None:
            self._results.append(("loss", self._written(playback.shown)))
        for name, parameter in zip(self._names, playback.parameters):
            if parameter.grad is not None:
                self._results.append((f"grad:{name}", self._written(parameter.grad)))
        self._results += [
            (name, self._written(one)) for name, one in playback.wanted_buffers(self._modules).items()
        ]
        for model in self._modules.models() if not self.left_out else ():
            for name, own, _ in model:
                tensor = playback.scene.weights.stand_in(own)
                content = (
                    self._given.get(self._numbers.get(storage_of(tensor), 0)) if _is_dense(tensor) else None
                )
                if content is not None and content.dtype == tensor.dtype:
                    self._weights[name] = content.as_strided(
                        tensor.shape, tensor.stride(), tensor.storage_offset()
                    )

    def write(self, folder: str, title: str) -> None:
        """Raises OSError, and then leaves nothing behind."""
        content: dict[str, Any] = {"title": title, "batch": self._batch, "generators": self._generators}
        size = sum(one.numel() * one.element_size() for one in self._batch)
        if size > self._most_bytes:
            raise OSError("the batch alone is larger than --capsule-size")
        if size > self._bytes_left:
            self.left_out = self.left_out or "it is larger than --capsule-size"
        if not self.left_out:
            size += self._most_bytes - self._bytes_left
            content |= {"weights": self._weights, "storages": self._given, "ops": self._ops}
            content |= {"results": self._results, "threads": torch.get_num_threads()}
        os.makedirs(folder)
        try:
            if _ROOM_LEFT * size > shutil.disk_usage(folder).free:
                raise OSError("the disk is nearly full")
            with Path(folder, "capsule.pt").open("wb") as file:
                torch.serialization.save(content, file)
            if not self.left_out:
                shutil.copyfile(Path(__file__).with_name("capsule_script.py"), Path(folder, SCRIPT))
        except (OSError, RuntimeError) as error:  # torch.save raises the second when the disk fills up.
            shutil.rmtree(folder, ignore_errors=True)
            raise OSError(str(error)) from None

    def _written(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self._view_of(value)
        if isinstance(value, (list, tuple)):
            return list(map(self._written, value))
        if isinstance(value, dict):
            return {name: self._written(one) for name, one in value.items()}
        if isinstance(value, _NAMED_KINDS):
            return ("torch", str(value).removeprefix("torch."))
        if isinstance(value, torch.device):
            return ("device", str(value))
        return None if isinstance(value, torch.Generator) else value

    def _view_of(self, tensor: Tensor) -> Any:
        if not _is_dense(tensor):
            self.left_out = self.left_out or "it has tensors that are not plain and dense"
        if self.left_out:
            return None
        storage = tensor.untyped_storage()
        if storage_of(tensor) not in self._numbers:
            self._bytes_left -= storage.nbytes()
            if self._bytes_left < 0:
                self.left_out, self._given = "it is larger than --capsule-size", {}
                return None
            # One storage is saved under one type, which a weight's view of it must have too.
            whole = tensor.new_empty(0).set_(storage, 0, (storage.nbytes() // tensor.element_size(),), (1,))
            self._given[self._number(tensor)] = whole.to("cpu", copy=True)
        layout = (tensor.storage_offset(), list(tensor.shape), list(tensor.stride()))
        dtype = name_of_type(tensor.dtype)
        return ("tensor", self._numbers[storage_of(tensor)], str(tensor.device), dtype, *layout)

    def _number_result(self, result: Any, call: Call) -> int | None:
        if not isinstance(result, Tensor) or result.layout is not torch.strided or self.left_out:
            return None
        is_given = any(storage_of(result) == storage_of(one) for one in call.reads + call.targets)
        return None if is_given else self._number(result)

    def _number(self, tensor: Tensor) -> int:
        self._addresses.append(weak_reference_to(tensor.untyped_storage()))
        self._numbers[storage_of(tensor)] = len(self._addresses)
        return len(self._addresses)


def _is_dense(tensor: Tensor) -> bool:
    return is_plain_strided(tensor) and not (tensor.is_nested or tensor.is_quantized or tensor.is_conj())
