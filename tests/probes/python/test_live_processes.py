"""How a command is started, watched and ended."""

import os
import signal
import subprocess
import sys

import pytest

STEPS = """
    torch.manual_seed(0)
    model = nn.Linear(3, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    def train(steps):
        for _ in range(steps):
            update(optimizer, model(torch.randn(4, 3)).square().mean())
"""


def test_a_missing_command_is_bad_input(detcheck):
    result = detcheck("run", "--", "./no-such-program")
    assert result.status == 2
    assert "cannot run `./no-such-program`" in result.stderr


def test_a_failing_command_is_inconclusive_with_its_last_output(detcheck):
    result = detcheck("run", "--", "sh", "-c", "echo out of luck; exit 7")
    assert (result.status, result.report["verdict"]) == (2, "inconclusive")
    assert "status 7" in result.report["inconclusive"]
    assert "out of luck" in result.stdout
    assert "will run 2 times" in result.stderr


def test_a_command_without_ops_never_passes(detcheck):
    result = detcheck("run", "--", sys.executable, "-c", "print('no torch here')")
    assert result.status == 2
    assert result.report["inconclusive"] == "no op was seen"
    assert "no torch here" in result.report["last_output"]


def test_a_launcher_cannot_hide_that_training_failed(detcheck, program):
    program(STEPS + "    train(2)\n    raise KeyError")
    result = detcheck("record", "--", "sh", "-c", f"{sys.executable} train.py; exit 0")
    assert result.status == 2
    assert "KeyError" in result.report["inconclusive"]


def test_an_existing_sitecustomize_still_runs(detcheck, tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/sitecustomize.py").write_text("MINE = 'kept'")
    script = "import sitecustomize; print(sitecustomize.MINE)"
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "own")}
    result = detcheck("record", "--", sys.executable, "-c", script, env=environment)
    assert result.report["last_output"].strip() == "kept"


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_ending_detcheck_ends_the_children(detcheck, tmp_path, ending):
    # The child leaves the process group, as a rank of torchrun does, and holds the pipe open while it lives.
    child = "import os, signal; os.setsid(); os.write(os.open('pipe', os.O_WRONLY), b'up\\n'); signal.pause()"
    os.mkfifo(tmp_path / "pipe")
    command = [detcheck.executable, "run", "--", "sh", "-c", '"$0" -c "$1" & wait', sys.executable, child]
    with subprocess.Popen(command, cwd=tmp_path) as process, (tmp_path / "pipe").open() as pipe:
        assert pipe.readline() == "up\n"
        process.send_signal(ending)
        assert process.wait() == -ending
        assert pipe.read() == ""


def test_steps_stops_an_endless_program_in_a_child_process(detcheck, program):
    program(STEPS + "    train(10**9)")
    result = detcheck(
        "run", "--steps", 3, "--from-step", 1, "--", "sh", "-c", f"{sys.executable} train.py; true"
    )
    assert result.status == 0
    assert [run["steps"] for run in result.report["runs"]] == [3, 3]
    assert "ops before step 1" in result.report["coverage"]["not_seen"]


def test_a_run_that_starts_from_the_last_ones_checkpoint_is_inconclusive(detcheck, program):
    train = program(
        STEPS
        + """
    if os.path.exists("last.pt"):
        model.load_state_dict(torch.load("last.pt"))
    train(2)
    torch.save(model.state_dict(), "last.pt")
    """
    )
    result = detcheck("run", *train.command)
    assert (result.status, result.errors) == (2, [])
    assert "last.pt" in result.report["inconclusive"]
    assert detcheck("run", "--before-each", "rm -f last.pt", *train.command).status == 0
