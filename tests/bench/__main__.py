"""Prints the table of docs/performance.md. The contenders of each row take turns on the same threads."""

import argparse
import importlib
import os
import sys
import tempfile
from pathlib import Path

from table import HEADING, NotComparable, Setup

# Each is a function `NAME_rows` of this module.
GROUPS = {
    **dict.fromkeys(("small", "large", "tensorflow", "nan"), "live_rows"),
    "step": "step_rows",
    "product": "product_rows",
    "probe": "check_rows",
    "failing": "check_rows",
    "memory": "step_rows",
    "scale": "scale_rows",
    "start": "check_rows",
}
# What keeps the others to AVX2.
AVX2_ONLY = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument(
        "models", type=Path, nargs="*", help="model files, in place of the three that it generates"
    )
    parser.add_argument("--only", choices=GROUPS, action="append", help="a group of rows; may be repeated")
    parser.add_argument("--threads", type=count, default=min(2, len(os.sched_getaffinity(0))))
    parser.add_argument("--rounds", type=count, default=7, help="turns that each contender takes")
    parser.add_argument("--avx2", action="store_true", help="keep all contenders to AVX2")
    arguments = parser.parse_args()
    # The libraries read these as they load, so they are imported only now.
    os.environ.update(
        {"OPENBLAS_NUM_THREADS": str(arguments.threads)} | (AVX2_ONLY if arguments.avx2 else {})
    )

    print(HEADING)
    try:
        with tempfile.TemporaryDirectory() as folder:
            models = [path.resolve() for path in arguments.models]
            models = models or importlib.import_module("models").write_models(Path(folder))
            setup = Setup(models, arguments.threads, arguments.rounds, "avx2" if arguments.avx2 else "")
            for group in arguments.only or GROUPS:
                for row in getattr(importlib.import_module(GROUPS[group]), f"{group}_rows")(setup):
                    print(row, flush=True)
    except (NotComparable, OSError) as error:
        print(error, file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
