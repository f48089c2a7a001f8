import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/check_private_names.py"


@pytest.mark.parametrize(
    ("name", "code", "is_refused"),
    [
        ("mode.py", "torch._C.anything()", True),
        ("mode.py", "from torch._ops import OpOverload", True),
        ("mode.py", "from torch.nn.modules.batchnorm import _NormBase", True),
        ("mode.py", "hooks.wrap(owner, '_step', around)", True),
        ("mode.py", "hooks.when_imported('keras.src.models.model', watch)", True),
        ("mode.py", "self._own = site._replace(op=type(x).__name__)", False),
        ("internals.py", "torch._C.anything()", False),
    ],
)
def test_only_internals_may_use_a_private_name(tmp_path, name, code, is_refused):
    path = Path("probes/python/detcheck/_adapters/torch", name)
    (tmp_path / path).parent.mkdir(parents=True)
    (tmp_path / path).write_text(code)
    done = subprocess.run([sys.executable, SCRIPT, path], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, f"{path}:1:" in done.stderr) == (is_refused, is_refused)
