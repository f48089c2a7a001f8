"""Checks or watches one block of a running program. The executable judges it, as it does a command."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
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
        checker = CheckProcess(stack, ["run", "--only=replay", "--in-place", *options])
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


@contextmanager
def watch(
    *,
    stop: bool = False,
    html: str | os.PathLike[str] | None = None,
    json: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    capsule_size: int | str | None = None,
    fail_on: Literal["error", "warning", "never"] = "error",
    allow: str | os.PathLike[str] | None = None,
) -> Iterator[dict[str, Any]]:
    """Watches the training steps of a `with` block, as `detcheck watch` does those of a job.

    It gives a dict that holds the JSON report once the block has ended, and then raises CheckFailed if there
    is a finding that fails it. In a program that detcheck is already probing, it does nothing.
    """
    from detcheck import _startup
    from detcheck._check_process import CheckProcess
    from detcheck._recorder.hooks import Hooks
    from detcheck._recorder.sentry import JobStopped

    report: dict[str, Any] = {}
    if _startup.attached():
        yield report
        return
    given = {"html": html, "out": out, "capsule-size": capsule_size, "fail-on": fail_on, "allow": allow}
    words = ["watch", *["--stop"] * stop]
    words += [f"--{name}={value}" for name, value in given.items() if value is not None]
    status = 0
    with ExitStack() as stack:
        watcher = CheckProcess(stack, words, report=os.path.abspath(json) if json else "", shows_errors=True)
        try:
            with Hooks() as hooks:
                sentry = _startup.attach_watch(watcher.probe_folder, watcher.library, hooks, at_startup=False)
                try:
                    yield report
                except JobStopped:
                    raise CheckFailed(
                        "detcheck.watch(stop=True) has ended the block before a bad update"
                    ) from None
                except BaseException as error:
                    sentry.finish(f"the block raised {type(error).__name__}")
                    raise
                sentry.finish()
        finally:
            with suppress(RuntimeError, OSError):  # The job outlives detcheck.
                status, _ = watcher.conclude(report)
    if status == 1:
        worst = report["findings"][0]
        raise CheckFailed(f"{worst['kind']} at {worst['source']} in step {worst['step']}: {worst['seen']}")
