"""Checks one block of a running program. The executable judges it, as it does a whole command."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Literal


class CheckFailed(AssertionError):
    """The block has a fault, or could not be judged. The message is the report."""


@contextmanager
def check(
    *, fail_on: Literal["error", "warning", "never"] = "error", allow: str | os.PathLike[str] | None = None
) -> Iterator[dict[str, Any]]:
    """Replays the PyTorch ops of a `with` block, and traces its NaNs and Infs.

    It gives a dict that holds the JSON report once the block has ended, and raises CheckFailed wherever
    the command would not exit with 0. In a program that detcheck is already probing, it does nothing.
    """
    from detcheck import _startup
    from detcheck._check_process import CheckProcess
    from detcheck._recorder.hooks import Hooks

    report: dict[str, Any] = {}
    if _startup.attached():
        yield report
        return
    options = ["--fail-on", fail_on, *(["--allow", os.fspath(allow)] if allow else [])]
    with ExitStack() as stack:
        checker = CheckProcess(stack, options)
        try:
            with Hooks() as hooks:
                recorder = _startup.attach(checker.probe_folder, checker.library, hooks, at_startup=False)
                try:
                    yield report
                except BaseException as error:
                    recorder.finish(f"the block raised {type(error).__name__}")
                    raise
                recorder.finish()
        finally:
            status, text = checker.conclude(report)
    if status != 0:
        raise CheckFailed("\n" + text)
    print(text, end="")
