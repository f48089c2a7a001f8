"""What goes wrong round a check: the disk, a pipe, an interrupt, or another check."""

import json
import os
import resource
import signal
import subprocess

import numpy as np
import pytest
from graphs import node, normal, trained

HEALTHY = trained([node("y", "Mul", "x", "w")], inputs={"x": normal(4096)}, parameters={"w": normal(4096)})
# Says that the work has started, and waits for a line.
PAUSE = ["--before-each", "test -e paused || { touch paused; echo started; read line; }"]


def start(detcheck, *arguments, **options):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    words = [detcheck.executable, *arguments]
    return subprocess.Popen(words, cwd=detcheck.folder, text=True, **pipes | options)


def files_in(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("option", ["--html", "--save"])
def test_a_full_disk_leaves_the_old_file(detcheck, option):
    detcheck.model(HEALTHY)
    old = detcheck.folder / "old.safetensors"
    detcheck("record", "model.json", "--steps", 1, option, old)
    (detcheck.folder / "report.json").unlink()
    before = old.read_bytes()

    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    process = start(detcheck, "record", "model.json", option, old.name, preexec_fn=little_room)
    assert "old.safetensors: cannot write it: File too large" in "".join(process.communicate())
    assert process.returncode == 2
    assert (old.read_bytes(), files_in(detcheck.folder)) == (before, ["model.json", old.name])


@pytest.mark.parametrize("option", ["--html", "--trace"])
def test_a_full_device_is_reported(detcheck, option):
    result = detcheck("record", HEALTHY, option, "/dev/full")
    assert result.status == 2 and "No space left on device" in result.stderr


@pytest.mark.parametrize("path", ["/proc/nowhere/x", "model.json/x", "x" * 300])
@pytest.mark.parametrize(("command", "option"), [("run", "--html"), ("run", "--out"), ("record", "--trace")])
def test_an_unwritable_output_is_refused_before_the_work(detcheck, command, option, path):
    result = detcheck(command, HEALTHY, option, path, "--before-each", "touch started")
    assert result.status == 2 and f"{path}: cannot write it" in result.stderr
    assert files_in(detcheck.folder) == ["model.json"]


def test_missing_folders_are_made_only_for_what_is_written(detcheck):
    assert detcheck("record", HEALTHY, "--html", "a/b/c.html", "--trace", "d/e.trace").status == 0
    assert detcheck("run", HEALTHY, "--out", "f/g").status == 0
    assert files_in(detcheck.folder) == ["a", "d", "model.json", "report.json"]


@pytest.mark.parametrize("command", [["run", "model.json"], ["ops"]])
def test_a_closed_pipe_costs_no_file(detcheck, command):
    detcheck.model(HEALTHY)
    reader, writer = os.pipe()
    os.close(reader)
    process = start(detcheck, *command, "--json", "out.json", stdout=writer)
    os.close(writer)
    assert process.communicate()[1] == "detcheck: error: cannot write to standard output: Broken pipe\n"
    assert process.returncode == 2
    assert json.loads((detcheck.folder / "out.json").read_text())["format"] == 1


def test_a_program_still_dies_of_a_closed_pipe(detcheck):
    result = detcheck("record", "--", "sh", "-c", "kill -PIPE $$")
    assert result.status == 2 and "Broken pipe" in result.stdout


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_writes_the_report_with_what_was_found_and_no_checkpoint(detcheck, ending):
    forward = [node("root", "Sqrt", "x"), node("y", "Mul", "root", "w")]
    detcheck.model(trained(forward, inputs={"x": [-1.0]}, parameters={"w": 1}, steps=10**9))
    words = ["record", "model.json", "--probe=ops", "--json", "r.json", "--save", "s.safetensors"]
    with start(
        detcheck, *words, "--trace", "/dev/stdout", preexec_fn=lambda: signal.signal(ending, signal.SIG_DFL)
    ) as process:
        process.stdout.buffer.read(1)
        process.send_signal(ending)
        process.stdout.buffer.read()
        assert "detcheck: interrupted" in process.stderr.read()
    assert (process.returncode, files_in(detcheck.folder)) == (-ending, ["model.json", "r.json"])
    report = json.loads((detcheck.folder / "r.json").read_text())
    assert [(finding["kind"], finding["node"]) for finding in report["findings"]] == [("nonfinite", "root")]
    assert report["inconclusive"] == "the check was interrupted"


@pytest.mark.parametrize("command", ["run", "bisect", "resume"])
@pytest.mark.parametrize("run", [1, 2])
def test_an_interrupted_check_of_a_healthy_model_neither_passes_nor_blames(detcheck, command, run):
    interrupt = f"echo >> runs; test $(wc -l < runs) != {run} || kill -TERM $PPID"
    result = detcheck(command, HEALTHY | {"steps": 6}, "--before-each", interrupt)
    assert (result.status, result.report["verdict"], result.report["findings"]) == (
        -signal.SIGTERM,
        "inconclusive",
        [],
    )
    assert "interrupted" in result.report["inconclusive"]


def test_an_interrupt_leaves_no_temporary_folder(detcheck):
    python, temporary, started = (detcheck.folder / name for name in ("python", "tmp", "started"))
    python.write_text('#!/bin/sh\necho > "$(dirname "$0")/started"\nsleep 60\n')
    python.chmod(0o755)
    temporary.mkdir()
    os.mkfifo(started)
    (detcheck.folder / "a.pt").touch()
    environment = os.environ | {"TMPDIR": str(temporary)}
    with start(detcheck, "diff", "a.pt", "a.pt", "--python", python, env=environment) as process:
        started.read_text()
        assert files_in(temporary)
        process.terminate()
    assert (process.returncode, files_in(temporary)) == (-signal.SIGTERM, [])


@pytest.mark.parametrize("output", ["data/1.npy", "link.npy", "start.safetensors"])
def test_no_data_file_is_replaced(detcheck, output):
    (detcheck.folder / "data").mkdir()
    for step in range(2):
        np.save(detcheck.folder / f"data/{step}.npy", np.ones(4096, np.float32))
    (detcheck.folder / "link.npy").symlink_to("data/0.npy")
    assert detcheck("record", HEALTHY, "--save", "start.safetensors").status == 0
    start = {"step": 0, "checkpoint": "start.safetensors"}
    model = HEALTHY | {"inputs": {"x": {"file": "data/{step}.npy"}}, "start": start, "steps": 2}
    before = (detcheck.folder / output).read_bytes()
    is_checkpoint = output == "start.safetensors"
    result = detcheck("record", model, "--save" if is_checkpoint else "--trace", output)
    assert result.status == 2
    assert ("uses it for something else" if is_checkpoint else "--trace would replace it") in result.stderr
    assert (detcheck.folder / output).read_bytes() == before


def test_two_checks_at_once_keep_their_own_files(detcheck):
    for name in ("a", "b"):
        (detcheck.folder / name).mkdir()
        model = trained(
            [node("y", "Mul", "x", name)], inputs={"x": normal(3, seed=None)}, parameters={name: 1}
        )
        detcheck.model(model, f"{name}/model.json")
    first = start(detcheck, "run", "a/model.json", "--json", "a.json", *PAUSE)
    assert first.stdout.readline() == "started\n"
    # File times are coarser than the clock.
    second = detcheck("run", "b/model.json", "--before-each", "sleep 0.02").report
    first.communicate("go on\n")
    reports = {"a": json.loads((detcheck.folder / "a.json").read_text()), "b": second}
    assert reports["a"]["findings"][0]["id"] == reports["b"]["findings"][0]["id"]
    assert reports["a"]["findings"][0]["reproducer"] != reports["b"]["findings"][0]["reproducer"]
    for name, report in reports.items():
        assert list(json.loads((detcheck.folder / report["fixed_model"]).read_text())["parameters"]) == [name]
    for report in reports.values():
        [finding] = report["findings"]
        assert detcheck("run", finding["reproducer"]).blamed("id") == [(finding["id"],)]
