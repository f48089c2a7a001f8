"""Fails if an adapter uses a private name of its framework outside its `internals.py`.

Run it from the project's root, with the files to check.
"""

import ast
import re
import sys
from collections.abc import Iterator
from pathlib import Path

ADAPTERS = "probes/python/detcheck/_adapters"
# Python's own, and the marks that the probe leaves on the framework's objects.
ALLOWED = re.compile(r"_(getframe|bootstrap_inner|replace|fields|detcheck\w*)$|__\w+__$")
PRIVATE_MODULE = re.compile(r"(torch|tensorflow|keras|tf_keras)\b[\w.]*\.(_|src\.|python\.)")
TAKE_NAMES = ("getattr", "hasattr", "setattr", "wrap", "get")


def private_names_in(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "cls"):
        yield node.attr
    elif isinstance(node, (ast.Import, ast.ImportFrom)):
        module = getattr(node, "module", None) or ""
        paths = (f"{module}.{alias.name}".lstrip(".") for alias in node.names)
        yield from filter(PRIVATE_MODULE.match, paths)
    elif isinstance(node, ast.Constant) and PRIVATE_MODULE.match(str(node.value)):
        yield str(node.value)
    elif isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] in TAKE_NAMES:
        yield from (str(one.value) for one in node.args if isinstance(one, ast.Constant))


def faults_of(path: Path) -> Iterator[str]:
    if not path.is_relative_to(ADAPTERS) or path.name == "internals.py":
        return
    for node in ast.walk(ast.parse(path.read_bytes())):
        for name in private_names_in(node):
            if (name.startswith("_") and not ALLOWED.match(name)) or PRIVATE_MODULE.match(name):
                yield f"{path}:{getattr(node, 'lineno', 0)}: `{name}` belongs in internals.py"


def main(names: list[str]) -> int:
    faults = [fault for name in names for fault in faults_of(Path(name))]
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
