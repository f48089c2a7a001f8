"""Starts detcheck's probe in each Python process of a command, then runs the sitecustomize that it hides."""

import os
import sys


def _start_probe() -> None:
    folder = os.environ.get("DETCHECK_PROBE")
    # A command may call on an old system Python along its way.
    if folder and sys.hexversion >= 0x03090000:
        from detcheck import _startup

        _startup.start(folder)


def _run_hidden_sitecustomize() -> None:
    from importlib import machinery, util

    here = os.path.dirname(__file__)
    spec = machinery.PathFinder.find_spec(__name__, [entry for entry in sys.path if entry != here])
    if spec and spec.loader:
        sys.modules[__name__] = util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[__name__])


_start_probe()
_run_hidden_sitecustomize()
