"""Each way of installing gives a detcheck that works away from the checkout."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
SCRIPT = """import torch
w = torch.nn.Parameter(torch.ones(3))
optimizer = torch.optim.SGD([w], lr=0.1)
torch.sqrt(w - 2).sum().backward()
optimizer.step()
"""


def call(*words, status=0, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def check_installed(prefix, folder):
    detcheck = prefix / "bin/detcheck"
    (folder / "train.py").write_text(SCRIPT)
    away = {"cwd": folder, "env": {"PATH": os.defpath}}
    assert call(detcheck, "--version", **away).startswith("detcheck 0.")
    call(detcheck, "init", **away)
    call(detcheck, "run", "model.json", "--html", "model.html", **away)
    assert "model.json" in (folder / "model.html").read_text()
    words = ["--only", "nonfinite", "--json", "r.json", "--", sys.executable, "train.py"]
    call(detcheck, "run", *words, status=1, **away)
    assert json.loads((folder / "r.json").read_text())["findings"][0]["source"] == "train.py:4"
    dynamic_section = call("readelf", "--dynamic", detcheck)
    assert not [name for name in ("libcu", "libmpi", str(ROOT)) if name in dynamic_section]


@pytest.fixture
def prefix(tmp_path):
    call("cmake", "--install", ROOT / "build", "--prefix", tmp_path / "first")
    return (tmp_path / "first").rename(tmp_path / "moved é")


def test_cmake_installs_the_tool(prefix, tmp_path):
    check_installed(prefix, tmp_path)
    for_tests = {"detcheck-emulated-cuda.so", "detcheck-faulty.so"}
    built = {path.name for path in (ROOT / "build").glob("detcheck-*.so")} - for_tests
    assert {path.name for path in (prefix / "lib/detcheck").glob("*.so")} == built


def test_the_example_builds_against_the_installed_library(prefix, tmp_path):
    call(
        "cmake",
        "-G",
        "Ninja",
        "-S",
        ROOT / "kernels/library/example",
        "-B",
        tmp_path / "b",
        f"-DCMAKE_PREFIX_PATH={prefix}",
    )
    call("cmake", "--build", tmp_path / "b")
    assert call(tmp_path / "b/segment_sum") == "0\n0.5\n"


def test_pip_installs_a_wheel(tmp_path):
    # With the compiler and flags of the build under test, the compiler's cache has every object.
    cache = (ROOT / "build/CMakeCache.txt").read_text()
    werror = "ON" if "DETCHECK_WERROR:BOOL=ON" in cache else "OFF"
    settings = [f"DETCHECK_WERROR={werror}", "DETCHECK_CUDA=OFF", "DETCHECK_MPI=OFF"]
    options = [f"--config-settings=cmake.define.{setting}" for setting in settings]
    environment = os.environ | {"CXX": re.findall("CMAKE_CXX_COMPILER:[A-Z]+=(.*)", cache)[0]}
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", *options, "-w", tmp_path, ROOT, env=environment)
    call(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    call(sys.executable, "-m", "pip", "--python", python, "install", "--no-index", *tmp_path.glob("*.whl"))
    check_installed(tmp_path / "venv", tmp_path)
    found = call(python, "-I", "-c", "import detcheck._check_process as j; print(j.executable())", env={})
    assert found == f"{tmp_path}/venv/bin/detcheck\n"
    [entries] = (tmp_path / "venv").rglob("detcheck-*.dist-info/entry_points.txt")
    assert entries.read_text().split() == ["[pytest11]", "detcheck", "=", "detcheck._pytest_plugin"]


def test_all_missing_libraries_are_named_at_once(tmp_path):
    words = ["cmake", "-G", "Ninja", "-S", ROOT, "-B", tmp_path, "-DCMAKE_DISABLE_FIND_PACKAGE_fmt=ON"]
    nowhere = {"PKG_CONFIG_LIBDIR": str(tmp_path), "PKG_CONFIG_PATH": "", "CMAKE_PREFIX_PATH": ""}
    done = subprocess.run(words, env=os.environ | nowhere, capture_output=True, text=True)
    assert done.returncode == 1
    assert {"libfmt-dev", "libzip-dev", "libhwy-dev"} <= set(done.stderr.split())
