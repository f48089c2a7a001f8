"""The story of a NaN, and the models that show a finding again."""

import json
import shutil

import pytest
from graphs import by_step, node, normal, trained


def test_an_accumulator_that_keeps_a_skipped_overflow(detcheck):
    result = detcheck("run", detcheck.examples / "kept_overflow.json")
    assert result.blamed("node", "phase", "step") == [("emptied", "update", 5)]
    [error] = result.errors
    links = {link["node"]: link for link in error["chain"]}
    assert links["guess"]["phase"] == "backward"
    assert "does not fit float16" in links["guess"]["values"]
    assert links["emptied"]["values"] in ("Inf + -Inf", "-Inf + Inf")
    assert "reset" in links
    assert "total" in error["tensors"]
    assert "stalled" in [finding["kind"] for finding in result.findings("warning")]


def test_the_accumulator_passes_once_it_is_assigned_zero(detcheck):
    result = detcheck("run", detcheck.examples / "kept_overflow.json", "--set", "update.reset.inputs.1=0")
    assert (result.status, result.report["coverage"]["skipped_updates"]) == (0, 9)


@pytest.mark.parametrize(
    ("fault", "bad", "values"),
    [
        (node("fault", "Div", "x", "x"), 0, "0 / 0"),
        (node("fault", "Sqrt", "x"), -0.05, "sqrt(-0.05)"),
        (node("fault", "Cast", "x", attributes={"to": "float16"}), 70112, "70112 does not fit float16"),
    ],
)
def test_the_operands_at_the_first_bad_element_and_the_row(detcheck, fault, bad, values):
    rows = [[1, 2]] * 12
    rows[9] = [1, bad]
    result = detcheck("run", {"steps": 3, "inputs": {"x": {"values": rows, "batch": 4}}, "forward": [fault]})
    [error] = result.errors
    assert (error["chain"][0]["values"], error["chain"][0]["element"]) == (values, [1, 1])
    assert error["row"] == {"input": "x", "step": 2, "in_batch": 1, "in_data": 9}
    assert values in result.stdout


def test_no_row_is_named_when_every_row_fails(detcheck):
    inputs = {"x": {"values": [[-1]] * 4, "batch": 4}}
    [error] = detcheck("run", {"inputs": inputs, "forward": [node("root", "Sqrt", "x")]}).errors
    assert error["row"] is None


def test_a_chain_goes_through_an_optimizer_slot(detcheck):
    model = trained([node("y", "Mul", "x", "w")], inputs={"x": by_step(1, 1e30, 1, 1)}, steps=4)
    model |= {"parameters": {"w": 1}, "optimizer": {"type": "Adam"}}
    [error] = detcheck("run", model).errors
    assert (error["node"], error["step"]) == ("optimizer:w", 1)
    assert "optimizer.v:w" in error["tensors"]


@pytest.mark.parametrize("command", ["run", "bisect"])
@pytest.mark.parametrize(
    "example",
    [
        "all_masked",
        "constant_row",
        "kept_overflow",
        "lamb_float16",
        "message_passing",
        "missing_value",
        "unknown_token",
        "unseeded_noise",
    ],
)
def test_each_error_has_a_reproducer_that_fails_anywhere_in_one_step(detcheck, command, example):
    result = detcheck(command, detcheck.examples / f"{example}.json")
    assert result.status == 1
    for number, error in enumerate(result.errors):
        moved = shutil.move(
            (detcheck.folder / error["reproducer"]).parent, detcheck.folder / f"moved{number}"
        )
        assert json.loads((moved / "model.json").read_text())["steps"] == 1
        again = detcheck("run", moved / "model.json")
        # A tensor, unlike a node, has no key that keeps its line.
        keys = ["kind", "node", "phase"] + ["source"] * (error["phase"] != "input")
        assert again.blamed(*keys) == [tuple(error[key] for key in keys)]


def test_a_late_fault_starts_from_the_state_that_it_needs(detcheck):
    model = {
        "steps": 400,
        "inputs": {"x": normal(3)},
        "state": {"fuel": 300},
        "forward": [
            node("root", "Sqrt", "fuel"),
            node("y", "Mul", "root", "x"),
            node("less", "Sub", "fuel", 1),
        ],
        "loss": "root",
        "update": [node("burn", "Assign", "fuel", "less")],
    }
    [error] = detcheck("run", model).errors
    reproducer = json.loads((detcheck.folder / error["reproducer"]).read_text())
    assert (reproducer["start"]["step"], reproducer["steps"]) == (301, 1)
    assert detcheck("run", error["reproducer"]).blamed("node", "step") == [("root", 301)]


def test_checking_a_reproducer_leaves_it_as_it_was(detcheck):
    [error] = detcheck("run", detcheck.examples / "missing_value.json").errors
    folder = (detcheck.folder / error["reproducer"]).parent
    before = {file: file.read_bytes() for file in folder.iterdir()}
    assert detcheck("bisect", error["reproducer"]).status == 1
    assert {file: file.read_bytes() for file in folder.iterdir()} == before
