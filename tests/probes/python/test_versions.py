"""Frameworks that the probe was not made for. A stub stands in for each, so none is started."""

import sys

import pytest

STUBS = {
    "torch": "class autograd:\n    def backward(): pass\ntrain = lambda: autograd.backward()",
    "tensorflow": "class GradientTape:\n    def gradient(_): 0\ntrain = lambda: GradientTape.gradient(0)",
}
RANGES = {"torch": "PyTorch 2.6 to 2.16", "tensorflow": "TensorFlow 2.16 to 2.22"}


@pytest.fixture
def script_on(tmp_path):
    def write(framework, version, body):
        (tmp_path / f"{framework}.py").write_text(f"__version__ = {version!r}\n{STUBS[framework]}")
        (tmp_path / "train.py").write_text(
            f"import time, {framework} as framework\nprint('imported')\n{body}"
        )
        return ["--show-output", "--", sys.executable, "train.py"]

    return write


@pytest.mark.parametrize(
    ("framework", "version", "says"),
    [
        ("torch", "2.5.1+cu121", "PyTorch 2.5.1+cu121 is too old"),
        ("torch", "1.13.0", "too old"),
        ("torch", "3.0.0", "the probe failed on PyTorch 3.0.0"),
        ("tensorflow", "2.9.0", "TensorFlow 2.9.0 is too old"),
        ("tensorflow", "2.99.0", "the probe failed"),
    ],
)
def test_a_check_ends_at_the_first_backward_pass_and_names_the_range(
    detcheck, script_on, framework, version, says
):
    result = detcheck("run", *script_on(framework, version, "framework.train()\ntime.sleep(500)"))
    assert (result.status, result.report["coverage"]["runs"]) == (2, 1)
    assert says in result.report["inconclusive"] and RANGES[framework] in result.report["inconclusive"]
    assert "imported" in result.stderr


def test_a_program_that_does_not_train_is_told_too(detcheck, script_on):
    result = detcheck("run", *script_on("torch", "2.0.0", ""))
    assert result.status == 2 and RANGES["torch"] in result.report["inconclusive"]


def test_a_real_job_runs_to_its_end(detcheck, script_on):
    result = detcheck(
        "record", *script_on("torch", "2.0.0", "framework.train()\ntime.sleep(0.5)\nprint('ended')")
    )
    assert result.status == 2 and "ended" in result.stderr
