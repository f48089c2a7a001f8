"""Takes the shortcut for each op that it can, and hands it to the observer once it is of interest."""

from __future__ import annotations

import ctypes
from functools import partial
from typing import Any

from torch import Tensor

from detcheck._adapters.torch.call import Call
from detcheck._adapters.torch.execution import REFUSALS, TorchExecution
from detcheck._adapters.torch.headroom import ALWAYS_ALLOWED
from detcheck._adapters.torch.memory import Memory
from detcheck._adapters.torch.observer import Observer, Ran
from detcheck._adapters.torch.operators import Operator
from detcheck._adapters.torch.remedies import op_pins_of
from detcheck._adapters.torch.shortcut import Row
from detcheck._adapters.torch.sites import Sites
from detcheck._protocol.records import Site
from detcheck._recorder.recorder import Recorder


class PlainOps:
    def __init__(self, recorder: Recorder, memory: Memory, sites: Sites, observer: Observer) -> None:
        self._recorder = recorder
        self._memory = memory
        self._ops = memory.ops
        self._sites = sites
        self._observer = observer
        self._pins = op_pins_of(recorder.settings)
        self._may_replay = recorder.settings.replay or recorder.settings.inspect

    def observe(self, operator: Operator, args: Any, kwargs: dict[str, Any], site: Site) -> Any:
        recorder, ops, shortcut, devices = (
            self._recorder,
            self._ops,
            self._memory.shortcut,
            self._memory.devices,
        )
        thread, recomputes = recorder.threads.current, self._sites.thread.is_recomputing
        may_replay = self._may_replay and ops.may_replay(site, not operator.is_elementwise)
        replays = may_replay and not operator.is_elementwise and ops.seeks_variation(site)
        rows = None
        if operator.is_plain and not (
            ops.is_any_shared
            or self._observer.other_side
            or (self._pins and site.pin in self._pins)
            or (operator.may_draw and operator.draws_with(args, kwargs))
            or (operator.is_copy and devices.kind != "cpu")
            or (replays and (site.note or operator.may_scatter or operator.mutates or operator.is_per_tensor))
        ):
            with recorder.lock:
                rows = shortcut.before(operator, args, kwargs, thread.number)
                recorder.last_op.begin(site.op, site.source)
        copies = self._copies_of_targets(rows) if rows and may_replay and operator.mutates else ()
        if rows is None or copies is None:
            return self._observer.observe(Call(operator, args, kwargs), site)
        if thread.number:
            self._observer.has_threads = True

        if devices.launches:
            result = devices.launches.during(partial(operator.bare_function, *args, **kwargs), site)
        else:
            result = operator.bare_function(*args, **kwargs)

        with recorder.lock:
            if replays and operator.is_dense:
                replays = ops.is_replay_due(site, rows[0][1])
            head, middle = recorder.op_form(site, thread, recomputes, replays)
            replay = partial(_replay, operator, args, kwargs) if replays else None
            events = shortcut.after(operator, rows, result, head, middle, replay)
            if type(events) is bytes and not ops.is_any_shared:
                ops.report_framed(site, thread, events)
                return result

        call = Call(operator, args, kwargs)
        calls = call.per_tensor() if operator.is_per_tensor else [call]
        before = list(map(_as_it_was, calls, copies)) if copies else calls
        execution_of = partial(TorchExecution, made=events if isinstance(events, list) else None)
        facts = (may_replay, replays, recomputes, execution_of)
        self._observer.report(Ran(call, site, result, calls, [row[1] for row in rows], before, *facts))
        return result

    def _copies_of_targets(self, rows: list[Row]) -> list[list[bytes | Tensor]] | None:
        """None if there is no room for them all at once."""
        targets = [one for row in rows for one in row[2]]
        if targets and 2 * sum([one.nbytes for one in targets]) > self._memory.headroom_on(targets[0].device):
            return None
        return self._memory.shortcut.copy_targets(rows)


def _replay(operator: Operator, args: Any, kwargs: dict[str, Any], nbytes: int) -> Any:
    try:
        return operator.bare_function(*args, **kwargs) if nbytes <= ALWAYS_ALLOWED else None
    except REFUSALS:
        return None


def _as_it_was(call: Call, copies: list[bytes | Tensor]) -> Call:
    before = call.preserved()
    for target, copy in zip(before.targets, copies):
        if isinstance(copy, bytes):
            ctypes.memmove(target.data_ptr(), copy, len(copy))
        else:
            target.copy_(copy)
    return before
