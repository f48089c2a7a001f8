import os
from pathlib import Path

import pytest

TRAINING = """
    mode, forget = sys.argv[1], sys.argv[2:]
    if "seed" not in forget:
        torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Dropout(0.2), nn.Linear(6, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 3, 0.5)
    data = torch.randn(8, 5, 4)
    first = 0
    if mode == "resume":
        saved = torch.load("saved.pt")
        first = 4
        if "buffers" in forget:
            saved["model"]["1.running_mean"].zero_()
        if "weights" not in forget:
            model.load_state_dict(saved["model"])
        if "moments" in forget:
            saved["optimizer"]["state"].clear()
        optimizer.load_state_dict(saved["optimizer"])
        if "schedule" not in forget:
            schedule.load_state_dict(saved["schedule"])
        if "generator" not in forget:
            torch.set_rng_state(saved["generator"])
    for step in range(first, 8):
        if step == 4 and mode != "resume":
            parts = {"model": model, "optimizer": optimizer, "schedule": schedule}
            states = {name: part.state_dict() for name, part in parts.items()}
            torch.save(states | {"generator": torch.get_rng_state()}, "saved.pt")
            if mode == "stop":
                break
        update(optimizer, model(data[step]).square().mean())
        schedule.step()
"""
TRAIN = "python train.py"


@pytest.fixture(autouse=True)
def python_in_path(torch_python, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(torch_python).parent), prepend=os.pathsep)


def resume(detcheck, program, command, *options):
    return detcheck("resume", "--resumed", command, *options, *program(TRAINING).command, "whole")


@pytest.mark.real_processes
def test_two_processes_that_hand_everything_over_pass(detcheck, program):
    result = resume(detcheck, program, f"{TRAIN} stop && {TRAIN} resume")
    assert (result.status, result.report["findings"], result.report["coverage"]["not_seen"]) == (0, [], [])


@pytest.mark.parametrize(
    ("forgotten", "count", "example", "change"),
    [
        ("moments", 18, "optimizer.exp_avg:0.weight", "initial"),
        ("weights", 9, "3.weight", "initial"),
        ("buffers", 1, "1.running_mean", "different"),
    ],
)
def test_lost_tensors_are_named(detcheck, program, forgotten, count, example, change):
    [error] = resume(detcheck, program, f"{TRAIN} resume {forgotten}", "--no-verify").errors
    assert (error["kind"], error["step"], len(error["tensors"])) == ("resume", 4, count)
    assert {one["name"]: one["change"] for one in error["changes"]}[example] == change


@pytest.mark.parametrize(("forgotten", "step"), [("schedule", 6), ("generator", 4)])
def test_what_is_no_tensor_is_told_by_the_op_that_it_reaches(detcheck, program, forgotten, step):
    [error] = resume(detcheck, program, f"{TRAIN} resume {forgotten}").errors
    assert (error["step"], error["changes"]) == (step, [])
    assert {"schedule": "scheduler", "generator": "set_rng_state"}[forgotten] in error["fix"]["advice"]


def test_a_program_that_does_not_repeat_is_inconclusive(detcheck, program):
    result = detcheck(
        "resume", "--resumed", f"{TRAIN} whole seed", *program(TRAINING).command, "whole", "seed"
    )
    assert (result.status, result.errors) == (2, [])
    assert "already differ" in result.report["inconclusive"]


def test_a_resumed_command_that_fails_is_inconclusive(detcheck, program):
    result = resume(detcheck, program, "echo no checkpoint; exit 3")
    assert (result.status, result.report["last_output"]) == (2, "no checkpoint\n")
    assert result.report["inconclusive"] == "in the resumed run, the command exited with status 3"


def test_a_run_that_never_loads_its_checkpoint_is_inconclusive(detcheck, program):
    result = resume(detcheck, program, f"{TRAIN} whole")
    assert result.status == 2 and "loaded no state on the way" in result.report["inconclusive"]


