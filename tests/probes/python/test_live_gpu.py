"""Programs on the stand-in accelerator, which has the habits of a CUDA GPU."""

import os
import subprocess
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
ON_TOY = f"""
import contextlib, detcheck
sys.path.insert(0, {str(ROOT / "tests/accelerator")!r})
import toy_gpu
device = "cpu" if "--cpu" in sys.argv else "toy"
pin = detcheck.torch.pin if "--pin" in sys.argv else contextlib.nullcontext
torch.manual_seed(0)
"""


@pytest.fixture
def gpu_program(program, torch_release):
    if torch_release < (2, 11):
        pytest.skip("this PyTorch has no devices that are written in Python")
    return lambda body: program(ON_TOY + textwrap.dedent(body))


TRAINING = """
    toy_gpu.has_driver = "--no-driver" not in sys.argv
    model = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 2)).to(device)
    average = nn.Linear(3, 5).to(device).requires_grad_(False)
    optimizer = torch.optim.Adam(model.parameters(), foreach=False)
    waits = []
    for step in range(8):
        x = (torch.rand(7, 3) - float("--nan" in sys.argv and step == 5)).to(device)
        before = toy_gpu.waits
        average.weight.lerp_(model[0].weight.detach(), 0.1)
        update(optimizer, model(x.sqrt()).square().mean())  # root
        waits.append(toy_gpu.waits - before)
    open("waits", "w").write(str(waits[5:]))
"""


@pytest.mark.parametrize("probe", ["gradients", "ops"])
def test_fingerprints_are_read_once_a_step_and_are_the_hosts(detcheck, gpu_program, tmp_path, probe):
    train = gpu_program(TRAINING)
    on_gpu = detcheck("record", "--probe", probe, "--trace", "gpu.trace", *train.command)
    assert (tmp_path / "waits").read_text() == "[1, 1, 1]"
    assert (on_gpu.status, on_gpu.report["runs"][0]["gpu"]) == (0, "Toy")
    assert len(on_gpu.report["coverage"]["not_seen"]) == 1

    on_cpu = detcheck("record", "--probe", probe, "--trace", "cpu.trace", *train.command, "--cpu")
    assert on_gpu.report["runs"][0]["losses"] == on_cpu.report["runs"][0]["losses"]
    assert on_gpu.report["coverage"]["tensors"] == on_cpu.report["coverage"]["tensors"]
    assert detcheck("diff", "cpu.trace", "gpu.trace").status == 0


def test_a_fall_back_to_the_host_is_reported(detcheck, gpu_program):
    result = detcheck("run", "--steps", 2, *gpu_program(TRAINING).command, "--no-driver")
    unseen = " ".join(result.report["coverage"]["not_seen"])
    assert result.status == 0
    assert "copied to the host" in unseen and "libcuda.so.1" in unseen and "which GPU kernels" in unseen


def test_a_nan_is_traced_on_the_device(detcheck, gpu_program):
    train = gpu_program(TRAINING)
    assert detcheck("record", *train.command, "--nan").blamed("node", "step") == [("loss", 5)]
    (error,) = detcheck("run", *train.command, "--nan").errors
    assert (error["source"], error["op"], error["step"]) == (train.at("root"), "sqrt", 5)
    assert [launch["name"] for launch in error["launches"]] == ["sqrt_kernel"]


def test_the_kernel_gives_every_type_and_view_the_hosts_digest(detcheck, gpu_program):
    train = gpu_program("""
    from detcheck import _startup
    from detcheck._protocol.pending import is_pending, resolved
    memory = _startup.attached().adapters[0]._memory
    values = torch.randn(5, 33, 21) * 300
    values.view(-1)[[3, 700, 2000, 2001]] = torch.tensor([torch.nan, torch.inf, -torch.inf, -torch.nan])
    types = "float32 float64 float16 bfloat16 int32 int64 bool int16 uint8 complex64"
    for name in f"{types} float8_e4m3fn float8_e5m2 float8_e4m3fnuz".split():
        whole = values.to(getattr(torch, name))
        views = lambda t: (t, t.permute(2, 0, 1), t[1:, ::2, 3:], t[0, 0, 3], t[:1].expand(3, -1, -1))
        for on_host, on_gpu in zip(views(whole), views(whole.to(device))):
            with memory.probing():
                queued = memory.content_of(on_gpu)
                assert is_pending(queued) and resolved(queued) == memory.content_of(on_host), name
    print(torch.ones(1))
    """)
    result = detcheck("record", *train.command)
    assert result.status == 0, result.stdout


