"""Synchronous workers, in one process and on MPI."""

import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from graphs import node, normal, trained
from safetensors.numpy import load_file


def embedding_model(workers, batch, tokens=None, **keys):
    """The table is read twice, so its gradient is two sets of rows."""
    data = np.random.default_rng(3)
    inputs = {
        "tokens": {"values": tokens or data.integers(-10, 10, 96).tolist(), "dtype": "int64", "batch": batch},
        "others": {"values": data.integers(0, 10, 96).tolist(), "dtype": "int32", "batch": batch},
    }
    forward = [
        node("first", "Gather", "table", "tokens"),
        node("second", "Gather", "table", "others"),
        node("both", "Mul", "first", "second"),
        node("scores", "MatMul", "both", "w"),
        node("squared", "Mul", "scores", "scores"),
    ]
    parameters = {"table": normal(10, 3), "w": normal(3, 2)}
    return trained(forward, inputs=inputs, parameters=parameters, workers={"count": workers}, steps=4, **keys)


@pytest.mark.parametrize("kernels", ["reference", "native"])
@pytest.mark.parametrize("workers", [2, 3, 4])
def test_workers_train_as_one_with_all_their_rows(detcheck, workers, kernels):
    ends = []
    for model in (embedding_model(workers, 12 // workers), embedding_model(1, 12)):
        result = detcheck("record", model, "--kernels", kernels, "--save", "end.safetensors")
        ends.append((result.report["runs"][0]["losses"], load_file(detcheck.folder / "end.safetensors")))
    (losses, tensors), (expected_losses, expected) = ends
    assert losses == pytest.approx(expected_losses, rel=1e-5)
    assert tensors.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(tensors[name], expected[name], rtol=1e-5)


def test_each_worker_has_its_own_draws_and_state_and_the_same_start(detcheck):
    forward = [node("thinned", "Dropout", "ones", 0.5, True), node("keep", "Assign", "seen", "x")]
    state = {"seen": normal(40), "ones": {"shape": [40], "fill": 1}, "fixed": normal(3)}
    model = {"inputs": {"x": normal(40)}, "state": state, "forward": forward, "workers": {"count": 2}}
    detcheck("record", model, "--save", "end.safetensors")
    names = {"seen", "ones", "fixed", "thinned", "worker_1/seen", "worker_1/thinned"}
    assert load_file(detcheck.folder / "end.safetensors").keys() == names


def test_arrival_order_is_one_cause_and_its_fix_is_proved(detcheck):
    result = detcheck("run", detcheck.examples / "embedding_on_workers.json")
    assert result.blamed("kind", "op", "phase") == [("nondeterministic", "AllReduce", "reduce")]
    assert result.errors[0]["fix"]["verified"]
    assert detcheck("run", result.errors[0]["reproducer"]).status == 1
    assert detcheck("run", result.report["fixed_model"]).status == 0


def test_the_fix_overrules_a_rule_for_one_parameter(detcheck):
    model = detcheck.examples / "embedding_on_workers.json"
    [error] = detcheck("run", model, "--set", 'kernels={"reduce:bias": "native"}').errors
    assert error["fix"]["verified"]
    assert detcheck("bisect", model, "--pin", "kernel=reference").report["minimal"] == ["reduce:*"]


def test_two_workers_have_no_order_to_choose(detcheck):
    model = detcheck.examples / "embedding_on_workers.json"
    assert detcheck("run", model, "--set", "workers.count=2").status == 0


def test_reference_workers_have_the_same_bits_on_the_emulator(detcheck):
    model = detcheck.examples / "embedding_on_workers.json"
    report = detcheck("run", model, "--kernels", "reference", "--against", "device=emulated-cuda").report
    assert (report["verdict"], len({run["fingerprint"] for run in report["runs"]})) == ("pass", 1)


def test_a_bad_index_names_its_worker_and_row(detcheck):
    tokens = [0] * 96
    tokens[21] = 10
    [error] = detcheck("run", embedding_model(4, 3, tokens), "--kernels", "reference").errors
    assert (error["kind"], error["node"], error["step"], error["rank"]) == ("invalid", "first", 1, 3)
    assert "worker 3" in error["cause"]
    assert error["row"]["in_data"] == 21
    assert detcheck("run", error["reproducer"]).blamed("kind", "rank") == [("invalid", 3)]


def test_a_nan_is_blamed_on_the_worker_that_made_it(detcheck):
    forward = [node("scaled", "Mul", "x", "w"), node("root", "Sqrt", "scaled")]
    inputs = {"x": {"values": [1, 1, 1, 1, 1, -1], "batch": 1}}
    model = trained(forward, inputs=inputs, parameters={"w": 1}, workers={"count": 3})
    result = detcheck("run", model, "--kernels", "reference")
    assert result.blamed("node", "step", "rank") == [("root", 1, 2)]


def test_replicas_that_part_are_found(detcheck):
    update = [node("own", "Mul", "w", "x"), node("shift", "Assign", "w", "own")]
    inputs = {"x": {"values": [1, 1, 1, 2], "batch": 1}}
    model = trained([node("y", "Mul", "x", "w")], inputs=inputs, parameters={"w": [1]}, update=update)
    result = detcheck("run", model | {"workers": {"count": 2}})
    assert result.blamed("kind", "node", "step") == [("replica", "w", 1)]
    assert detcheck("run", result.errors[0]["reproducer"]).blamed("kind", "step") == [("replica", 1)]


@pytest.mark.parametrize(
    ("workers", "message"),
    [
        (4, "`workers` must be an object"),
        ({"count": 5000}, "from 1 to 1024"),
        ({"mode": "asynch"}, "did you mean `async`"),
        ({"count": 2, "schedule": []}, "goes with"),
    ],
)
def test_bad_workers_are_refused(detcheck, workers, message):
    result = detcheck("run", embedding_model(1, 4) | {"workers": workers})
    assert result.status == 2
    assert message in result.stderr


def test_ops_are_not_matched_across_worker_counts(detcheck):
    result = detcheck("run", embedding_model(1, 4), "--against", "workers.count=2")
    assert result.status == 2 and "cannot match ops across worker counts" in result.stderr


MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "btl", "self,vader"]
needs_mpi = pytest.mark.skipif(
    not (Path(__file__).parents[2] / "build" / "detcheck-mpi.so").exists(), reason="built without MPI"
)


def mpirun(detcheck, *words):
    command = [*MPIRUN, *map(str, words)]
    return subprocess.run(command, cwd=detcheck.folder, capture_output=True, text=True, timeout=300)


@needs_mpi
@pytest.mark.parametrize(
    ("example", "ranks", "changes"),
    [
        ("embedding_on_workers", 4, []),
        ("embedding_on_workers", 3, []),
        ("classifier", 4, ["--set", "workers.count=4"]),
        ("message_passing", 2, ["--set", "workers.count=2", "--steps", 2]),
    ],
)
def test_ranks_end_on_the_bits_of_one_process(detcheck, example, ranks, changes):
    words = [detcheck.examples / f"{example}.json", "--kernels", "reference"]
    [expected, _] = detcheck("run", *words, *changes).report["runs"]
    # Where the model is silent, there is a worker for each rank.
    own = changes[2:]
    done = mpirun(detcheck, "-n", ranks, detcheck.executable, "run", *words, *own, "--json", "ranks.json")
    assert (done.returncode, done.stdout.count("pass:")) == (0, 1), done.stderr
    [first, second] = json.loads((detcheck.folder / "ranks.json").read_text())["runs"]
    assert first["fingerprint"] == second["fingerprint"] == expected["fingerprint"]
    assert first["losses"] == expected["losses"]


@needs_mpi
def test_ranks_give_the_findings_of_one_process(detcheck):
    model = detcheck.examples / "embedding_on_workers.json"
    done = mpirun(detcheck, "-n", 4, detcheck.executable, "run", model, "--json", "ranks.json")
    [finding] = json.loads((detcheck.folder / "ranks.json").read_text())["findings"]
    assert (done.returncode, finding["op"], finding["fix"]["verified"]) == (1, "AllReduce", True)


@needs_mpi
def test_bad_input_ends_every_rank(detcheck):
    model = detcheck.examples / "embedding_on_workers.json"
    done = mpirun(detcheck, "-n", 3, detcheck.executable, "run", model, "--set", "workers.count=2")
    assert (done.returncode, done.stderr.count("there are 3 ranks")) == (2, 1)


@needs_mpi
def test_a_rank_that_fails_ends_the_run_with_its_reason(detcheck):
    # This copy lacks the emulator's module.
    for file in (detcheck.executable, detcheck.executable.with_name("detcheck-mpi.so")):
        shutil.copy(file, detcheck.folder)
    words = ["run", detcheck.examples / "classifier.json", "--device", "emulated-cuda"]
    done = mpirun(detcheck, "-n", 1, detcheck.executable, *words, ":", "-n", 1, "./detcheck", *words)
    assert done.returncode == 2
    assert "rank 1: the device `emulated-cuda` cannot be used" in done.stderr


@needs_mpi
def test_a_rank_that_dies_ends_the_run(detcheck):
    launch = 'echo $$ > "rank$OMPI_COMM_WORLD_RANK"; exec "$@"'
    words = ["record", detcheck.examples / "classifier.json", "--steps", "100000000", "--trace", "trace"]
    command = [*MPIRUN, "-n", "3", "sh", "-c", launch, "sh", detcheck.executable, *words]
    with subprocess.Popen(command, cwd=detcheck.folder, stderr=subprocess.PIPE, text=True) as job:
        try:
            while job.poll() is None and not (detcheck.folder / "trace").exists():
                time.sleep(0.05)
            os.kill(int((detcheck.folder / "rank2").read_text()), signal.SIGKILL)
            _, errors = job.communicate(timeout=120)
        finally:
            job.terminate()
    assert job.returncode not in (0, 1)
    assert "rank 2" in errors
