"""How a command is started, watched and ended."""

import json
import os
import signal
import subprocess
import sys
import zipfile

import pytest

pytestmark = pytest.mark.real_processes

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


def test_steps_lets_finally_run_and_saves_no_checkpoint(detcheck, program, tmp_path):
    program(
        STEPS
        + """
    import threading
    threading.Thread(target=threading.Event().wait).start()
    open_to_the_end = open("unclosed", "w")
    open_to_the_end.write("flushed at exit")
    try:
        with open("log", "w") as log:
            log.write("buffered")
            train(10**9)
    finally:
        torch.save(model.state_dict(), "best.pt")
        torch.save(model.state_dict(), "last.pt")
    """
    )
    (tmp_path / "best.pt").write_text("good")
    launcher = "import subprocess, sys; subprocess.run([sys.executable, 'train.py']); open('evaluated', 'w')"
    result = detcheck("record", "--steps", 2, "--", sys.executable, "-c", launcher)
    assert (result.status, result.report["runs"][0]["steps"]) == (0, 2)
    assert [(tmp_path / name).read_text() for name in ("log", "best.pt")] == ["buffered", "good"]
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "best.pt",
        "detcheck-out",
        "log",
        "report.json",
        "train.py",
        "unclosed",
    ]
    assert (tmp_path / "unclosed").read_text() == "flushed at exit"
    assert zipfile.is_zipfile(tmp_path / "detcheck-out/saved-while-ending/last.pt")


def test_an_error_is_shown_while_the_program_runs_and_an_interrupt_reports_it(detcheck, program, tmp_path):
    train = program(STEPS + "    train(1)\n    model.weight.data.sub_(torch.inf)\n    train(10**9)")
    command = [detcheck.executable, "run", "--json", "r.json", *train.command]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        assert "NaN or Inf in `Linear.weight`" in next(
            line for line in process.stderr if "found an error" in line
        )
        process.terminate()
        process.communicate()
    report = json.loads((tmp_path / "r.json").read_text())
    assert (report["verdict"], [finding["kind"] for finding in report["findings"]]) == ("fail", ["nonfinite"])


RESUMES = (
    STEPS
    + """
    if os.path.exists("last.pt"):
        model.load_state_dict(torch.load("last.pt"))
    train(2)
    torch.save(model.state_dict(), "last.pt")
    """
)


def test_a_run_that_starts_from_the_last_ones_checkpoint_is_inconclusive(detcheck, program, tmp_path):
    train = program(RESUMES)
    result = detcheck("run", *train.command)
    assert (result.status, result.errors) == (2, [])
    assert "last.pt" in result.report["inconclusive"]
    # Now it is there before the check, so each run finds it as it was.
    saved = (tmp_path / "last.pt").read_bytes()
    assert detcheck("run", *train.command).status == 0
    assert (tmp_path / "last.pt").read_bytes() == saved
    assert detcheck("run", "--before-each", "rm -f last.pt", *train.command).status == 0


@pytest.mark.parametrize("rewrites", [False, True])
def test_a_leftover_file_is_not_blamed_for_what_the_probes_change(detcheck, program, rewrites):
    train = program(
        STEPS
        + f"""
    is_there = os.path.exists("settings.json") and open("settings.json").read()
    if {rewrites} or not is_there:
        open("settings.json", "w").write("same")
    if torch._C._len_torch_dispatch_stack():
        model.weight.data.mul_(1.001)
    train(2)
    """
    )
    result = detcheck("run", *train.command)
    assert (result.status, [finding["kind"] for finding in result.report["findings"]]) == (
        0,
        ["probe_effect"],
    )


def test_a_process_that_dies_is_reported_with_the_op_that_it_began(detcheck, program):
    train = program("""
    @torch.library.custom_op("mine::die", mutates_args=())
    def die(x: torch.Tensor) -> torch.Tensor:
        os.kill(os.getpid(), 9)
    die(torch.ones(2) + 1)  # die
    """)
    result = detcheck("run", "--only", "nonfinite", *train.command)
    assert f"the last op that it began was die at {train.at('die')}" in result.report["inconclusive"]
