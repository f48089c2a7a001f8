"""From a PyTorch module to a model file, by way of ONNX."""

from __future__ import annotations

import inspect
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from detcheck._import.graph import OPSET, Array, CannotImport
from detcheck._import.importer import import_model
from detcheck._import.options import Options, optimizer_named
from detcheck._import.pytorch.export_trial import differences
from detcheck._import.pytorch.onnx_translations import TRANSLATIONS
from detcheck._import.pytorch.tracing_modes import CallerLines, GradientStops

# Arguments that choose how PyTorch computes an update, and not what.
_MECHANICS = ("params", "param_names", "foreach", "fused", "capturable", "differentiable", "initial_lr")


def _name_at(path: tuple[Any, ...], default: str) -> str:
    return re.sub(r"\W+", "_", pytree.keystr(path)).strip("_") or default


def _own_backward(outputs: list[Tensor]) -> str | None:
    """The name of an autograd.Function that these were computed with."""
    waiting, seen = [output.grad_fn for output in outputs], set()
    while waiting:
        node = waiting.pop()
        name = type(node).__name__
        # PyTorch generates one for each custom op, such as those that mark where gradients stop.
        if isinstance(node, torch.autograd.function.BackwardCFunction) and not name.startswith("Generated"):
            return name.removesuffix("Backward")
        if node is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return None


class _Step(nn.Module):
    """The model and its loss, from tensors to tensors. The buffers are its last outputs."""

    def __init__(
        self,
        model: nn.Module,
        example: Any,
        loss: Any,
        target: Any,
        report_names: Callable[[dict[str, Tensor]], None],
    ) -> None:
        super().__init__()
        self.model, self.loss = model, loss
        args = () if isinstance(example, Mapping) else example if isinstance(example, tuple) else (example,)
        kwargs = dict(example) if isinstance(example, Mapping) else {}
        names = list(inspect.signature(model.forward).parameters)
        names = [names[at] if at < len(names) else f"input_{at}" for at in range(len(args))]
        targets = [] if target is None else [target]
        given = [*zip(names, args), *kwargs.items(), *(("target", value) for value in targets)]
        leaves, self.layout = pytree.tree_flatten((args, kwargs, targets))
        self.leaves = [Tensor if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        self.inputs: dict[str, Tensor] = {}
        for name, argument in given:
            for path, leaf in pytree.tree_leaves_with_path(argument):
                if isinstance(leaf, Tensor):
                    key = f"{name}_{_name_at(path, '')}".rstrip("_")
                    self.inputs[f"{key}_{len(self.inputs)}" if key in self.inputs else key] = (
                        leaf.detach().clone()
                    )
        # Tracing undoes what forward() does to a module's attributes, but not to a closure.
        self.report_names = report_names

    def results(self, tensors: Iterable[Tensor]) -> dict[str, Tensor]:
        supply = iter(tensors)
        leaves = [next(supply) if leaf is Tensor else leaf for leaf in self.leaves]
        args, kwargs, targets = pytree.tree_unflatten(leaves, self.layout)
        output = self.model(*args, **kwargs)
        if self.loss is not None:
            output = {"loss": self.loss(output, *targets)}
        if isinstance(output, Mapping):
            output = {"loss": output["loss"]} if output.get("loss") is not None else dict(output)
        return {
            re.sub(r"^(?=\d)", "output_", _name_at(path, "output")): leaf
            for path, leaf in pytree.tree_leaves_with_path(output)
            if isinstance(leaf, Tensor)
        }

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        with torch.enable_grad(), CallerLines(sys._getframe()), GradientStops():
            results = self.results(tensors)
        if function := _own_backward(list(results.values())):
            warnings.warn(f"detcheck cannot keep the backward of {function}", stacklevel=1)
        self.report_names(results)
        return (*results.values(), *self.buffers())


@contextmanager
def _in_training(model: nn.Module) -> Iterator[None]:
    """A model that is training already may have frozen some of its layers on purpose."""
    modes = {module: module.training for module in model.modules()}
    try:
        if not model.training:
            model.train()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Exporting a model while it is in training mode")
            warnings.filterwarnings("ignore", category=FutureWarning)
            yield
    finally:
        for module, mode in modes.items():
            module.training = mode


def _settings_of(optimizer: Any) -> dict[str, Any] | None:
    if optimizer is None or isinstance(optimizer, str):
        return optimizer_named(optimizer or "none")
    if isinstance(optimizer, Mapping):
        return {**optimizer, **(optimizer_named(optimizer.get("type", "")) or {})}
    groups = [{k: v for k, v in group.items() if k not in _MECHANICS} for group in optimizer.param_groups]
    if any(group != groups[0] for group in groups):
        raise CannotImport("the optimizer's groups differ in their settings, but a model file has one group")
    if any(state.get("step", 1) for state in optimizer.state.values()):
        warnings.warn("detcheck starts the optimizer afresh, without its state", stacklevel=4)
    kind = "AdamW" if groups[0].pop("decoupled_weight_decay", False) else type(optimizer).__name__
    if not type(optimizer).__module__.startswith("torch.optim."):
        kind = f"{type(optimizer).__module__}.{kind}"
    settings = pytree.tree_map_only(Tensor, Tensor.item, groups[0])
    return {**(optimizer_named(kind) or {}), **settings}


def _array(tensor: Tensor) -> Array:
    array: Array = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)
    return array


