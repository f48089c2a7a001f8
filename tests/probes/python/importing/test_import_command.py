import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

RANDOM = np.random.default_rng(0)


def weights(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def onnx_model(text, opset=23, functions="", **initializers):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "mine": 1]>'
    model = onnx.parser.parse_model(f"{header} g {text} {functions}")
    model.graph.initializer.extend(
        numpy_helper.from_array(array, name) for name, array in initializers.items()
    )
    return model


@pytest.fixture
def imported(tmp_path, import_command):
    def run(model, *words):
        onnx.save(model, tmp_path / "net.onnx")
        done = import_command("net.onnx", *words)
        assert done.returncode == 0, done.stderr
        return json.loads((tmp_path / "net.json").read_text()), done.stdout

    return run


def tagger():
    return onnx_model(
        """(int64[batch, length] ids, float[1] spare) => (float[batch, length, 3] scores) {
            flat = Flatten(ids)
            rows = Gather(table, flat)
            shape = Shape(rows)
            zeros = ConstantOfShape(shape)
            same = Add(rows, zeros)
            scaled = Mul(same, gain)
            logits = MatMul(scaled, head)
            scores = Softmax(logits)
        }""",
        table=weights(7, 4),
        head=weights(4, 3),
        gain=np.float32(0.1),
    )


@pytest.mark.real_processes
def test_the_defaults_train_and_say_what_was_made_up(detcheck, imported):
    model, printed = imported(tagger())
    detcheck.model_schema.validate(model)
    assert list(model["parameters"]) == ["table", "head"]
    assert model["inputs"]["ids"] == {"integers": [0, 7], "shape": [4, 32], "dtype": "int64"}
    assert not {"Shape", "ConstantOfShape"} & {node["op"] for node in model["forward"]}
    for words in (
        "mse of `scores`",
        "40 numbers in 2 tensors, by Adam",
        "whole numbers below 7",
        "unused  `spare`",
    ):
        assert words in printed
    assert detcheck("run", "net.json").blamed("node", "phase") == [("rows", "backward")]
    assert detcheck("run", "net.json", "--kernels", "reference").status == 0


def test_options_choose_the_loss_the_data_and_the_optimizer(detcheck, import_command, tmp_path):
    ids, labels = RANDOM.integers(7, size=(6, 5)), RANDOM.integers(3, size=(6, 5))
    np.save(tmp_path / "ids.npy", ids)
    np.savez(tmp_path / "more.npz", labels=labels, other=ids)
    onnx.save(model := tagger(), tmp_path / "net.onnx")
    words = "--loss cross-entropy --optimizer sgd --lr 0 --batch 2 --steps 3 --freeze ta* --data ids=ids.npy"
    done = import_command(
        "net.onnx", "-o", "out/é m.json", *words.split(), "--data", "target=more.npz:labels"
    )
    assert done.returncode == 0, done.stderr
    assert list(json.loads((tmp_path / "out/é m.json").read_text())["parameters"]) == ["head"]
    (scores,) = ReferenceEvaluator(model).run(None, {"ids": ids, "spare": weights(1)})
    expected = -np.log(np.take_along_axis(scores, labels[..., None], 2)).reshape(3, -1).mean(1)
    assert detcheck("record", "out/é m.json").report["runs"][0]["losses"] == pytest.approx(expected, rel=1e-5)


def test_a_table_feeds_a_model_that_has_its_own_loss(detcheck, imported, tmp_path):
    (tmp_path / "houses.csv").write_text("area,rooms,price\n1,2,3\n4,5,6\n")
    text = """(float[N, 2] x, float[N] y) => (float cost) {
        guess = MatMul(x, w)  miss = Sub(guess, y)  cost = ReduceSumSquare<keepdims = 0>(miss) }"""
    data = ("--data", "x=houses.csv:area,rooms", "--data", "y=houses.csv:price", "--batch", "1", "--lr", "0")
    imported(onnx_model(text, w=np.float32([1, 2])), *data)
    assert detcheck("record", "net.json").report["runs"][0]["losses"] == [4, 64, 4]


def test_defaults_follow_the_graph(detcheck, imported):
    text = """(float[2, 3, 5, 4] x, bool[4] padding) => (float accuracy, float[2, 3, 5, 4] y, float loss) {
        scores = Mul(x, w)  masked = Where(padding, never, scores)  y = Softmax(masked)
        accuracy = ReduceMax<keepdims = 0>(y)  loss = ReduceL2<keepdims = 0>(y) }"""
    model = onnx_model(text, w=weights(4), never=np.float32(-np.inf))
    assert imported(model)[0]["loss"] == "loss"
    assert detcheck("run", "net.json").status == 0
    target = imported(model, "--loss", "cross-entropy:y")[0]["inputs"]["target"]
    assert (target["integers"], target["shape"]) == ([0, 4], [2, 3, 5])


