"""What a loss scaler, an accumulation, a cast and a masked sum excuse, and what a pass leaves open."""

import pytest
from graphs import by_step, node, normal, trained

COMMANDS = pytest.mark.parametrize(
    "command", [["run"], ["run", "--only", "nonfinite"], ["record"]], ids=" ".join
)


def findings_of(result):
    return [
        (one["severity"], one["node"], one["phase"])
        for one in result.report["findings"]
        if one["kind"] == "nonfinite"
    ]


def root_of(*values, **keys):
    """The root of a negative value is NaN, and the gradient of the root of 0 divides by 0."""
    forward = [node("scaled", "Mul", "w", "x"), node("root", "Sqrt", "scaled")]
    return trained(
        forward, inputs={"x": by_step(*values)}, parameters={"w": [1.0]}, steps=len(values), **keys
    )


@COMMANDS
@pytest.mark.parametrize(("bad", "phase"), [(-1.0, "forward"), (0.0, "backward")])
@pytest.mark.parametrize(
    ("steps", "severity"),
    [("gbg", "warning"), ("bbg", "warning"), ("gbb", "error"), ("bgb", "error"), ("bbb", "error")],
)
def test_what_no_smaller_scale_would_cure(detcheck, command, bad, phase, steps, severity):
    model = root_of(*(bad if step == "b" else 1.0 for step in steps), loss_scale="dynamic")
    result = detcheck(*command, model)
    assert (result.status, findings_of(result)) == (severity == "error", [(severity, "root", phase)])


@COMMANDS
@pytest.mark.parametrize("op", ["Mul", "Div"])
@pytest.mark.parametrize(("steps", "verdict"), [(3, "inconclusive"), (20, "pass")])
def test_overflow_alone_is_excused_but_a_run_without_an_update_does_not_pass(
    detcheck, command, op, steps, verdict
):
    tensors = {"inputs": {"x": [0.25]}, "parameters": {"w": [1.0]}}
    model = trained([node("y", op, "w", "x")], **tensors, steps=steps, loss_scale={"initial": 2**127})
    model["forward"].insert(1, node("big", "Mul", "y", 1024))
    model["forward"][-1]["inputs"] = ["big"]
    result = detcheck(*command, model)
    assert (result.report["verdict"], findings_of(result)) == (verdict, [])
    assert ("check more steps" in result.stdout) == (verdict == "inconclusive")


@COMMANDS
@pytest.mark.parametrize(("bad", "phase"), [(-1.0, "forward"), (0.0, "backward")])
def test_a_nan_in_an_unfinished_accumulation_is_blamed_on_its_op(detcheck, command, bad, phase):
    result = detcheck(*command, root_of(1.0, 1.0, 1.0, 1.0, bad, 1.0, accumulate=4))
    assert findings_of(result) == [("error", "root", phase)]


def with_cast(value, uses_it=True, **keys):
    forward = [
        node("root", "Log", "x"),
        node("whole", "Cast", "root", attributes={"to": "int32"}, **keys),
        node("back", "Cast", "whole", attributes={"to": "float32"}),
        node("y", "Mul", "w", "back" if uses_it else "x"),
    ]
    return trained(forward, inputs={"x": [value, 4.0]}, parameters={"w": [1.0, 1.0]}, steps=2)


@pytest.mark.parametrize("command", [["run"], ["run", "--only", "nonfinite"]], ids=" ".join)
def test_a_nan_that_is_cast_to_an_integer(detcheck, command):
    result = detcheck(*command, with_cast(-1.0))
    assert findings_of(result) == [("error", "root", "forward")]
    assert [link["node"] for link in result.errors[0]["chain"]] == ["root", "whole"]
    assert findings_of(detcheck(*command, with_cast(-1.0, uses_it=False))) == [("warning", "root", "forward")]
    assert findings_of(detcheck(*command, with_cast(-1.0, allow_nonfinite=True))) == []
    assert findings_of(detcheck(*command, with_cast(2.0))) == []


@pytest.mark.parametrize(
    ("low", "options", "severity"), [(-2, [], "warning"), (1, [], "error"), (-2, ["--no-verify"], "error")]
)
def test_a_sum_whose_other_orders_change_no_probe_is_a_warning(detcheck, low, options, severity):
    inputs = {"at": {"integers": [0, 3], "shape": [64]}, "x": {"uniform": [low, low + 1], "shape": [64, 4]}}
    forward = [
        node("sum", "UnsortedSegmentSum", "x", "at", 3),
        node("on", "Relu", "sum"),
        node("y", "Mul", "on", "w"),
    ]
    model = trained(forward, inputs=inputs, parameters={"w": normal(3, 4)}, steps=3)
    (finding,) = detcheck("run", model, *options).report["findings"]
    assert (finding["node"], finding["severity"]) == ("sum", severity)
    assert bool(finding["tensors"]) == (severity == "error")


def test_a_pass_names_its_unseeded_draws(detcheck):
    inputs = {"noise": normal(2, seed=None), "seeded": normal(2)}
    forward = [node("none", "Less", "noise", 100.0), node("y", "Where", "none", "w", "seeded")]
    result = detcheck("record", trained(forward, inputs=inputs, parameters={"w": normal(2)}))
    assert [gap for gap in result.report["coverage"]["not_seen"] if "draws" in gap] == [
        "what other draws of `noise` would do: it has no seed"
    ]


@pytest.mark.parametrize(
    ("keys", "unread"),
    [
        ({"steps": 2}, ["6 of the 10 rows of `x`, which no step read: 4 to 9"]),
        ({"steps": 2, "workers": {"count": 2}}, ["2 of the 10 rows of `x`, which no step read: 8 to 9"]),
        (
            {"steps": 2, "start": {"step": 1}},
            ["6 of the 10 rows of `x`, which no step read: 6 to 9, and 0 to 1"],
        ),
        ({"steps": 5}, []),
    ],
)
def test_a_pass_names_the_rows_that_were_never_read(detcheck, keys, unread):
    (detcheck.folder / "x.csv").write_text("value\n" + "1\n" * 10)
    inputs = {"x": {"file": "x.csv", "column": "value", "batch": 2}}
    result = detcheck(
        "run", trained([node("y", "Mul", "x", "w")], inputs=inputs, parameters={"w": 1}, **keys)
    )
    assert (result.status, result.report["coverage"]["not_seen"]) == (0, unread)


def test_an_op_that_both_receives_an_overflow_and_makes_one_is_excused(detcheck):
    forward = [node("y", "MatMul", "w", "x"), node("big", "Mul", "y", "gain")]
    inputs = {"x": [[1e30, 1e30], [1e30, 1.0]], "gain": [[1e30, 1.0]]}
    model = trained(
        forward, inputs=inputs, parameters={"w": [[0.0, 0.0]]}, steps=2, loss_scale={"initial": 2**40}
    )
    result = detcheck("run", "--only", "nonfinite", model)
    assert (result.report["verdict"], findings_of(result)) == ("inconclusive", [])
