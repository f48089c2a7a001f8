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
def test_what_is_no_tensor_is_told_by_its_symptom(detcheck, program, forgotten, step):
    [error] = resume(detcheck, program, f"{TRAIN} resume {forgotten}").errors
    assert (error["step"], error["changes"]) == (step, [])
    assert forgotten in error["fix"]["advice"]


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
