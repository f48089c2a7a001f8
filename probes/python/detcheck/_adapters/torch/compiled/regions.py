"""A region that Inductor has compiled is a scope, and each kernel or library call in it is an op."""

from __future__ import annotations

import bisect
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from detcheck._adapters.torch.call import Call
from detcheck._adapters.torch.compiled import pins
from detcheck._adapters.torch.compiled.blueprint import MARKER, Blueprint, Blueprints, CallPlan
from detcheck._adapters.torch.compiled.kernels import (
    Kernel,
    KernelExecution,
    KernelOperator,
    intercept_kernels,
)
from detcheck._adapters.torch.compiled.nan_search import NanSearch
from detcheck._adapters.torch.compiled.orders import other_orders
from detcheck._adapters.torch.compiled.origins import NodeOrigin
from detcheck._adapters.torch.compiled.places import NodePlaces
from detcheck._adapters.torch.generators import keeping_generators
from detcheck._adapters.torch.internals import (
    CAPTURE_COMPILED,
    LOAD_KERNELS,
    RUN_COMPILED,
    skip_compilation,
    unobserved,
)
from detcheck._adapters.torch.memory import Memory
from detcheck._adapters.torch.observer import Observer
from detcheck._adapters.torch.operators import Role
from detcheck._adapters.torch.regions import OpaqueRegions
from detcheck._adapters.torch.remedies import NO_AUTOTUNING
from detcheck._adapters.torch.sites import Placement, Region, Sites
from detcheck._adapters.torch.tensors import all_parts_of
from detcheck._protocol.records import Level, Phase
from detcheck._recorder.hooks import Function, Hooks
from detcheck._recorder.ops import OpCall
from detcheck._recorder.place import Place
from detcheck._recorder.recorder import Recorder

_REGION = Region("compiled region", "inductor")


@dataclass
class _Code:
    """What is known of one compiled graph's generated module."""

    blueprint: Blueprint
    file_name: str
    marked_lines: list[int]
    plans: list[CallPlan]  # One for each of those.
    # The atomic additions that threads may share, and whose order has not been seen to matter.
    untested: list[NodeOrigin]
    order_matters: set[NodeOrigin] = field(default_factory=set)

    def plan_now(self) -> CallPlan:
        frame: Any = sys._getframe()
        while frame is not None and not frame.f_code.co_filename.endswith(self.file_name):
            frame = frame.f_back
        return self.plans[max(bisect.bisect(self.marked_lines, frame.f_lineno) - 1, 0) if frame else 0]


@dataclass
class _Running:
    code: _Code
    place: Place
    phase: Phase
    orders: dict[NodeOrigin, list[Tensor]] = field(default_factory=dict)  # Only where they differ.


