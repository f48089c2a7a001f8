import json
import subprocess
import sys

import pytest
from graphs import node, normal, trained


def varied(*settings):
    return [word for setting in settings for word in ("--vary", setting)]


def test_a_model_shrinks_to_one_step_node_and_row(detcheck):
    rows = [[1.0, 2.0]] * 64
    rows[41] = [1.0, -3.0]
    forward = [node("scaled", "Mul", "x", "w"), node("root", "Sqrt", "scaled"), node("bent", "Tanh", "root")]
    model = trained(forward, inputs={"x": {"values": rows, "batch": 16}}, parameters={"w": [1, 1]})
    result = detcheck("bisect", model)
    assert (result.status, result.report["minimal"]) == (1, ["root"])
    assert result.errors[0]["shrunk"] == {"steps": 1, "nodes": 1, "rows": 1}
    assert f"trials  {result.report['bisection']['trials']}" in result.stdout


@pytest.mark.parametrize("options", [[], ["--pin", "kernel=reference"], varied("optimizer.lr=0.01,0.02")])
def test_a_healthy_model_has_nothing_to_bisect(detcheck, options):
    result = detcheck("bisect", detcheck.examples / "classifier.json", *options)
    assert (result.status, result.report["minimal"]) == (0, [])


def test_the_fewest_kernels_to_pin(detcheck):
    model = detcheck.examples / "message_passing.json"
    blamed = {error["node"] for error in detcheck("run", model).errors}
    result = detcheck("bisect", model, "--pin", "kernel=reference")
    assert (result.status, set(result.report["minimal"])) == (1, blamed)
    assert detcheck("run", result.report["fixed_model"]).status == 0


def test_the_fewest_nodes_to_move_to_the_cpu(detcheck):
    forward = [node("bent", "Tanh", "x"), node("sums", "UnsortedSegmentSum", "bent", "ids", 2)]
    inputs = {"x": normal(64, 2), "ids": {"shape": [64], "integers": [0, 2]}}
    model = {"steps": 2, "inputs": inputs, "forward": forward}
    result = detcheck("bisect", model, "--device", "emulated-cuda", "--pin", "device=cpu")
    assert (result.status, result.report["minimal"]) == (1, ["sums"])


def test_one_culprit_among_a_thousand_nodes_takes_at_most_thirty_trials(detcheck):
    forward = [
        node(f"n{i}", "MatMul", f"n{i - 1}" if i else "x", [[1e5 if i == 617 else 1]]) for i in range(1000)
    ]
    forward[618] = node("n618", "Mul", "n617", 1e-5)
    model = {"steps": 1, "precision": "mixed_float16", "inputs": {"x": [[1]]}, "forward": forward}
    result = detcheck("bisect", model, "--pin", "precision=float32")
    assert (result.status, result.report["minimal"]) == (1, ["n617"])
    assert result.report["bisection"]["trials"] <= 30


def test_a_pin_that_does_not_help_names_no_node(detcheck):
    result = detcheck("bisect", detcheck.examples / "all_masked.json", "--pin", "kernel=reference")
    assert result.report["minimal"] == []
    assert "still fails" in result.report["inconclusive"]


def test_lamb_fails_only_with_float16(detcheck):
    model = detcheck.examples / "lamb_float16.json"
    settings = varied(
        "optimizer.type=Adam,LAMB", "seed=0,1", "precision=float32,mixed_float16", "clip_norm=5,9"
    )
    result = detcheck("bisect", model, *settings)
    assert (result.status, result.report["minimal"]) == (1, ["optimizer.type", "precision"])
    assert result.blamed("kind", "node") == [("nonfinite", "scores")]
    for change in ("optimizer.type=Adam", "precision=float32", "precision=mixed_bfloat16"):
        assert detcheck("run", model, "--set", change).status == 0


def test_settings_that_act_alone_are_all_given(detcheck):
    forward = [node("p", "Sqrt", "a"), node("q", "Sqrt", "b"), node("r", "Abs", "c")]
    model = {"steps": 1, "state": {"a": 1, "b": 1, "c": 1}, "forward": forward}
    report = detcheck("bisect", model, *varied("state.a=1,-1", "state.c=1,-1", "state.b=1,-1")).report
    assert sorted([report["minimal"], *report["bisection"]["others"]]) == [["state.a"], ["state.b"]]


