"""What replays may cost, and the other sides that they can take."""

import os
from pathlib import Path

import pytest

STAND_IN_DRIVER = Path(__file__).parents[3] / "build/tests/accelerator"


@pytest.mark.parametrize("options", [["--only", "replay"], ["--only", "nonfinite"]], ids=" ".join)
def test_an_optimizers_state_is_not_copied_all_at_once(detcheck, program, tmp_path, options):
    train = program("""
    import ctypes
    ctypes.CDLL(None).mallopt(-3, 1 << 20)  # Freed tensors go back to the system.
    def peak():
        return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
    torch.manual_seed(0)
    model = nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(24)))
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    for step in range(2):
        update(optimizer, model(torch.ones(1, 1024)).sum())
    open(sys.argv[1], "w").write(str(peak()))
    """)
    plain = detcheck("record", "--probe", "none", *train.command, "plain")
    probed = detcheck("run", *options, *train.command, "probed")
    assert probed.status == 0
    assert probed.report["runs"][0]["fingerprint"] == plain.report["runs"][0]["fingerprint"]
    assert int((tmp_path / "probed").read_text()) <= 1.15 * int((tmp_path / "plain").read_text())


def test_an_op_that_has_no_room_for_a_replay_is_named(detcheck, program):
    train = program("print(torch.ones(3000, 4000).cumprod(0)[0, 0])")
    result = detcheck("run", "--only", "replay", *train.command)
    assert "some replays of `cumprod`" in " ".join(result.report["coverage"]["not_seen"])


def test_a_replay_that_fails_counts_as_not_made(detcheck, program):
    train = program("""
    calls = []
    @torch.library.custom_op("own::greedy", mutates_args=())
    def greedy(x: torch.Tensor) -> torch.Tensor:
        calls.append(x)
        if len(calls) > 1:
            raise torch.OutOfMemoryError
        return x.clone()
    print(greedy(torch.ones(2)).tolist())  # greedy
    """)
    coverage = detcheck("run", "--only", "replay", *train.command).report["coverage"]
    assert coverage["replays"] == 0
    assert f"whether `greedy` at {train.at('greedy')} repeats: a replay of it failed" in coverage["not_seen"]


def test_against_float64_passes_rounding_and_names_an_op_that_loses_more(detcheck, program):
    train = program("""
    torch.manual_seed(0)
    model = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(2):
        x = torch.randn(2, 5, 16)
        if "--overflow" in sys.argv:
            x = x / (x.abs() * 1e20).norm(dim=-1, keepdim=True).clamp(max=1)  # norm
        update(optimizer, F.cross_entropy(model(x)[:, 0], torch.tensor([1, 2])))
    """)
    healthy = detcheck("run", "--against", "precision=float64", *train.command)
    assert healthy.status == 0 and [one["kind"] for one in healthy.findings("note")] == ["mismatch"]
    assert "aten.bernoulli_.float" in " ".join(healthy.report["coverage"]["not_seen"])
    faulty = detcheck("run", "--against", "precision=float64", *train.command, "--overflow")
    assert faulty.blamed("kind", "source") == [("mismatch", train.at("norm"))]


def test_against_the_programs_own_device_says_that_it_is_no_other(detcheck, small_program):
    result = detcheck("run", "--against", "device=cpu", *small_program("train()").command)
    assert (result.status, result.report["findings"]) == (0, [])
    assert "another device: the program runs on cpu already" in result.report["coverage"]["not_seen"]


@pytest.mark.parametrize(
    ("side", "says"),
    [
        ("device=cuda:7", "has only 1 GPU"),
        ("precision=float16", "must be float64"),
        ("device=tpu", "must be cpu"),
    ],
)
def test_a_side_that_cannot_run_here_is_refused_before_the_first_run(detcheck, tmp_path, side, says):
    environment = os.environ | {"LD_LIBRARY_PATH": str(STAND_IN_DRIVER)}
    result = detcheck("run", "--against", side, "--", "touch", "ran", env=environment)
    assert result.status == 2 and says in result.stderr and not (tmp_path / "ran").exists()


@pytest.mark.real_processes
def test_a_device_that_the_framework_cannot_use_is_inconclusive(detcheck, small_program):
    environment = os.environ | {"LD_LIBRARY_PATH": str(STAND_IN_DRIVER)}
    result = detcheck("run", "--against", "device=cuda", *small_program("train()").command, env=environment)
    assert result.status == 2 and "could not be replayed on the other side" in result.report["inconclusive"]
