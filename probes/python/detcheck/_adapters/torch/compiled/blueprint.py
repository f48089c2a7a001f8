"""Notes, while Inductor compiles a region, all that is needed later to see into it.

The notes travel with the compiled graph through Inductor's caches. Its cache key gains the user's lines,
so that no entry is found that lacks the notes, or has the lines of an older edit. The kernels' own caches
stay shared.
"""

from __future__ import annotations

import threading
from pathlib import Path
from typing import Any, NamedTuple

from detcheck._adapters.torch.compiled.graph import Graph, copy_of
from detcheck._adapters.torch.compiled.origins import NodeOrigin, nodes_of, origin_of
from detcheck._adapters.torch.internals import (
    CACHE_KEY,
    COMPILE_GRAPH,
    WRITE_CPP_CALL,
    WRITE_LIBRARY_CALL,
    WRITE_TRITON_CALL,
    graph_being_lowered,
    position_of_node,
)
from detcheck._recorder.digest import hash_bytes
from detcheck._recorder.hooks import Function, Hooks

# Stands above each call in the generated code, with a position in `Blueprint.calls`.
MARKER = "# detcheck call "


class CallPlan(NamedTuple):
    """Of a generated kernel or a library's op."""

    origin: NodeOrigin  # Of its last node.
    atomics: tuple[NodeOrigin, ...]  # The nodes that add floats at computed places, in order.
    updates: bool  # It keeps part of what its outputs held.


class Blueprint(NamedTuple):
    graph: Graph | None  # None if it cannot be run op by op.
    calls: list[CallPlan]


class Blueprints:
    def __init__(self) -> None:
        self._compiling = threading.local()

    def install(self, hooks: Hooks) -> None:
        hooks.wrap_at(CACHE_KEY, _add_to_key)
        hooks.wrap_at(COMPILE_GRAPH, self._compile)
        hooks.wrap_at(WRITE_LIBRARY_CALL, self._call_library)
        hooks.wrap_at(WRITE_CPP_CALL, self._call_cpp)
        hooks.wrap_at(WRITE_TRITON_CALL, self._call_triton)

    def _compile(self, original: Function, /, compiler: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
        blueprint = Blueprint(copy_of(module), [])
        outer, self._compiling.calls = getattr(self._compiling, "calls", None), blueprint.calls
        try:
            compiled = original(compiler, module, *args, **kwargs)
        finally:
            self._compiling.calls = outer
        compiled.detcheck_blueprint = blueprint
        return compiled

    def _call_library(self, original: Function, /, scheduler: Any, scheduled: Any) -> None:
        self._mark([scheduled])
        original(scheduler, scheduled)

    def _call_cpp(self, original: Function, /, group: Any, *args: Any, **kwargs: Any) -> None:
        self._mark(group.scheduled_nodes)
        original(group, *args, **kwargs)

    def _call_triton(
        self, original: Function, /, scheduling: Any, schedule: Any, *args: Any, **kwargs: Any
    ) -> None:
        original(scheduling, schedule, *args, **kwargs)
        self._mark(schedule)

    def _mark(self, schedule: Any) -> None:
        calls = getattr(self._compiling, "calls", None)
        # A schedule also holds marks of where its reductions begin.
        buffers = [
            part.node
            for one in schedule
            if hasattr(one, "get_nodes")
            for part in one.get_nodes()
            if part.node
        ]
        origins = [origin for buffer in buffers if (origin := _origin_of_buffer(buffer))]
        if calls is None or not origins or graph_being_lowered().cpp_wrapper:
            return
        atomics = tuple(filter(None, map(_origin_of_buffer, filter(_adds_atomically, buffers))))
        calls.append(
            CallPlan(
                origins[-1],
                atomics,
                any(
                    buffer.get_mutation_names() for buffer in buffers if hasattr(buffer, "get_mutation_names")
                ),
            )
        )
        graph_being_lowered().wrapper_code.writeline(f"{MARKER}{len(calls) - 1}")


def _origin_of_buffer(buffer: Any) -> NodeOrigin | None:
    """A buffer's origins are all the nodes that were inlined into it."""
    nodes = [node for node in buffer.origins if node.op == "call_function"]
    named = [node for node in nodes if node.meta.get("stack_trace")] or nodes
    return origin_of(max(named, key=position_of_node)) if named else None


def _adds_atomically(buffer: Any) -> bool:
    data = getattr(buffer, "data", None)
    return getattr(data, "scatter_mode", None) == "atomic_add" and buffer.get_dtype().is_floating_point


def _add_to_key(original: Function, /, details: Any, module: Any, *args: Any, **kwargs: Any) -> None:
    original(details, module, *args, **kwargs)
    origins = [origin_of(node)[2:] for node in nodes_of(module)] if module else []
    own_code = b"".join(
        Path(__file__).with_name(name).read_bytes() for name in ("blueprint.py", "graph.py", "origins.py")
    )
    details.detcheck_blueprint = hash_bytes(own_code + ascii(origins).encode())
