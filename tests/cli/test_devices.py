"""--device and `selftest`, on the emulated card."""

import shutil
import subprocess

import pytest
from graphs import by_step, node, normal, trained

EMULATED = ["--device", "emulated-cuda"]
PLACE = ("kind", "node", "phase", "step")


def segments(**keys):
    return trained(
        [node("scaled", "Mul", "w", "x"), node("sum", "UnsortedSegmentSum", "scaled", "ids", 3, **keys)],
        inputs={"x": normal(900, 4), "ids": {"shape": [900], "integers": [0, 3]}},
        parameters={"w": normal(4)},
        steps=3,
    )


@pytest.mark.parametrize("example", ["message_passing", "classifier"])
def test_reference_training_ends_on_the_same_bits(detcheck, example):
    model = detcheck.examples / f"{example}.json"
    result = detcheck(
        "run", model, "--kernels", "reference", "--against", "device=emulated-cuda", "--steps", 3
    )
    assert (result.status, result.report["findings"]) == (0, [])
    assert [run["device"] for run in result.report["runs"]] == ["cpu", "emulated-cuda", "cpu"]
    assert len({run["fingerprint"] for run in result.report["runs"]}) == 1


def test_native_kernels_differ_by_rounding_and_the_nearer_side_is_named(detcheck):
    model = {"inputs": {"a": normal(5, 3000), "b": normal(3000, 5)}, "steps": 1}
    model["forward"] = [node("product", "MatMul", "a", "b")]
    result = detcheck(
        "run", model, "--kernels", "reference", "--against", "device=emulated-cuda,kernels=native"
    )
    (note,) = result.report["findings"]
    assert (result.status, note["kind"], note["severity"]) == (0, "mismatch", "note")
    # The emulated BLAS has one long chain where the reference kernel has blocks.
    assert 0 < note["errors"]["first"] < note["errors"]["second"] < 1e-5
    assert 0 < note["size"]["relative"] < 1e-3
    assert "the first side is nearer to float64" in result.stdout


def test_a_race_is_observed_and_its_kernel_is_named(detcheck):
    result = detcheck("run", segments(), *EMULATED, "--no-provoke")
    (error,) = result.errors
    assert (error["node"], error["evidence"], error["fix"]["verified"]) == ("sum", "observed", True)
    assert ".fixed.json --device emulated-cuda\n" in result.stdout
    (launch,) = error["launches"]
    assert "commit_as_threads_arrive" in launch["name"]
    assert (launch["grid"], launch["block"]) == ([15, 1, 1], [256, 1, 1])
    assert error["other_launches"] is None
    assert "float>, grid 15x1x1, block 256x1x1" in result.stdout
    assert result.report["runs"][0]["gpu"] == "emulated card"


def test_a_node_on_the_cpu_launches_nothing(detcheck):
    result = detcheck("run", segments(device="cpu", kernel="native"), *EMULATED, "--threads", 1)
    assert [(e["node"], e["evidence"], e["launches"]) for e in result.errors] == [("sum", "provoked", [])]
    assert detcheck("run", segments(device="cpu"), *EMULATED).status == 0


@pytest.mark.parametrize("example", ["all_masked", "constant_row", "missing_value", "unknown_token"])
def test_nan_and_bad_indices_are_found_as_on_the_cpu(detcheck, example):
    options = [detcheck.examples / f"{example}.json", "--kernels", "reference"]
    on_cpu = detcheck("run", *options).blamed(*PLACE)
    assert on_cpu
    assert detcheck("run", *options, *EMULATED).blamed(*PLACE) == on_cpu


def test_a_closed_gate_skips_the_update(detcheck):
    model = trained([node("y", "Mul", "w", "w")], inputs={"open": by_step(1, 0, 1, dtype="bool")}, steps=3)
    model |= {"parameters": {"w": normal(4)}, "optimizer": {"type": "Adam", "when": "open"}}
    on_cpu, on_gpu = (detcheck("record", model, *device).report for device in ([], EMULATED))
    assert on_gpu["coverage"]["skipped_updates"] == 1
    assert on_gpu["runs"][0]["fingerprint"] == on_cpu["runs"][0]["fingerprint"]


def test_a_full_card_names_the_node(detcheck):
    model = {"inputs": {"x": normal(1)}, "forward": [node("wide", "Expand", "x", [1 << 20, 1 << 12])]}
    result = detcheck("run", model, *EMULATED)
    assert result.status == 2
    assert "node `wide` (Expand): the GPU is out of memory" in result.stderr


@pytest.mark.parametrize("device", ["cuda:99", "cuda:", "cuda:-1", "cuda:0x", "gpu"])
def test_a_device_that_is_not_there_is_refused(detcheck, device):
    for words in (["run", segments(), "--device", device], ["selftest", "--device", device]):
        result = detcheck(*words)
        assert (result.status, result.report) == (2, None)
        assert f"`{device}`" in result.stderr


def test_the_executable_works_without_its_modules(detcheck, tmp_path):
    detcheck.executable = shutil.copy(detcheck.executable, tmp_path)
    assert "cuda" not in subprocess.check_output(["ldd", detcheck.executable], text=True)
    assert detcheck("record", segments()).status == 0
    refused = detcheck("record", segments(), "--device", "cuda")
    assert (refused.status, "built without the CUDA Toolkit" in refused.stderr) == (2, True)


@pytest.mark.parametrize("device", ["cpu", "emulated-cuda"])
def test_selftest_matches_the_stored_fingerprints(detcheck, device):
    result = detcheck("selftest", "--device", device)
    assert (result.status, result.report["verdict"]) == (0, "pass")
    assert {tested["device"] for tested in result.report["devices"]} == {device}
    for tested in result.report["devices"]:
        assert len({kernel["fingerprint"] for kernel in tested["kernels"]}) == len(tested["kernels"]) > 50
