"""Inductor's generated kernels, in C++ and in Triton, as operators that can be observed and replayed."""

from __future__ import annotations

import linecache
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor

from detcheck._adapters.torch.execution import TorchExecution
from detcheck._adapters.torch.operators import Operator, Role
from detcheck._protocol.records import Origin, ReplayMode, Site
from detcheck._recorder.hooks import Function

_DEFINITION = re.compile(
    r"^(\w+) = async_compile\.cpp_pybinding\((\[.*?\]), r?'''(.*?)'''\)", re.MULTILINE | re.DOTALL
)
_ATOMIC = re.compile(r"atomic_add\w*(?:<.*?>)?\(&?(\w+)")


@dataclass
class Kernel:
    name: str
    roles: list[Role]  # Of its arguments, as its signature has them.
    # For each buffer that it adds to atomically, whether several threads do. None if they always do.
    shares_atomics: list[bool] | None


class KernelOperator(Operator):
    """One launch. It has no schema, so all that `Operator` works out from one is set here."""

    def __init__(self, name: str, function: Function, roles: Sequence[Role], *, races: bool) -> None:
        self.function = function
        self.namespace, self.kernel = "inductor", name
        self.base = self.name = name
        self.positional_roles = tuple(roles)
        self.roles, self.names, self.new_results, self.scratch_results = {}, (), [], ()
        self.origin, self.is_suspect, self.is_copy, self.may_scatter = Origin.COMPUTED, races, False, False
        self.is_custom = self.is_per_tensor = self.is_blank = self.is_elementwise = self.may_draw = False
        self.mutates = self.has_effects = self.has_one_result = self.takes_inf_as_order = False


class KernelExecution(TorchExecution):
    races = False
    orders: Sequence[Tensor] = ()

    def again(
        self, substitutes: Sequence[Tensor | None] = (), mode: ReplayMode = ReplayMode.SAME
    ) -> list[Tensor] | None:
        """A kernel has its operands' types and strides built in."""
        side = self.other_side if mode is ReplayMode.OTHER_SIDE else None
        is_converted = mode is ReplayMode.FLOAT64 or (
            side is not None and bool(side.device or side.in_float64)
        )
        is_as_compiled = not is_converted and all(one is None for one in substitutes)
        return super().again((), ReplayMode.SAME) if is_as_compiled else None

    def may_race(self) -> bool:
        return self.races

    def other_orders(self) -> Iterator[list[Tensor]]:
        return ([result] for result in self.orders)

    def write_reproducer(self, folder: str, site: Site) -> str:
        return ""


Launch = Callable[[Kernel, Function, Sequence[Any]], Any]


class _TritonStandIn:
    def __init__(self, real: Any, kernel: Kernel, launch: Launch) -> None:
        self._real = real
        self._kernel = kernel
        self._launch = launch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def run(self, *args: Any, **options: Any) -> Any:
        return self._launch(self._kernel, partial(self._real.run, **options), args)


def intercept_kernels(scope: dict[str, Any], launch: Launch) -> None:
    """Replaces the kernels among the globals of a generated module."""
    source = "".join(linecache.getlines(scope.get("__file__", "")))
    for name, types, code in _DEFINITION.findall(source):
        roles = _roles_in_cpp(re.findall("'(.*?)'", types), code)
        scope[name] = partial(_launch_cpp, launch, Kernel(name, roles, _shares_atomics(code)), scope[name])
    for name, real in list(scope.items()):
        if hasattr(type(real), "run") and hasattr(real, "inductor_meta"):
            scope[name] = _TritonStandIn(real, Kernel(name, _roles_in_triton(real), None), launch)


def _launch_cpp(launch: Launch, kernel: Kernel, real: Function, *args: Any) -> Any:
    return launch(kernel, real, args)


def _roles_in_cpp(types: list[str], code: str) -> list[Role]:
    in_place = len(set(re.findall(r"\bin_out_ptr\d+", code)))  # These come first.
    return [
        Role.UPDATE if at < in_place else Role.READ if kind.startswith("const") else Role.OVERWRITE
        for at, kind in enumerate(types)
    ]


def _roles_in_triton(real: Any) -> list[Role]:
    def role_of(name: str) -> Role:
        if name.startswith(("out_ptr", "ws_ptr")):
            return Role.OVERWRITE
        is_changed = name.startswith("in_out_ptr") or name in real.inductor_meta.get("mutated_arg_names", ())
        return Role.UPDATE if is_changed else Role.READ

    return [role_of(name) for name, kind in real.triton_meta["signature"].items() if kind != "constexpr"]


def _shares_atomics(code: str) -> list[bool]:
    """Inductor adds atomically also in loops that it leaves to one thread."""
    is_shared: dict[str, bool] = {}
    shared_indent = None
    for line in code.splitlines():
        indent = len(line) - len(line.lstrip())
        if "#pragma omp for" in line or "#pragma omp parallel for" in line:
            shared_indent = indent
        elif shared_indent is not None and indent <= shared_indent and line.strip() == "}":
            shared_indent = None
        elif found := _ATOMIC.search(line):
            is_shared[found[1]] = is_shared.get(found[1], False) or shared_indent is not None
    return list(is_shared.values())
