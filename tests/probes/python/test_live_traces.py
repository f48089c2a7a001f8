import os
import signal
import subprocess

import pytest

TRAINING = """
    import detcheck
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4))
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(4):
        x = torch.randn(8, 3)
        if step == 1 and "--draw" in sys.argv:
            torch.rand(1)
        if "--log" in sys.argv:
            print(x.std())
        loss = model(x).mul(1.5 if step >= 2 and "--changed" in sys.argv else 1).exp().mean()  # changed
        if step == 2 and "--crash" in sys.argv:
            loss.backward()
            raise MemoryError
        if step == 2 and "--wait" in sys.argv:
            open("pipe").read()
        update(optimizer, loss)
"""


def test_traces_of_a_program_gate_a_change(detcheck, program):
    train = program(TRAINING)

    def record(name, *arguments, **options):
        return detcheck("record", "--probe", "ops", "--trace", name, *train.command, *arguments, **options)

    base = record("base", env={**os.environ, "MKL_DYNAMIC": "FALSE", "ACCESS_TOKEN": "private"})
    assert (base.status, len(base.report["runs"][0]["losses"])) == (0, 4)

    gate = detcheck("run", "--baseline", "base", *train.command, "--log")
    assert gate.status == 0
    assert gate.report["environment"] == [{"name": "MKL_DYNAMIC", "first": "FALSE", "second": ""}]

    record("changed", "--changed", "--log")
    changed = detcheck("diff", "base", "changed")
    assert changed.blamed("source", "op", "step") == [(train.at("changed"), "mul", 2)]
    tensors = set(changed.report["divergence"]["tensors"])
    assert {"loss", "grad:0.weight", "1.bias", "optimizer.exp_avg:1.bias"} <= tensors

    detcheck("record", "--trace", "drew", *train.command, "--draw")
    (error,) = detcheck("diff", "base", "drew").errors
    assert error["step"] == 2
    assert "generators in different states from step 1" in error["seen"]

    crash = record("crashed", "--crash")
    assert crash.status == 2 and "MemoryError" in crash.report["last_output"]
    crashed = detcheck("diff", "base", "crashed")
    assert (crashed.status, crashed.errors) == (2, [])
    assert "the second run is not whole" in crashed.report["inconclusive"]
    assert [run["steps"] for run in crashed.report["runs"]] == [4, 2]


@pytest.mark.real_processes
def test_a_trace_keeps_its_whole_steps_when_detcheck_is_killed(detcheck, program, tmp_path):
    train = program(TRAINING)
    os.mkfifo(tmp_path / "pipe")
    command = [detcheck.executable, "record", "--trace", "cut", *train.command, "--wait"]
    with subprocess.Popen(command, cwd=tmp_path) as process, (tmp_path / "pipe").open("w"):
        while not (report := detcheck("diff", "cut", "cut").report) or report["runs"][0]["steps"] < 2:
            assert process.poll() is None
        process.send_signal(signal.SIGKILL)
    result = detcheck("diff", "cut", "cut")
    assert result.status == 2
    assert "cut short after 2 steps" in result.report["inconclusive"]


def test_the_program_may_say_where_its_steps_end(detcheck, program):
    train = program("""
    import detcheck
    model = nn.Linear(2, 1)
    for step in range(3):
        model(torch.ones(2)).sum().backward()
        with torch.no_grad():
            model.weight -= model.weight.grad
        detcheck.step()
    """)
    result = detcheck("record", *train.command)
    assert (result.status, result.report["runs"][0]["steps"]) == (0, 3)


def test_a_program_and_a_model_file_have_one_fingerprint(detcheck, program):
    train = program("print(torch.tensor([[1.0, 3.0], [2.0, 4.0]]).neg().t())")
    model = {
        "steps": 1,
        "inputs": {"x": [[1, 2], [3, 4]]},
        "forward": [{"name": "y", "op": "Neg", "inputs": ["x"]}],
    }
    live, lowered = (detcheck("record", *target).report["runs"][0] for target in (train.command, [model]))
    assert live["fingerprint"] == lowered["fingerprint"] is not None


def test_a_fingerprint_depends_on_neither_layout_nor_threads(detcheck, program):
    train = program("""
    values = torch.arange(3 * 333 * 101.0).view(3, 333, 101)
    layouts = [(0, 1, 2), (0, 2, 1), (2, 1, 0), (1, 0, 2)]
    for order in layouts if "--strided" in sys.argv else layouts[:1] * 4:
        weight = nn.Parameter(values.clone().permute(order).contiguous().permute(order))
        weight.grad = torch.ones_like(weight)
        torch.optim.SGD([weight], lr=1).step()
    """)
    detcheck("record", "--threads", 1, "--trace", "dense", *train.command)
    detcheck("record", "--threads", 2, "--trace", "strided", *train.command, "--strided")
    result = detcheck("diff", "dense", "strided")
    assert (result.status, result.report["coverage"]["tensors"]) == (0, 12)
