"""What the text of the user's program says: where a number comes from, and which loops a line is in.

It goes by names alone. So it only says where to look; runs decide what is at fault.
"""

from __future__ import annotations

import ast
import linecache
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

from detcheck._recorder.place import Frame


class Supply(Enum):
    CLOCK = "the clock"
    SYSTEM = "the system"
    GENERATOR = "a random generator"


_CALLS = {
    Supply.CLOCK: re.compile(
        r"(time|perf_counter|monotonic|process_time)(_ns)?|(utc)?now|today|default_timer|strftime|elapsed_time"
    ),
    Supply.SYSTEM: re.compile(
        r"urandom|getpid|uuid[14]|token_(bytes|hex)|randbits|randbelow|SystemRandom|hash|id"
    ),
    Supply.GENERATOR: re.compile(
        r"rand(int|range|om_?)?|getrandbits|integers|choice|(initial_)?seed|get_worker_info"
    ),
}
_MAKES_TEXT = re.compile(r"str|strftime|isoformat|ctime|format|join|joinpath|open|Path")
_DEEPEST = 5


class Supplier(NamedTuple):
    """A call that gives another number in each run, or may."""

    file: str
    line: int
    supply: Supply


class _Text:
    def __init__(self, file: str) -> None:
        self.file = file
        self.calls: list[ast.Call] = []
        self.loops: list[range] = []
        self.parameters: set[str] = set()
        self._values: dict[str, list[ast.AST]] = defaultdict(list)  # All that each name is given.
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                tree = ast.parse("".join(linecache.getlines(file)))
        except (SyntaxError, ValueError):  # A notebook's cell, or a file that has been edited since.
            return
        for node in ast.walk(tree):
            if isinstance(node, ast.Call):
                self.calls.append(node)
            elif isinstance(node, (ast.For, ast.While)):
                self.loops.append(_lines_of(node))
            elif isinstance(node, ast.arg):
                self.parameters.add(node.arg)
            for name, value in _bindings_in(node):
                self._values[name].append(value)

    def given_to(self, names: Sequence[str]) -> list[ast.AST]:
        return [value for name in names for value in self._values.get(name, ())]

    def follow(self, values: Sequence[ast.AST], *, through_text: bool) -> tuple[list[Supplier], bool]:
        """Also returns whether the values may come from a function's caller."""
        suppliers, seen = [], set[str]()
        for _ in range(_DEEPEST):
            nodes = (node for value in values for node in _nodes_in(value, through_text))
            for call in (node for node in nodes if isinstance(node, ast.Call)):
                supplies = (
                    supply for supply, names in _CALLS.items() if names.fullmatch(_name_of(call.func))
                )
                suppliers += [Supplier(self.file, call.lineno, supply) for supply in supplies]
            names = sorted({name for value in values for name in self._names_in(value, through_text)} - seen)
            seen.update(names)
            values = self.given_to(names)
        return suppliers, bool(seen & self.parameters)

    def _names_in(self, node: ast.AST, through_text: bool) -> Iterator[str]:
        """For `args.seed` that is `seed`, and not all of `args`."""
        name = _name_of(node)
        if name in self._values or isinstance(node, ast.Name):
            yield name
        elif through_text or not _is_text(node):
            for child in ast.iter_child_nodes(node):
                yield from self._names_in(child, through_text)


def _is_text(node: ast.AST) -> bool:
    is_call = isinstance(node, ast.Call) and _MAKES_TEXT.fullmatch(_name_of(node.func))
    return bool(is_call) or isinstance(node, ast.JoinedStr)


def _nodes_in(node: ast.AST, through_text: bool) -> Iterator[ast.AST]:
    waiting = [node]
    for one in waiting:
        if through_text or not _is_text(one):
            waiting += ast.iter_child_nodes(one)
            yield one


def _lines_of(node: ast.stmt | ast.expr) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


def _name_of(node: ast.AST) -> str:
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
        return node.slice.value if isinstance(node.slice.value, str) else ""
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def _bindings_in(node: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    if isinstance(node, (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.NamedExpr)) and node.value:
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            for one in target.elts if isinstance(target, ast.Tuple) else [target]:
                yield from ((name, node.value) for name in _names_of_target(one))
    elif isinstance(node, ast.FunctionDef):
        results = (one.value for one in ast.walk(node) if isinstance(one, ast.Return))
        yield from ((node.name, result) for result in results if result)
    elif isinstance(node, ast.Dict):
        keys = (key.value if isinstance(key, ast.Constant) else None for key in node.keys)
        yield from ((key, value) for key, value in zip(keys, node.values) if isinstance(key, str))
    elif isinstance(node, ast.keyword) and node.arg:
        yield node.arg, node.value
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.args:
        if node.func.attr in ("append", "extend"):
            yield from ((name, node.args[0]) for name in _names_of_target(node.func.value))
        elif node.func.attr == "add_argument":
            options = (str(one.value) for one in node.args if isinstance(one, ast.Constant))
            yield from ((option.lstrip("-").replace("-", "_"), node) for option in options)


def _names_of_target(target: ast.AST) -> list[str]:
    holder = _names_of_target(target.value) if isinstance(target, ast.Subscript) else []
    return [name for name in (_name_of(target), *holder) if name]


_text_of = lru_cache(maxsize=64)(_Text)


@lru_cache(maxsize=1024)
def suppliers_behind(frames: tuple[Frame, ...], *, through_text: bool = True) -> list[Supplier]:
    """Of the arguments of the call that the innermost of these frames is making."""
    found: list[Supplier] = []
    for file, line, _ in frames:
        text = _text_of(file)
        calls = [call for call in text.calls if line in _lines_of(call)]
        arguments = [one for call in calls for one in (*call.args, *call.keywords)]
        suppliers, is_passed_in = text.follow(arguments, through_text=through_text)
        found += suppliers
        if not is_passed_in:
            break
    return list(dict.fromkeys(found))


@lru_cache(maxsize=1024)
def may_hold_times(frames: tuple[Frame, ...], key: str) -> bool:
    """Of what the innermost frame's call saves under this key. A time in a file's name does not count."""
    if not any(one.supply is Supply.CLOCK for one in suppliers_behind(frames, through_text=False)):
        return False
    text = _text_of(frames[0][0])
    values = text.given_to(key.split("."))
    suppliers, is_passed_in = text.follow(values, through_text=False)
    return not values or is_passed_in or any(one.supply is Supply.CLOCK for one in suppliers)


def calls_of(name: str, file: str) -> list[Frame]:
    return [(file, call.lineno, "") for call in _text_of(file).calls if _name_of(call.func) == name]


def lines_of_loops_round(file: str, line: int) -> range:
    """The line alone, if it is in none."""
    return max(
        (loop for loop in _text_of(file).loops if line in loop), key=len, default=range(line, line + 1)
    )