class CompiledRegions:
    def __init__(
        self, recorder: Recorder, sites: Sites, memory: Memory, observer: Observer, opaque: OpaqueRegions
    ) -> None:
        self._recorder = recorder
        self._sites = sites
        self._memory = memory
        self._observer = observer
        self._opaque = opaque
        self._places = NodePlaces(recorder.working_folder)
        self._thread = threading.local()
        self._codes: dict[int, _Code] = {}  # By the address of the blueprint, which each keeps alive.

    def install(self, hooks: Hooks) -> None:
        pins.subjects.update(pin.subject for pin in self._recorder.settings.pins if pin.kind == pins.KIND)
        pins.install()
        Blueprints().install(hooks)
        skip_compilation(self._run)
        hooks.wrap_at(RUN_COMPILED, self._run)
        if self._recorder.settings.probes is Level.OPS:
            hooks.wrap_at(LOAD_KERNELS, self._load)
            # A CUDA graph would launch the same kernels, out of sight.
            hooks.wrap_at(CAPTURE_COMPILED, lambda _original, model, *_args, **_kwargs: model)

    def _load(self, original: Function, /, compiler: Any, scope: dict[str, Any]) -> None:
        original(compiler, scope)
        intercept_kernels(scope, self._launch)

    def _run(self, original: Function, /, graph: Any, inputs: list[Any]) -> Any:
        # The probe itself runs regions, to compare them with their eager forms.
        if not self._recorder.sees_ops() or not self._recorder.is_programs_call():
            return original(graph, inputs)
        changed = sorted(graph.mutated_input_idxs)
        code = self._code_of(graph)
        if code is None:
            if not hasattr(graph, "detcheck_blueprint") or graph.fx_kwargs.get("cpp_wrapper"):
                self._recorder.unseen(
                    "the kernels of a region that torch.compile made before the check, "
                    "or with a C++ wrapper; it counts as one op"
                )
            return self._opaque.run(
                _REGION, lambda: original(graph, inputs), inputs, [inputs[at] for at in changed]
            )

        site, place = self._sites.of_region(_REGION)
        is_backward = graph.fx_kwargs.get("is_backward")
        phase = (
            Phase.UPDATE
            if self._sites.thread.is_updating
            else Phase.BACKWARD
            if is_backward
            else Phase.FORWARD
        )
        running = _Running(code, place, phase)
        with self._memory.ops.scope(site) as end_scope:
            self._test_orders(running, inputs)
            search = self._prepare_search(running, inputs)
            outer, self._thread.running = getattr(self._thread, "running", None), running
            try:
                with self._sites.placing(lambda: self._placement(running, code.plan_now().origin)):
                    outputs = original(graph, inputs)
            finally:
                self._thread.running = outer
            fails_alone = search is not None and search.explain(outputs, changed)
            with self._recorder.lock:
                end_scope(OpCall(site, (), (), (), (), differs=fails_alone))
        return outputs

    def _code_of(self, graph: Any) -> _Code | None:
        blueprint: Blueprint | None = getattr(graph, "detcheck_blueprint", None)
        if blueprint is None or not blueprint.calls:
            return None
        if id(blueprint) not in self._codes:
            lines = enumerate(graph.source_code.splitlines(), 1)
            marks = {
                number: int(line.split()[-1]) for number, line in lines if line.lstrip().startswith(MARKER)
            }
            plans = [blueprint.calls[at] for at in marks.values()]
            atomics = [origin for plan in plans for origin in plan.atomics]
            self._codes[id(blueprint)] = _Code(
                blueprint, f"{graph.cache_key}.py", list(marks), plans, atomics
            )
        return self._codes[id(blueprint)]

    def _placement(self, running: _Running, origin: NodeOrigin) -> Placement:
        return self._places.placement_of(origin, running.place, running.phase)

    def _prepare_search(self, running: _Running, inputs: list[Any]) -> NanSearch | None:
        graph = running.code.blueprint.graph
        if graph is None:
            self._recorder.unseen(
                "the ops of a compiled region that has collectives or other effects; "
                "its kernels stand for them"
            )
        if graph is None or not self._recorder.settings.inspect:
            return None
        return NanSearch(
            self._recorder,
            self._sites,
            self._memory,
            graph,
            inputs,
            lambda origin: self._placement(running, origin),
        )

    def _test_orders(self, running: _Running, inputs: list[Any]) -> None:
        """Before the region runs, since it reuses its inputs' memory."""
        code, settings = running.code, self._recorder.settings
        if not (settings.replay and code.untested and code.blueprint.graph):
            return
        with self._memory.probing(), keeping_generators(all_parts_of(inputs)):
            try:
                orders = other_orders(code.blueprint.graph, code.untested, inputs)
            except (RuntimeError, IndexError, TypeError, ValueError):
                orders = {}
            running.orders = {
                origin: all_
                for origin, all_ in orders.items()
                if len(set(map(self._memory.content_of, all_))) > 1
            }
        if len(orders) < len(set(code.untested)):
            self._recorder.unseen(
                "whether the order of some compiled atomic additions matters; they were only replayed"
            )
        code.order_matters.update(running.orders)
        code.untested = [origin for origin in orders if origin not in running.orders]

    def _launch(self, kernel: Kernel, function: Function, args: Sequence[Any]) -> Any:
        running: _Running | None = getattr(self._thread, "running", None)
        if running is None or not self._recorder.sees_ops():
            return function(*args)
        plan = running.code.plan_now()
        racing = _shared_among(plan.atomics, kernel)
        if len(racing) < len(plan.atomics):
            running.code.untested = [
                one for one in running.code.untested if one in racing or one not in plan.atomics
            ]
            self._recorder.unseen(
                "the order of compiled atomic additions that one thread makes here, and a GPU would not"
            )
        origin = next(
            (one for one in racing if one in running.code.order_matters), racing[0] if racing else plan.origin
        )

        def execution_of(*fields: Any) -> KernelExecution:
            execution = KernelExecution(*fields)
            execution.races, execution.orders = bool(racing), running.orders.get(origin, ()) if racing else ()
            return execution

        with unobserved():
            roles = [self._role_now(role, one, plan) for role, one in zip(kernel.roles, args)]
            operator = KernelOperator(
                kernel.name, function, roles + [Role.READ] * (len(args) - len(roles)), races=bool(racing)
            )
            # Without atomics, a Triton kernel differs only by the configuration that each process chooses.
            is_tuned = kernel.shares_atomics is None and not plan.atomics
            placement = self._placement(running, origin)
            site = self._sites.of_kernel(kernel.name, placement, NO_AUTOTUNING if is_tuned else None)
            return self._observer.observe(Call(operator, args, {}), site, execution_of)

    def _role_now(self, role: Role, argument: Any, plan: CallPlan) -> Role:
        """A kernel that scatters into a buffer is given it as an output."""
        if role is not Role.OVERWRITE or not plan.updates:
            return role
        with self._recorder.lock:
            return Role.UPDATE if self._memory.hold(argument).last_write else role


def _shared_among(atomics: Sequence[NodeOrigin], kernel: Kernel) -> list[NodeOrigin]:
    shares = kernel.shares_atomics
    if shares is None:
        return list(atomics)
    if torch.get_num_threads() == 1:
        return []
    return [
        one for at, one in enumerate(atomics) if (shares[at] if len(shares) == len(atomics) else any(shares))
    ]