def test_a_mix_of_settings_that_is_no_valid_model_is_unknown(detcheck):
    forward = [node("sum", "Add", "a", "b"), node("root", "Sqrt", "sum")]
    model = {"steps": 1, "state": {"a": [1, 1], "b": [1, 1]}, "forward": forward}
    report = detcheck("bisect", model, *varied("state.a=[1,1],[-5,1,1]", "state.b=[1,1],[1,1,1]")).report
    assert report["minimal"] == ["state.a", "state.b"]
    assert report["bisection"]["unknown_trials"] == 2


def test_a_bad_value_that_hides_the_fault_does_not_make_a_pass(detcheck):
    settings = varied("optimizer.type=Adam,LAMB", "precision=float32,mixed_float16", "loss_scale=1,dynamic")
    result = detcheck("bisect", detcheck.examples / "lamb_float16.json", *settings)
    assert (result.status, result.report["minimal"]) == (1, ["optimizer.type", "precision"])


def test_bad_values_that_do_not_all_go_together(detcheck):
    model = {"state": {"a": [1, 1], "b": [1, 1], "c": 1}, "forward": [node("s", "Add", "a", "b")]}
    model["forward"].append(node("root", "Sqrt", "c"))
    shapes = varied("steps=1,0", "state.c=1,-1")
    assert detcheck("bisect", model, *shapes).report["minimal"] == ["state.c"]
    result = detcheck("bisect", model, *varied("steps=1,0", "state.c=1,2"))
    assert result.status == 2
    assert "`steps`" in result.stderr


def test_each_way_to_crash_gets_its_own_settings(detcheck):
    script = "test {b}{c} = 11 && exit 3; test {a}{b} = 11 && exit 4; exit 0"
    result = detcheck("bisect", *varied("a=0,1", "b=0,1", "c=0,1"), "--", "sh", "-c", script)
    assert sorted([result.report["minimal"], *result.report["bisection"]["others"]]) == [
        ["a", "b"],
        ["b", "c"],
    ]
    assert len({error["id"] for error in result.errors}) == 2


SCRIPT = """
import os, sys

optimizer, precision, workers = sys.argv[1], sys.argv[3], int(sys.argv[5])
if optimizer == "lamb" and precision == "half" and workers > 1:
    os.abort()
"""


def test_a_script_that_aborts_only_under_three_of_six_settings(detcheck):
    (detcheck.folder / "train.py").write_text(SCRIPT)
    settings = ["opt=adam,lamb", "lr=1,2", "type=full,half", "batch=8,16", "workers=1,4", "seed=0,1"]
    words = ["{" + setting.split("=")[0] + "}" for setting in settings]
    result = detcheck("bisect", *varied(*settings), "--", sys.executable, "train.py", *words)
    assert (result.status, result.report["minimal"]) == (1, ["opt", "type", "workers"])
    assert [error["kind"] for error in result.errors] == ["crash"]


def test_a_program_that_fails_with_good_values_too_is_inconclusive(detcheck):
    result = detcheck("bisect", "--vary", "a=1,2", "--", "sh", "-c", "exit {a}")
    assert (result.status, result.report["minimal"]) == (2, [])
    assert result.report["inconclusive"] == "with every good value, the command exited with status 1"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--vary", "steps=1"], "GOOD,BAD, but got"),
        (["--vary", "stpes=1,2"], "did you mean `steps`"),
        (varied("steps=1,2", "steps=3,4"), "twice"),
        (["--pin", "kernel=fast"], "--pin"),
        (["--pin", "device=cpu"], "--device cuda"),
        (["--pin", "kernel=reference", "--vary", "steps=1,2"], "--vary"),
    ],
)
def test_bad_usage(detcheck, arguments, message):
    result = detcheck("bisect", detcheck.examples / "classifier.json", *arguments)
    assert result.status == 2
    assert message in result.stderr


def test_git_bisect_finds_the_commit_and_skips_a_broken_one(detcheck):
    def git(*words):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *map(str, words)]
        return subprocess.run(command, cwd=detcheck.folder, check=True, capture_output=True, text=True).stdout

    git("init")
    for number, x in enumerate([1, 2, 3, "broken", 4, 5, -1, -2]):
        model = json.dumps({"inputs": {"x": x}, "forward": [node("root", "Sqrt", "x")]})
        git("add", detcheck.model(model))
        git("commit", "-m", f"change {number}")
    git("bisect", "start", "HEAD", "HEAD~7")
    git("bisect", "run", detcheck.executable, "run", "model.json", "--git-bisect")
    assert git("log", "-1", "--format=%s", "refs/bisect/bad").strip() == "change 6"
    assert "skip" in git("bisect", "log")
