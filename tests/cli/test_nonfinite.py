import os
import random
import subprocess

import pytest
from graphs import by_step, node, normal, trained

WAYS = [["run"], ["run", "--only", "nonfinite"], ["run", "--from-step", "1"], ["record", "--probe", "none"]]


@pytest.mark.parametrize("way", WAYS, ids=" ".join)
@pytest.mark.parametrize(
    ("example", "blamed", "chain"),
    [
        ("constant_row", ("deviation", "backward", 2), ["deviation", "square"]),
        ("all_masked", ("choice", "forward", 2), ["masked", "choice"]),
        ("missing_value", ("sides", "input", 2), ["sides"]),
    ],
)
def test_examples(detcheck, way, example, blamed, chain):
    result = detcheck(*way, detcheck.examples / f"{example}.json")
    assert (result.status, result.blamed("node", "phase", "step")) == (1, [blamed])
    [error] = result.errors
    assert [link["node"] for link in error["chain"]] == chain
    assert not error["approximate"]


def test_a_mask_in_the_same_tensor_draws_no_blame(detcheck):
    forward = [
        node("scores", "Mul", "x", "w"),
        node("masked", "Add", "scores", ["-inf", 0, 0]),
        node("logs", "Log", "p"),
        node("biased", "Sub", "masked", "logs"),
        node("choice", "Softmax", "biased"),
    ]
    inputs = {"x": normal(3), "p": by_step([1, 1, 1], [1, 1, 0])}
    [error] = detcheck("run", trained(forward, inputs=inputs, parameters={"w": normal(3)})).errors
    assert (error["node"], error["step"]) == ("logs", 1)
    assert [link["node"] for link in error["chain"]] == ["logs", "choice"]


def test_a_nan_that_is_selected_away_draws_no_blame(detcheck):
    forward = [
        node("harmless", "Sqrt", [-1, 1]),
        node("harmful", "Sqrt", "p"),
        node("both", "Concat", "harmless", "harmful", attributes={"axis": 0}),
        node("kept", "Slice", "both", [1], [3]),
        node("y", "Mul", "kept", "w"),
    ]
    model = trained(forward, inputs={"p": by_step(1, 4, -1)}, parameters={"w": 1})
    assert detcheck("run", model).blamed("node", "step") == [("harmful", 2)]
    assert detcheck("run", model, "--steps", 2).report["findings"] == []


def test_two_causes_in_one_step_are_both_named(detcheck):
    forward = [
        node("root", "Sqrt", "p"),
        node("log", "Log", "p"),
        node("sum", "Add", "root", "log"),
        node("y", "Mul", "sum", "w"),
    ]
    model = trained(forward, inputs={"p": by_step(1, -1)}, parameters={"w": 1})
    assert detcheck("run", model).blamed("node") == [("log",), ("root",)]


def test_what_a_nan_causes_through_finite_values_is_not_a_second_cause(detcheck):
    forward = [
        node("positive", "Greater", "x", 0),
        node("count", "Cast", "positive", attributes={"to": "float32"}),
        node("share", "Reciprocal", "count"),
        node("weighted", "Mul", "x", "w"),
        node("y", "Concat", "share", "weighted", attributes={"axis": 0}),
    ]
    model = trained(forward, inputs={"x": by_step(1, "nan")}, parameters={"w": 1})
    assert detcheck("run", model).blamed("node", "phase") == [("x", "input")]


def gated(update=(), **keys):
    """The gradient is Inf in step 1 alone, and a gate then skips the update."""
    gradients = [
        node("size", "Abs", "grad:w"),
        node("usable", "Less", "size", 1e30),
        node("sum", "Add", "total", "grad:w"),
        node("keep", "Assign", "total", "sum"),
    ]
    return trained(
        [node("shifted", "Add", "w", "x"), node("root", "Sqrt", "shifted")],
        inputs={"x": by_step(1, 0, 1, 1)},
        parameters={"w": 0},
        state={"total": 0},
        gradients=gradients,
        optimizer={"type": "SGD", "lr": 0, "when": "usable"},
        update=list(update),
        steps=4,
        **keys,
    )