def test_the_kernel_compiles_for_every_card_and_for_one_that_is_yet_to_come(program):
    script = program("""
    from detcheck._recorder.cuda.digests import compile_for
    from detcheck._recorder.cuda.libraries import loaded
    for card in (75, 86, 90):
        assert compile_for(card, loaded("nvrtc")).startswith(b"\\x7fELF")
    assert b".entry detcheck_digest" in compile_for(990, loaded("nvrtc"))
    """)
    subprocess.run(
        [script.python, script.path], env=os.environ | {"PYTHONPATH": str(ROOT / "build/python")}, check=True
    )


ATTENTION = """
    torch.backends.cuda.enable_cudnn_sdp("--cudnn" in sys.argv)
    layer = nn.Linear(8, 24).to(device)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
    if "--warn-only" in sys.argv:
        torch.use_deterministic_algorithms(True, warn_only=True)
    for step in range(2):
        query, key, value = layer(torch.randn(1, 2, 6, 8).to(device)).chunk(3, -1)
        with pin():
            out = F.scaled_dot_product_attention(query, key, value)  # attention
        update(optimizer, out.square().mean())
"""


@pytest.mark.parametrize("backend", ["--flash", "--cudnn", "--warn-only"])
def test_the_fix_for_attention_is_verified_and_works(detcheck, gpu_program, backend):
    train = gpu_program(ATTENTION)
    result = detcheck("run", *train.command, backend)
    assert result.blamed("source", "phase") == [(train.at("attention"), "backward")]
    assert result.errors[0]["fix"]["verified"]
    assert "use_deterministic_algorithms" not in result.errors[0]["fix"]["advice"]
    assert detcheck("run", *train.command, backend, "--pin").report["findings"] == []


def test_each_finding_has_its_own_remedy_and_is_verified_by_itself(detcheck, gpu_program):
    train = gpu_program("""
    @torch.library.custom_op("own::noisy", mutates_args=())
    def noisy(x: torch.Tensor) -> torch.Tensor:
        return toy_gpu.race(x)
    weight = nn.Parameter(torch.rand(1, 2, 7, 7).to(device))
    optimizer = torch.optim.SGD([weight], lr=0.1)
    rows = torch.tensor([0]).to(device)
    for step in range(2):
        x = weight * noisy(torch.rand(7).to(device))  # custom
        x = x.index_add(0, rows, x)  # sum
        x = F.interpolate(x, size=9, mode="bilinear")  # resize
        update(optimizer, F.adaptive_avg_pool2d(x, 4).square().sum())  # pool
    """)
    fixes = {error["source"]: error["fix"] for error in detcheck("run", *train.command).errors}
    assert {line: fix["verified"] for line, fix in fixes.items()} == {
        train.at(line): line != "custom" for line in ("custom", "sum", "resize", "pool")
    }
    assert "operands on the CPU" in fixes[train.at("pool")]["advice"]
    assert "pin()" in fixes[train.at("resize")]["advice"]
    assert not any("use_deterministic_algorithms(True)" in fix["advice"] for fix in fixes.values())


