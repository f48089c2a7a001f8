"""From an ONNX model to a model file."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Iterable
from typing import Any

import onnx

from detcheck._import.converter import Converter
from detcheck._import.feeds import Feeds
from detcheck._import.graph import CannotImport, Node, Origin, Value, nodes_reaching, type_name
from detcheck._import.losses import add_loss
from detcheck._import.options import Options
from detcheck._import.support import refuse_problems, unsupported_variant
from detcheck._import.weights import Weights
from detcheck._import.writer import Writer, weights_path

Summary = list[tuple[str, str]]  # A topic, and what was done about it.

_MOST_NAMES_SHOWN = 5

_LARGEST_MODEL = 256 << 20


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES_SHOWN} more" if len(names) > _MOST_NAMES_SHOWN else ""
    return ", ".join(f"`{name}`" for name in names[:_MOST_NAMES_SHOWN]) + more


def _own_result(nodes: list[Node], name: str, value: Value, is_shared: bool) -> Value:
    """An output is the result of a node, and no other node reads it."""
    if value.node is not None and not is_shared:
        return value
    node = Node("Identity", [value], {}, Origin(name))
    node.outputs = [Value(value.dtype, value.shape, node=node)]
    if variant := unsupported_variant(node):
        node.problem = f"an output {variant}"
    nodes.append(node)
    return node.outputs[0]


def _described(value: Value, declaration: dict[str, Any]) -> str:
    if "integers" in declaration:
        source = f"made up: whole numbers below {declaration['integers'][1]}"
    elif "shape" in declaration:
        source = f"made up: all {declaration['fill']}" if "fill" in declaration else "made up: normal draws"
    else:
        source = f"from {declaration['file']}" if declaration else "the example"
    return f"`{value.name}`, {type_name(value.dtype)} {value.sizes}, {source}"


def _refuse_to_replace(path: str, inputs: Iterable[str]) -> None:
    for source in inputs:
        for target in filter(os.path.exists, (path, weights_path(path))):
            if os.path.exists(source) and os.path.samefile(source, target):
                raise CannotImport(f"writing {target} would replace an input")
    if os.path.lexists(path) and not os.path.isfile(path):
        raise CannotImport(f"{path} is not a file that can be replaced")
    if os.path.exists(path) and os.path.getsize(path):
        with open(path, "rb") as file:
            old = file.read(_LARGEST_MODEL)
        if not re.search(rb'"forward"\s*:\s*\[', old):
            raise CannotImport(f"{path} is no model file, so it is not replaced; name another, or remove it")
    else:
        old = b""
    weights = weights_path(path)
    is_models_own = json.dumps(os.path.basename(weights), ensure_ascii=False).encode(errors="replace") in old
    if os.path.exists(weights) and os.path.getsize(weights) and not is_models_own:
        raise CannotImport(f"{weights} belongs to no model at {path}, so it is not replaced")


def import_model(model: onnx.ModelProto, path: str, options: Options, sources: Iterable[str] = ()) -> Summary:
    """Never replaces one of the `sources`. Raises CannotImport."""
    weights = Weights(model.graph, options)
    feeds = Feeds([info for info in model.graph.input if info.name not in weights.values], options)
    g = Converter(model)
    outputs = g.convert(feeds.of_graph | weights.values)
    updates = weights.running_statistics(g.nodes)
    updates |= {weights.values[name]: outputs.pop(output) for output, name in options.assignments.items()}
    outputs = {options.names.get(name, name): value for name, value in outputs.items()}

    read = {value for node in g.nodes for value in node.given} | set(updates.values())
    for name, value in outputs.items():
        outputs[name] = _own_result(g.nodes, name, value, is_shared=value in read)
        read.add(value)
    updates = {old: _own_result(g.nodes, f"{old.name}.new", new, False) for old, new in updates.items()}
    kept = [*outputs.values(), *updates.values()]
    refuse_problems(nodes_reaching(kept, g.nodes))

    read = {value for node in nodes_reaching(kept, g.nodes) for value in node.given}
    parameters = [value for value in weights.values.values() if value in weights.parameters and value in read]
    loss, summary = None, [("loss", "none, so only the forward pass runs")]
    if options.loss != "none" and (options.loss or parameters):
        loss, words = add_loss(g, feeds, outputs, options.loss)
        summary = [("loss", words)]
        kept.append(loss)
    nodes = nodes_reaching(kept, g.nodes)
    inputs = feeds.declarations(nodes, os.path.dirname(path))
    _refuse_to_replace(path, [*sources, *(file.path for file in feeds.files.values())])

    writer = Writer(path)
    used = {value: None for node in nodes for value in node.given} | dict.fromkeys(updates)
    for value, declaration in (inputs | g.draws).items():
        if value in used:
            writer.declare("inputs", value, declaration)
    writer.names |= {value: writer.unique(name) for name, value in outputs.items()}
    for value in parameters:
        writer.declare("parameters", value)
    for value in used:
        if value.initial is not None and value not in writer.names:
            writer.declare("state", value)
    writer.add_nodes(nodes, set(kept))
    for old, new in updates.items():
        writer.add_assignment(old, new)

    settings: dict[str, Any] = {"steps": options.steps}
    if loss is not None:
        settings["loss"] = writer.names[loss]
    if loss is not None and parameters and options.optimizer:
        settings["optimizer"] = options.optimizer
        count = sum(math.prod(value.sizes or ()) for value in parameters)
        tensors = "1 tensor" if len(parameters) == 1 else f"{len(parameters)} tensors"
        summary.append(("trained", f"{count:,} numbers in {tensors}, by {options.optimizer['type']}"))
    writer.save(settings)

    summary += [("input", _described(value, inputs[value])) for value in inputs if value in used]
    if any("shape" in inputs[value] for value in inputs if value in used):
        summary.append(("note", "made-up data may give a NaN that yours would not; --data gives your own"))
    declared = [*inputs, *(value for value in weights.values.values() if value in weights.parameters)]
    if unused := [value.name for value in declared if value not in used]:
        summary.append(("unused", f"{_listed(unused)}: no output depends on their values"))
    if model.training_info:
        summary.append(("unused", "the file's own `training_info`"))
    return [("nodes", f"{len(writer.forward)}, from {len(model.graph.node)} in the ONNX model"), *summary]
