"""What the engine can run, and how to tell a user about the rest."""

from collections import defaultdict

from detcheck._import.graph import CannotImport, Node, type_name

# A test holds this to `detcheck ops`.
_OP_NAMES = """
    Abs Acos Add And ArgMax ArgMin AveragePool BatchNormalization Cast Clip Concat Conv ConvTranspose Cos
    CumSum Div Dropout Equal Erf Exp Expand Flatten Floor Gather GatherElements GatherND Gelu Gemm
    GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual GridSample GroupNormalization Identity
    InstanceNormalization IsInf IsNaN LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax MatMul Max
    MaxPool Min Mul Neg NegativeLogLikelihoodLoss Not Or Pad Pow RMSNormalization Reciprocal ReduceL2
    ReduceMax ReduceMean ReduceMin ReduceSum Relu Reshape Resize Round ScatterElements ScatterND Sigmoid Sign
    Sin Slice Softmax SoftmaxCrossEntropyLoss Softplus Split Sqrt Squeeze Sub Tanh TopK Transpose Trilu
    Unsqueeze Where
"""
OPS = frozenset(_OP_NAMES.split())
# ONNX lacks these. PyTorch's export puts them in the domain `detcheck`.
OWN_OPS = ("AdaptiveAveragePool", "CTCLoss", "EmbeddingBag", "Histogram")
TYPES = ("float32", "float64", "float16", "bfloat16", "int32", "int64", "bool")
# A data file of these is read as the nearest type that holds it, which only a Cast cannot notice.
WIDENED = dict.fromkeys(("int8", "uint8", "int16", "uint16"), "int32") | {"uint32": "int64"}

_SPATIAL_OPS = ("Conv", "ConvTranspose", "GridSample")
_MOST_NODES_SHOWN = 5


def unsupported_variant(node: Node) -> str:
    """Says what the engine lacks for an op that it has, or gives ""."""
    allowed = (*TYPES, *WIDENED, "undefined") if node.op == "Cast" else (*TYPES, "undefined")
    types = [name for value in node.given if (name := type_name(value.dtype)) not in allowed]
    types += [name for value in node.outputs if (name := type_name(value.dtype)) not in (*TYPES, "undefined")]
    if types:
        return f"of type {types[0]}"
    if any(value.items is not None for value in node.given):
        return "of a sequence"
    if node.op in _SPATIAL_OPS and len(node[0].shape or ()) > 5:
        return f"in {len(node[0].shape or ()) - 2}-D"
    return ""


def refuse_problems(nodes: list[Node]) -> None:
    faulty = [node for node in nodes if node.problem]
    faulty = [node for node in faulty if not node.may_be_consequence] or faulty
    places: dict[str, dict[str, None]] = defaultdict(dict)
    for node in faulty:
        source = f" ({node.origin.source})" if node.origin.source else ""
        places[node.problem][f"`{node.origin.name}`{source}"] = None
    lines = []
    for problem, names in sorted(places.items()):
        more = f" and {len(names) - _MOST_NODES_SHOWN} more" if len(names) > _MOST_NODES_SHOWN else ""
        lines.append(f"  {problem}: {', '.join(list(names)[:_MOST_NODES_SHOWN])}{more}")
    if lines:
        raise CannotImport("these ops are not supported; `detcheck ops` lists those that are", *lines)
