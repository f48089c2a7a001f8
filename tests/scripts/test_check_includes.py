import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parents[2] / "scripts" / "check_includes.py"


def check(root, name, include):
    for path, text in {"cli/options.h": "", name: f"#pragma once\n#include {include}\n"}.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    return subprocess.run([sys.executable, SCRIPT, name], cwd=root, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("name", "include"),
    [
        ("core/math/a.h", '"core/math/half.h"'),
        ("core/math/a.h", "<cstdint>"),
        ("core/ops/a.h", '"core/math/half.h"'),
        ("kernels/cpu/a.h", '"core/base/error.h"'),
        ("kernels/cpu/a.h", '"hwy/highway.h"'),
        ("probes/checks/a.h", '"probes/checks/reading/b.h"'),
        ("cli/a.h", '"reports/text.h"'),
        ("tests/a.h", '"cli/options.h"'),
    ],
)
def test_an_include_that_points_down_passes(tmp_path, name, include):
    done = check(tmp_path, name, include)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("name", "include"),
    [
        ("core/math/a.h", '"core/base/error.h"'),
        ("core/engine/a.h", '"kernels/cpu/b.h"'),
        ("core/engine/a.h", "<kernels/cpu/b.h>"),
        ("core/engine/a.h", '"../../cli/options.h"'),
        ("kernels/cpu/a.h", '"probes/trace/b.h"'),
        ("probes/live/a.h", '"reports/b.h"'),
        ("core/events/a.h", '"core/model/b.h"'),
        ("probes/checks/a.h", '"core/engine/b.h"'),
        ("probes/checks/reading/a.h", '"probes/checks/figures/b.h"'),
        ("probes/checks/nonfinite/a.h", '"probes/checks/checks.h"'),
        ("reports/a.h", '"tests/b.h"'),
    ],
)
def test_an_include_that_points_up_or_across_fails(tmp_path, name, include):
    done = check(tmp_path, name, include)
    assert done.returncode == 1
    assert done.stderr.startswith(f"{name}:2: ")


def test_a_new_folder_needs_a_rule(tmp_path):
    done = check(tmp_path, "plugins/a.h", "<vector>")
    assert done.returncode == 1
    assert "no rule" in done.stderr


def check_modules(root, modules):
    paths = [f"probes/python/detcheck/{name}.py" for name in modules]
    for path, text in zip(paths, modules.values(), strict=True):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    return subprocess.run([sys.executable, SCRIPT, *paths], cwd=root, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("modules", "said"),
    [
        ({"_adapters/torch/a": "import torch\nfrom detcheck._protocol import b", "_protocol/b": ""}, ""),
        ({"_recorder/a": "from detcheck._adapters.torch.b import c", "_adapters/torch/b": ""}, "a.py:1: "),
        (
            {"_adapters/torch/a": "import detcheck._adapters.tensorflow.b", "_adapters/tensorflow/b": ""},
            "a.py:1: ",
        ),
        ({"_recorder/a": "def f():\n    import torch.nn"}, "must not use torch"),
        (
            {"_recorder/a": "import detcheck._recorder.b", "_recorder/b": "from detcheck._recorder import a"},
            "each other",
        ),
    ],
)
def test_imports_point_down_too(tmp_path, modules, said):
    done = check_modules(tmp_path, modules)
    assert done.returncode == bool(said)
    assert said in done.stderr
