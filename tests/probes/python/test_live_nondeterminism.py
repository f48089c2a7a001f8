import os
import re
import subprocess

import pytest

GRAPH = """
    import contextlib, detcheck
    torch.manual_seed(0)
    torch.set_num_threads(2)
    pin = detcheck.torch.pin if "--pin" in sys.argv else contextlib.nullcontext

    class Round(nn.Module):
        def __init__(self):
            super().__init__()
            self.message = nn.Linear(48, 48)

        def forward(self, nodes, senders, receivers):
            with pin():
                sent = self.message(nodes)[senders]  # gather
                return torch.zeros_like(nodes).index_put((receivers,), sent, accumulate=True)  # sum

    model = nn.ModuleDict({"round": Round()})
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-5)
    for edges in (10, 4000):
        update(optimizer, model["round"](torch.randn(30, 48), *torch.randint(30, (2, edges))).square().mean())
"""
# Runs a reproducer on one thread, and stands in for racing threads by shuffling the rows that it adds up.
IN_CHOSEN_ORDER = """
import runpy, sys, torch
from torch.utils._pytree import tree_map_only

def load(*args, load=torch.load, **kwargs):
    torch.set_num_threads(1)
    order = torch.randperm(4000) if sys.argv[2] == "shuffled" else torch.arange(4000)
    return tree_map_only(torch.Tensor, lambda t: t[order] if len(t) == 4000 else t, load(*args, **kwargs))

torch.load = load
runpy.run_path(sys.argv[1])
"""


def check_reproducer(python, script, error):
    """Whether threads really race is up to the machine, so the op is also made to vary, and not to."""

    def run(*words):
        shown = subprocess.run([python, *words], capture_output=True, text=True)
        place = re.escape(f"{error['op']} at {error['source']}")
        said = re.fullmatch(
            rf"{place}: (\d+) distinct in 50 results; 0 elements are NaN or Inf\n", shown.stdout
        )
        assert said, shown.stdout + shown.stderr
        return shown.returncode, int(said[1])

    status, distinct = run(script)
    assert status == (distinct > 1)
    assert run("-c", IN_CHOSEN_ORDER, script, "shuffled") == (1, 50)
    assert run("-c", IN_CHOSEN_ORDER, script, "as given") == (0, 1)


def test_every_varying_op_is_blamed_verified_and_reproduced(detcheck, program, tmp_path):
    train = program(GRAPH)
    result = detcheck("run", *train.command)
    assert result.blamed("source", "op", "phase", "step", "module") == [
        (train.at("gather"), "index", "backward", 1, "round"),
        (train.at("sum"), "index_put", "forward", 1, "round"),
    ]
    for error in result.errors:
        assert error["fix"]["verified"]
        assert "detcheck.torch.pin" in error["fix"]["advice"]
        assert "grad:round.message.weight" in error["tensors"]
        assert error["stack"][0] == error["source"] + " in forward"
        assert sum(error["size"]["histogram"]) > 0 and error["size"]["widest"]
        check_reproducer(train.python, tmp_path / error["reproducer"], error)


def test_pin_mends_forward_and_backward(detcheck, program):
    result = detcheck("run", *program(GRAPH).command, "--pin")
    assert (result.status, result.report["findings"]) == (0, [])


def test_each_unseeded_generator_gets_its_own_advice(detcheck, program):
    train = program("""
    import numpy
    model = nn.Linear(3, 1)  # weights
    noise = torch.from_numpy(numpy.random.default_rng().random((4, 3), numpy.float32))  # noise
    model(noise).sum().backward()
    print(model.weight.grad)
    """)
    result = detcheck("run", *train.command, env={**os.environ, "PYTHONHASHSEED": "1"})
    errors = {error["source"]: error for error in result.errors}
    assert errors.keys() == {train.at("weights"), train.at("noise")}
    assert errors[train.at("weights")]["phase"] == "init"
    assert "torch.manual_seed" in errors[train.at("weights")]["fix"]["advice"]
    assert f"generator at {train.at('noise')}" in errors[train.at("noise")]["fix"]["advice"]
    assert all(error["fix"]["verified"] for error in errors.values())