OLD_FORMS = {
    9: """(float[1, 2, 2, 3] x) => (float y) {
        soft = Softmax<axis = 2>(x)
        clipped = Clip<min = 0.1, max = 0.3>(soft)
        padded = Pad<pads = [0, 0, 1, 0, 0, 0, 0, 1], value = 2.0>(clipped)
        part = Slice<starts = [1], ends = [3], axes = [3]>(padded)
        kept = Dropout<ratio = 0.3>(part)
        a, b = Split<axis = 1>(kept)
        both = Sum(a, b, a)
        thin = Squeeze<axes = [0]>(both)
        y = ReduceMean<axes = [1]>(thin) }""",
    17: """(float[1, 2, 2, 3] x) => (float y) {
        yes = Constant<value = bool {1}>()
        twice = If(yes)<then_branch = t () => (float r) { r = mine.Scale<by = 2.0>(x) },
                        else_branch = e () => (float r) { r = Det(x) }>
        step = mine.Scale<by = 3.0>(twice)
        y = ReduceMax<axes = [3]>(step) }""",
}
SCALE = """<domain: "mine", opset_import: ["": 17]>
    Scale<by>(a) => (b) { factor = Constant<value_float: float = @by>()  b = Mul(a, factor) }"""


def test_old_operator_sets_functions_and_branches_keep_their_meaning(imported, final_tensors, tmp_path):
    np.save(tmp_path / "x.npy", x := weights(1, 2, 2, 3))
    soft = np.exp(x) / np.exp(x).sum((2, 3), keepdims=True)
    part = np.pad(soft.clip(0.1, 0.3), [(0, 0), (0, 0), (1, 0), (0, 1)], constant_values=2)[..., 1:3]
    expected = {9: (2 * part[:, 0] + part[:, 1]).mean(1, keepdims=True), 17: 6 * x.max(3, keepdims=True)}
    for opset, text in OLD_FORMS.items():
        imported(onnx_model(text, opset, SCALE * (opset == 17)), "--data", "x=x.npy")
        np.testing.assert_allclose(final_tensors("net.json")["y"], expected[opset], rtol=1e-5)


def test_an_old_upsample_keeps_its_coordinates(imported, final_tensors, tmp_path):
    np.save(tmp_path / "x.npy", np.float32([[[[0, 4]]]]))
    text = '(float[1, 1, 1, 2] x) => (float y) { y = Upsample<mode = "linear">(x, scales) }'
    imported(onnx_model(text, 9, scales=np.float32([1, 1, 1, 2])), "--data", "x=x.npy")
    assert final_tensors("net.json")["y"].ravel().tolist() == [0, 2, 4, 4]


def test_running_statistics_are_state_even_if_they_share_an_initializer(imported, final_tensors, tmp_path):
    np.save(tmp_path / "x.npy", x := weights(8, 2))
    text = """(float[8, 2] x) => (float[8, 2] y) {
        y, mean, var = BatchNormalization<training_mode = 1, momentum = 0.5>(x, ones, shift, zeros, ones) }"""
    pair = np.zeros(2, np.float32)
    model, _ = imported(
        onnx_model(text, ones=pair + 1, shift=pair, zeros=pair), "--data", "x=x.npy", "--steps", "2"
    )
    assert list(model["parameters"]) == ["ones", "shift"]
    final = final_tensors("net.json")
    np.testing.assert_allclose(final["zeros"], 0.75 * x.mean(0), rtol=1e-5)
    np.testing.assert_allclose(final["y.var"], 0.25 + 0.75 * x.var(0), rtol=1e-5)


def test_all_that_is_unsupported_is_listed_at_once(import_command, tmp_path):
    text = """(float[1, 1, 4, 4, 4] x, uint8[2] bytes) => (float y, uint8[2] z) {
        [volume] pooled = MaxPool<kernel_shape = [2, 2, 2]>(x)
        [first] a = Tan(pooled)
        [second] b = Tan(a)
        [mystery] c = mine.Mystery(b)
        shape = Shape(c)
        size = ReduceProd(shape)
        d = Reshape(c, size)
        [last] y = Atan(d)
        [unneeded] e = Sinh(x)
        [small] z = Add(bytes, bytes) }"""
    onnx.save(onnx_model(text), tmp_path / "net.onnx")
    done = import_command("net.onnx")
    assert done.returncode == 2
    assert done.stderr.splitlines()[1:] == [
        "  Add of type uint8: `small`",
        "  Atan: `last`",
        "  Tan: `first`, `second`",
        "  mine.Mystery: `mystery`",
    ]
    assert [path.name for path in tmp_path.iterdir()] == ["net.onnx"]


def test_a_nan_is_blamed_at_the_line_in_the_metadata_and_names_stay_text(detcheck, imported):
    model = onnx_model("(float[9] x) => (float[9] y) { y = Sqrt(x) }")
    model.graph.node[0].name = "grad:{step}\x1b[31m"
    trace = 'File "/app/net.py", line 7, in forward\n  File "/x/site-packages/torch/_ops.py", line 9, in f'
    model.graph.node[0].metadata_props.add(key="pkg.torch.onnx.stack_trace", value=trace)
    model.graph.input[0].name = model.graph.node[0].input[0] = "x\n\x1b[2J"
    _, printed = imported(model)
    assert "`x\\x0a\\x1b[2J`" in printed
    assert detcheck("run", "net.json").blamed("kind", "source") == [("nonfinite", "/app/net.py:7")]


