"""Attaches all the parts of the probe to TensorFlow."""

import json
import os
import sys
from functools import partial
from typing import Any

import numpy as np

from detcheck import _steps
from detcheck._adapters.tensorflow.boundary import Boundary
from detcheck._adapters.tensorflow.dispatch import Dispatch
from detcheck._adapters.tensorflow.execution import thread_count
from detcheck._adapters.tensorflow.functions import Functions
from detcheck._adapters.tensorflow.internals import (
    FRESH_STATE,
    GET_SEED,
    KERAS_MODELS,
    SAVER,
    SET_SEED,
    EagerTensor,
    config,
    context,
    objects_saved_by,
    tf,
)
from detcheck._adapters.tensorflow.marks import Marks
from detcheck._adapters.tensorflow.memory import Memory
from detcheck._adapters.tensorflow.pipelines import Pipelines
from detcheck._adapters.tensorflow.results import WaysOut
from detcheck._adapters.tensorflow.sessions import Sessions
from detcheck._adapters.tensorflow.sites import SEED, Sites
from detcheck._adapters.tensorflow.state import TensorFlowState
from detcheck._adapters.tensorflow.tensors import array_of
from detcheck._adapters.tensorflow.threads import DistributedThreads
from detcheck._adapters.tensorflow.training import Training
from detcheck._adapters.tensorflow.variables import Variables
from detcheck._protocol.records import Kernels, Level, Outcome
from detcheck._recorder.adapter import Adapter
from detcheck._recorder.hooks import Function, Hooks
from detcheck._recorder.probes import Probes
from detcheck._recorder.recorder import Recorder
from detcheck._recorder.steps import Steps

_UNSEEN_RESULTS = "results that go only into NumPy's arithmetic, or to `tf.print` in a graph"


