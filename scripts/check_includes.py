"""Fails if a file includes or imports from a folder that it must not depend on, or if imports form a circle.

Run it from the project's root, with the files to check.
"""

import ast
import graphlib
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

CHECKS = "probes/checks/"
PACKAGE = "probes/python/detcheck/"
# Each folder may use itself, those listed, and all that those may. The longest that holds a file decides.
MAY_USE = {
    "core/base": [],
    "core/math": [],
    "core/tensor": ["core/base", "core/math"],
    "core/events": ["core/tensor"],
    "core/report": ["core/events"],
    "core/backend": ["core/events"],
    "core/model": ["core/backend"],
    "core/ops": ["core/model"],
    "core/program": ["core/ops"],
    "core/engine": ["core/program"],
    "kernels/common": ["core/backend"],
    "kernels/digest": ["kernels/common"],
    "kernels/cpu": ["kernels/digest"],
    "kernels/cuda": ["kernels/common"],
    "kernels/cluster": ["kernels/common"],
    "kernels/library": ["kernels/cpu", "core/engine"],
    "probes/trace": ["core/events"],
    "probes/live": ["core/report"],
    "probes/cupti": ["core/backend"],
    CHECKS + "reading": ["core/report"],
    **{CHECKS + name: [CHECKS + "reading"] for name in ("figures", "nonfinite", "warnings", "workers")},
    CHECKS + "determinism": [CHECKS + name for name in ("figures", "nonfinite", "warnings", "workers")],
    CHECKS + "programs": [CHECKS + "determinism"],
    CHECKS + "watch": [CHECKS + "determinism"],
    CHECKS + "resume": [CHECKS + "determinism"],
    CHECKS + "compare": [CHECKS + "determinism", "probes/trace"],
    "probes/checks": [CHECKS + name for name in ("compare", "programs", "resume", "watch")],
    "probes/bisect": ["probes/checks", "core/engine"],
    "probes/python/native": ["kernels/digest"],
    "reports": ["core/report", "core/model"],
    "cli": [
        *("kernels/library", "kernels/cuda", "kernels/cluster"),
        *("probes/bisect", "probes/live", "probes/cupti", "reports"),
    ],
    "tests": ["cli", "probes/python/native", "probes/python"],
    PACKAGE + "_protocol": [],
    PACKAGE + "_recorder": [PACKAGE + "_protocol"],
    PACKAGE + "_steps.py": [],
    PACKAGE + "_kernels": [],
    PACKAGE + "_adapters/torch": [PACKAGE + name for name in ("_recorder", "_kernels", "_steps.py")],
    PACKAGE + "_adapters/tensorflow": [PACKAGE + "_recorder", PACKAGE + "_steps.py"],
    PACKAGE + "_checkpoints": [],
    PACKAGE + "_safetensors.py": [],
    PACKAGE + "_check_process.py": [],
    PACKAGE + "_import": [PACKAGE + name for name in ("_recorder", "_safetensors.py", "_check_process.py")],
    "probes/python": [PACKAGE + name for name in ("_adapters/torch", "_adapters/tensorflow", "_import")],
}
KNOW_NO_FRAMEWORK = (PACKAGE + "_protocol", PACKAGE + "_recorder", PACKAGE + "_kernels")
FRAMEWORKS = ("torch", "tensorflow", "keras", "numpy")
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def folder_of(path: Path) -> str | None:
    return max((folder for folder in MAY_USE if path.is_relative_to(folder)), key=len, default=None)


def reach_of(folder: str) -> set[str]:
    return {folder}.union(*map(reach_of, MAY_USE[folder]))


def includes_of(path: Path) -> Iterator[tuple[int, Path]]:
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), start=1):
        if match := INCLUDE.match(line):
            beside = path.parent / match[1]
            yield number, Path(os.path.relpath(beside if beside.exists() else match[1]))


def imports_of(path: Path) -> Iterator[tuple[int, Path]]:
    """A module of the package as its file, and any other as its first name."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                first, *rest = (prefix + alias.name).split(".")
                files = [Path(PACKAGE, *names).with_suffix(".py") for names in (rest, rest[:-1])]
                found = (file for file in files if first == "detcheck" and file.exists())
                yield node.lineno, next(found, Path(PACKAGE) if first == "detcheck" else Path(first))


def faults_of(path: Path) -> Iterator[str]:
    folder, is_python = folder_of(path), path.suffix == ".py"
    if is_python and not path.is_relative_to(PACKAGE):
        return
    if folder is None:
        yield f"{path}: its folder has no rule in {Path(__file__).name}"
        return
    for number, used in imports_of(path) if is_python else includes_of(path):
        is_framework = folder in KNOW_NO_FRAMEWORK and str(used) in FRAMEWORKS
        if is_framework or folder_of(used) not in (None, *reach_of(folder)):
            yield f"{path}:{number}: {folder} must not use {used}"


def circles() -> Iterator[str]:
    graph = {path: [used for _, used in imports_of(path)] for path in Path(PACKAGE).rglob("*.py")}
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        yield "these import each other: " + ", ".join(map(str, error.args[1][1:]))


def main(names: list[str]) -> int:
    faults = [fault for name in names for fault in faults_of(Path(os.path.relpath(name)))]
    if any(name.endswith(".py") for name in names):
        faults += circles()
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
