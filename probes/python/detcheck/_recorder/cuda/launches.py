"""Tells which GPU kernels each op launches."""

from __future__ import annotations

import ctypes
import os
from collections import defaultdict
from collections.abc import Callable
from typing import TypeVar

from detcheck._protocol.records import Site
from detcheck._recorder.cuda.libraries import CudaError, loaded
from detcheck._recorder.recorder import Recorder

_MOST_FOR_A_SITE = 16
_HAS_ANOTHER_SUBSCRIBER = 39

Result = TypeVar("Result")
_subscribed: list[ctypes.CDLL] = []  # CUPTI takes one subscriber, for the life of the process.


class Launches:
    def __init__(self, recorder: Recorder, library: str) -> None:
        """Raises CudaError with the reason if CUPTI cannot be had. `library` is the fingerprint's."""
        self._recorder = recorder
        self._known: dict[Site, set[bytes]] = defaultdict(set)
        if not _subscribed:
            _subscribed.append(_subscribe(os.path.join(os.path.dirname(library), "liblaunches.so")))
        self._native = _subscribed[0]

    def during(self, run: Callable[[], Result], site: Site) -> Result:
        self._native.detcheck_begin_op()
        try:
            return run()
        finally:
            known = self._known[site]
            for line in self._native.detcheck_end_op().splitlines():
                stream, launch = line.split(b" ", 1)
                if launch not in known and len(known) < _MOST_FOR_A_SITE:
                    known.add(launch)
                    *sizes, name = launch.split(b" ", 6)
                    self._recorder.send_launch(site, os.fsdecode(name), list(map(int, sizes)), int(stream))


def _subscribe(path: str) -> ctypes.CDLL:
    cupti_path = loaded("cupti")
    if cupti_path is None:
        raise CudaError("the framework has not loaded CUPTI")
    cupti, native = ctypes.CDLL(cupti_path), ctypes.CDLL(path)
    native.detcheck_end_op.restype = ctypes.c_char_p
    if status := native.detcheck_watch_launches(cupti.cuptiSubscribe, cupti.cuptiEnableCallback):
        is_taken = status == _HAS_ANOTHER_SUBSCRIBER
        raise CudaError("another profiler holds CUPTI" if is_taken else f"CUPTI answered {status}")
    return native
