"""Two gloo ranks under torchrun. They meet through files, so that nothing listens beyond loopback."""

import pytest

pytestmark = pytest.mark.real_processes

RANKS = """
    import torch.distributed as dist
    rank = int(os.environ["RANK"])
    store = f"file://{os.getcwd()}/store-{os.getppid()}"
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(4, 2)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    torch.manual_seed(rank)
"""


@pytest.fixture
def torchrun(program, on_two_ranks):
    return lambda body: on_two_ranks(
        program(RANKS + body + "\n    dist.barrier()\n    dist.destroy_process_group()")
    )


def test_ranks_with_their_own_data_and_their_own_shard_pass(detcheck, torchrun):
    train = torchrun("""
    shard = nn.Linear(2, 1)
    optimizer.add_param_group({"params": shard.parameters()})
    for step in range(3):
        update(optimizer, shard(model(torch.randn(8, 4))).square().mean())
    """)
    result = detcheck("run", *train.command)
    assert (result.status, result.report["findings"]) == (0, [])
    assert (result.report["coverage"]["ranks"], result.report["coverage"]["not_seen"]) == (2, [])


def test_a_rank_that_drops_the_all_reduce_parts_from_its_replica(detcheck, torchrun):
    train = torchrun("""
    def average(_state, bucket):
        own = bucket.buffer().clone()
        dist.all_reduce(bucket.buffer().div_(2))
        done = torch.futures.Future()
        done.set_result(own if (rank, step) == (1, 2) else bucket.buffer())
        return done
    model.register_comm_hook(None, average)
    gain = nn.Parameter(torch.ones(2))
    optimizer.add_param_group({"params": gain})
    for step in range(4):
        optimizer.zero_grad()
        (model(torch.randn(8, 4)) * gain).square().mean().backward()
        if step < 2:
            dist.all_reduce(gain.grad.data)
        optimizer.step()
    """)
    (error,) = detcheck("run", *train.command).errors
    assert (error["kind"], error["step"]) == ("replica", 2)
    assert error["tensors"] == ["0.weight", "0.bias", "parameter 2"]


def test_a_nan_is_blamed_on_the_rank_that_made_it(detcheck, torchrun, torch_release):
    if torch_release < (2, 7):
        pytest.skip("this PyTorch cannot shard on the CPU")
    train = torchrun("""
    from torch.distributed.fsdp import fully_shard
    sharded = fully_shard(nn.Linear(2, 2), mesh=dist.device_mesh.init_device_mesh("cpu", (2,)))
    optimizer.add_param_group({"params": sharded.parameters()})
    for step in range(4):
        x = torch.rand(8, 4) - float((rank, step) == (1, 2))
        update(optimizer, sharded(model(x.sqrt())).square().mean())  # root
    """)
    result = detcheck("run", *train.command)
    assert result.blamed("kind", "rank", "step", "source") == [("nonfinite", 1, 2, train.at("root"))]


def test_a_buffer_that_parts_is_a_warning_at_its_line_and_batch_statistics_are_a_note(detcheck, torchrun):
    train = torchrun("""
    class Centred(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(nn.Linear(4, 2), nn.BatchNorm1d(2))
            self.register_buffer("centre", torch.zeros(4))
            self.register_buffer("shard", torch.zeros(4))
        def forward(self, x):
            self.centre.lerp_(x.mean(0), 0.1)  # centre
            return self.layers(x - self.centre)
    model = nn.parallel.DistributedDataParallel(Centred(), broadcast_buffers=False)
    model.module.shard += rank
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(3):
        update(optimizer, model(torch.randn(6, 4)).square().mean())""")
    findings = detcheck("run", *train.command).report["findings"]
    assert [(one["kind"], one["severity"], one["tensors"][0].rpartition(".")[2]) for one in findings] == [
        ("replica", "warning", "centre"),
        ("replica", "note", "running_mean"),
    ]
    assert findings[0]["source"] == train.at("centre") and len(findings[0]["tensors"]) == 1


@pytest.mark.parametrize(
    ("exchange", "warnings"),
    [
        ("pass", 1),
        ("dist.all_reduce(h.detach())", 0),
        ("dist.send(h.detach(), 1) if rank == 0 else dist.recv(h.detach(), 0)", 0),
    ],
    ids=["no exchange", "tensor parallel", "pipeline"],
)
def test_parameters_that_begin_alike_may_part_only_if_they_are_shards(detcheck, torchrun, exchange, warnings):
    train = torchrun(f"""
    w = nn.Parameter(torch.zeros(4, 2))
    optimizer = torch.optim.SGD([w], lr=0.1)
    for step in range(2):
        h = torch.randn(6, 4) @ w + 1
        {exchange}
        update(optimizer, h.square().mean())""")
    result = detcheck("run", *train.command)
    assert (result.status, len(result.findings("warning"))) == (0, warnings)
