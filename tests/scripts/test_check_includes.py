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
        ("probes/checks/a.h", '"probes/trace/b.h"'),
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
        ("core/a.h", '"kernels/cpu/b.h"'),
        ("core/a.h", "<kernels/cpu/b.h>"),
        ("core/a.h", '"../cli/options.h"'),
        ("kernels/cpu/a.h", '"probes/b.h"'),
        ("probes/a.h", '"reports/b.h"'),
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
