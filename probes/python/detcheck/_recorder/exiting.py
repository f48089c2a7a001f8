"""Lets a program that is being ended exit, although its helpers were never told to stop."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time

_PATIENCE_SECONDS = 1


def interrupt_main_thread() -> None:
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


def abandon_helpers_at_exit() -> None:
    """Python joins threads and children as it exits. A real job's may be saving, and are left alone."""
    if "DETCHECK_GUARDS_FILES" in os.environ:
        threading.Thread(target=_interrupt_joins, daemon=True).start()


def _interrupt_joins() -> None:
    main = threading.main_thread()
    while True:
        time.sleep(_PATIENCE_SECONDS)
        frame = sys._current_frames().get(main.ident or 0)
        is_joining = frame and os.path.basename(frame.f_code.co_filename) in ("threading.py", "popen_fork.py")
        if is_joining and not main.is_alive():
            interrupt_main_thread()
