"""The recorder and the unchanged checks, on a toy framework."""

import sys
from pathlib import Path

import pytest

TOY = Path(__file__).with_name("toy")
PRELUDE = """\
import math, os, random, sys, threading
import detcheck, toy, toy_adapter
from toy import Tensor

weight = Tensor([1, 2], "weight")
optimizer = toy.Optimizer(weight)
noise = random.Random(0)
wide = Tensor(noise.gauss(0, 1) * 10 ** noise.uniform(-8, 8) for _ in range(2000))

def differentiate(x):
    return toy.backward(toy.run("sum", toy.run("mul", weight, x)), x)

def train(x):
    optimizer.apply(differentiate(x))
"""


@pytest.fixture
def toy_program(program_with, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TOY))
    return lambda body: program_with(sys.executable, PRELUDE, body)


def test_the_adapter_is_thin():
    assert len((TOY / "toy_adapter.py").read_text().splitlines()) < 200


def test_a_program_that_repeats_passes(detcheck, toy_program):
    train = toy_program("for step in range(3): train(Tensor([step, 1]))")
    result = detcheck("run", *train.command)
    assert (result.status, result.report["findings"]) == (0, [])
    assert [run["steps"] for run in result.report["runs"]] == [3, 3]


def test_an_op_that_varies_is_blamed_and_its_pin_is_verified(detcheck, toy_program):
    train = toy_program("""
    for step in range(3):
        total = toy.run("racy_sum", wide)  # race
        train(Tensor(total.values * 2))
    """)
    result = detcheck("run", *train.command)
    assert result.blamed("kind", "op", "source") == [("nondeterministic", "racy_sum", train.at("race"))]
    assert (result.errors[0]["fix"]["advice"], result.errors[0]["fix"]["verified"]) == (
        "set `toy.is_deterministic`",
        True,
    )


def test_an_unseeded_generator_is_blamed(detcheck, toy_program):
    result = detcheck("run", *toy_program("train(Tensor([random.random(), 1]))").command)
    (error,) = result.errors
    assert "random.seed(0)" in error["fix"]["advice"] and error["fix"]["verified"]


def test_a_nan_is_traced_to_its_op(detcheck, toy_program):
    train = toy_program("""
    for step in range(3):
        train(toy.run("sqrt", Tensor([1 - step, 1])))  # root
    """)
    result = detcheck("run", *train.command)
    assert result.blamed("kind", "op", "source", "step") == [("nonfinite", "sqrt", train.at("root"), 2)]


@pytest.mark.parametrize(
    ("inside", "op", "mark"),
    [
        ('toy.run("sqrt", x)', "sqrt", "inside"),
        ("Tensor([math.nan, 1])", "region", "inner"),
    ],
)
def test_a_scope_takes_the_blame_only_if_no_op_is_seen_inside(detcheck, toy_program, inside, op, mark):
    train = toy_program(f"""
    def layer(x):
        return {inside}  # inside
    def model(x):
        return toy.region(layer, x)  # inner
    train(toy.region(model, Tensor([-1, 1])))
    """)
    result = detcheck("run", "--only", "nonfinite", *train.command)
    assert result.blamed("op", "source") == [(op, train.at(mark))]


def test_a_loss_at_which_the_program_gives_up_is_traced(detcheck, toy_program):
    train = toy_program("""
    train(Tensor([1, 1]))
    loss = toy.run("sum", toy.run("sqrt", Tensor([-1, 1])))  # root
    sys.exit("the loss is NaN")
    """)
    assert detcheck("run", *train.command).blamed("op", "source") == [("sqrt", train.at("root"))]


@pytest.mark.parametrize(
    ("loop", "steps"),
    [
        ("train(x)", 4),
        ("gradient = differentiate(x)\n        if at % 2: optimizer.apply(gradient)", 2),
        ("train(x)\n        if at != 1: detcheck.step()", 3),
    ],
)
def test_steps_end_at_updates_or_where_the_program_says(detcheck, toy_program, loop, steps):
    train = toy_program(f"""
    for at in range(4):
        x = Tensor([at, 1])
        {loop}
    """)
    result = detcheck("run", *train.command)
    assert (result.status, result.report["runs"][0]["steps"]) == (0, steps)


def test_an_update_that_a_gate_withholds_is_a_skipped_step(detcheck, toy_program):
    train = toy_program("""
    for at in range(4):
        gradient = toy.backward(toy.run("sum", weight), Tensor([math.inf if at == 1 else 1, 1]))
        if at != 1:
            optimizer.apply(gradient)
    """)
    result = detcheck("run", *train.command)
    assert (result.report["runs"][0]["steps"], result.errors) == (4, [])
    assert "1 update skipped" in result.stdout


def test_steps_ends_an_endless_program(detcheck, toy_program):
    result = detcheck("run", "--steps", 2, *toy_program("while True: train(Tensor([1, 1]))").command)
    assert (result.status, result.report["runs"][0]["steps"]) == (0, 2)


@pytest.mark.parametrize(("wait", "races"), [("turns.wait()", 1), ("turns.wait(); mail.put(0)", 0)])
def test_threads_race_for_a_variable_unless_they_hand_over(detcheck, toy_program, wait, races):
    train = toy_program(f"""
    import queue
    scratch, turns, mail = Tensor([0, 0], "scratch"), threading.Barrier(2), queue.Queue()
    def work(worker):
        toy.run("assign", Tensor([worker, 1]), out=scratch)
        {wait}
        toy.run("sum", scratch)
    threads = [threading.Thread(target=work, args=(at,)) for at in (1, 2)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    train(Tensor([1, 1]))
    """)
    result = detcheck("run", "--only", "nonfinite", *train.command)
    assert result.blamed("kind", "tensors") == [("race", ["scratch"])] * races
    assert result.status == races


def test_a_process_that_dies_is_reported_with_its_last_op(detcheck, toy_program):
    train = toy_program("""
    toy.KERNELS["die"] = lambda: os.kill(os.getpid(), 9)
    train(Tensor([1, 1]))
    toy.run("die")  # die
    """)
    result = detcheck("run", "--only", "nonfinite", *train.command)
    assert f"the last op that it began was die at {train.at('die')}" in result.report["inconclusive"]