def test_a_skipped_overflow_that_is_cleared_is_no_error(detcheck):
    result = detcheck("run", gated([node("clear", "Assign", "total", 0)]))
    assert (result.status, result.report["coverage"]["skipped_updates"]) == (0, 1)


def test_the_op_that_should_have_dropped_a_skipped_overflow_is_blamed(detcheck):
    result = detcheck(
        "run", gated([node("zero", "Mul", "total", 0), node("clear", "Assign", "total", "zero")])
    )
    assert result.blamed("node", "phase", "step") == [("zero", "update", 1)]
    assert [link["node"] for link in result.errors[0]["chain"]] == ["root", "zero", "clear"]
    assert detcheck("run", gated()).blamed("node", "step") == [("keep", 1)]


def test_the_loss_of_a_skipped_step_is_a_warning(detcheck):
    model = trained(
        [
            node("log", "Log", "x"),
            node("y", "Add", "log", "w"),
            node("bad", "IsNaN", "y"),
            node("z", "Neg", "y"),
        ],
        inputs={"x": by_step(1, -1, 1)},
        parameters={"w": 0},
        gradients=[node("good", "Not", "bad")],
        optimizer={"type": "SGD", "when": "good"},
    )
    result = detcheck("run", model)
    assert (result.status, [warning["node"] for warning in result.findings("warning")]) == (0, ["log"])


def test_constants_that_never_change_are_no_finding(detcheck):
    model = trained([node("y", "Neg", "w")], parameters={"w": 1, "floor": "-inf"}, state={"unset": "nan"})
    assert detcheck("run", model).report["findings"] == []


def test_allow_nonfinite_moves_the_blame_on(detcheck):
    forward = [node("log", "Log", "x", allow_nonfinite=True)]
    assert detcheck("run", {"inputs": {"x": [0, 1]}, "forward": forward}).status == 0
    forward.append(node("product", "Mul", "log", "x"))
    assert detcheck("run", {"inputs": {"x": [0, 1]}, "forward": forward}).blamed("node") == [("product",)]


def test_a_mask_that_reaches_the_loss_fails(detcheck):
    model = trained([node("masked", "Add", "w", ["-inf", 0])], parameters={"w": [1, 2]})
    assert detcheck("run", model).blamed("kind", "node") == [("nonfinite", "loss")]


def test_an_optimizer_is_one_cause(detcheck):
    model = trained(
        [node("both", "Add", "a", "b"), node("y", "Mul", "both", [0, 1])],
        parameters={"a": [1, 1], "b": [1, 1]},
        optimizer={"type": "Adam", "eps": 0},
    )
    [error] = detcheck("run", model).errors
    assert (error["node"], error["phase"], error["step"]) == ("optimizer:a", "update", 0)
    assert {"a", "b"} <= set(error["tensors"])


def test_losses_that_are_not_finite_are_strings(detcheck):
    result = detcheck("record", trained([node("y", "Log", "x")], inputs={"x": by_step(1, 0, -1)}, steps=3))
    assert result.report["runs"][0]["losses"] == [0, "-inf", "nan"]


