"""The cache of scripts/tidy.py, with a stand-in for clang-tidy that rejects the word FAULT."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parents[2] / "scripts" / "tidy.py"


@pytest.fixture
def tidy(tmp_path):
    tool = tmp_path / "clang-tidy"
    tool.write_text('#!/bin/sh\n[ "$1" = --version ] || ! grep FAULT a.cpp a.h\n')
    tool.chmod(0o755)

    def run(checkout="first", header="", config="", flag="-O2", file="a.cpp"):
        root = tmp_path / checkout
        root.mkdir(exist_ok=True)
        source = str(root / "a.cpp")
        command = shlex.join(["g++", flag, f"-I{root}", "-o", "a.o", "-c", source])
        database = json.dumps([{"directory": str(root), "file": source, "command": command}])
        files = {"a.cpp": "#include <a.h>\n", "a.h": header, "unused.h": "", ".clang-tidy": config}
        for name, text in {**files, "compile_commands.json": database}.items():
            (root / name).write_text(text)
        done = subprocess.run(
            [sys.executable, SCRIPT, "--build", root, "--cache", tmp_path / "cache", file],
            cwd=root,
            env={**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}"},
            capture_output=True,
            text=True,
        )
        return done.returncode, (done.stdout + done.stderr).splitlines()[-1].removeprefix("clang-tidy: ")

    return run


def test_a_clean_result_serves_another_checkout(tidy):
    assert tidy() == (0, "0 cached, 1 run, 0 failed")
    assert tidy("second") == (0, "1 cached, 0 run, 0 failed")


@pytest.mark.parametrize("change", [{"header": "int x;"}, {"config": "Checks: '*'"}, {"flag": "-O0"}])
def test_a_change_of_header_config_or_flags_is_checked_again(tidy, change):
    tidy("with space")
    assert tidy("with space", **change) == (0, "0 cached, 1 run, 0 failed")


def test_a_failure_is_never_remembered_as_a_pass(tidy):
    for _ in range(2):
        assert tidy(header="int FAULT;", file="a.h") == (1, "0 cached, 1 run, 1 failed")


def test_a_file_outside_the_build_is_not_passed_over(tidy):
    assert tidy(file="unused.h") == (1, "unused.h: the build neither compiles nor includes this file")
