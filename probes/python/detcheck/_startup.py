"""Starts the probe in a process, and finishes it however the process ends."""

from __future__ import annotations

import atexit
import os
import signal
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from detcheck._protocol.channel import read_start
from detcheck._protocol.records import Kernels
from detcheck._recorder.hooks import Function, Hooks, call_after_fork
from detcheck._recorder.recorder import Recorder
from detcheck._recorder.sentry import Sentry
from detcheck._recorder.versions import PYTORCH, TENSORFLOW, Framework

_attached: list[Recorder | Sentry] = []


def attached() -> Recorder | Sentry | None:
    return _attached[0] if _attached else None


def attach(folder: str, library: str, hooks: Hooks, *, at_startup: bool) -> Recorder:
    """Probes this process for the run that owns `folder`, until `hooks` is closed."""
    recorder = Recorder(folder, hooks, at_startup=at_startup)
    _attached.append(recorder)
    hooks.callback(_attached.remove, recorder)

    def attach_to_torch(own: Hooks) -> None:
        from detcheck._adapters.torch.adapter import TorchAdapter

        adapter = TorchAdapter(recorder, own, library)
        if not at_startup:
            adapter.modules.add_existing()
        recorder.add(adapter, is_first=True)

    def attach_to_tensorflow(own: Hooks) -> None:
        from detcheck._adapters.tensorflow.adapter import TensorFlowAdapter

        recorder.add(TensorFlowAdapter(recorder, own, library))

    hooks.when_imported(PYTORCH.module, partial(_attach_to, PYTORCH, attach_to_torch, recorder, hooks))
    # A block would miss the variables that were made, and the functions that were traced, before it.
    if at_startup:
        hooks.when_imported(
            TENSORFLOW.module, partial(_attach_to, TENSORFLOW, attach_to_tensorflow, recorder, hooks)
        )
    call_after_fork(recorder.after_fork)
    return recorder


def _attach_to(
    framework: Framework, add_adapter: Callable[[Hooks], None], recorder: Recorder, hooks: Hooks, module: Any
) -> None:
    version = str(getattr(module, "__version__", ""))
    named = f"{framework.name} {version}"

    def note_lack(part: str, error: Exception) -> None:
        recorder.unseen_once_probed(f"what `{part}` does, which the probe cannot follow in {named}: {error}")

    def refuse(reason: str) -> None:
        recorder.unsupported = reason
        recorder.unseen_once_probed(f"{framework.name}, because {reason}")
        _refuse_at_training(framework, reason, recorder, hooks)

    if framework.is_too_old(version):
        refuse(f"{named} is too old: {framework.support}")
        return
    sides = (recorder.settings.side, recorder.settings.other_side)
    if framework is not PYTORCH and any(side and side.kernels is Kernels.REFERENCE for side in sides):
        refuse(f"the reference kernels are for PyTorch: for {framework.name}, use `--kernels deterministic`")
        return
    if framework is not PYTORCH and recorder.settings.forcing:
        refuse(f"`compare` is for PyTorch, and this program uses {framework.name}")
        return
    own = hooks.enter_context(Hooks(note_lack))
    try:
        add_adapter(own)
    except Exception as error:
        own.close()
        refuse(f"the probe failed on {named} ({error!r}): {framework.support}")
        return
    if framework.is_untested(version):
        recorder.unseen_once_probed(f"what is new in {named}, which has not been tested: {framework.support}")


def _refuse_at_training(framework: Framework, reason: str, probe: Recorder | Sentry, hooks: Hooks) -> None:
    """Many programs import some version of a framework that they never train with."""

    def train(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        probe.refuse(reason)
        return original(*args, **kwargs)

    own = hooks.enter_context(Hooks(_ignore_failure))
    for place in framework.trains_by:
        own.wrap_at(place, train)


def _ignore_failure(_module: str, _error: Exception) -> None:
    pass


def attach_watch(folder: str, library: str, hooks: Hooks, *, at_startup: bool) -> Sentry:
    """Watches this process for `detcheck watch`, until `hooks` is closed."""
    sentry = Sentry(folder)
    _attached.append(sentry)
    hooks.callback(_attached.remove, sentry)

    refuse = partial(_refuse_at_training, probe=sentry, hooks=hooks)

    def attach_to_torch(module: Any) -> None:
        named = f"{PYTORCH.name} {module.__version__}"
        if PYTORCH.is_too_old(str(module.__version__)):
            refuse(PYTORCH, f"{named} is too old: {PYTORCH.support}")
            return
        own = hooks.enter_context(Hooks(_ignore_failure))
        try:
            from detcheck._adapters.torch.watch.training import TrainingWatch

            watch = TrainingWatch(sentry, own, library)
            if not at_startup:
                watch.add_existing()
        except Exception as error:
            own.close()
            refuse(PYTORCH, f"the probe failed on {named} ({error!r}): {PYTORCH.support}")

    hooks.when_imported(PYTORCH.module, attach_to_torch)
    refuse(TENSORFLOW, "`watch` is for PyTorch; for TensorFlow, `detcheck record` finds the first bad tensor")
    return sentry


def start(folder: str) -> None:
    try:
        watches = read_start(folder).settings.watches
    except FileNotFoundError:  # The job has outlived detcheck.
        return
    hooks, library = Hooks(), os.path.join(os.path.dirname(__file__), "libdigest.so")
    recorder: Recorder | Sentry = (attach_watch if watches else attach)(
        folder, library, hooks, at_startup=True
    )

    def finish() -> None:
        error = getattr(sys, "last_value", None)
        recorder.finish(f"a training process ended with {type(error).__name__}" if error else "")

    # The children of multiprocessing leave this way, and skip atexit.
    def exit_at_once(original: Function, status: int) -> None:
        try:
            recorder.finish(f"a training process exited with status {status}" if status else "")
        finally:
            original(status)

    atexit.register(finish)
    # detcheck ends a program by SIGINT, which a shell's background jobs start out ignoring.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN and not watches:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    hooks.wrap(os, "_exit", exit_at_once)
