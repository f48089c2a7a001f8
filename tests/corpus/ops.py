"""Runs the named ops of PyTorch's op_db in float32, or lists all that support it."""

import runpy
import shutil
import sys
import warnings
from pathlib import Path
from typing import Any

import bits
import journal
import torch
from torch.testing._internal.common_methods_invocations import op_db

ENTRIES: list[Any] = op_db
# The jiterator's ops list types for the CPU, but run only on a GPU.
OPS = {
    op.full_name: op
    for op in ENTRIES
    if torch.float32 in op.supported_dtypes("cpu") and not op.name.startswith("jiterator_")
}


def run(name: str) -> journal.Outcome:
    copy = Path(f"{name}.py").resolve()
    if not copy.exists():
        # A new file in a temporary folder would count as a library's generated code, so it keeps its date.
        shutil.copy2(Path(__file__).with_name("op_case.py"), copy)
    outcome: journal.Outcome = runpy.run_path(str(copy))["run"](OPS[name])
    return outcome


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if names := sys.argv[1:]:
        journal.write(names, run, has_op_probes=bits.has_op_probes())
    else:
        print(*OPS, sep="\n")