def test_a_pin_mends_an_op_that_pytorch_has_no_deterministic_kernel_for(detcheck, gpu_program):
    train = gpu_program("""
    toy_gpu.take_reference_kernels()
    weight = nn.Parameter(torch.rand(1, 2, 7, 7).to(device))
    optimizer = torch.optim.SGD([weight], lr=0.1)
    for step in range(2):
        with pin():
            pooled = F.adaptive_avg_pool2d(weight, 4)  # pool
        update(optimizer, pooled.square().sum())
    """)
    (error,) = detcheck("run", *train.command).errors
    assert (error["source"], error["fix"]["verified"]) == (train.at("pool"), True)
    assert "pin()" in error["fix"]["advice"]
    assert detcheck("run", *train.command, "--pin").report["findings"] == []


def test_the_reference_kernels_give_a_gpu_the_bits_and_the_draws_of_the_cpu(detcheck, gpu_program):
    train = gpu_program("""
    toy_gpu.take_reference_kernels()
    model = nn.Sequential(nn.Conv2d(2, 3, 3), nn.Dropout(0.2), nn.AdaptiveAvgPool2d(4)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(2):
        x = torch.randn(2, 2, 9, 9, device=device)[torch.randperm(2, device=device)]
        update(optimizer, model(x).square().sum())
    """)
    runs = [detcheck("run", "--kernels", "reference", *train.command, *words) for words in ([], ["--cpu"])]
    assert [(run.report["findings"], run.report["runs"][0]["uncovered_ops"]) for run in runs] == [
        ([], [])
    ] * 2
    assert len({run.report["runs"][0]["fingerprint"] for run in runs}) == 1


def test_a_benchmarked_convolution_is_mended_by_not_benchmarking(detcheck, gpu_program):
    train = gpu_program("""
    torch.backends.cudnn.benchmark = True
    layer = nn.Conv2d(1, 2, 3).to(device)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
    for step in range(2):
        update(optimizer, layer(torch.rand(1, 1, 5, 5).to(device)).square().sum())  # convolution
    """)
    (error,) = detcheck("run", *train.command).errors
    assert (error["source"], error["fix"]["verified"]) == (train.at("convolution"), True)
    assert "cudnn.benchmark = False" in error["fix"]["advice"]
    assert error["launches"][-1]["name"] != error["other_launches"][-1]["name"]


def test_replays_leave_a_recurrent_layers_hidden_state_alone(detcheck, gpu_program):
    train = gpu_program("""
    weight = nn.Parameter(torch.rand(4, 4).to(device))
    optimizer = torch.optim.SGD([weight], lr=0.1)
    for step in range(3):
        x = F.dropout(torch.rand(6, 4).to(device))
        update(optimizer, toy_gpu.lstm(x, weight).square().mean())
    """)
    for only in ([], ["--against", "threads=1"], ["--against", "device=cpu"]):
        result = detcheck("run", *only, *train.command)
        assert (result.status, result.report["findings"]) == (0, [])
    assert "aten._cudnn_rnn.default" in " ".join(result.report["coverage"]["not_seen"])


def test_a_forked_loader_worker_does_not_touch_the_device(detcheck, gpu_program):
    train = gpu_program("""
    layer = nn.Linear(3, 1).to(device)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
    def noisy(rows):
        return torch.stack(rows) + random.Random().random()
    for epoch in range(2):
        for batch in torch.utils.data.DataLoader(torch.rand(4, 3), 4, collate_fn=noisy, num_workers=1):
            update(optimizer, layer(batch.to(device)).sum())
    """)
    result = detcheck("record", *train.command)
    assert (result.status, result.report["runs"][0]["steps"]) == (0, 2)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_backward_op_keeps_its_line_under_activation_checkpointing(detcheck, gpu_program, reentrant):
    train = gpu_program(f"""
    from torch.utils.checkpoint import checkpoint
    def block(x):
        x = x.abs().sqrt()  # harmless
        x = (x * 1).abs()
        return x.sqrt()  # second
    weight = nn.Parameter(torch.ones(3).to(device))
    optimizer = torch.optim.SGD([weight], lr=0.1)
    x = (weight * 0).sqrt()  # first
    for shift in (1, 2):
        x = checkpoint(block, x + shift, use_reentrant={reentrant}, preserve_rng_state=False)
    update(optimizer, x.sum())
    """)
    result = detcheck("run", "--only", "nonfinite", *train.command)
    assert result.blamed("source", "phase") == [(train.at("first"), "backward")]


