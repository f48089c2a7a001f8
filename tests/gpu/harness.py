"""Runs commands for the rows of `./dev gpu`."""

import json
import os
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

COMMAND_SECONDS = 180

Report = dict[str, Any]
Row = tuple[str, Callable[[], str]]


class Failed(Exception):
    pass


class Skipped(Exception):
    pass


def expect(holds: bool, otherwise: str) -> None:
    if not holds:
        raise Failed(otherwise)


def execute(*command: object, statuses: tuple[int, ...] = (0,), **variables: str) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(
        words, env=os.environ | variables, capture_output=True, text=True, timeout=COMMAND_SECONDS
    )
    output = (done.stdout + done.stderr).strip()
    expect(done.returncode in statuses, f"exit {done.returncode} from {' '.join(words)}\n{output[-1500:]}")
    return output


def errors_in(report: Report) -> list[Report]:
    return [finding for finding in report["findings"] if finding["severity"] == "error"]


def blamed(report: Report) -> list[tuple[str, str, str]]:
    return sorted((error["kind"], error["node"], error["phase"]) for error in errors_in(report))


@dataclass
class Harness:
    build: Path
    device: str

    def detcheck(self, command: str, *arguments: object) -> Report:
        with tempfile.TemporaryDirectory() as folder:
            saved = Path(folder) / "report.json"
            execute(
                self.build / "detcheck",
                command,
                "--json",
                saved,
                "--out",
                folder,
                *arguments,
                statuses=(0, 1),
            )
            report: Report = json.loads(saved.read_text(encoding="utf-8"))
        return report

    def need_real_card(self) -> None:
        if self.device != "cuda":
            raise Skipped("needs a real GPU")