RIVALS = """
    import copy
    torch.manual_seed(0)
    maker, critic = nn.Linear(2, 2), nn.Linear(2, 1)
    average = copy.deepcopy(maker)
    first, second = (torch.optim.Adam(model.parameters(), lr=0.1) for model in (maker, critic))
    parts = {"maker": maker, "critic": critic, "average": average, "first": first, "second": second}
    is_resumed = "resume" in sys.argv
    for name, part in parts.items():
        if is_resumed and name not in sys.argv:
            part.load_state_dict(torch.load(f"{name}.pt"))
    for step in range(3 * is_resumed, 6):
        for name, part in parts.items():
            if step == 3 and not is_resumed:
                torch.save(part.state_dict(), f"{name}.pt")
        update(second, critic(maker(torch.ones(2)).detach()).sum())
        update(first, -critic(maker(torch.ones(2))).sum())
        with torch.no_grad():
            critic.weight.clamp_(-0.1, 0.1)
            average.weight.lerp_(maker.weight, 0.5)
"""


@pytest.mark.parametrize(("forgotten", "counts"), [("", []), ("average", [1]), ("first", [6])])
def test_two_optimizers_a_clamp_and_an_averaged_copy(detcheck, program, forgotten, counts):
    result = detcheck(
        "resume", "--no-verify", "--resumed", f"{TRAIN} resume {forgotten}", *program(RIVALS).command
    )
    assert (result.status, [len(one["changes"]) for one in result.report["findings"]]) == (
        len(counts),
        counts,
    )


@pytest.mark.real_processes
def test_an_old_checkpoint_is_put_back_only_after_the_resumed_run(detcheck, program, tmp_path):
    (tmp_path / "saved.pt").write_text("old")
    result = resume(detcheck, program, f"{TRAIN} resume")
    assert (result.status, (tmp_path / "saved.pt").read_text()) == (0, "old")


CAUSES = """
    import numpy
    fault, is_resumed = sys.argv[1], "resume" in sys.argv
    torch.manual_seed(0), numpy.random.seed(0), random.seed(0)
    model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.1), nn.Linear(4, 4))
    order = -1 if fault == "swapped" and is_resumed else 1
    optimizer = torch.optim.Adam([model[0].weight, model[2].weight][::order])
    data, memory, first, seen = torch.randn(8, 5, 4), torch.zeros(5, 4), 0, 0  # made
    slow = [p.detach().clone() for p in model.parameters()]  # average
    level = torch.zeros(())  # level
    if is_resumed:
        saved = torch.load("saved.pt", weights_only=False)
        model.load_state_dict(saved["model"])  # weights
        optimizer.load_state_dict(saved["optimizer"])  # slots
        first, seen = 4, 0 if fault == "argument" else 4
        memory = memory if fault == "memory" else saved["memory"]
        level = level if fault == "carried" else saved["memory"].mean()
        slow = slow if fault == "average" else saved["ema"]
        model.train(fault != "mode")
        if fault != "numpy": numpy.random.set_state(saved["numpy"])
        if fault != "torch": torch.set_rng_state(saved["torch"])
    for step in range(first, 8):
        if step == 4 and not is_resumed:
            kind = torch.half if fault == "cast" else torch.float
            weights = {name: one.to(kind) for name, one in model.state_dict().items()}
            generators = {"numpy": numpy.random.get_state(), "torch": torch.get_rng_state()}
            parts = {"model": weights, "optimizer": optimizer.state_dict(), "memory": memory, "ema": slow}
            torch.save(parts | generators, "saved.pt")
        random.random()
        noise = torch.tensor(numpy.random.randn(4), dtype=torch.float32)  # noise
        x = data[step - first * (fault == "batch")] + noise  # batch
        y = model(x + memory + level)  # model
        seen += 1
        update(optimizer, y.square().mean() * (1 / seen))  # weight
        memory = y.detach().tanh()
        level = memory.mean()
        for average, p in zip(slow, model.parameters()):
            average.lerp_(p.detach(), 0.1)
"""


