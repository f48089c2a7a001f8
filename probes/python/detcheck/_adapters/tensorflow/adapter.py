"""Attaches all the parts of the probe to TensorFlow."""

from __future__ import annotations

import json
import os
import sys
from functools import partial
from typing import Any

import numpy as np

from detcheck import _steps
from detcheck._adapters.tensorflow.boundary import Boundary
from detcheck._adapters.tensorflow.dispatch import Dispatch
from detcheck._adapters.tensorflow.functions import Functions
from detcheck._adapters.tensorflow.internals import EagerTensor, context, module, tf
from detcheck._adapters.tensorflow.marks import Marks
from detcheck._adapters.tensorflow.memory import Memory
from detcheck._adapters.tensorflow.results import Results
from detcheck._adapters.tensorflow.sessions import Sessions
from detcheck._adapters.tensorflow.sites import Sites
from detcheck._adapters.tensorflow.state import TrainingState
from detcheck._adapters.tensorflow.tensors import array_of
from detcheck._adapters.tensorflow.threads import Threads
from detcheck._adapters.tensorflow.training import Training
from detcheck._adapters.tensorflow.variables import Variables
from detcheck._protocol.wire import SKIPPED, Level, Part, Phase
from detcheck._recorder.hooks import Function, Hooks
from detcheck._recorder.recorder import Recorder, Setup

_SEED = "seed:tensorflow"
_UNSEEN_RESULTS = "results that go only into NumPy's arithmetic, or to `tf.print` in a graph"
_config = module("framework.config")


class TensorFlowAdapter:
    def __init__(self, recorder: Recorder, hooks: Hooks, library: str) -> None:
        self._recorder = recorder
        settings = recorder.settings
        sites, marks = Sites(settings.working_folder), Marks()
        self._variables = Variables()
        self._memory = memory = Memory(recorder, sites, library)
        results = Results(recorder, sites, memory)
        self._state = state = TrainingState(recorder, memory, self._variables)
        self._boundary = boundary = Boundary(recorder, state, results)
        self._dispatch = Dispatch(recorder, sites, memory, Functions(marks, sites), boundary)
        for part in (
            sites,
            self._variables,
            results,
            Threads(recorder, sites),
            Training(recorder, sites, marks, boundary),
            self._dispatch,
            Sessions(recorder, sites, memory, boundary, results),
        ):
            part.install(hooks)
        if settings.level is Level.OPS:
            sites.install_for_ops(hooks)
        hooks.wrap(module("framework.random_seed"), "get_seed", self._get_seed)
        hooks.wrap(module("ops.stateful_random_ops"), "non_deterministic_ints", self._get_state)
        self._watch_checkpoints(hooks)
        _steps.listeners.append(self._end_step_by_request)
        hooks.callback(_steps.listeners.remove, self._end_step_by_request)
        self._is_pinned = settings.side.reference or any(
            pin.startswith("determinism:") for pin in settings.pins
        )
        if self._is_pinned:
            _config.enable_op_determinism()

    def setup(self) -> Setup:
        threads = _config.get_intra_op_parallelism_threads() or self._recorder.settings.side.threads
        versions = {
            name: getattr(sys.modules.get(name), "__version__", "")
            for name in ("tensorflow", "keras", "tf_keras")
        }
        rank, ranks = _place_in_cluster()
        return Setup(
            device=self._memory.device,
            kernels="reference" if _config.is_op_determinism_enabled() else "native",
            threads=threads or len(os.sched_getaffinity(0)),
            rank=rank,
            ranks=ranks,
            environment={name: version for name, version in versions.items() if version},
        )

    def probe_abandoned_loss(self) -> None:
        if (loss := self._dispatch.observer.unused_loss) is not None:
            self._state.probe("loss", loss, Part.LOSS, Phase.FORWARD, SKIPPED)

    def probe_stepless_run(self) -> bool:
        if self._variables:
            self._recorder.unseen(_UNSEEN_RESULTS)
        return self._boundary.probe_stepless_run()

    def probe_last_state(self) -> None:
        if self._variables:
            self._boundary.probe_last_state()

    def _end_step_by_request(self) -> None:
        if not self._variables:
            return
        if tf.inside_function():
            self._recorder.unseen("`detcheck.step()` inside a tf.function, which calls it only while tracing")
        else:
            self._boundary.end_step_by_request()

    def _get_seed(self, original: Function, op_seed: Any) -> Any:
        """An op with no seed would ask the system."""
        graph_seed = (
            context.global_seed() if tf.executing_eagerly() else tf.compat.v1.get_default_graph().seed
        )
        is_refused = _config.is_op_determinism_enabled() and not self._is_pinned
        if op_seed is not None or graph_seed is not None or is_refused:
            return original(op_seed)
        return 1, self._fresh()

    def _fresh(self) -> int:
        return self._recorder.seeds.for_own_generator(_SEED) % (1 << 31)

    def _get_state(self, _original: Function, shape: Any, dtype: Any = tf.int64) -> Any:
        return tf.constant(np.random.default_rng(self._fresh()).integers(1 << 31, size=shape), dtype)

    def _watch_checkpoints(self, hooks: Hooks) -> None:
        for saver in (module("checkpoint.checkpoint").TrackableSaver, tf.compat.v1.train.Saver):
            hooks.wrap(saver, "save", self._save_checkpoint)
            hooks.wrap(saver, "restore", self._restore_checkpoint)

        def watch_model(loaded: Any) -> None:
            hooks.wrap(loaded.Model, "load_weights", partial(self._use_file, True))
            hooks.wrap(loaded.Model, "save_weights", partial(self._use_file, False))

        hooks.when_imported("keras.src.models.model", watch_model)
        hooks.when_imported("tf_keras.src.engine.training", watch_model)

    def _save_checkpoint(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        saved = original(*args, **kwargs)
        prefix = array_of(saved).item() if isinstance(saved, EagerTensor) else saved
        if isinstance(prefix, (str, bytes)):
            self._recorder.files.note(os.fsdecode(prefix) + ".index", writes=True)
        return saved

    def _restore_checkpoint(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        for prefix in (*args, kwargs.get("save_path")):
            if isinstance(prefix, (str, bytes, os.PathLike)):
                self._recorder.files.note(os.fsdecode(prefix) + ".index", reads=True)
                self._boundary.after_restore()
        return original(*args, **kwargs)

    def _use_file(
        self, reads: bool, original: Function, /, model: Any, filepath: Any, *args: Any, **kwargs: Any
    ) -> Any:
        self._recorder.files.note(filepath, reads=reads, writes=not reads)
        if reads:
            self._boundary.after_restore()
        return original(model, filepath, *args, **kwargs)


def _place_in_cluster() -> tuple[int, int]:
    """The rank and the ranks. With parameter servers, one process makes every worker's steps."""
    try:
        config = json.loads(os.environ.get("TF_CONFIG", ""))
        tasks = [
            (job, at) for job in ("chief", "worker") for at, _ in enumerate(config["cluster"].get(job, ()))
        ]
        rank = tasks.index((config["task"]["type"], int(config["task"]["index"])))
        return (0, 1) if "ps" in config["cluster"] else (rank, len(tasks))
    except (AttributeError, LookupError, TypeError, ValueError):
        return 0, 1
