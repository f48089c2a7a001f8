"""Tells when a program that ends well has not done the work that was to be checked."""

from __future__ import annotations

import sys
import threading
from collections.abc import Sequence
from types import TracebackType
from typing import Any

from detcheck._recorder.hooks import Function, Hooks
from detcheck._recorder.place import Frame, Owner, owner_of_code, shortened, user_frames
from detcheck._recorder.source_text import lines_of_loops_round

JAX_IS_NOT_SUPPORTED = "the program uses JAX, which is not supported: detcheck sees PyTorch and TensorFlow"


class CaughtErrors:
    """An exception in the training loop that no step follows, unless the program has survived it before."""

    def __init__(self, hooks: Hooks, working_folder: str) -> None:
        self._working_folder = working_folder
        self._training: set[Frame] = set()  # Where the program was as its steps ended.
        self._pending: dict[Frame, str] = {}
        self._survived: set[Frame] = set()
        # Printing or logging a traceback shows the exceptions that no op raised.
        hooks.when_imported(
            "traceback", lambda own: hooks.wrap(own.TracebackException, "__init__", self._show)
        )

    @property
    def reason(self) -> str:
        return next(iter(self._pending.values()), "")

    def note(self, error: BaseException, frames: Sequence[Frame] | None = None) -> None:
        frames = user_frames(sys._getframe()) if frames is None else frames
        if (
            frames
            and frames[0] not in self._survived
            and (not self._training or any(map(self._trains, frames)))
        ):
            place = f"{shortened(frames[0][0], self._working_folder)}:{frames[0][1]}"
            self._pending[frames[0]] = (
                f"the program caught {type(error).__name__} from {place}, and trained no further"
            )

    def after_step(self) -> None:
        main = sys._current_frames().get(threading.main_thread().ident or 0)
        self._training.update(user_frames(sys._getframe()) or user_frames(main))
        self._survived.update(self._pending)
        self._pending.clear()

    def after_work(self) -> None:
        """A program that takes no steps has gone on to a result."""
        if not self._training:
            self._pending.clear()

    def _trains(self, frame: Frame) -> bool:
        return any(
            file == frame[0] and frame[1] in lines_of_loops_round(file, line)
            for file, line, _ in list(self._training)
        )

    def _show(self, original: Function, shown: Any, /, *args: Any, **kwargs: Any) -> None:
        original(shown, *args, **kwargs)
        error = args[1] if len(args) > 1 else None
        if isinstance(error, Exception):
            self.note(error, _user_frames_in(error.__traceback__))


def _user_frames_in(entry: TracebackType | None) -> list[Frame]:
    frames = []
    while entry is not None:
        code = entry.tb_frame.f_code
        if owner_of_code(code.co_filename) is Owner.USER:
            frames.append((code.co_filename, entry.tb_lineno, code.co_name))
        entry = entry.tb_next
    return frames[::-1]


def uses_jax(has_probes: bool) -> bool:
    """TensorFlow and Keras import it wherever it is installed, and start none of its backends."""
    has_backend = getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None)
    return "jax" in sys.modules and bool(has_backend or not has_probes)
