"""`detcheck watch` on several ranks, and on several machines."""

import json
import subprocess
import textwrap

import pytest

pytestmark = pytest.mark.real_processes

JOB = """
    import hashlib, time
    import torch.distributed as dist
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
    from torch.distributed.device_mesh import init_device_mesh
    rank = int(os.environ["RANK"])
    dist.init_process_group("gloo", os.environ.get("MEETING", "env://"), rank=rank, world_size=2)

    class Unit(nn.Module):
        def forward(self, x):
            {inside}
            return x / x.norm(dim=1, keepdim=True).clamp(max=1)  # cause

    torch.manual_seed(0)
    net = model = nn.Sequential(nn.Linear(6, 8, bias=False), Unit(), nn.Dropout(0.1), nn.Linear(8, 2))
    {wrap}
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    torch.manual_seed(1 + rank)
    for step in range(45):
        x = torch.randn(8, 6)
        x[5] *= 1000 if (step, rank) == (25, 1) else 0 if (step, rank) == (42, 1) else 1
        update(optimizer, model(x).float().square().mean())
        if step == 41:
            weights = [getattr(one, "_local_tensor", one).tolist() for one in net.parameters()]
            open(f"bits-{{rank}}", "w").write(str(weights))
    dist.barrier()
    dist.destroy_process_group()
    time.sleep(0.2)
    """
DDP = "model = nn.parallel.DistributedDataParallel(net, find_unused_parameters=True)"
FSDP = (
    "[fully_shard(one, mesh=init_device_mesh('cpu', (2,)), mp_policy=MixedPrecisionPolicy(torch.bfloat16)) "
    "for one in (net[0], net)]"
)


def brief(report):
    return [
        (one["kind"], one["step"], one["rank"], one["row"] and one["row"]["in_batch"])
        for one in report["findings"]
    ]


def bits_in(folder):
    return [(folder / f"bits-{rank}").read_text() for rank in range(2)]


@pytest.mark.parametrize("wrap", [DDP, FSDP], ids=["ddp", "fsdp"])
def test_the_rank_at_fault_is_named_and_the_bits_stand(detcheck, program, on_two_ranks, tmp_path, wrap):
    script = on_two_ranks(program(JOB.format(wrap=wrap, inside="")))
    command = script.command[script.command.index("--") :]
    subprocess.run(command[1:], cwd=tmp_path, check=True, capture_output=True)
    plain = bits_in(tmp_path)
    (tmp_path / "meeting").unlink(missing_ok=True)
    result = detcheck("watch", *command)
    assert brief(result.report) == [("nonfinite", 42, 1, 5), ("spike", 25, 1, 5)]
    assert result.errors[0]["source"] == script.at("cause")
    assert (result.report["inconclusive"], bits_in(tmp_path)) == (None, plain)


def test_a_step_with_a_collective_hangs_no_rank(detcheck, program, on_two_ranks):
    script = on_two_ranks(program(JOB.format(wrap=DDP, inside="dist.all_reduce(torch.ones(1))")))
    result = detcheck("watch", *script.command[script.command.index("--") :])
    assert result.blamed("kind", "step", "rank", "node") == [("nonfinite", 42, 1, "loss")]
    assert "would wait for other ranks" in result.errors[0]["cause"]
    assert result.report["inconclusive"] is None


def test_report_joins_the_machines(detcheck, program, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("MEETING", f"file://{tmp_path}/meeting")
    script = program(textwrap.dedent(JOB.format(wrap=DDP, inside="")))
    machines = [
        subprocess.Popen(
            ["env", f"RANK={rank}", detcheck.executable, "watch", "--json", f"{rank}.json", *script.command],
            cwd=tmp_path,
        )
        for rank in range(2)
    ]
    assert [one.wait() for one in machines] == [1, 1]
    assert "another rank has sent it" in json.loads((tmp_path / "0.json").read_text())["findings"][0]["cause"]
    second = json.loads((tmp_path / "1.json").read_text())
    second["coverage"]["not_seen"].append("a gap of the second machine")
    (tmp_path / "1.json").write_text(json.dumps(second))
    joined = detcheck("report", "0.json", "1.json")
    assert "a gap of the second machine" in joined.report["coverage"]["not_seen"]
    assert (joined.status, brief(joined.report)) == (1, [("nonfinite", 42, 1, 5), ("spike", 25, 1, 5)])
    assert joined.report["course"]["ranks"] == [0, 1]
    assert not any("rank" in gap for gap in joined.report["coverage"]["not_seen"])