@pytest.mark.parametrize(
    ("fault", "line", "cause", "advice"),
    [
        ("swapped", "slots", "swapped the values of 4 tensors", "same order"),
        ("cast", "weights", "cast 4 tensors", "own type"),
        ("average", "average", "did not restore 2 tensors", "save these tensors"),
        ("memory", "made", "did not restore 1 tensor", "save these tensors"),
        ("carried", "level", "carries on", "save that tensor"),
        ("batch", "batch", "another batch", "place in the data"),
        ("argument", "weight", "another plain number", "counter"),
        ("mode", "model", "a mode or a flag", "training mode"),
        ("numpy", "noise", "random generator", "save `numpy.random.get_state()`"),
        ("torch", "model", "random generator", "save `torch.get_rng_state()`"),
    ],
)
def test_each_cause_has_its_line_and_its_advice(detcheck, program, fault, line, cause, advice):
    train = program(CAUSES)
    (error,) = detcheck("resume", "--resumed", f"{TRAIN} {fault} resume", *train.command, fault).errors
    assert (error["source"], error["step"]) == (train.at(line), 4)
    assert cause in error["cause"] and advice in error["fix"]["advice"]
    assert (
        error["fix"]["advice"].count("_state()`") == error["fix"]["verified"] == (fault in ("numpy", "torch"))
    )
    assert fault != "average" or error["tensors"][0] == "ema.0 (in slow.0)"


def test_a_generator_that_is_not_restored_and_changes_nothing_is_not_blamed(detcheck, program):
    result = detcheck("resume", "--resumed", f"{TRAIN} none resume", *program(CAUSES).command, "none")
    assert (result.status, result.report["findings"]) == (0, [])


def test_an_update_that_only_builds_tensorflows_slots_is_no_step(detcheck, tf_program):
    train = tf_program("""
        w, optimizer, x = tf.Variable(normal(3, 2)), keras.optimizers.Adam(), normal(4, 3)
        checkpoint, first = tf.train.Checkpoint(w=w, optimizer=optimizer), 0
        if "resume" in sys.argv:
            optimizer.apply([tf.zeros_like(w)], [w])
            checkpoint.read("saved")
            first = 2
        for step in range(first, 4):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((x @ w) ** 2)
            optimizer.apply([tape.gradient(loss, w)], [w])
            if step == 1:
                checkpoint.write("saved")
    """)
    result = detcheck("resume", "--resumed", f"{train.python} train.py resume", *train.command)
    assert (result.status, result.report["findings"]) == (0, [])


@pytest.mark.parametrize(
    "before",
    [
        "optimizer.step()",
        "update(optimizer, model(x).sum()) if 'resume' in sys.argv else None",
    ],
    ids=["without gradients", "on a batch"],
)
def test_an_update_before_the_checkpoint_is_loaded_is_no_restart(detcheck, small_program, before):
    train = small_program(f"""
        {before}
        if "resume" in sys.argv:
            model.load_state_dict(torch.load("saved.pt"))
        for step in range(3 if "resume" in sys.argv else 0, 5):
            train()
            if step == 2:
                torch.save(model.state_dict(), "saved.pt")
    """)
    result = detcheck("resume", "--resumed", f"{TRAIN} resume", *train.command)
    assert (result.status, result.report["findings"]) == (0, [])


def test_a_copy_that_is_overwritten_before_it_is_read_need_not_be_restored(detcheck, small_program):
    train = small_program("""
        import copy
        latest, first = copy.deepcopy(model.state_dict()), 0
        if "resume" in sys.argv:
            model.load_state_dict(torch.load("saved.pt"))
            first = 4
        for step in range(first, 8):
            if step == 4 and not first:
                torch.save(model.state_dict(), "saved.pt")
            train()
            latest = copy.deepcopy(model.state_dict())
    """)
    assert detcheck("resume", "--resumed", f"{TRAIN} resume", *train.command).status == 0
