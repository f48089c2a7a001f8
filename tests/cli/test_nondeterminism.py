import json

import pytest
from graphs import by_step, node, normal, trained

SOURCES = [("receive", "forward"), ("send", "backward")]


def pooling(ids, **keys):
    forward = [
        node("scaled", "Mul", "x", "w"),
        node("pool", "UnsortedSegmentSum", "scaled", "ids", 64),
        node("bent", "Tanh", "pool"),
    ]
    return trained(forward, inputs={"x": normal(64, 8), "ids": ids}, parameters={"w": normal(8)}, **keys)


REPEATED = {"shape": [64], "integers": [0, 4]}
DISTINCT = {"values": list(range(64)), "dtype": "int64"}


@pytest.mark.parametrize("threads", [1, 2])
def test_names_both_sources_and_proves_the_fix(detcheck, threads):
    result = detcheck("run", detcheck.examples / "message_passing.json", "--threads", threads)
    assert (result.status, result.report["verdict"]) == (1, "fail")
    assert result.blamed("node", "phase") == SOURCES
    assert all(error["fix"]["verified"] and error["fix"]["time_ratio"] > 0 for error in result.errors)
    growth = result.report["divergence"]["growth"]
    assert growth[-1]["step"] == 19 and growth[-1]["parameters"] > 0

    fixed = detcheck.folder / result.report["fixed_model"]
    pinned = [n["name"] for n in json.loads(fixed.read_text())["forward"] if n.get("kernel") == "reference"]
    assert sorted(pinned) == ["receive", "send"]
    again = detcheck("run", fixed, "--threads", threads)
    assert (again.status, again.report["findings"]) == (0, [])


def test_one_thread_needs_provoking(detcheck):
    provoked = detcheck("run", pooling(REPEATED), "--threads", 1)
    assert provoked.blamed("node", "evidence") == [("pool", "provoked")]
    assert "order-sensitive on this data" in provoked.stdout
    assert provoked.report["divergence"]["provoked"]
    assert detcheck("run", pooling(REPEATED), "--threads", 1, "--no-provoke").status == 0


def test_an_op_is_not_blamed_for_its_name(detcheck):
    result = detcheck("run", pooling(DISTINCT))
    assert (result.status, result.report["findings"]) == (0, [])
    assert result.report["coverage"]["replays"] > 0


def test_a_source_that_wakes_late(detcheck):
    ids = {"values": list(range(64)) * 7 + [0] * 64, "dtype": "int64", "batch": 64}
    assert detcheck("run", pooling(ids, steps=8)).blamed("node", "step") == [("pool", 7)]
    assert detcheck("run", pooling(ids, steps=8), "--steps", 7).status == 0


def test_an_unused_result_is_a_note(detcheck):
    model = pooling(DISTINCT)
    model["inputs"]["few"] = REPEATED
    model["forward"].insert(0, node("logged", "UnsortedSegmentSum", "x", "few", 4))
    result = detcheck("run", model)
    assert result.status == 0
    assert [note["node"] for note in result.findings("note")] == ["logged"]


@pytest.mark.parametrize("options", [[], ["--no-verify"]])
def test_draws_and_ops_are_all_named_in_one_check(detcheck, options):
    model = pooling(REPEATED)
    model["parameters"]["w"]["seed"] = None
    model["inputs"]["x"]["seed"] = None
    model["forward"].insert(1, node("drop", "Dropout", "scaled", 0.5, True, attributes={"seed": None}))
    model["forward"][2]["inputs"][0] = "drop"
    result = detcheck("run", model, *options)
    assert result.blamed("node", "phase") == [
        ("drop", "forward"),
        ("pool", "forward"),
        ("w", "init"),
        ("x", "input"),
    ]
    assert {error["fix"]["verified"] for error in result.errors} == {not options}
    assert detcheck("run", result.report["fixed_model"]).status == 0


def test_a_draw_before_the_window_is_still_the_one_blamed(detcheck):
    result = detcheck("run", detcheck.examples / "unseeded_noise.json", "--from-step", 5)
    assert result.blamed("node", "step") == [("noise", 0)]


def test_data_that_changes_between_runs(detcheck):
    model = trained(
        [node("y", "Mul", "x", "w")], inputs={"x": {"file": "x.csv", "column": "x"}}, parameters={"w": 1}
    )
    grow = "echo . >> count; (echo x; wc -l < count) > x.csv"
    (detcheck.folder / "x.csv").write_text("x\n0\n")
    result = detcheck("run", model, "--before-each", grow)
    assert result.blamed("node", "phase") == [("x", "input")]
    assert not result.errors[0]["fix"]["verified"]


def test_a_fix_is_not_verified_without_the_runs(detcheck):
    result = detcheck("run", pooling(REPEATED), "--max-runs", 4)
    assert result.blamed("node") == [("pool",)]
    assert not result.errors[0]["fix"]["verified"]
    assert result.report["coverage"]["runs"] == 4


