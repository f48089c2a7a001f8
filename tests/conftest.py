"""Runs the built executable as a user would."""

import contextlib
import json
import os
import signal
import sqlite3  # noqa: F401  On conda's Python it must load its libstdc++ before PyTorch loads an older one.
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import jsonschema
import pytest
from shared_interpreter import shared_interpreter

ROOT = Path(__file__).parents[1]

# A background job ignores these, and its children would too. They do not inherit a handler.
for ending in (signal.SIGINT, signal.SIGHUP):
    if signal.getsignal(ending) is signal.SIG_IGN:
        signal.signal(ending, lambda *_: None)

# Spinning threads starve each other where cores are shared.
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
# Every run of a program would compile the probe anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def closed(schema):
    """The report's schema lets later versions add keys. This version must not write one that it lacks."""
    if not isinstance(schema, dict):
        return [closed(item) for item in schema] if isinstance(schema, list) else schema
    inner = {key: closed(value) for key, value in schema.items()}
    keys = list(schema.get("properties", ()))
    return inner | {"additionalProperties": False, "required": keys} if keys else inner


REPORTS = jsonschema.Draft7Validator(closed(json.loads((ROOT / "schemas/report.schema.json").read_text())))
MODELS = jsonschema.Draft7Validator(json.loads((ROOT / "schemas/model.schema.json").read_text()))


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
    model_schema = MODELS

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
        if written and command not in ("ops", "selftest"):
            self.check_saved(report, done.stderr if command == "watch" else done.stdout)
            for model in arguments:
                if isinstance(model, dict) and "--set" not in arguments:
                    MODELS.validate(json.loads(json.dumps(model)))
        return Result(done.returncode, done.stdout, done.stderr, written)

    def check_saved(self, report, printed):
        """Every report that any test makes must fit the schema, and hold all that the terminal showed."""
        REPORTS.validate(json.loads(report.read_text()))
        again = subprocess.run([self.executable, "report", report], capture_output=True, text=True)
        assert again.stdout and printed.endswith(again.stdout), again.stdout + again.stderr


@pytest.fixture
def detcheck(tmp_path):
    return Detcheck(tmp_path)


@pytest.fixture(scope="session", autouse=True)
def keras_settings(tmp_path_factory):
    os.environ.update(KERAS_HOME=str(tmp_path_factory.mktemp("keras")), KERAS_BACKEND="tensorflow")


@pytest.fixture(scope="session")
def real_python(request):
    """The interpreter that runs the programs under test."""
    return request.config.getoption("--python")


@pytest.fixture(scope="session")
def shared_interpreters(real_python):
    """Each starts when a test first needs it, and serves the later tests of this pytest process."""
    started = {}
    with contextlib.ExitStack() as stack:

        def get(*modules):
            if modules not in started:
                started[modules] = stack.enter_context(shared_interpreter(real_python, *modules))
            return started[modules]

        yield get


@pytest.fixture
def python_with(request, shared_interpreters, real_python):
    """Gives the path of an interpreter that has imported these modules, unless the test needs a real one."""
    if request.config.getoption("--real-processes") or request.node.get_closest_marker("real_processes"):
        return lambda *_modules: real_python
    return shared_interpreters


@pytest.fixture
def torch_python(python_with):
    # An optimizer imports torch._dynamo on first use.
    return python_with("torch", "torch._dynamo")


def release_of(package, python):
    asking = f"from importlib.metadata import version; print(version({package!r}))"
    return tuple(map(int, subprocess.check_output([python, "-c", asking], text=True).split(".")[:2]))


@pytest.fixture(scope="session")
def torch_release(real_python):
    return release_of("torch", real_python)


@pytest.fixture(scope="session")
def tensorflow_release(real_python):
    return release_of("tensorflow-cpu", real_python)


@pytest.fixture
def tensorflow_python(python_with):
    return python_with("tensorflow", "keras", "tf_keras")


def pytest_addoption(parser):
    parser.addoption("--python", default=sys.executable, help="run the programs in another environment")
    parser.addoption("--real-processes", action="store_true", help="share no interpreter among programs")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Starts the longest tests first, so that the workers end together, and marks the rest that are slow."""

    def length(item):
        starts_framework = "python_with" in item.fixturenames
        if item.get_closest_marker("slow") or (
            starts_framework and item.get_closest_marker("real_processes")
        ):
            return 2
        return int(starts_framework or "browser" in item.fixturenames)

    items.sort(key=length, reverse=True)
    for item in filter(length, items):
        item.add_marker("slow")
