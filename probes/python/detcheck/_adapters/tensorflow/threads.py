"""Follows work through the threads of tf.distribute."""

import threading
from typing import Any

from detcheck._adapters.tensorflow.activity import activity
from detcheck._adapters.tensorflow.internals import COORDINATOR, MERGE_CALL, REPLICA_THREAD, RUN_CLOSURE
from detcheck._adapters.tensorflow.sites import Sites
from detcheck._recorder.hooks import Function, Hooks
from detcheck._recorder.recorder import Recorder


class DistributedThreads:
    def __init__(self, recorder: Recorder, sites: Sites) -> None:
        self._recorder = recorder
        self._sites = sites

    def install(self, hooks: Hooks) -> None:
        hooks.wrap_at(f"{REPLICA_THREAD}.start", self._start_replica)
        hooks.wrap_at(f"{REPLICA_THREAD}.run", self._run_replica)
        hooks.wrap_at(MERGE_CALL, _merge_call)
        hooks.wrap_at(RUN_CLOSURE, self._execute_on)
        for name in ("schedule", "join"):
            hooks.wrap_at(f"{COORDINATOR}.{name}", self._recorder.threads.hand_over)

    def _start_replica(self, _original: Function, thread: Any) -> None:
        """Replicas take turns while their caller waits."""
        state = {**vars(activity), "callers": self._sites.frames_here()}
        thread.detcheck_caller = (self._recorder.threads.current, state)
        threading.Thread.start(thread)

    def _run_replica(self, original: Function, thread: Any) -> None:
        caller, state = thread.detcheck_caller
        with self._recorder.threads.acting_for(caller), activity.during(**state):
            original(thread)

    def _execute_on(self, original: Function, closure: Any, worker: Any) -> None:
        with self._recorder.lock:
            self._recorder.threads.current.number = 1 + worker.worker_index
            self._recorder.threads.count_own_steps()
        self._recorder.threads.hand_over(original, closure, worker)


def _merge_call(original: Function, replica: Any, merge: Function, args: Any, kwargs: Any) -> Any:
    """The caller's thread runs `merge` for the replicas."""
    state = {name: value for name, value in vars(activity).items() if name != "callers"}

    def merge_for_replica(*given: Any, **named: Any) -> Any:
        with activity.during(**state):
            return merge(*given, **named)

    return original(replica, merge_for_replica, args, kwargs)
