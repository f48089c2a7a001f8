"""Fails if a C++ file includes a header from a folder that it must not depend on.

Run it from the project's root, with the files to check.
"""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Each folder may include itself and those listed. The first folder that holds a file decides.
MAY_INCLUDE = {
    "core/math": [],
    "core": [],
    "kernels": ["core"],
    "probes/python/native": ["core", "kernels/digest", "kernels/cuda/digest.h"],
    "probes": ["core"],
    "reports": ["core"],
    "cli": ["core", "kernels", "probes", "reports", "tests"],
    "library": ["core", "kernels"],
    "tests": ["core", "kernels", "probes", "reports", "cli"],
}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def folder_of(path: Path) -> str | None:
    return next((folder for folder in MAY_INCLUDE if path.is_relative_to(folder)), None)


def resolved(header: str, includer: Path) -> Path:
    beside = includer.parent / header
    return Path(os.path.relpath(beside if beside.exists() else header))


def faults_of(path: Path) -> Iterator[str]:
    folder = folder_of(path)
    if folder is None:
        yield f"{path}: its folder has no rule in {Path(__file__).name}"
        return
    allowed = [folder, *MAY_INCLUDE[folder]]
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), start=1):
        if match := INCLUDE.match(line):
            header = resolved(match[1], path)
            if folder_of(header) and not any(header.is_relative_to(other) for other in allowed):
                yield f"{path}:{number}: {folder} must not include {header}"


def main(names: list[str]) -> int:
    faults = [fault for name in names for fault in faults_of(Path(os.path.relpath(name)))]
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
