"""What the user sees while a program runs, and how a program is ended."""

import os
import sys

import pytest

HANGS = """
import time
try:
    with open("log", "w") as log:
        log.write("buffered")
        print("waiting for ever")
        time.sleep(600)
finally:
    open("last.pt", "w").write("late")
"""


def test_a_timeout_ends_the_program_gently_and_its_late_file_goes_to_out(detcheck, tmp_path):
    shell = ["sh", "-c", '"$0" -c "$1" & wait; touch next_command', sys.executable, HANGS]
    result = detcheck("record", "--steps", 5, "--timeout", 3, "--out", "out", "--", *shell)
    assert (result.status, result.report["last_output"]) == (2, "waiting for ever\n")
    assert "no progress for 3 s" in result.report["inconclusive"]
    assert (tmp_path / "log").read_text() == "buffered"
    assert result.report["files"] == [
        {"path": "last.pt", "fate": "saved_while_ending", "kept_at": "out/saved-while-ending/last.pt"}
    ]
    assert (tmp_path / "out/saved-while-ending/last.pt").read_text() == "late"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["log", "out", "report.json"]


def test_a_real_job_keeps_what_it_saves_while_it_is_ended(detcheck, tmp_path):
    result = detcheck("record", "--timeout", 3, "--", sys.executable, "-c", HANGS)
    assert result.status == 2 and "no progress for 3 s" in result.report["inconclusive"]
    assert (tmp_path / "last.pt").read_text() == "late"


@pytest.mark.slow
def test_a_program_that_will_not_end_is_killed_and_the_wait_is_shown(detcheck):
    stubborn = "trap '' TERM INT; sleep 300; echo survived"
    result = detcheck("record", "--steps=1", "--timeout=1", "--show-output", "--", "sh", "-c", stubborn)
    assert result.status == 2 and "no progress for 1 s" in result.report["inconclusive"]
    assert "survived" not in result.stderr
    assert "run 1: recording (0:00)" in result.stderr
    assert result.stderr.count("run 1: recording (0:") > 1


def test_output_is_shown_only_on_request(detcheck):
    command = ["--", "sh", "-c", "echo first; printf 'no end of line' >&2"]
    assert "first" not in detcheck("record", *command).stderr
    assert "first\nno end of line\n" in detcheck("record", "--show-output", *command).stderr


def test_a_missing_temporary_folder_is_named(detcheck):
    result = detcheck("run", "--", "true", env=os.environ | {"TMPDIR": "/no/such/folder"})
    assert result.status == 2 and "temporary folder /no/such/folder" in result.stderr