def test_a_plain_number_that_varies_is_not_taken_for_a_faulty_op(detcheck, program):
    train = program("""
    torch.manual_seed(0)
    weight = torch.randn(8)
    scaled = weight * random.random()  # number
    print(scaled.sum())
    """)
    (error,) = detcheck("run", "--no-verify", *train.command).errors
    assert error["source"] == train.at("number")
    assert "plain number" in error["cause"]


def test_data_order_from_loader_workers_is_blamed_where_it_enters(detcheck, program):
    train = program("""
    torch.manual_seed(0)
    rows = torch.randn(64, 3)
    def shuffled(batch):
        return torch.stack(random.Random().sample(batch, 16))  # generator
    for batch in torch.utils.data.DataLoader(rows, 32, collate_fn=shuffled, num_workers=1):  # loader
        print(batch.sum(0))
    """)
    result = detcheck("run", *train.command, env={**os.environ, "PYTHONHASHSEED": "1"})
    assert result.blamed("source", "phase", "step") == [(train.at("loader"), "input", 0)]
    assert result.errors[0]["fix"]["verified"]
    assert train.at("generator") in result.errors[0]["fix"]["advice"]
    assert any("data loader workers" in what for what in result.report["coverage"]["not_seen"])


def test_an_op_that_would_vary_on_cuda_is_a_warning_only_where_order_matters(detcheck, program):
    train = program("""
    torch.manual_seed(0)
    values = torch.randn(500, 4)
    shared = torch.zeros(5, 4).index_add(0, torch.arange(500) % 5, values)  # repeated
    alone = torch.zeros(500, 4).index_add(0, torch.randperm(500), values)
    print(shared, alone)
    """)
    result = detcheck("run", "--only", "replay", *train.command)
    assert result.status == 0
    assert [warning["source"] for warning in result.findings("warning")] == [train.at("repeated")]


def test_against_one_thread_names_the_op_that_rounds_otherwise(detcheck, program):
    train = program("""
    torch.manual_seed(0)
    values = torch.randn(4, 300_000).exp()
    print([row.sum().item() for row in values])  # sum
    """)
    result = detcheck("run", "--threads", 2, "--against", "threads=1", "--bitwise", *train.command)
    assert result.blamed("kind", "source") == [("mismatch", train.at("sum"))]
    assert "round" in result.errors[0]["cause"]


@pytest.mark.parametrize(("sharing", "races"), [("shared", 1), ("own", 0), ("locked", 0)])
def test_threads_that_share_a_scratch_buffer_race(detcheck, program, sharing, races):
    train = program(f"""
    import contextlib, threading, time
    holders = [nn.Module(), nn.Module()]
    for holder in holders:
        holder.register_buffer("scratch", torch.zeros(2))
    turns, lock, totals = threading.Barrier(2), threading.Lock(), [0, 0]

    def work(worker):
        scratch = holders[worker if {sharing!r} == "own" else 0].scratch
        for row in range(3):
            with lock if {sharing!r} == "locked" else contextlib.nullcontext():
                scratch.copy_(torch.full((2,), row + 10.0 * worker))  # load
                time.sleep(0.01) if {sharing!r} == "locked" else turns.wait()
                totals[worker] += scratch.sum()  # use

    threads = [threading.Thread(target=work, args=(worker,)) for worker in range(2)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    print(totals)
    """)
    result = detcheck("run", "--only", "nonfinite", *train.command)
    assert (result.status, result.blamed("kind", "tensors")) == (
        races,
        [("race", ["Module.scratch"])] * races,
    )
    for error in result.errors:
        assert [one["source"] for one in error["accesses"]] == [
            train.at("load"),
            train.at("load"),
            train.at("use"),
        ]


def test_a_thread_that_fills_a_buffer_when_signalled_is_no_race(detcheck, program):
    train = program("""
    import threading
    torch.manual_seed(0)
    model, batch = nn.Linear(2, 1), torch.zeros(2)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    wanted, ready = threading.Semaphore(0), threading.Semaphore(0)

    def fill():
        for step in range(3):
            wanted.acquire()
            batch.fill_(step + 1)
            ready.release()

    threading.Thread(target=fill).start()
    for step in range(3):
        batch.zero_()
        wanted.release()
        ready.acquire()
        update(optimizer, model(batch).sum())
    """)
    result = detcheck("run", *train.command)
    assert (result.status, result.report["findings"]) == (0, [])
