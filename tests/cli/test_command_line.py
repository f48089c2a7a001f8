import json
import os
import pty
import subprocess

import pytest
from graphs import node, normal, trained


def lines(*nodes, x='{"shape": [2, 3], "fill": 1}'):
    """A model whose nodes start on line 3."""
    return f'{{"inputs": {{"x": {x}}},\n"forward": [\n' + ",\n".join(nodes) + "]}"


RELU = '{"name": "y", "op": "Relu", "inputs": ["x"]}'


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (lines(RELU, "{oops}"), ["model.json:4"]),
        (lines(RELU.replace("Relu", "Rleu")), ["model.json:3", "`y`", "did you mean `Relu`"]),
        (lines(RELU.replace('["x"]', '["xx"]')), ["model.json:3", "`y`", "did you mean `x`"]),
        (lines(RELU.replace("inputs", "input")), ["model.json:3", "did you mean `inputs`"]),
        (lines('{"name": "y", "op": "Softmax", "inputs": ["x"], "attributes": {"axes": 1}}'), ["`axis`"]),
        (lines(RELU, RELU), ["model.json:4", "`y`"]),
        (lines('{"name": "y", "op": "MatMul", "inputs": ["x", [1, 2]]}'), ["model.json:3", "[2,3]", "[2]"]),
        (lines(RELU, x='{"file": "gone.npy"}'), ["model.json:1", "`x`", "gone.npy"]),
        (lines(RELU, x='{"file": "short.npy"}'), ["model.json:1", "`x`", "short.npy"]),
    ],
)
def test_a_bad_model_is_explained(detcheck, text, said):
    (detcheck.folder / "short.npy").write_bytes(b"\x93NUMPY\x01\x00\x76\x00{'descr'")
    result = detcheck("run", detcheck.model(text))
    assert (result.status, result.stdout, result.report) == (2, "", None)
    assert all(words in result.stderr for words in said), result.stderr


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("rnu model.json", "did you mean `run`"),
        ("run", "give one target"),
        ("run model.json -- python train.py", "give one target"),
        ("run train.py", "-- python train.py"),
        ("run gone.json", "gone.json"),
        ("run model.json --thread 2", "--thread"),
        ("run model.json --threads 0", "--threads"),
        ("run model.json --runs 1", "--runs"),
        ("run model.json --max-runs 1", "--max-runs"),
        ("run model.json --device abacus", "abacus"),
        ("run model.json --set steps", "KEY=VALUE"),
        ("run model.json --set stpes=1", "did you mean `steps`"),
        ("run model.json --against threads=two", "`two`"),
        ("run model.json --allow gone", "gone"),
        ("run model.json --before-each false", "--before-each"),
        ("run model.json --out model.json", "folder"),
        ("run model.json --baseline model.json", "trace"),
        ("record model.json --trace ./model.json", "something else"),
        ("record model.json --save final.npy", ".safetensors"),
        ("diff model.json model.json", "no index of a checkpoint"),
    ],
)
def test_a_usage_error_exits_2_and_loses_nothing(detcheck, arguments, said):
    model = detcheck.model(lines(RELU))
    result = detcheck(*arguments.split())
    assert result.status == 2
    assert said in result.stderr
    assert model.read_text() == lines(RELU)


def test_exit_statuses_for_ci(detcheck):
    failing = detcheck.examples / "all_masked.json"
    never = detcheck("run", failing, "--fail-on", "never")
    assert (never.status, never.report["verdict"]) == (0, "fail")
    assert detcheck("run", failing, "--git-bisect").status == 1
    for word, said in (("gone.json", "gone.json: cannot read"), ("--no-such-option", "was not expected")):
        skipped = detcheck("run", word, "--git-bisect")
        assert skipped.status == 125 and said in skipped.stderr


def test_a_model_with_nothing_to_compare_cannot_pass(detcheck):
    report = detcheck("run", {}).report
    assert (report["verdict"], report["inconclusive"]) == ("inconclusive", "no op was seen")


def test_lists_split_outside_brackets_and_quotes(detcheck):
    changes = 'inputs.x=[1, 2, 6],description="a, b",steps=2'
    model = trained([node("y", "Neg", "x")], inputs={"x": 0})
    assert detcheck("record", model, "--set", changes).report["runs"][0]["losses"] == [-3, -3]


def on_terminal(detcheck, *arguments, **variables):
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "", **variables}
    subprocess.run([detcheck.executable, *arguments], stdout=theirs, env=environment, cwd=detcheck.folder)
    os.close(theirs)
    with os.fdopen(ours, "rb", buffering=0) as screen:
        return screen.read(4096)


def test_colour_only_on_a_terminal_that_wants_it(detcheck):
    model = detcheck.examples / "all_masked.json"
    assert b"\x1b[1;31merror:" in on_terminal(detcheck, "run", model)
    assert b"\x1b" not in on_terminal(detcheck, "run", model, NO_COLOR="1")
    assert "\x1b" not in detcheck("run", model).stdout


def test_names_stay_text(detcheck):
    name = "../{0}\x1b[2J\x9b\npass: é"
    model = {"inputs": {name: normal(2, seed=None)}, "forward": [node("y", "Neg", name)]}
    result = detcheck("run", detcheck.model(model, "it's here.json"))
    assert result.blamed("node") == [(name,)]
    assert "../{0}\\x1b[2J\\u009b\\x0apass: é" in result.stdout
    assert "detcheck run 'detcheck-out/it'\\''s here.fixed.json'" in result.stdout
    assert "\x1b" not in detcheck("run", {"forward": [node("y", name)]}).stderr


def test_ops_says_what_can_change_bits(detcheck):
    ops = {row["op"]: row for row in detcheck("ops").report["ops"]}
    assert (ops["Gather"]["forward"], ops["Gather"]["backward"]) == ([], ["order"])
    assert (ops["SegmentSum"]["forward"], ops["MatMul"]["forward"]) == (["order"], ["split"])
    assert (ops["Dropout"]["forward"], ops["Less"]["backward"]) == (["draw"], None)
    assert ops["Relu"]["kernels"] == ["reference"]


def test_init_writes_a_model_that_passes_and_replaces_nothing(detcheck):
    def init():
        return subprocess.run([detcheck.executable, "init"], cwd=detcheck.folder, capture_output=True)

    assert init().returncode == 0
    starter = detcheck.folder / "model.json"
    detcheck.model_schema.validate(json.loads(starter.read_text()))
    assert detcheck("run", starter).status == 0
    starter.write_text("mine")
    refused = init()
    assert (refused.returncode, starter.read_text()) == (2, "mine")
    assert b"model.json: it is there already" in refused.stderr
