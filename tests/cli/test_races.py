import json

import pytest
from graphs import node, normal, trained

ASYNC = {"count": 2, "mode": "async"}


@pytest.mark.parametrize("seed", range(10))
def test_the_race_and_its_nan_are_found_with_one_switch(detcheck, seed):
    result = detcheck("run", detcheck.examples / "shared_scratch.json", "--set", f"seed={seed}")
    race, nan = result.errors
    assert (race["kind"], race["tensors"]) == ("race", ["scratch"])
    assert [(one["kind"], one["worker"], one["node"]) for one in race["accesses"]] == [
        ("write", 0, "fetch"),
        ("write", 1, "fetch"),
        ("read", 0, "surprise"),
    ]
    assert (nan["kind"], nan["node"]) == ("nonfinite", "size")
    assert [len(error["schedule"]) for error in result.errors] == [1, 1]
    assert [error["fix"]["verified"] for error in result.errors] == [True, True]
    assert result.report["coverage"]["schedules"] >= 30


def test_reproducers_fail_every_time_and_the_fixed_model_passes(detcheck):
    result = detcheck("run", detcheck.examples / "shared_scratch.json")
    for error in result.errors:
        assert json.loads((detcheck.folder / error["reproducer"]).read_text())["steps"] == 1
        for _ in range(3):
            assert error["id"] in [again["id"] for again in detcheck("run", error["reproducer"]).errors]
    assert detcheck("run", result.report["fixed_model"]).status == 0


def test_a_fixed_schedule_is_the_only_one_tried(detcheck):
    result = detcheck("run", detcheck.examples / "shared_scratch.json", "--set", "workers.schedule=[]")
    assert (result.status, result.report["coverage"]["schedules"]) == (0, 1)
    assert any("schedule" in gap for gap in result.report["coverage"]["not_seen"])


@pytest.mark.parametrize(
    "keys",
    [
        {"optimizer": {"type": "SGD", "lr": 0.1, "momentum": 0.9}},
        {"optimizer": {"type": "RMSprop"}, "accumulate": 2},
        {"precision": "mixed_float16", "loss_scale": {"initial": 2**20, "growth_interval": 2}},
    ],
    ids=str,
)
def test_stale_reads_and_lost_updates_are_notes(detcheck, keys):
    model = json.loads((detcheck.examples / "classifier.json").read_text())
    result = detcheck("run", model | keys | {"workers": {"count": 3, "mode": "async"}})
    assert (result.status, result.findings("warning")) == (0, [])
    assert [note["kind"] for note in result.findings("note")] == ["race"]


def scratch_model(value, *more, **keys):
    forward = [*more, node("put", "Assign", "scratch", value, **keys), node("get", "Neg", "scratch")]
    return {"inputs": {"x": normal(2)}, "state": {"scratch": [0, 0]}, "forward": forward, "workers": ASYNC}


def test_a_race_is_found_without_a_nan(detcheck):
    assert detcheck("run", scratch_model("x")).blamed("kind", "node") == [("race", "put")]


def test_being_overwritten_with_the_same_bits_is_no_race(detcheck):
    assert detcheck("run", scratch_model(3)).status == 0


@pytest.mark.parametrize("lag", [1, 3])
def test_a_race_between_different_steps(detcheck, lag):
    turns = [
        node("lag", "Mul", "worker", lag),
        node("turn", "Sub", 4, "lag"),
        node("is_due", "Equal", "step", "turn"),
    ]
    [race] = detcheck("run", scratch_model("x", *turns, when="is_due")).errors
    assert {one["step"] for one in race["accesses"]} == {4 - lag, 4}
    assert detcheck("run", race["reproducer"]).status == 1


def test_a_gradient_uses_the_weights_that_its_forward_pass_read(detcheck):
    forward = [node("square", "Mul", "w", "w"), node("other", "Add", "square", "offset")]
    schedule = [{"worker": 0, "step": 0, "before": "other", "to": 1}]
    model = trained(forward, parameters={"w": 1}, state={"offset": 0}, workers=ASYNC | {"schedule": schedule})
    model |= {"steps": 2, "optimizer": {"type": "SGD", "lr": 0.125}}
    # Both workers take the gradient at 1, so the second step starts from 0.5.
    assert detcheck("record", model).report["runs"][0]["losses"] == [1, 0.25]


def test_too_few_runs_to_look_for_races_cannot_pass(detcheck):
    result = detcheck("run", detcheck.examples / "shared_scratch.json", "--max-runs", 2)
    assert result.status == 2 and "no run in which to look for races" in result.report["inconclusive"]


def test_one_run_says_that_it_tried_no_other_schedule(detcheck):
    report = detcheck("run", detcheck.examples / "shared_scratch.json", "--only", "nonfinite").report
    assert any("races" in gap for gap in report["coverage"]["not_seen"])


def test_bisect_finds_that_the_mode_matters(detcheck):
    settings = ["--vary", "workers.count=1,2", "--vary", "seed=0,1"]
    report = detcheck("bisect", detcheck.examples / "shared_scratch.json", *settings).report
    assert report["minimal"] == ["workers.count"]


@pytest.mark.parametrize(
    ("change", "message"),
    [({"before": "gte"}, "no node that uses a shared tensor"), ({"to": 0}, "another"), ({"to": 2}, "0 to 1")],
)
def test_a_bad_schedule_is_refused(detcheck, change, message):
    schedule = [{"worker": 0, "step": 0, "before": "get", "to": 1} | change]
    result = detcheck("run", scratch_model("x") | {"workers": ASYNC | {"schedule": schedule}})
    assert result.status == 2
    assert message in result.stderr
