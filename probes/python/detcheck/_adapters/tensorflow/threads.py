"""Follows work from thread to thread: the program's own, and those of tf.distribute."""

from __future__ import annotations

import queue
import threading
from concurrent.futures import Future
from typing import Any

from detcheck._adapters.tensorflow.activity import activity
from detcheck._adapters.tensorflow.internals import module
from detcheck._adapters.tensorflow.sites import Sites
from detcheck._recorder.hooks import Function, Hooks
from detcheck._recorder.recorder import Recorder

_mirrored = module("distribute.mirrored_run")


def is_foreign_thread() -> bool:
    """Whether TensorFlow started it, and has called back into Python."""
    return isinstance(threading.current_thread(), threading._DummyThread)


class Threads:
    def __init__(self, recorder: Recorder, sites: Sites) -> None:
        self._recorder = recorder
        self._sites = sites

    def install(self, hooks: Hooks) -> None:
        coordinator = module("distribute.coordinator.cluster_coordinator")
        hooks.wrap(threading.Thread, "start", self._start)
        hooks.wrap(threading.Thread, "join", self._join)
        hooks.wrap(threading.Event, "wait", self._wait)
        hooks.wrap(_mirrored._MirroredReplicaThread, "run", self._run_replica)
        hooks.wrap(_mirrored._MirroredReplicaContext, "_merge_call", _merge_call)
        hooks.wrap(coordinator.Closure, "execute_on", self._execute_on)
        # After any of these, a thread expects others to have changed what it wrote.
        for owner, names in (
            (queue.Queue, ("put", "get", "join")),
            (Future, ("__init__", "set_running_or_notify_cancel", "result")),
            (coordinator.ClusterCoordinator, ("schedule", "join")),
        ):
            for name in names:
                hooks.wrap(owner, name, self._hand_over)

    def _hand_over(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        self._recorder.threads.actor.hand_over()
        return original(*args, **kwargs)

    def _wait(self, original: Function, /, *args: Any, **kwargs: Any) -> bool:
        """A wait that times out was only a sleep."""
        if is_set := bool(original(*args, **kwargs)):
            self._recorder.threads.actor.hand_over()
        return is_set

    def _start(self, original: Function, thread: Any) -> None:
        threads = self._recorder.threads
        if isinstance(thread, _mirrored._MirroredReplicaThread):
            # Replicas take turns while their caller waits.
            thread._detcheck_caller = (
                threads.actor,
                {**vars(activity), "callers": self._sites.frames_here()},
            )
        else:
            threads.actor.hand_over()
            threads.number(thread)
        original(thread)

    def _join(self, original: Function, /, thread: threading.Thread, *args: Any, **kwargs: Any) -> None:
        self._hand_over(original, thread, *args, **kwargs)
        if not thread.is_alive():
            self._recorder.threads.retire(thread)

    def _run_replica(self, original: Function, thread: Any) -> None:
        actor, state = thread._detcheck_caller
        with self._recorder.threads.acting_for(actor), activity.during(**state):
            original(thread)

    def _execute_on(self, original: Function, closure: Any, worker: Any) -> None:
        with self._recorder.lock:
            self._recorder.threads.actor.number = 1 + worker.worker_index
            self._recorder.threads.enter()
        self._hand_over(original, closure, worker)


def _merge_call(original: Function, replica: Any, merge: Function, args: Any, kwargs: Any) -> Any:
    """The caller's thread runs `merge` for the replicas."""
    state = {name: value for name, value in vars(activity).items() if name != "callers"}

    def merge_for_replica(*given: Any, **named: Any) -> Any:
        with activity.during(**state):
            return merge(*given, **named)

    return original(replica, merge_for_replica, args, kwargs)
