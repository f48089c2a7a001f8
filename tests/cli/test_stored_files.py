"""What users stored opens whole. The files in testdata/format-1 are never made again."""

import json
from pathlib import Path

import pytest
from safetensors.numpy import load_file

KEPT = Path(__file__).parents[2] / "testdata/format-1"
MODEL = KEPT / "model.json"


def holds(later, stored):
    """A later version may add keys."""
    if isinstance(stored, dict):
        return all(key in later and holds(later[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(later) == len(stored) and all(map(holds, later, stored))
    return later == stored


def test_the_model_still_ends_at_its_checkpoint(detcheck):
    assert detcheck("record", MODEL, "--save", "now.safetensors").status == 0
    assert detcheck("diff", KEPT / "final.safetensors", "now.safetensors").status == 0


def test_training_goes_on_from_the_checkpoint(detcheck):
    assert "table/part_1" in load_file(KEPT / "final.safetensors")
    resumed = detcheck("record", MODEL, "--set", f"start.checkpoint={KEPT / 'final.safetensors'}")
    whole = detcheck("record", MODEL, "--steps", 6)
    assert resumed.report["runs"][0]["losses"] == whole.report["runs"][0]["losses"][3:]


@pytest.mark.parametrize(("rate", "status"), [(0.1, 0), (0.2, 1)])
def test_the_trace_is_still_a_baseline(detcheck, rate, status):
    result = detcheck("run", MODEL, "--set", f"optimizer.lr={rate}", "--baseline", KEPT / "run.trace")
    assert result.status == status


def test_the_report_loses_nothing(detcheck):
    result = detcheck("report", KEPT / "report.json", "--html", "report.html")
    assert result.status == 1
    assert holds(result.report, json.loads((KEPT / "report.json").read_text()))
    assert result.errors[0]["cause"] in result.stdout


def test_the_traces_of_a_program_keep_their_events_and_settings(detcheck):
    result = detcheck("diff", KEPT / "program.trace", KEPT / "program-reference.trace")
    assert result.status == 0
    assert [run["losses"] for run in result.report["runs"]] == [[8, 3, 0]] * 2
    assert [run["kernels"] for run in result.report["runs"]] == ["native", "reference"]
    assert [run["kernel_set"] for run in result.report["runs"]] == ["native", "deterministic"]


def test_a_baseline_from_when_reference_meant_the_switch_needs_the_upgrade_step(detcheck, torch_python):
    check = ["run", "--baseline", KEPT / "program-reference.trace"]
    command = ["--", torch_python, KEPT / "train.py", 0.25]
    result = detcheck(*check, "--kernels", "reference", *command)
    assert (result.status, result.errors) == (2, [])
    assert "`--kernels deterministic`" in result.report["inconclusive"]
    result = detcheck(*check, "--kernels", "deterministic", *command[:-1], 0.125)
    assert result.status == 0 and "kernels" not in [one["name"] for one in result.report["environment"]]


@pytest.mark.parametrize(
    ("trace", "rate", "blamed"),
    [
        ("program.trace", 0.125, []),
        ("program.trace", 0.25, [("add", 0)]),
        ("program-reference.trace", 0.125, []),
    ],
)
def test_the_trace_of_a_program_is_still_a_baseline(detcheck, torch_python, trace, rate, blamed):
    result = detcheck("run", "--baseline", KEPT / trace, "--", torch_python, KEPT / "train.py", rate)
    assert (result.status, result.blamed("op", "step")) == (len(blamed), blamed)
