"""The benchmark's two sides must train the same model. Nothing here is timed."""

import json
import math
from pathlib import Path

import pytest
from comparison import Round, Run, run_detcheck, run_pytorch
from model_file import ModelFile, Unsupported
from torch_model import TorchModel
from torch_ops import OPS

EXAMPLES = Path(__file__).parents[2] / "testdata"
LOSS_GAP = 1e-5

# The inputs and attributes of each op, where `w` is a positive [4, 3] parameter.
USES = {
    "Add": (["w", "row"], {}),
    "Clip": (["w", 0.8, 1.2], {}),
    "Concat": (["w", "w"], {"axis": 1}),
    "Div": (["row", "w"], {}),
    "Gather": (["w", "grid"], {"axis": -1}),
    "Gelu": (["w"], {"approximate": "tanh"}),
    "Gemm": (["w", "w", "row"], {"transA": 1, "alpha": 0.5, "beta": 2.0}),
    "LayerNormalization": (["w", "row", "row"], {"epsilon": 0.01}),
    "LogSoftmax": (["w"], {"axis": 0}),
    "MatMul": (["w", "row"], {}),
    "Mul": (["w", "row"], {}),
    "Pow": (["w", 1.5], {}),
    "ReduceL2": (["w", [1]], {}),
    "ReduceMax": (["w", [0]], {"keepdims": 0}),
    "Reshape": (["w", [0, 1, -1]], {}),
    "SegmentSum": (["w", "ids"], {}),
    "SoftmaxCrossEntropyLoss": (["w", "ids", "row"], {"reduction": "sum"}),
    "Sub": ([2, "w"], {}),
    "UnsortedSegmentSum": (["w", "ids", 5], {}),
}


def model_using(op, inputs, attributes):
    return {
        "inputs": {
            "ids": {"values": [0, 0, 2, 2], "dtype": "int64"},
            "grid": {"values": [[2, 0], [2, 1]], "dtype": "int64"},
            "targets": {"normal": [0, 1], "shape": [5], "batch": 2},
        },
        "parameters": {
            "w": {"uniform": [0.5, 1.5], "shape": [4, 3]},
            "offset": {"fill": 0.25},
        },
        "state": {"row": [0.5, 1, 2]},
        "forward": [
            {"name": "y", "op": op, "inputs": inputs, "attributes": attributes},
            {"name": "column", "op": "Reshape", "inputs": ["y", [-1, 1]]},
            {"name": "guess", "op": "Add", "inputs": ["column", "offset"]},
            {"name": "miss", "op": "Sub", "inputs": ["guess", "targets"]},
            {"name": "squared", "op": "Mul", "inputs": ["miss", "miss"]},
            {"name": "loss", "op": "ReduceMean", "inputs": ["squared"]},
        ],
        "loss": "loss",
        "optimizer": {"type": "SGD", "lr": 0.001, "momentum": 0.9},
    }


def read(document, folder):
    path = folder / "model.json"
    path.write_text(json.dumps(document))
    return ModelFile.read(path)


def assert_losses_agree(model, folder):
    turn = Round(run_detcheck(model.save(folder), 5, ["--threads", "1"]), run_pytorch(model, 5, 1))
    assert len(set(turn.pytorch.losses)) == 5
    assert turn.loss_gap < LOSS_GAP


@pytest.mark.parametrize("op", OPS)
def test_losses_agree_for_each_op(op, tmp_path):
    assert_losses_agree(read(model_using(op, *USES.get(op, (["w"], {}))), tmp_path), tmp_path)


@pytest.mark.parametrize("optimizer", ["SGD", "Adam", "AdamW"])
def test_losses_agree_on_a_graph_network(optimizer, tmp_path):
    model = ModelFile.read(EXAMPLES / "message_passing.json")
    model.document["optimizer"] = {"type": optimizer, "lr": 0.003, "weight_decay": 0.1}
    assert_losses_agree(model, tmp_path)


@pytest.mark.parametrize(("losses", "gap"), [([4, 2], 0), ([4, 3], 0.25), ([4, math.nan], math.inf)])
def test_the_gap_shows_any_step_that_differs(losses, gap):
    assert Round(Run(1, losses), Run(1, [4, 2])).loss_gap == gap


@pytest.mark.parametrize(
    "use", [("Dropout", ["w"], {}), ("ReduceSum", ["w"], {"noop_with_empty_axes": 1})], ids=lambda use: use[0]
)
def test_a_node_without_a_translation_is_named(use, tmp_path):
    with pytest.raises(Unsupported, match=rf"node `y` \({use[0]}\)"):
        TorchModel(read(model_using(*use), tmp_path)).train_step(0)
