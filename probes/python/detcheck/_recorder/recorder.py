"""Sends this process's events, from its first to its last."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from typing import NoReturn

from detcheck._protocol import forms, records
from detcheck._protocol.channel import Channel, read_start
from detcheck._protocol.codec import SIZE
from detcheck._protocol.records import Differing, Event, Level, Observed, Reply, Site, Update
from detcheck._protocol.requests import Exit, Request, Resume
from detcheck._recorder.adapter import Adapter
from detcheck._recorder.environment import describe_environment
from detcheck._recorder.files import Files
from detcheck._recorder.generator_states import GeneratorStates
from detcheck._recorder.hooks import Hooks
from detcheck._recorder.inputs import Inputs
from detcheck._recorder.seeds import Seeds
from detcheck._recorder.threads import ProgramThread, Threads, abandon_helpers_at_exit, interrupt_main_thread
from detcheck._recorder.unfinished import JAX_IS_NOT_SUPPORTED, CaughtErrors, uses_jax

_MOST_FORMS = 1 << 16
# Answers one request about the event at which the process is paused.
Inspector = Callable[[Request], Reply]


class Recorder:
    """Hold `lock` from looking at a tensor until its event is sent, so that events keep their order."""

    def __init__(self, folder: str, hooks: Hooks, *, at_startup: bool) -> None:
        self._folder = folder
        self._hooks = hooks
        _, self.settings, self.working_folder = read_start(folder)
        self._probes_ops = self.settings.probes is Level.OPS
        self.inputs = Inputs(self.settings, self.working_folder)
        if at_startup:
            self.inputs.install(hooks)
        self.seeds = Seeds(self.settings, hooks, self.inputs, at_startup=at_startup)
        self.generator_states = GeneratorStates(self.settings, hooks)
        self.caught = CaughtErrors(hooks, self.working_folder)
        # The ops without a reference kernel, if those were asked for.
        self.uncovered: list[str] | None = None
        self.saved_as: dict[str, str] = {}  # The keys of saved state, by the names of its variables.
        self.files = Files(hooks)
        self.adapters: list[Adapter] = []
        self.threads = Threads()
        self.is_on = True
        self.is_exiting = False
        self.unsupported = ""  # Why a framework that has been imported is not probed.
        self._unseen_once_probed: list[str] = []
        self._begin()

    def _begin(self) -> None:
        self.lock = threading.RLock()
        self.threads.begin(self.lock)
        self.last_op = LastOp(self._folder)
        self.released: list[int] = []  # Storages that are gone.
        self._channel = Channel(self._folder)
        self._sites: dict[Site, int] = {}
        self._op_forms: dict[tuple[int, bool, int], tuple[Site, bytes, bytes]] = {}
        self._unseen: set[str] = set()
        self._has_probes = False
        self._joined: tuple[int, int, str] | None = None
        self._is_finishing = False

    @property
    def step(self) -> int:
        return self.threads.current.stream.step

    def is_programs_call(self) -> bool:
        """For a hook on a function that the probe calls too, with the lock held."""
        return self.is_on and not self.lock._is_owned()  # type: ignore[attr-defined]

    def sees_ops(self) -> bool:
        first = self.settings.ops_from_step
        return self._probes_ops and self.is_on and (not first or self.step >= first)

    def add(self, adapter: Adapter, *, is_first: bool = False) -> None:
        """The first adapter speaks for the process."""
        if not self.adapters:
            self.threads.install(self._hooks)
        self.adapters.insert(0 if is_first else len(self.adapters), adapter)

    def after_fork(self) -> None:
        self._channel.close()
        self._begin()
        self.inputs.noted.clear()
        self.seeds.after_fork()

    def number_of(self, site: Site) -> int:
        number = self._sites.get(site)
        if number is None:
            if not self._sites:
                self._say_hello()
            number = self._sites[site] = len(self._sites)
            self._channel.send(site)
        return number

    def send(
        self, what: Event, inspector: Inspector | None = None, differing: Differing | None = None
    ) -> None:
        """With an inspector, it pauses until detcheck has no more questions."""
        # Another thread may be in the middle of an op as the process finishes.
        if not self.is_on:
            return
        if not self._has_probes and isinstance(what, (records.Probe, records.AbandonedLoss)):
            self._begin_probes()
        thread = self.threads.current
        self._channel.send(
            Observed(
                thread.stream.number,
                thread.number,
                thread.stream.step,
                inspector is not None,
                differing,
                what,
            )
        )
        while inspector and not isinstance(request := self._channel.receive(), Resume):
            if isinstance(request, Exit):
                self._exit()
            self._channel.send(inspector(request))

    def send_packed(self, events: Iterable[bytes], *, are_probes: bool = False) -> None:
        """For those that `forms` has made."""
        if not self.is_on:
            return
        if are_probes and not self._has_probes:
            self._begin_probes()
        thread, size_of = self.threads.current, SIZE.pack
        head = forms.before_event(thread.stream.number, thread.number, thread.stream.step)
        self._channel.send_framed(b"".join([size_of(len(head) + len(one)) + head + one for one in events]))

    def send_framed(self, messages: bytes) -> None:
        if self.is_on:
            self._channel.send_framed(messages)

    def op_form(
        self, site: Site, thread: ProgramThread, recomputes: bool, replays: int
    ) -> tuple[bytes, bytes]:
        """As `forms.op_form`, from the start of the message."""
        key = id(site), recomputes, replays
        if (known := self._op_forms.get(key)) is None:
            if len(self._op_forms) >= _MOST_FORMS:  # A draw's site is made anew each time.
                self._op_forms.clear()
            known = self._op_forms[key] = site, *forms.op_form(self.number_of(site), recomputes, replays)
        stream = thread.stream
        return forms.before_event(stream.number, thread.number, stream.step) + known[1], known[2]

    def send_later(self, make: Callable[[], Event | None], *, is_probe: bool = False) -> None:
        """For an event that depends on a pending digest. It keeps its place."""
        if not self.is_on:
            return
        if is_probe and not self._has_probes:
            self._begin_probes()
        thread = self.threads.current
        place = (thread.stream.number, thread.number, thread.stream.step)
        self._channel.send_later(
            lambda: None if (what := make()) is None else Observed(*place, False, None, what)
        )

    def send_launch(self, site: Site, name: str, sizes: list[int], stream: int) -> None:
        with self.lock:
            if self.is_on:
                self._channel.send(records.Launched(self.number_of(site), name, sizes, stream, self.step))

    def join_job(self, rank: int, ranks: int, job: str) -> None:
        """Before the ranks meet, so that detcheck knows which of them it has by the time that one steps."""
        with self.lock:
            if self.is_on:
                self._joined = (rank, ranks, job)
                self._say_hello()
                self._channel.flush()

    def refuse(self, reason: str) -> None:
        """A check then ends the program. A real job goes on, without the probe."""
        with self.lock:
            if self.is_on:
                self.is_on = False
                self._channel.send(records.Refusal(reason))
                self._channel.flush()

    def send_releases(self) -> None:
        # A storage may be freed at any moment, so the list is not replaced.
        if count := len(self.released):
            numbers, self.released[:count] = self.released[:count], ()
            self.send_packed([forms.RELEASE + SIZE.pack(number) for number in numbers])

    def unseen(self, what: str) -> None:
        with self.lock:
            if what not in self._unseen:
                self._unseen.add(what)
                self.send(records.Unseen(what))

    def note_uncovered(self, op: str) -> None:
        self.unseen_once_probed(
            f"whether {op} gives the same bits on other machines: it has no reference kernel"
        )
        if self.uncovered is not None:
            self.uncovered.append(op)
            self.inputs.on_new()

    def unseen_once_probed(self, what: str) -> None:
        """It says nothing of a launcher or a helper."""
        self._unseen_once_probed.append(what)
        if self._has_probes:
            self.unseen(what)

    def end_step(self, update: Update, generator: int) -> None:
        with self.lock:
            if not self.is_on:
                return
            if self.step == 0:
                self._send_outcome()
            self._send_step_end(update, generator)
            self.caught.after_step()
            self.generator_states.keep(self.step, is_checkpoint=False)
            self._channel.flush()
            if self.step == self.settings.steps and not self._is_finishing:
                self.threads.wait_for_others()
                if self.is_on and self.threads.has_workers:
                    self._end_run()
                self.stop()

    def stop(self) -> NoReturn:
        """Waits until detcheck has all that it wants of every process, and then ends the program."""
        if self.is_on:
            self._send_outcome()
            self._channel.send(records.Stopped())
            self._channel.receive()
        self._exit()

    def _exit(self) -> NoReturn:
        """By an exception, so that `finally` and `with` blocks run. Nothing that they do is probed."""
        if self.is_on:
            self.is_on = False
            self.threads.release_waiting()
            self.is_exiting = True
            abandon_helpers_at_exit()
            if self.threads.current.number != 0:
                interrupt_main_thread()
        sys.exit(128 + signal.SIGINT)

    def finish(self, failure: str = "") -> None:
        with self.lock:
            if not self.is_on:
                return
            self._is_finishing = True
            self._end_run()
            self.last_op.forget()
            unfinished = self.caught.reason if self._has_probes else self.unsupported
            if uses_jax(self._has_probes):
                unfinished = JAX_IS_NOT_SUPPORTED
            if self._channel.is_used or self.files.written or self._feeds_the_run() or unfinished:
                self._send_outcome(failure if self._has_probes else "", unfinished)
                self._channel.send(records.Finished())
                self._channel.flush()
            self.is_on = False
            self._channel.close()

    def hang_up(self) -> None:
        """Ends a run that is only one step done again."""
        with self.lock, suppress(OSError):
            self.is_on = False
            self.last_op.close()
            try:
                self._channel.flush()
            finally:
                self._channel.close()

    def begin_unprobed(self) -> None:
        """For a loader's worker, whose ops are not wanted. It may be killed, so it reports as it goes."""
        self.is_on = False
        self.inputs.on_new = self.report_unprobed
        self.seeds.watch_draws()

    def report_unprobed(self) -> None:
        if self._feeds_the_run():
            self._send_outcome()
            self._channel.flush()

    def _feeds_the_run(self) -> bool:
        return bool(self.seeds.drawn_unseeded() or self.inputs.noted or self.uncovered)

    def _end_run(self) -> None:
        for adapter in self.adapters:
            adapter.end_open_step()
        self.threads.join_streams()
        is_stepless = self.step == 0 and bool(self.adapters)
        if is_stepless:
            self._channel.send(records.Stepless())
        is_skipped = [adapter.finish() for adapter in self.adapters]
        if is_stepless and self._has_probes:
            if self.settings.steps is not None:
                self.unseen(
                    "any training step, so `--steps` did not end the program; `detcheck.step()` marks steps"
                )
            self._send_step_end(Update.SKIPPED if any(is_skipped) else Update.MADE, 0)

    def _send_step_end(self, update: Update, generator: int) -> None:
        self.send_releases()
        stream = self.threads.current.stream
        began, stream.began = stream.began, time.perf_counter()
        self.send(records.StepEnd(update, generator, stream.began - began))
        stream.step += 1

    def _begin_probes(self) -> None:
        self._has_probes = True
        self._say_hello()
        for what in self._unseen_once_probed:
            self.unseen(what)

    def _say_hello(self) -> None:
        """Again at the first probe, since a rank is often learnt after the first ops."""
        own = self.adapters[0].place_among_ranks() if self.adapters else (0, 1)
        rank, ranks, job = self._joined or (*own, "")
        multiprocessing = sys.modules.get("multiprocessing")
        process = multiprocessing.current_process().name if multiprocessing else "MainProcess"
        name = f"rank {rank}" if ranks > 1 else f"{process} {sys.argv} {os.environ.get('RANK')}"
        self._channel.send(records.Hello(records.VERSION, rank, ranks, name, self._joined is not None, job))

    def _send_outcome(self, failure: str = "", unfinished: str = "") -> None:
        known = self.adapters[0].describe() if self.adapters else records.Outcome()
        self._channel.send(
            known._replace(
                environment={**describe_environment(), **known.environment},
                failure=failure,
                unfinished=unfinished,
                unseeded=self.seeds.drawn_unseeded(),
                perhaps_unseeded=list(self.seeds.perhaps_unseeded),
                inputs=list(self.inputs.noted.values()),
                generator_states=self.generator_states.of_those_in_use(),
                saved_as=dict(self.saved_as),
                uncovered=self.uncovered,
                files_read=list(self.files.read),
                files_written=list(self.files.written),
            )
        )


class LastOp:
    """Keeps the op that this process is at in a file, which outlasts an abort. Events wait in a buffer."""

    def __init__(self, folder: str) -> None:
        self._path = os.path.join(folder, f"{os.getpid()}.began")
        self._file: int | None = None
        self._line = b""

    def begin(self, op: str, source: str) -> None:
        if self._file is None:
            self._file = os.open(self._path, os.O_WRONLY | os.O_CREAT)
        if (line := _line_about(op, source)) is not self._line:
            self._line = line
            os.pwrite(self._file, line, 0)  # Only the first line is read.

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None

    def forget(self) -> None:
        """The file stays open, for threads that are still at work."""
        with suppress(FileNotFoundError):
            os.unlink(self._path)


@lru_cache(maxsize=1 << 14)
def _line_about(op: str, source: str) -> bytes:
    return os.fsencode(f"{op} at {source}\n")
