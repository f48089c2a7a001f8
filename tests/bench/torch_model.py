"""A model file as an eager PyTorch training loop."""

from typing import Any

import torch
from model_file import ModelFile, Unsupported
from torch_ops import IMAGE_OPS, OPS

FORMS = OPS | IMAGE_OPS


class TorchModel:
    def __init__(self, model: ModelFile) -> None:
        self.document = model.document
        check_supported(self.document)
        self.tensors = {name: tensor.clone() for name, tensor in model.tensors.items()}
        parameters = [self.tensors[name].requires_grad_() for name in self.document["parameters"]]
        arguments = dict(self.document["optimizer"])
        self.optimizer = getattr(torch.optim, arguments.pop("type"))(parameters, **arguments)
        self.last_reader = {name: node for node in self.document["forward"] for name in names_read(node)}

    def train_step(self, step: int) -> float:
        self.optimizer.zero_grad()
        loss = self.forward(step)
        torch.autograd.backward(loss)
        self.optimizer.step()
        return loss.item()

    def forward(self, step: int) -> torch.Tensor:
        values = dict(self.tensors)
        for name, spec in self.document["inputs"].items():
            if "batch" in spec:
                rows = torch.arange(step * spec["batch"], (step + 1) * spec["batch"])
                values[name] = values[name][rows % len(values[name])]
        for node in self.document["forward"]:
            inputs = [values.get(item) if isinstance(item, str) else item for item in node["inputs"]]
            try:
                values[node["name"]] = FORMS[node["op"]](*inputs, **node.get("attributes", {}))
            except (AttributeError, IndexError, RuntimeError, TypeError) as error:
                raise Unsupported(f"node `{node['name']}` ({node['op']}): {error}") from error
            # Handwritten code drops its temporaries too, and keeping them would slow the allocator.
            for name in names_read(node):
                if self.last_reader[name] is node and name != self.document["loss"]:
                    del values[name]
        return values[self.document["loss"]]


def names_read(node: dict[str, Any]) -> set[str]:
    return {item for item in node["inputs"] if isinstance(item, str) and item}


def check_supported(document: dict[str, Any]) -> None:
    if "loss" not in document or "optimizer" not in document:
        raise Unsupported("a model without a `loss` and an `optimizer`")
    if document.get("gradients") or document.get("update"):
        raise Unsupported("`gradients` and `update` nodes")
    if "when" in document["optimizer"] or isinstance(document["optimizer"].get("lr"), str):
        raise Unsupported("an optimizer that reads tensors")
    known = {*document["inputs"], *document["parameters"], *document["state"]}
    for node in document["forward"]:
        if node["op"] not in FORMS or "outputs" in node:
            raise Unsupported(f"node `{node['name']}` ({node['op']})")
        if unknown := names_read(node) - known:
            raise Unsupported(f"node `{node['name']}` reads `{min(unknown)}`")
        known.add(node["name"])
