import pytest
from graphs import node, normal, trained


def regression(x_size=1, loss_weight=1, **keys):
    forward = [
        node("guess", "MatMul", "x", "w"),
        node("miss", "Sub", "guess", "y"),
        node("squared", "Mul", "miss", "miss"),
        node("weighted", "Mul", "squared", loss_weight),
    ]
    inputs = {"x": {"shape": [16, 8], "uniform": [0.9 * x_size, x_size]}, "y": normal(16, 1)}
    parameters = {"w": {"shape": [8, 1], "fill": 1}}
    return trained(forward, **{"steps": 24, "inputs": inputs, "parameters": parameters, **keys})


def warnings_of(detcheck, *arguments):
    result = detcheck("run", *arguments)
    assert result.status == 0, result.stdout + result.stderr
    return [(finding["kind"], finding["node"], finding["phase"]) for finding in result.findings("warning")]


@pytest.mark.parametrize(("size", "expected"), [(6000, [("near_overflow", "guess", "forward")]), (3000, [])])
def test_float16_within_twice_of_overflow(detcheck, size, expected):
    keys = {"precision": "mixed_float16", "optimizer": {"type": "Adam"}}
    assert warnings_of(detcheck, regression(size, loss_weight=1e-6, **keys)) == expected


@pytest.mark.parametrize(("scale", "expected"), [(1, [("underflow", "guess", "backward")]), (2**24, [])])
def test_gradients_that_underflow(detcheck, scale, expected):
    keys = {"precision": "mixed_float16", "loss_scale": scale, "optimizer": {"type": "Adam"}, "steps": 4}
    assert warnings_of(detcheck, regression(loss_weight=1e-9, **keys)) == expected


def test_a_scale_that_keeps_falling(detcheck):
    forward = [node("zero", "Mul", "w", 0), node("root", "Sqrt", "zero")]
    model = trained(forward, parameters={"w": normal(3)}, loss_scale="dynamic", steps=30)
    result = detcheck("run", model)
    assert [warning["kind"] for warning in result.findings("warning")] == ["falling_scale"]
    assert result.blamed("node", "phase") == [("root", "backward")]


def test_weights_that_do_not_change(detcheck):
    model = regression(optimizer={"type": "SGD", "lr": 1e-12})
    assert warnings_of(detcheck, model) == [("stalled", "the weights", "update")]
    assert detcheck("run", model, "--fail-on", "warning").status == 1


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"accumulate": 8},
        {"accumulate": 100},
        {"precision": "mixed_bfloat16"},
        {"precision": "mixed_float16", "loss_scale": 128},
        {"precision": "mixed_float16", "loss_scale": "dynamic"},
        {"precision": "mixed_float16", "loss_scale": {"initial": 2**24, "growth_interval": 2}},
        {"precision": "mixed_float16", "loss_scale": "dynamic", "accumulate": 4, "clip_norm": 1},
    ],
    ids=str,
)
def test_healthy_models_get_none(detcheck, keys):
    changes = [word for key, value in keys.items() for word in ("--set", f"{key}={value}".replace("'", '"'))]
    assert warnings_of(detcheck, detcheck.examples / "classifier.json", "--steps", 40, *changes) == []
    assert warnings_of(detcheck, regression(**keys)) == []
