"""Turns what a framework's probe sees into this process's events. It knows no framework."""

from __future__ import annotations

import os
import signal
import struct
import sys
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NoReturn, Protocol

from detcheck._protocol import wire as _wire
from detcheck._protocol.channel import Channel
from detcheck._protocol.settings import Settings
from detcheck._protocol.wire import (
    EVENT,
    SIZE,
    Kind,
    Message,
    Origin,
    Part,
    Phase,
    Reader,
    Request,
    Use,
    pack_message,
)
from detcheck._recorder.environment import describe_environment
from detcheck._recorder.exiting import abandon_helpers_at_exit, interrupt_main_thread
from detcheck._recorder.files import Files
from detcheck._recorder.last_op import LastOp
from detcheck._recorder.seeds import Seeds
from detcheck._recorder.threads import Threads

# Answers one request about the event at which the process is paused.
Inspector = Callable[[Request, Reader], bytes]

_RELEASED = _wire.pack_view(_wire.NO_DTYPE, (), (), 0, True) + _wire.NO_DIGEST


@dataclass(eq=False)
class Site:
    """See core/events/site.h."""

    phase: Phase
    origin: Origin
    node: str
    op: str
    kernel: str
    source: str
    identity: str
    module: str
    pin: str
    note: str
    stack: Sequence[str]
    has_varied: bool = False
    varies_elsewhere: bool = False

    def pack(self) -> bytes:
        texts = (self.node, self.op, self.kernel, self.source, self.source, self.identity, self.module)
        fields = b"".join(map(_wire.pack_text, (*texts, self.pin, self.note))) + _wire.pack_texts(self.stack)
        return pack_message(Message.SITE, bytes((self.phase, self.origin, 0)) + fields)


@dataclass
class Setup:
    """See Outcome in core/events/target.h."""

    device: str = "cpu"
    kernels: str = "native"
    isa: str = ""
    threads: int = 0
    rank: int = 0
    ranks: int = 1
    environment: dict[str, str] = field(default_factory=dict)


class Framework(Protocol):
    def setup(self) -> Setup: ...

    def probe_abandoned_loss(self) -> None:
        """Sends a NaN or Inf loss at which the process gave up, if there is one."""

    def probe_stepless_run(self) -> bool:
        """Sends the probes of the one long step of a process that took none. True if it counts as skipped."""

    def probe_last_state(self) -> None:
        """Sends what has turned to NaN or Inf since the last step of a process that took some."""