class TensorFlowAdapter(Adapter):
    def __init__(self, recorder: Recorder, hooks: Hooks, library: str) -> None:
        self._recorder = recorder
        settings = recorder.settings
        sites, marks = Sites(recorder.working_folder), Marks()
        self._variables = Variables()
        self._memory = memory = Memory(recorder, sites, library)
        probes = Probes(recorder, memory)
        state = TensorFlowState(recorder, memory, probes, self._variables)
        self._steps = Steps(recorder, probes, memory.ops, state)
        self._boundary = boundary = Boundary(recorder, probes, state, self._steps)
        self._ways_out = ways_out = WaysOut(recorder, sites, memory, state, boundary, self._steps.results)
        for part in (
            sites,
            self._variables,
            ways_out,
            DistributedThreads(recorder, sites),
            Pipelines(recorder, sites),
            Training(recorder, sites, marks, boundary),
            Dispatch(recorder, sites, memory, Functions(marks, sites), boundary),
            Sessions(recorder, sites, memory, boundary, ways_out),
        ):
            part.install(hooks)
        if settings.probes is Level.OPS:
            sites.install_for_ops(hooks)
        hooks.wrap_at(GET_SEED, self._get_seed)
        hooks.wrap_at(FRESH_STATE, self._get_state)
        hooks.wrap_at(SET_SEED, recorder.seeds.give)
        self._watch_checkpoints(hooks)
        _steps.listen(self._end_step_by_request, until=hooks)
        self._is_pinned = settings.side.kernels is Kernels.DETERMINISTIC or any(
            pin.kind == "determinism" for pin in settings.pins
        )
        if self._is_pinned:
            config.enable_op_determinism()
        hooks.wrap(tf.distribute.MultiWorkerMirroredStrategy, "__init__", self._join_job)

    def describe(self) -> Outcome:
        versions = {
            name: getattr(sys.modules.get(name), "__version__", "")
            for name in ("tensorflow", "keras", "tf_keras")
        }
        return Outcome(
            device=self._memory.device,
            kernels="deterministic" if config.is_op_determinism_enabled() else "native",
            threads=thread_count(self._recorder.settings.side),
            environment={name: version for name, version in versions.items() if version},
            has_asynchronous_threads=True,
        )

    def place_among_ranks(self) -> tuple[int, int]:
        """With parameter servers, one process makes every worker's steps."""
        try:
            given = json.loads(os.environ.get("TF_CONFIG", ""))
            tasks = [
                (job, at) for job in ("chief", "worker") for at, _ in enumerate(given["cluster"].get(job, ()))
            ]
            rank = tasks.index((given["task"]["type"], int(given["task"]["index"])))
            return (0, 1) if "ps" in given["cluster"] else (rank, len(tasks))
        except (AttributeError, LookupError, TypeError, ValueError):
            return 0, 1

    def _join_job(self, original: Function, /, *args: Any, **kwargs: Any) -> None:
        rank, ranks = self.place_among_ranks()
        if ranks > 1:
            self._recorder.join_job(rank, ranks, "")
        original(*args, **kwargs)

    def end_open_step(self) -> None:
        self._boundary.end_step_if_updated_by_hand()

    def finish(self) -> bool:
        if self._recorder.step > 0 and not self._variables:
            return False  # Another framework took the steps.
        if self._recorder.step == 0 and self._variables:
            self._recorder.unseen(_UNSEEN_RESULTS)
        return self._boundary.finish()

    def _end_step_by_request(self) -> None:
        if not self._variables:
            return
        if tf.inside_function():
            self._recorder.unseen("`detcheck.step()` inside a tf.function, which calls it only while tracing")
            return
        with self._recorder.lock:
            if self._steps.accepts_request():
                self._steps.end_step()

    def _get_seed(self, original: Function, op_seed: Any) -> Any:
        """An op with no seed would ask the system."""
        graph_seed = (
            context.global_seed() if tf.executing_eagerly() else tf.compat.v1.get_default_graph().seed
        )
        is_refused = config.is_op_determinism_enabled() and not self._is_pinned
        if op_seed is not None or graph_seed is not None or is_refused:
            return original(op_seed)
        self._recorder.seeds.note_unseeded(SEED)
        return 1, self._recorder.seeds.fresh(SEED) % (1 << 31)

    def _get_state(self, _original: Function, shape: Any, dtype: Any = tf.int64) -> Any:
        bits = np.random.PCG64(self._recorder.seeds.for_own_generator(SEED))
        return tf.constant(np.random.Generator(bits).integers(1 << 31, size=shape), dtype)

    def _watch_checkpoints(self, hooks: Hooks) -> None:
        for saver in (SAVER, "tensorflow:compat.v1.train.Saver"):
            hooks.wrap_at(f"{saver}.save", self._save_checkpoint)
            hooks.wrap_at(f"{saver}.restore", self._restore_checkpoint)
        for model in KERAS_MODELS:
            for name, reads in (("load_weights", True), ("save_weights", False), ("save", False)):
                hooks.wrap_at(f"{model}.{name}", partial(self._use_file, reads))

    def _save_checkpoint(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        if tf.executing_eagerly() and (objects := objects_saved_by(args[0])) is not None:
            self._ways_out.save("", [one for one in objects if isinstance(one, tf.Variable)])
        saved = original(*args, **kwargs)
        prefix = array_of(saved).item() if isinstance(saved, EagerTensor) else saved
        if isinstance(prefix, (str, bytes)):
            self._recorder.files.note(os.fsdecode(prefix) + ".index", writes=True)
        return saved

    def _restore_checkpoint(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        for prefix in (*args, kwargs.get("save_path")):
            if isinstance(prefix, (str, bytes, os.PathLike)):
                self._recorder.files.note(os.fsdecode(prefix) + ".index", reads=True)
                self._steps.after_restore()
        return original(*args, **kwargs)

    def _use_file(
        self, reads: bool, original: Function, /, model: Any, filepath: Any, *args: Any, **kwargs: Any
    ) -> Any:
        self._recorder.files.note(filepath, reads=reads, writes=not reads)
        if reads:
            self._steps.after_restore()
        else:
            self._ways_out.save(filepath, list(model.weights))
        return original(model, filepath, *args, **kwargs)
