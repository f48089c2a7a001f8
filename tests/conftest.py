"""Runs the built executable as a user would."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str
    report: dict | None

    def findings(self, severity):
        return [finding for finding in self.report["findings"] if finding["severity"] == severity]

    @property
    def errors(self):
        return self.findings("error")

    def blamed(self, *keys):
        return sorted(tuple(error[key] for key in keys) for error in self.errors)


class Detcheck:
    executable = ROOT / "build" / "detcheck"
    examples = ROOT / "testdata"

    def __init__(self, folder):
        self.folder = folder

    def model(self, contents, name="model.json"):
        path = self.folder / name
        path.write_text(contents if isinstance(contents, str) else json.dumps(contents, indent=1))
        return path

    def __call__(self, command, *arguments, **options):
        """A dict among the arguments is saved as a model file."""
        report = self.folder / "report.json"
        report.unlink(missing_ok=True)
        words = [self.model(word) if isinstance(word, dict) else word for word in arguments]
        done = subprocess.run(
            [self.executable, command, "--json", report, *map(str, words)],
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=600,
            **options,
        )
        written = json.loads(report.read_text()) if report.exists() else None
        return Result(done.returncode, done.stdout, done.stderr, written)


@pytest.fixture
def detcheck(tmp_path):
    return Detcheck(tmp_path)