def test_external_data_is_read_only_from_the_models_folder(import_command, tmp_path):
    (tmp_path / "in").mkdir()
    onnx.save(
        tagger(), tmp_path / "in/net.onnx", save_as_external_data=True, location="w.bin", size_threshold=0
    )
    assert import_command("in/net.onnx").returncode == 0
    assert "would replace an input" in import_command("in/net.onnx", "-o", "in/w.bin").stderr
    (tmp_path / "in/w.bin").rename(tmp_path / "w.bin")
    model = onnx.load(tmp_path / "in/net.onnx", load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = "../w.bin"
    (tmp_path / "in/net.onnx").write_bytes(model.SerializeToString())
    done = import_command("in/net.onnx")
    assert done.returncode == 2 and "external data cannot be read" in done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("none.onnx", "none.onnx: No such file"),
        ("cut.onnx", "no ONNX model"),
        ("net.onnx -o net.onnx", "would replace an input"),
        ("net.onnx --loss scores", "a loss is one number"),
        ("net.onnx --loss hinge", "not `hinge`; float outputs: scores"),
        ("net.onnx --dim width=3", "the free ones: batch, length"),
        ("net.onnx --freeze body*", "no weight matches"),
        ("net.onnx --data id=row.npy", "its inputs: ids"),
        ("net.onnx --data ids=row.npy", "holds [5], but input `ids` takes [4, 32]"),
        ("net.onnx --data ids=cut.npz", "cut.npz: it is no valid .npz file"),
        ("net.onnx --loss cross-entropy --data ids=6.npy --data target=7.npy", "6 in 6.npy, 7 in 7.npy"),
        ("net.onnx --lr nan", "--lr must be a number"),
    ],
)
def test_bad_input_is_refused_and_loses_nothing(import_command, tmp_path, words, message):
    onnx.save(tagger(), tmp_path / "net.onnx")
    (tmp_path / "cut.onnx").write_bytes(tagger().SerializeToString()[:200])
    (tmp_path / "net.json").write_text("mine")
    np.save(tmp_path / "row.npy", np.arange(5))
    (tmp_path / "cut.npz").write_bytes(b"PK\x03\x04")
    for rows in (6, 7):
        np.save(tmp_path / f"{rows}.npy", np.zeros((rows, 2), int))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    done = import_command(*words.split())
    assert done.returncode == 2 and message in done.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_an_interpreter_without_onnx_is_named(import_command, tmp_path):
    bare = tmp_path / "bare"
    bare.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "$@"\n')
    bare.chmod(0o755)
    done = import_command("net.onnx", python=bare)
    assert done.returncode == 2 and "pip install onnx" in done.stderr


KERAS = """
import keras, numpy as np
from keras import layers

keras.utils.set_random_seed(0)
ids = keras.Input((8,), dtype="int32", name="ids")
x = layers.Embedding(10, 8)(ids)
x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x))
x = layers.Conv2D(4, 3, padding="same", activation="gelu")(layers.Reshape((4, 4, 4))(x))
x = layers.MaxPooling2D()(layers.BatchNormalization()(x))
model = keras.Model(ids, layers.Dense(3, activation="softmax")(layers.Dropout(0.1)(layers.Flatten()(x))))
np.save("ids.npy", data := np.random.randint(10, size=(4, 8)))
np.save("labels.npy", labels := np.random.randint(3, size=4))
np.save("loss.npy", keras.losses.SparseCategoricalCrossentropy()(labels, model(data)))
model.export("net.onnx", format="onnx")
"""


def test_a_keras_model_trains(detcheck, import_command, check_training, tensorflow_python, tmp_path):
    subprocess.run([tensorflow_python, "-c", KERAS], cwd=tmp_path, check=True)
    data = ("--data", "ids=ids.npy", "--data", "target=labels.npy")
    done = import_command("net.onnx", "-o", "model.json", "--loss", "cross-entropy", *data)
    assert done.returncode == 0, done.stderr
    assert {error["op"] for error in check_training()} == {"Conv", "Gather"}
    first = detcheck("record", "model.json").report["runs"][0]["losses"][0]
    assert first == pytest.approx(np.load(tmp_path / "loss.npy"), rel=1e-4)


@pytest.mark.real_processes
def test_it_replaces_only_a_model_and_that_ones_weights(tmp_path, imported, import_command):
    imported(tagger())
    (tmp_path / "net.json").chmod(0o640)
    imported(tagger())
    assert (tmp_path / "net.json").stat().st_mode & 0o777 == 0o640
    for name, output in (("config.json", "config.json"), ("mine.weights.safetensors", "mine.json")):
        (tmp_path / name).write_text('{"hidden": 3}')
        done = import_command("net.onnx", "-o", output)
        assert done.returncode == 2 and "is not replaced" in done.stderr
        assert (tmp_path / name).read_text() == '{"hidden": 3}'
