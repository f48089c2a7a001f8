"""Past a limit the refusal is clear, and comes before much memory or time is spent."""

import resource
import struct
import zipfile

import pytest
from graphs import node, normal, trained


def capped():
    resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (120, 120))


def chain(length):
    return [node(f"n{i}", "Neg", f"n{i - 1}" if i else "w") for i in range(length)]


def of(*forward, **inputs):
    return {"inputs": inputs or {"x": [1, 2]}, "forward": list(forward)}


def refusal(detcheck, model):
    result = detcheck("run", model, "--threads", 1, preexec_fn=capped)
    assert result.status == 2
    return result.stderr + result.stdout


@pytest.mark.parametrize(
    ("model", "said"),
    [
        ('{"state": {"x": ' + "[" * 1_000_000, "nested more than 64 deep"),
        (of(node("y", "Neg", "x"), x=normal(*[1] * 65)), "at most 64 axes"),
        (of(node("y", "Reshape", "x", [1] * 64 + [2])), "at most 64 axes"),
        (of(node("y", "Neg", "x"), x=normal(1 << 32, 1 << 32)), "no tensor can have the shape"),
        (of(node("y", "Neg", "x"), x=normal(1 << 62)), "does not fit in memory"),
        (of(node("y", "Neg", "x"), x=normal(1 << 30)), "does not fit in memory"),
        (
            trained(chain(1000), parameters={"w": 1}, workers={"count": 1000}),
            "1,001 nodes on each of 1,000 workers, and the limit is 1,000,000",
        ),
    ],
    ids=range(7),
)
def test_a_model_past_a_limit(detcheck, model, said):
    assert said in refusal(detcheck, detcheck.model(model))


@pytest.mark.parametrize(
    "grown",
    [
        node("y", "Expand", "x", [1 << 40, 2]),
        node("y", "Pad", "x", [1 << 62, 1 << 62]),
        node("y", "UnsortedSegmentSum", "x", [0, 1], 1 << 50),
    ],
    ids=lambda grown: grown["op"],
)
def test_an_impossible_size_among_the_operands_is_a_finding(detcheck, grown):
    result = detcheck("run", of(grown), "--threads", 1, preexec_fn=capped)
    assert result.blamed("kind", "node") == [("invalid", "y")]


def test_a_model_file_that_is_too_large(detcheck):
    with (detcheck.folder / "large.json").open("wb") as file:
        file.truncate(1 << 32)
    assert "at most 256 MiB" in refusal(detcheck, "large.json")


def test_an_archive_that_claims_more_than_it_holds(detcheck):
    count = 900_000_000
    header = b"{'descr': '>f4', 'fortran_order': False, 'shape': (%d,)}" % count
    array = b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header
    with zipfile.ZipFile(detcheck.folder / "x.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", array)
        archive.infolist()[0].file_size += 4 * count
    assert "does not fit in memory" in refusal(detcheck, of(node("y", "Neg", "x"), x={"file": "x.npz"}))


@pytest.mark.slow
def test_a_deep_graph_trains(detcheck):
    model = detcheck.model(trained(chain(100_000), parameters={"w": 1}, steps=2))
    result = detcheck("run", model, "--html", "report.html", "--threads", 1, preexec_fn=capped)
    assert result.status == 0
    assert result.report["runs"][0]["losses"] == pytest.approx([1, 0.99])


@pytest.mark.slow
def test_a_nan_is_traced_through_a_deep_graph(detcheck):
    forward = [node("w", "Log", "p"), *chain(100_000)]
    model = detcheck.model(trained(forward, parameters={"p": -1}, steps=2))
    assert detcheck("run", model, "--threads", 1, preexec_fn=capped).blamed("node") == [("w",)]