def test_a_captured_step_is_left_alone_and_each_replay_is_a_step(detcheck, gpu_program):
    train = gpu_program("""
    layer = nn.Linear(3, 1).to(device)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.1, foreach=False)
    x = torch.rand(4, 3).to(device)
    update(optimizer, F.dropout(layer(x.sqrt())).square().mean())
    with toy_gpu.capturing() as graph:
        update(optimizer, F.dropout(layer(x.sqrt())).square().mean())
    for step in range(1, 4):
        x.copy_(torch.rand(4, 3) - float(step == 2 and "--nan" in sys.argv))
        graph.replay()  # replay
    """)
    result = detcheck("run", *train.command)
    assert (result.status, result.report["findings"]) == (0, [])
    assert len(set(result.report["runs"][1]["losses"])) == 4
    assert result.report["coverage"]["not_seen"] == ["the ops inside a CUDA graph, which counts as one op"]
    result = detcheck("run", *train.command, "--nan")
    assert result.blamed("source", "op", "step") == [(train.at("replay"), "CUDA graph", 2)]


def test_an_op_that_only_the_gpu_has_a_kernel_for_is_not_taken_apart(detcheck, gpu_program):
    train = gpu_program("""
    library = torch.library.Library("own", "DEF")
    library.define("norm(Tensor x) -> Tensor")
    library.impl("norm", lambda x: x / 3, "CompositeImplicitAutograd")
    library.impl("norm", lambda x: x * 0.3333, "PrivateUse1")
    with torch.inference_mode():
        print(torch.ops.own.norm(torch.rand(4).to(device)).tolist())
    """)
    result = detcheck("run", *train.command)
    assert (result.status, result.report["findings"]) == (0, [])


def test_a_copy_to_the_host_that_arrives_late_takes_no_blame(detcheck, gpu_program):
    train = gpu_program("""
    layer = nn.Linear(3, 1).to(device)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
    holder = nn.Module()
    holder.register_buffer("offloaded", torch.zeros(1, 3))
    for step in range(3):
        x = torch.rand(4, 3).to(device).to("cpu", non_blocking=True)
        toy_gpu.synchronize()
        loss = layer((x * 2).to(device)).square().mean()
        holder.offloaded = layer.weight.detach().to("cpu", non_blocking=True)
        update(optimizer, loss)
    """)
    result = detcheck("run", *train.command)
    assert (result.status, result.report["findings"], result.report["coverage"]["not_seen"]) == (0, [], [])


def test_against_the_cpu_names_the_kernel_that_is_wrong(detcheck, gpu_program):
    train = gpu_program("""
    toy_gpu.KERNELS[torch.ops.aten.tanh.default] = lambda x: x.clamp(-1, 1)
    torch.use_deterministic_algorithms(True)
    torch.backends.cuda.enable_cudnn_sdp(False)
    layer = nn.Linear(8, 8).to(device)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
    x = layer(torch.randn(1, 2, 6, 8).to(device)).tanh()  # tanh
    update(optimizer, F.scaled_dot_product_attention(x, x, x).square().mean())
    """)
    result = detcheck("run", "--against", "device=cpu", *train.command)
    assert result.blamed("kind", "source", "op") == [("mismatch", train.at("tanh"), "tanh")]
    assert "attention" not in " ".join(result.report["coverage"]["not_seen"])


def test_modules_are_nvtx_ranges_under_a_profiler(detcheck, small_program, tmp_path):
    train = small_program("""
    with open("ranges", "w") as ranges:
        torch.cuda.nvtx.range_push = lambda name: ranges.write(f"({name}")
        torch.cuda.nvtx.range_pop = lambda: ranges.write(")")
        train()
    """)
    detcheck("record", *train.command, env=os.environ | {"NVTX_INJECTION64_PATH": "/none"})
    assert (tmp_path / "ranges").read_text() == "(Sequential(0)(1)(2))"
