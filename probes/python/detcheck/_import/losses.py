"""Ends the graph in a loss."""

import onnx

from detcheck._import.converter import Converter
from detcheck._import.feeds import Feeds
from detcheck._import.graph import CannotImport, Origin, Value, integers

_KINDS = ("mse", "cross-entropy")


def _target(feeds: Feeds, dtype: int, sizes: list[int]) -> Value:
    name = "target"
    while name in feeds.values:
        name = "loss_" + name
    target = Value(dtype, tuple(sizes), name)
    feeds.attach(target)
    return target


def _cross_entropy(g: Converter, feeds: Feeds, scores: Value, sizes: list[int]) -> Value:
    """The classes are the last of three axes, as for tokens, and otherwise the second."""
    last = len(sizes) - 1
    axis = last if last == 2 else 1
    while scores.node and scores.node.op == "Identity":
        scores = scores.node[0]
    # Keras ends a classifier in a softmax, and takes the loss of its logits.
    if scores.node and scores.node.op == "Softmax" and scores.node.get("axis", -1) % len(sizes) in (1, last):
        axis, scores = scores.node.get("axis", -1) % len(sizes), scores.node[0]
    if sizes[axis] < 2:
        raise CannotImport(f"cross-entropy needs two classes or more, but the output has shape {sizes}")
    labels = _target(feeds, onnx.TensorProto.INT64, sizes[:axis] + sizes[axis + 1 :])
    if axis > 1:
        scores, labels = g.op("Flatten", scores, axis=axis), g.op("Reshape", labels, integers([-1]))
    return g.op("SoftmaxCrossEntropyLoss", scores, labels, ignore_index=-100)


def add_loss(g: Converter, feeds: Feeds, outputs: dict[str, Value], asked: str) -> tuple[Value, str]:
    """Gives the loss, and what it is in words."""
    floats = {name: value for name, value in outputs.items() if value.is_float}
    if not asked:
        named = (
            name for name, value in floats.items() if "loss" in name.lower() and value.sizes in ([], [1])
        )
        asked = next(named, next((name for name, value in floats.items() if value.sizes == []), "mse"))
    if asked in floats:
        if set(floats[asked].sizes or ()) - {1}:
            raise CannotImport(f"output `{asked}` has shape {floats[asked].sizes}, but a loss is one number")
        return floats[asked], f"the output `{asked}`"

    kind, _, name = asked.partition(":")
    kind, name = kind.lower().replace("_", "-"), name or next(iter(floats), "")
    if kind not in _KINDS or name not in floats:
        choices = f"{', '.join(_KINDS)}, either with :OUTPUT, none, or an output"
        raise CannotImport(
            f"the loss must be {choices}, not `{asked}`; float outputs: {', '.join(floats) or 'none'}"
        )
    output = floats[name]
    if output.sizes is None or (kind != "mse" and len(output.sizes) < 2):
        raise CannotImport(
            f"{kind} cannot be taken of output `{name}`, whose shape is {output.sizes or 'not known'}"
        )
    g.origin = Origin("loss")
    if kind == "mse":
        miss = g.op("Sub", output, _target(feeds, output.dtype, output.sizes))
        loss = g.op("ReduceMean", g.op("Mul", miss, miss), keepdims=0)
    else:
        loss = _cross_entropy(g, feeds, output, output.sizes)
    return loss, f"{kind} of `{name}` against `{list(feeds.values)[-1]}`"