def peak_kilobytes(detcheck, model, steps):
    command = [detcheck.executable, "run", model, "--steps", str(steps), "--threads", "1"]
    process = subprocess.Popen(command, cwd=detcheck.folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 1
    return usage.ru_maxrss


def test_memory_stays_flat_while_a_nan_is_carried(detcheck):
    model = detcheck.model(gated([node("zero", "Mul", "total", 0), node("clear", "Assign", "total", "zero")]))
    # Each step keeps its loss and a fingerprint for the report; one link of a chain alone is larger.
    assert peak_kilobytes(detcheck, model, 30_000) - peak_kilobytes(detcheck, model, 1_000) < 29_000 * 0.2


def random_graph(chance, faulty):
    """Layers with harmless masks and discarded NaNs, and at most one that is fed a bad number in one step."""
    forward, last = [], "x"
    fault = chance.randrange(6) if faulty else None
    for layer in range(6):

        def add(op, *inputs, layer=layer):
            forward.append(node(f"{op}{layer}.{len(forward)}", op, *inputs))
            return forward[-1]["name"]

        last = add("Tanh", add("MatMul", last, "w"))
        kind = chance.choice(["mask", "discard", "plain"])
        if kind == "mask":
            last = add("Add", last, chance.sample(["-inf", 0, 0, 0], 4))
        if layer == fault:
            planted = add(chance.choice(["Log", "Sqrt"]), "dial")
            last = add("Add", last, planted)
        if kind == "mask":
            last = add("Softmax", last)
        if kind == "discard":
            last = add("Where", [True, False, True, True], last, add("Sqrt", [-1, 1, -1, -1]))
            last = add("Add", last, forward[-3]["name"])
    step = chance.randrange(4)
    inputs = {"x": normal(3, 4), "dial": by_step(*[-1 if s == step else 1 for s in range(4)])}
    model = trained(forward, inputs=inputs, parameters={"w": normal(4, 4)}, steps=4)
    return model, [(planted, step)] if faulty else []


@pytest.mark.parametrize("faulty", [True, False])
def test_random_graphs_blame_the_planted_node_alone(detcheck, faulty):
    for seed in range(40):
        model, planted = random_graph(random.Random(seed), faulty)
        assert detcheck("run", model).blamed("node", "step") == planted, seed


@pytest.mark.parametrize("command", [["run"], ["run", "--only", "nonfinite"], ["record"]])
@pytest.mark.parametrize("value", ["nan", "inf", 3])
def test_a_running_maximum_may_start_at_minus_inf_and_no_more(detcheck, tmp_path, command, value):
    (tmp_path / "x.csv").write_text(f"a,b\n1,-inf\n2,{value}\n" if value != 3 else "a,b\n1,2\n2,3\n")
    model = {
        "inputs": {"x": {"file": "x.csv", "columns": ["a", "b"], "batch": 1}},
        "state": {"peak": {"shape": [1, 2], "fill": "-inf"}},
        "forward": [node("higher", "Max", "peak", "x"), node("keep", "Assign", "peak", "higher")],
        "steps": 2,
    }
    assert detcheck(*command, model).blamed("node") == ([] if value == 3 else [("x",)])


def test_a_nan_is_not_blamed_on_a_later_op_that_would_give_inf(detcheck):
    model = {"inputs": {"x": [-1]}, "forward": [node("root", "Sqrt", "x"), node("ratio", "Div", "root", 0)]}
    assert detcheck("run", model).blamed("node") == [("root",)]


def test_many_harmless_infs_do_not_crowd_out_the_fault(detcheck):
    logs = [node(f"log{i}", "Log", "zero") for i in range(40)]
    joined = node("joined", "Concat", *(log["name"] for log in logs), "root", attributes={"axis": 0})
    forward = [*logs, node("root", "Sqrt", "negative"), joined, node("back", "Exp", "joined")]
    model = {"inputs": {"zero": [0], "negative": [-1]}, "forward": forward, "steps": 1}
    assert detcheck("run", model).blamed("node") == [("root",)]


def test_an_allowed_value_that_gets_through_is_one_finding(detcheck):
    forward = [node("log", "Log", "x", allow_nonfinite=True), node("y", "Mul", "log", "w")]
    result = detcheck("run", trained(forward, inputs={"x": [0, 1]}, parameters={"w": [1, 2]}, steps=1))
    assert [finding["severity"] for finding in result.report["findings"]] == ["error"]


def test_state_that_is_rewritten_is_reported_at_its_first_step(detcheck):
    model = {"state": {"s": [0]}, "forward": [node("set", "Assign", "s", "nan")], "steps": 4}
    assert detcheck("run", model).blamed("node", "step") == [("set", 0)]


def test_a_run_that_diverges_has_one_cause(detcheck):
    forward = [node("y", "Mul", "w", 3), node("squared", "Mul", "y", "y")]
    model = trained(forward, parameters={"w": 1}, optimizer={"type": "SGD", "lr": 5}, steps=60)
    [error] = detcheck("run", model).errors
    assert error["node"] == "squared"
    assert "learning rate" in error["fix"]["advice"]


def test_a_run_too_short_for_an_update_says_so(detcheck):
    for accumulate, count in ((100, 1), (5, 0)):
        report = detcheck(
            "run", detcheck.examples / "classifier.json", "--set", f"accumulate={accumulate}"
        ).report
        assert len(report["coverage"]["not_seen"]) == count
