"""The executable, started beside a program that checks one of its own blocks."""

from __future__ import annotations

import json
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import ExitStack
from typing import Any

_PACKAGE = os.path.dirname(os.path.abspath(__file__))
# The command that detcheck is given: it says where the probe is wanted, and lasts as long as the block.
_STAND_IN = """
import os, socket, sys
with socket.socket(socket.AF_UNIX) as block:
    block.connect(sys.argv[1])
    block.sendall(os.environb[b"DETCHECK_PROBE"] + b":" + os.environb[b"PYTHONPATH"].split(b":")[0] + b"\\n")
    block.recv(1)
"""


class CheckProcess:
    def __init__(
        self, stack: ExitStack, words: list[str], *, report: str = "", shows_errors: bool = False
    ) -> None:
        """`words` are the command and its options."""
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="detcheck-"))
        self._report = report or os.path.join(folder, "report.json")
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(os.path.join(folder, "block"))
        listener.listen()
        stand_in = [sys.executable, "-I", "-S", "-c", _STAND_IN, listener.getsockname()]
        self._process = subprocess.Popen(
            [executable(), *words, "--json", self._report, "--", *stand_in],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=None if shows_errors else subprocess.PIPE,
            text=True,
            start_new_session=True,  # A notebook's interrupt is for the block.
        )
        stack.enter_context(self._process)
        stack.callback(self._process.kill)
        self._stand_in = stack.enter_context(self._accept(listener))
        with self._stand_in.makefile("rb") as lines:
            self.probe_folder, _, copy = os.fsdecode(lines.readline().rstrip(b"\n")).rpartition(":")
        self.library = os.path.join(copy, "detcheck", "libdigest.so")

    def conclude(self, report: dict[str, Any]) -> tuple[int, str]:
        """Fills the report, and returns the exit status and the report's text."""
        self._stand_in.shutdown(socket.SHUT_RDWR)
        text, errors = self._process.communicate()
        if not os.path.exists(self._report):
            raise RuntimeError((errors or "detcheck has written no report").strip())
        with open(self._report, encoding="utf-8") as file:
            report.update(json.load(file))
        return self._process.returncode, text

    def _accept(self, listener: socket.socket) -> socket.socket:
        listener.settimeout(0.1)
        while self._process.poll() is None:
            try:
                connection = listener.accept()[0]
            except socket.timeout:
                continue
            connection.settimeout(None)
            return connection
        raise RuntimeError((self._process.communicate()[1] or "detcheck could not start").strip())


def executable() -> str:
    """The one that this copy of the package came with, in a build folder or installed, else that in PATH."""
    folders = [os.path.normpath(os.path.join(_PACKAGE, up)) for up in ("../..", "../../../../bin")]
    folders.append(sysconfig.get_path("scripts"))
    found = shutil.which("detcheck", path=os.pathsep.join([*folders, *os.get_exec_path()]))
    if found is None:
        raise RuntimeError("the `detcheck` executable is not in PATH")
    return found
