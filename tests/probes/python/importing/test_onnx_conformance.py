"""ONNX's own node tests, through the importer and the executable."""

import collections
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx.reference import ReferenceEvaluator

from detcheck._import.graph import CannotImport, type_name
from detcheck._import.importer import import_model
from detcheck._import.options import Options
from detcheck._import.support import OPS, TYPES

# Each op of a chain rounds to these types, and two roundings are more than ONNX's tolerance.
HALF_TOLERANCE = {"float16": 2**-9, "bfloat16": 2**-6}


def as_array(data):
    return onnx.numpy_helper.to_array(data) if isinstance(data, onnx.TensorProto) else np.asarray(data)


def uses_only_ours(graph):
    types = {type_name(info.type.tensor_type.elem_type) for info in (*graph.input, *graph.output)}
    return types <= set(TYPES) and all(node.op_type in OPS and not node.domain for node in graph.node)


def draws(graph, inputs):
    def drops(node):
        return (
            node.op_type == "Dropout"
            and len(node.input) == 3
            and inputs[node.input[1]]
            and inputs[node.input[2]]
        )

    return any(node.op_type.startswith(("Random", "Bernoulli")) or drops(node) for node in graph.node)


def agree(case, results, expected):
    return all(
        (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        and np.allclose(
            ours.astype(np.float64),
            theirs.astype(np.float64),
            rtol=max(case.rtol, HALF_TOLERANCE.get(ours.dtype.name, 0))
            if ours.dtype.kind not in "biu"
            else 0,
            atol=case.atol,
            equal_nan=True,
        )
        for ours, theirs in zip(results, expected, strict=True)
    )


def outcome(case, path, final_tensors):
    graph = case.model.graph
    given, expected = case.data_sets[0]
    inputs = {
        info.name: as_array(data)
        for info, data in zip(graph.input, given, strict=True)
        if info.type.HasField("tensor_type")
    }
    try:
        import_model(case.model, str(path), Options(loss="none", steps=1, arrays=inputs))
    except CannotImport:
        return "refused"
    tensors = final_tensors(path, may_be_nonfinite=True)
    results = [tensors[info.name] for info in graph.output]
    if agree(case, results, map(as_array, expected)):
        return "right"
    if draws(graph, inputs):
        return "random"
    # An op's expansion may lose digits that the op keeps, in ONNX's own evaluator too.
    if len(graph.node) > 1 and agree(case, results, ReferenceEvaluator(case.model).run(None, inputs)):
        return "as its expansion"
    return "wrong"


def outcomes(folder, final_tensors, *, of_our_ops):
    """The names of the node tests that had each outcome."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = load_model_tests(kind="node")
    names = collections.defaultdict(list)
    for case in cases:
        if uses_only_ours(case.model.graph) == of_our_ops:
            names[outcome(case, folder / "model.json", final_tensors)].append(case.name)
    print({key: len(found) for key, found in names.items()})
    return names


@pytest.mark.slow
def test_the_node_tests_of_our_ops_all_pass(tmp_path, final_tensors):
    names = outcomes(tmp_path, final_tensors, of_our_ops=True)
    # It also counts what `ceil_mode` adds beyond the padding. PyTorch does not, and exports the same node.
    assert names["wrong"] == ["test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"]
    assert names["refused"] + names["as its expansion"] == []
    assert len(names["right"]) > 700
    assert len(names["random"]) == 4


@pytest.mark.slow
def test_no_other_node_test_gets_a_wrong_answer(tmp_path, final_tensors):
    names = outcomes(tmp_path, final_tensors, of_our_ops=False)
    assert names["wrong"] == []
    assert len(names["right"]) > 600


def test_the_importer_knows_the_ops_that_the_engine_has(detcheck):
    listed = {row["op"] for row in detcheck("ops").report["ops"]}
    assert {op for op in listed if onnx.defs.has(op)} == OPS
