"""Starts the probe in a process, and finishes it however the process ends."""

from __future__ import annotations

import atexit
import os
import signal
import sys

from detcheck._recorder.hooks import Function, Hooks
from detcheck._recorder.recorder import Recorder

_attached: list[Recorder] = []


def attached() -> Recorder | None:
    return _attached[0] if _attached else None


def attach(folder: str, library: str, hooks: Hooks, *, at_startup: bool) -> Recorder:
    """Probes this process for the run that owns `folder`, until `hooks` is closed."""
    recorder = Recorder(folder, hooks, at_startup=at_startup)
    _attached.append(recorder)
    hooks.callback(_attached.remove, recorder)

    def attach_to_torch(_module: object) -> None:
        from detcheck._adapters.torch.adapter import TorchAdapter

        adapter = TorchAdapter(recorder, hooks, library)
        recorder.add(adapter, is_first=True)
        if not at_startup:
            adapter.modules.add_existing()

    def attach_to_tensorflow(_module: object) -> None:
        own = hooks.enter_context(Hooks())
        try:
            from detcheck._adapters.tensorflow.adapter import TensorFlowAdapter

            recorder.add(TensorFlowAdapter(recorder, own, library))
        except (AttributeError, ImportError) as error:
            # Many PyTorch programs import some version of it, and never use it.
            own.close()
            recorder.unseen(f"TensorFlow, since this version lacks a part that the probe needs: {error}")

    hooks.when_imported("torch", attach_to_torch)
    # A block would miss the variables that were made, and the functions that were traced, before it.
    if at_startup:
        hooks.when_imported("tensorflow", attach_to_tensorflow)
    os.register_at_fork(after_in_child=recorder.after_fork)
    return recorder


def start(folder: str) -> None:
    hooks = Hooks()
    recorder = attach(folder, os.path.join(os.path.dirname(__file__), "libdigest.so"), hooks, at_startup=True)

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
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    hooks.wrap(os, "_exit", exit_at_once)