class Recorder:
    """Hold `lock` from looking at a tensor until its event is sent, so that events keep their order."""

    def __init__(self, settings: Settings, seeds: Seeds, files: Files) -> None:
        self.settings = settings
        self.seeds = seeds
        self.files = files
        self.frameworks: list[Framework] = []  # The first speaks for the process.
        self._begin()

    def _begin(self) -> None:
        self.lock = threading.RLock()
        self.threads = Threads(self.lock)
        self.last_op = LastOp(os.path.dirname(self.settings.socket))
        self.is_on = True
        self.is_exiting = False
        self.released: list[bytes] = []
        self._channel = Channel(self.settings.socket)
        self._sites: dict[Site, int] = {}
        self._unseen: set[str] = set()
        self._has_probes = False

    @property
    def step(self) -> int:
        return self.threads.actor.lane.step

    def after_fork(self) -> None:
        was_on = self.is_on
        self._channel.close()
        self._begin()
        self.is_on = was_on
        self.seeds.after_fork()

    def op(
        self,
        site: Site,
        reads: list[Use],
        writes: list[Use],
        inspector: Inspector | None = None,
        arguments: int = 0,
        generator: int = 0,
        replays: int = 0,
        flags: int = 0,
        text: bytes = b"",
        part: Part = Part.LOSS,
        kind: Kind = Kind.OP,
    ) -> None:
        """`text` and `part` name a variable that it uses; see RaceWatcher."""
        number = self._sites.get(site)
        if number is None:
            if not self._sites:
                self._identify()
            number = self._sites[site] = len(self._sites) + 1
            self._channel.send(site.pack())
        actor = self.threads.actor
        rest = text + b"".join(reads + writes)
        self._send(
            EVENT.pack(
                *(EVENT.size - SIZE.size + len(rest), Message.PAUSED_EVENT if inspector else Message.EVENT),
                *(kind, site.phase, part, flags, actor.lane.number, actor.number, actor.lane.step, number),
                *(arguments, generator, replays, actor.last_handover, 0, len(reads), len(writes), len(text)),
            )
            + rest,
            inspector,
        )
        if len(self.released) > 256:
            self._send_releases()

    def invalid(self, site: Site, what: str) -> None:
        self.op(site, [], [], text=_wire.encode(what), kind=Kind.INVALID)

    def variation(self, evidence: _wire.Evidence, distinct: int, first: bytes, second: bytes) -> None:
        """Of the next op, with two of its results as packed tensors."""
        self._channel.send(
            pack_message(Message.VARIATION, struct.pack("<Bi", evidence, distinct) + first + second)
        )

    def probe(
        self,
        name: str,
        use: Use,
        part: Part,
        phase: Phase,
        inspector: Inspector | None = None,
        flags: int = 0,
        value: float = 0,
        replica: int = 0,
    ) -> None:
        if not self._has_probes:
            self._has_probes = True
            self._identify()
        self._event(Kind.PROBE, phase, part, flags, name, use, value, inspector=inspector, thread=replica)

    def unseen(self, what: str) -> None:
        with self.lock:
            if what not in self._unseen:
                self._unseen.add(what)
                self._event(Kind.UNSEEN, text=what)

    def end_step(self, skipped: bool, generator: int, accumulates: bool = False) -> None:
        with self.lock:
            if not self.is_on:
                return
            if self.step == 0:
                self._send_outcome("")
            self._send_step_end(skipped, generator, accumulates)
            self._channel.flush()
            if self.step == self.settings.steps:
                self.threads.wait_for_others()
                if self.threads.has_workers:
                    self._end_run()
                self.stop()

    def stop(self) -> NoReturn:
        """Waits until detcheck has all that it wants of every process, and then ends the program."""
        if self.is_on:
            self._send_outcome("")
            self._channel.send(pack_message(Message.STOPPED))
            self._channel.receive()
        self._exit()

    def _exit(self) -> NoReturn:
        """By an exception, so that `finally` and `with` blocks run. Nothing that they do is probed."""
        if self.is_on:
            self.is_on = False
            self.threads.release_waiting()
            self.is_exiting = True
            abandon_helpers_at_exit()
            if self.threads.actor.number != 0:
                interrupt_main_thread()
        sys.exit(128 + signal.SIGINT)

    def finish(self, failure: str = "") -> None:
        with self.lock:
            if not self.is_on:
                return
            self._end_run()
            self.last_op.forget()
            if self._channel.is_used or self.files.written or self.seeds.drawn_unseeded():
                self._send_outcome(failure if self._has_probes else "")
                self._channel.send(pack_message(Message.FINISHED))
                self._channel.flush()
            self.is_on = False
            self._channel.close()

    def finish_unprobed(self) -> None:
        """For a helper process whose ops are not wanted. Its generators still feed the run."""
        if self.seeds.drawn_unseeded():
            self._send_outcome("")
            self._channel.flush()

    def _end_run(self) -> None:
        self.threads.join()
        for framework in self.frameworks:
            framework.probe_abandoned_loss()
        if self.step > 0:
            for framework in self.frameworks:
                framework.probe_last_state()
        elif self.frameworks:
            self._channel.send(pack_message(Message.STEPLESS))
            withheld = [framework.probe_stepless_run() for framework in self.frameworks]
            if self._has_probes:
                self._send_step_end(skipped=any(withheld), generator=0)

    def _send_step_end(self, skipped: bool, generator: int, accumulates: bool = False) -> None:
        self._send_releases()
        lane = self.threads.actor.lane
        began, lane.began = lane.began, time.perf_counter()
        self._event(
            Kind.STEP_END,
            flags=_wire.SKIPPED * skipped | _wire.ACCUMULATES * accumulates,
            seconds=lane.began - began,
            generator=generator,
        )
        lane.step += 1

    def _send_releases(self) -> None:
        while self.released:
            self._event(Kind.RELEASE, use=self.released.pop() + _RELEASED)

    def _event(
        self,
        kind: Kind,
        phase: Phase = Phase.UPDATE,
        part: Part = Part.LOSS,
        flags: int = 0,
        text: str = "",
        use: Use = b"",
        value: float = 0,
        seconds: float = 0,
        generator: int = 0,
        inspector: Inspector | None = None,
        thread: int = 0,
    ) -> None:
        rest = _wire.encode(text) + use
        lane = self.threads.actor.lane
        header = EVENT.pack(
            *(EVENT.size - SIZE.size + len(rest), Message.PAUSED_EVENT if inspector else Message.EVENT),
            *(kind, phase, part, flags, lane.number, thread, lane.step, 0, 0, generator, 0),
            *(value, seconds, bool(use), 0, len(rest) - len(use)),
        )
        self._send(header + rest, inspector)

    def _send(self, event: bytes, inspector: Inspector | None) -> None:
        # Another thread may be in the middle of an op as the process finishes.
        if not self.is_on:
            return
        self._channel.send(event)
        while inspector:
            fields = self._channel.receive()
            request = Request(fields.take("B")[0])
            if request is Request.RESUME:
                break
            if request is Request.EXIT:
                self._exit()
            self._channel.send(pack_message(Message.REPLY, inspector(request, fields)))

    def _setup(self) -> Setup:
        return self.frameworks[0].setup() if self.frameworks else Setup()

    def _identify(self) -> None:
        setup = self._setup()
        multiprocessing = sys.modules.get("multiprocessing")
        process = multiprocessing.current_process().name if multiprocessing else "MainProcess"
        name = f"rank {setup.rank}" if setup.ranks > 1 else f"{process} {sys.argv} {os.environ.get('RANK')}"
        self._channel.send(
            pack_message(
                Message.IDENTITY, struct.pack("<ii", setup.rank, setup.ranks) + _wire.pack_text(name)
            )
        )

    def _send_outcome(self, failure: str) -> None:
        setup = self._setup()
        environment = {**describe_environment(), **setup.environment}
        fields = (
            *map(_wire.pack_text, (setup.device, setup.kernels, setup.isa)),
            struct.pack("<iQI", setup.threads, 0, len(environment)),
            *(_wire.pack_text(text) for entry in environment.items() for text in entry),
            _wire.pack_text(failure),
            *(
                _wire.pack_texts(list(texts))
                for texts in (self.seeds.drawn_unseeded(), self.files.read, self.files.written)
            ),
        )
        self._channel.send(pack_message(Message.OUTCOME, b"".join(fields)))