def _warn_of_differences(step: _Step, path: str, output: str) -> None:
    def run() -> Tensor:
        return step.results(tensor.clone() for tensor in step.inputs.values())[output]

    try:
        with _in_training(step.model):
            found = differences(step.model, run, path, output)
    except RuntimeError as error:
        warnings.warn(f"{path} was not compared with PyTorch: {error}", stacklevel=4)
        return
    if found:
        more = f" and {len(found) - 3} more" if len(found) > 3 else ""
        warnings.warn(
            f"{path} does not train as PyTorch does; it differs in {', '.join(found[:3])}{more}", stacklevel=4
        )


def export_model(
    model: nn.Module, example: Any, path: str, loss: Any, target: Any, optimizer: Any, steps: int
) -> None:
    if steps < 1:
        raise CannotImport(f"`steps` must be at least 1, not {steps}")
    options = Options(
        loss="loss" if callable(loss) else loss or "", optimizer=_settings_of(optimizer), steps=steps
    )
    is_float: dict[str, bool] = {}  # By output.

    def note_outputs(results: dict[str, Tensor]) -> None:
        is_float.update({name: result.is_floating_point() for name, result in results.items()})

    own_loss, own_target = (loss, target) if callable(loss) else (None, None)
    step = _Step(model, example, own_loss, own_target, note_outputs)
    with _in_training(model):
        traced = torch.export.export(step, tuple(step.inputs.values()), strict=False)
        program = torch.onnx.export(
            traced, opset_version=OPSET, optimize=False, verbose=False, custom_translation_table=TRANSLATIONS
        )
    assert program is not None
    proto = program.model_proto
    graph = proto.graph

    options.arrays = {name: _array(tensor) for name, tensor in step.inputs.items()}
    if target is not None and not callable(loss):
        options.arrays["target"] = _array(target)
    options.names = {info.name: name for info, name in zip(graph.input, step.inputs)}
    # A tied weight goes by its first name.
    tensors = [*step.named_parameters(remove_duplicate=False), *step.named_buffers(remove_duplicate=False)]
    firsts = {id(tensor): name.removeprefix("model.") for name, tensor in reversed(tensors)}
    stored = {tensor.name for tensor in graph.initializer}
    tensors = [(name, tensor) for name, tensor in tensors if name in stored]
    options.names |= {name: firsts[id(tensor)] for name, tensor in tensors}
    groups = getattr(optimizer, "param_groups", [{"params": step.parameters()}])
    trained = {id(weight) for group in groups for weight in group["params"] if weight.requires_grad}
    options.freeze = [name for name, tensor in tensors if id(tensor) not in trained]
    if unused := sorted(f"`{firsts[key]}`" for key in (trained & set(firsts)) - {id(t) for _, t in tensors}):
        warnings.warn(f"detcheck leaves out {', '.join(unused)}, which the model did not read", stacklevel=3)
    if outside := trained - set(firsts):
        warnings.warn(
            f"{len(outside)} of the optimizer's tensors are not the model's, and stay fixed", stacklevel=3
        )

    options.names |= {output.name: name for output, name in zip(graph.output, is_float)}
    copied = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Identity"}
    for output, (name, _) in zip(list(graph.output)[len(is_float) :], step.named_buffers()):
        if name in stored and copied.get(output.name, output.name) not in stored:
            options.assignments[output.name] = name
        else:
            graph.output.remove(output)
    for entry in (entry for node in graph.node for entry in node.metadata_props):
        if entry.key.endswith("name_scopes"):
            entry.value = re.sub(r"'model(\.|(?='))", "'", entry.value)
    for topic, text in import_model(proto, path, options):
        if topic == "unused":
            warnings.warn(f"detcheck leaves out {text}", stacklevel=3)
    if output_name := next(filter(is_float.get, is_float), None):
        _warn_of_differences(step, path, output_name)
