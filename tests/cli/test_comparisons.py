"""--against, and traces through `diff` and --baseline."""

import numpy as np
import pytest
from graphs import by_step, node, normal, trained
from safetensors.numpy import load_file

LONG_SUM = {"inputs": {"x": normal(1_000_000)}, "forward": [node("total", "ReduceSum", "x")], "steps": 3}


def test_reference_kernels_match_on_every_side(detcheck):
    model = detcheck.examples / "message_passing.json"
    result = detcheck(
        "run", model, "--kernels", "reference", "--against", "threads=1,isa=scalar", "--steps", 3
    )
    assert (result.status, result.report["findings"]) == (0, [])
    assert (result.report["runs"][1]["threads"], result.report["runs"][1]["isa"]) == (1, "scalar")
    assert len({run["fingerprint"] for run in result.report["runs"]}) == 1


def test_rounding_is_a_note_unless_bitwise(detcheck):
    sides = ["--threads", 2, "--against", "threads=1"]
    loose = detcheck("run", LONG_SUM, *sides)
    assert (loose.status, [(n["kind"], n["node"]) for n in loose.findings("note")]) == (
        0,
        [("mismatch", "total")],
    )
    strict = detcheck("run", LONG_SUM, *sides, "--bitwise")
    assert (strict.status, strict.blamed("kind", "node")) == (1, [("mismatch", "total")])
    assert strict.errors[0]["size"]["differing"] == 1


def test_a_model_key_is_traced_to_where_it_enters(detcheck):
    model = trained([node("y", "Mul", "w", "x")], inputs={"x": normal(4)}, parameters={"w": normal(4)})
    assert detcheck("run", model, "--against", "seed=1").blamed("node") == [("w",), ("x",)]
    assert detcheck("run", model, "--against", "optimizer.lr=0.5").blamed("phase") == [("update",)]
    assert detcheck("run", model, "--against", "description=other").status == 0


def layers(third=1, extra=()):
    forward = [node("a", "Mul", "w", "x"), *extra, node("b", "Tanh", "a")]
    return trained(forward, inputs={"x": by_step(1, 2, third, 3)}, parameters={"w": normal(4)}, steps=4)


def record(detcheck, name, model, *options):
    assert detcheck("record", model, "--trace", name, *(options or ["--probe", "ops"])).status == 0
    return name


def test_diff_passes_over_ops_that_change_nothing(detcheck):
    first = record(detcheck, "a", layers(), "--probe", "ops", "--threads", 1)
    second = record(
        detcheck, "b", layers(extra=[node("logged", "Abs", "a")]), "--probe", "ops", "--threads", 3
    )
    result = detcheck("diff", first, second)
    assert (result.status, result.report["findings"]) == (0, [])
    assert [difference["name"] for difference in result.report["environment"]] == ["threads"]


def test_diff_names_the_first_difference(detcheck):
    result = detcheck("diff", record(detcheck, "a", layers()), record(detcheck, "b", layers(third=5)))
    assert (result.status, result.blamed("kind", "node", "step")) == (1, [("mismatch", "x", 2)])
    assert result.report["divergence"]["step"] == 2


@pytest.mark.parametrize("options", [["--probe", "gradients"], ["--probe", "ops", "--from-step", "3"]])
def test_diff_blames_no_op_for_what_came_before_its_probes(detcheck, options):
    result = detcheck(
        "diff", record(detcheck, "a", layers()), record(detcheck, "b", layers(third=5), *options)
    )
    assert (result.status, result.blamed("op", "step")) == (1, [("", 2)])


def test_diff_names_an_op_whose_inputs_match(detcheck):
    first = record(detcheck, "a", LONG_SUM, "--probe", "ops", "--threads", 1)
    second = record(detcheck, "b", LONG_SUM, "--probe", "ops", "--threads", 2)
    result = detcheck("diff", first, second)
    assert result.blamed("node") == [("total",)]
    assert result.report["environment"] == [{"name": "threads", "first": "1", "second": "2"}]


def test_a_trace_that_is_cut_short_cannot_pass(detcheck):
    whole = record(detcheck, "a", layers())
    (detcheck.folder / "cut").write_bytes((detcheck.folder / whole).read_bytes()[:-20])
    result = detcheck("diff", whole, "cut")
    assert (result.status, result.report["verdict"], result.errors) == (2, "inconclusive", [])
    assert "cut was cut short" in result.report["inconclusive"]
    shorter = record(detcheck, "b", layers(), "--steps", 2)
    report = detcheck("diff", whole, shorter).report
    assert report["verdict"] == "inconclusive"
    assert "the first run has 4 steps and the second has 2" in report["inconclusive"]


def test_a_baseline_gates_every_bit(detcheck):
    baseline = record(detcheck, "a", layers())
    assert detcheck("run", layers(), "--baseline", baseline).status == 0
    changed = detcheck("run", layers(third=1.0000001), "--baseline", baseline)
    assert changed.blamed("kind", "node", "step") == [("mismatch", "x", 2)]


def test_saved_tensors_open_in_safetensors(detcheck):
    model = trained([node("y", "Mul", "w", [2, 4])], parameters={"w": [1, 1]}, steps=3)
    model["state"] = {'odd "name"': {"values": [], "shape": [0, 2], "dtype": "int32"}}
    assert detcheck("record", model, "--save", "new/final.safetensors").status == 0
    saved = load_file(detcheck.folder / "new" / "final.safetensors")
    np.testing.assert_allclose(saved["w"], [0.97, 0.94], rtol=1e-6)
    assert (saved["optimizer.step"], saved['odd "name"'].shape) == (3, (0, 2))


def test_probing_leaves_the_result_alone(detcheck):
    model = detcheck.examples / "classifier.json"
    runs = [
        detcheck("record", model, "--probe", level).report["runs"][0]
        for level in ("none", "gradients", "ops")
    ]
    assert len({(run["fingerprint"], tuple(run["losses"])) for run in runs}) == 1