def test_runs_are_the_compared_ones(detcheck):
    result = detcheck("run", detcheck.examples / "classifier.json", "--runs", 3)
    assert result.status == 0
    assert [run["steps"] for run in result.report["runs"]] == [12, 12, 12]
    assert len({run["fingerprint"] for run in result.report["runs"]}) == 1


def test_a_window_past_the_end_is_no_pass(detcheck):
    result = detcheck("run", pooling(REPEATED), "--from-step", 10, "--threads", 1)
    assert (result.status, result.report["verdict"]) == (2, "inconclusive")
    assert "the run has 10 steps, and --from-step is 10" in result.report["inconclusive"]


def test_ids_outlast_edits_and_can_be_allowed(detcheck):
    [error] = detcheck("run", pooling(REPEATED)).errors
    (detcheck.folder / "allow").write_text(f"# known\n{error['id']}  the pooling\n")
    moved = detcheck.model("\n\n" + json.dumps(pooling(REPEATED)), "moved.json")
    allowed = detcheck("run", moved, "--allow", "allow")
    assert allowed.status == 0
    assert [note["id"] for note in allowed.findings("note")] == [error["id"]]


def test_an_index_out_of_range_is_a_finding(detcheck):
    result = detcheck("run", detcheck.examples / "unknown_token.json")
    assert (result.status, result.blamed("kind", "node", "step")) == (1, [("invalid", "embedded", 1)])


def test_a_dropout_that_does_nothing_is_a_warning(detcheck):
    model = trained(
        [node("drop", "Dropout", "w"), node("y", "Mul", "drop", "x")], parameters={"w": normal(3)}
    )
    model["inputs"] = {"x": by_step([1, 2, 3])}
    result = detcheck("run", model)
    assert (result.status, [warning["node"] for warning in result.findings("warning")]) == (0, ["drop"])
    assert detcheck("run", model, "--fail-on", "warning").status == 1


def cancelling_sum(*rest, **keys):
    """Its first segment is 0 in the source's order, and 1 in some others."""
    inputs = {"x": [1e8, 1, -1e8, 5], "ids": {"values": [0, 0, 0, 1], "dtype": "int64"}}
    forward = [node("sum", "UnsortedSegmentSum", "x", "ids", 2), *rest]
    return {"inputs": inputs, "forward": forward, "steps": 3, **keys}


@pytest.mark.parametrize("test", ["Greater", "Equal"])
def test_an_op_that_decides_a_closed_gate_is_blamed(detcheck, test):
    gate = [
        node("first", "Slice", "sum", [0], [1]),
        node("open", test, "first", 1 if test == "Equal" else 0.5),
    ]
    optimizer = {"type": "SGD", "when": "open"}
    trains = cancelling_sum(
        *gate, node("l", "Neg", "w"), parameters={"w": [1]}, loss="l", optimizer=optimizer
    )
    assigns = cancelling_sum(*gate, node("set", "Assign", "s", 2, when="open"), state={"s": [1]})
    for model in (trains, assigns):
        assert detcheck("run", model).blamed("node") == [("sum",)]


@pytest.mark.parametrize(("kept", "severity"), [(0, "error"), (1, "note")])
def test_a_varying_element_counts_only_if_it_is_used(detcheck, kept, severity):
    sliced = node("result", "Slice", "sum", [kept], [kept + 1])
    selected = node("result", "Where", [kept == 0, kept == 1], "sum", 0)
    for use in (sliced, selected):
        result = detcheck("run", cancelling_sum(use))
        assert [(f["node"], f["severity"]) for f in result.report["findings"]] == [("sum", severity)]


def test_two_zeros_do_not_hide_each_other(detcheck):
    again = node("again", "UnsortedSegmentSum", "x", "ids", 2)
    model = cancelling_sum(again, node("product", "Mul", "sum", "again"), node("size", "Abs", "product"))
    assert detcheck("run", model).blamed("node") == [("again",), ("sum",)]


def test_tensors_that_swap_their_values_differ(detcheck):
    first, second = ({"state": {"a": a, "b": b}, "forward": []} for a, b in ([1, 2], [2, 1]))
    fingerprints = {detcheck("record", model).report["runs"][0]["fingerprint"] for model in (first, second)}
    assert len(fingerprints) == 2


def test_an_unseeded_draw_is_blamed_however_seldom_it_shows(detcheck):
    forward = [
        node("rare", "Less", "coin", 1e-9),
        node("rate", "Where", "rare", 1, 2),
        node("y", "Mul", "rate", "w"),
    ]
    coin = {"shape": [1], "uniform": [0, 1], "seed": None}
    result = detcheck("run", trained(forward, inputs={"coin": coin}, parameters={"w": [1]}))
    assert result.blamed("node", "phase", "step") == [("coin", "input", 0)]
    assert detcheck("run", result.report["fixed_model"]).status == 0
