"""Imports a framework once, and then runs each program that fork_client.py asks for in a fork of itself.

usage: python -u fork_server.py LISTENING_DESCRIPTOR MODULE...

It ends when its standard input does.
"""

from __future__ import annotations

import atexit
import builtins
import contextlib
import ctypes
import gc
import importlib
import marshal
import os
import runpy
import selectors
import signal
import site
import socket
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

SYS_PIDFD_OPEN = 434  # The Python of conda-forge has no os.pidfd_open.
# Libraries read these as they are loaded, which is too early for a fork.
READ_ON_IMPORT = ("ATEN_", "CUDA_", "DNNL_", "MKL_", "OMP_", "ONEDNN_", "OPENBLAS_", "TF_", "TORCH_")
LARGEST_REQUEST = 1 << 20


@dataclass
class Request:
    arguments: list[str]
    environment: dict[str, str]
    descriptors: list[int]  # The three standard streams, and the working folder.


@dataclass
class Job:
    client: socket.socket
    pid: int
    exit_notice: int  # Readable once the process has ended.


def import_settings(environment: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if name.startswith(READ_ON_IMPORT)}


class Server:
    def __init__(self, listener: socket.socket, environment: dict[str, str]) -> None:
        self._listener = listener
        self._settings = import_settings(environment)
        self._jobs: list[Job] = []
        self._selector = selectors.PollSelector()
        self._selector.register(listener, selectors.EVENT_READ)
        self._selector.register(sys.stdin, selectors.EVENT_READ)

    def serve(self) -> Request:
        """Returns only in a fork, with what that is to run."""
        while True:
            key, _ = self._selector.select()[0]
            job: Job = key.data
            if key.fileobj is sys.stdin:
                for job in self._jobs:
                    os.killpg(job.pid, signal.SIGKILL)
                os._exit(0)
            elif key.fileobj is self._listener:
                if request := self._accept():
                    return request
            elif key.fd != job.exit_notice and (number := self._signal_from(job.client)):
                os.kill(job.pid, number)
            else:
                self._finish(job)

    def _accept(self) -> Request | None:
        client, _ = self._listener.accept()
        message, descriptors, _, _ = socket.recv_fds(client, LARGEST_REQUEST, 4)
        if not descriptors:  # The client was ended first.
            client.close()
            return None
        arguments, environment = marshal.loads(message)
        request = Request(arguments, environment, descriptors)
        if not self._can_run(request):
            self._reply(client, "declined")
        elif pid := os.fork():
            os.setpgid(pid, pid)
            self._watch(Job(client, pid, ctypes.CDLL(None).syscall(SYS_PIDFD_OPEN, pid, 0)))
        else:
            client.close()
            self._close_in_fork()
            return request
        for descriptor in descriptors:
            os.close(descriptor)
        return None

    def _can_run(self, request: Request) -> bool:
        first = request.arguments[0] if request.arguments else "-"
        takes_no_option = first in ("-c", "-m") or not first.startswith("-")
        return takes_no_option and import_settings(request.environment) == self._settings

    def _watch(self, job: Job) -> None:
        self._jobs.append(job)
        self._selector.register(job.client, selectors.EVENT_READ, job)
        self._selector.register(job.exit_notice, selectors.EVENT_READ, job)

    def _finish(self, job: Job) -> None:
        """The program or its client has ended. Nothing that the program started may outlive them."""
        os.killpg(job.pid, signal.SIGKILL)
        _, status = os.waitpid(job.pid, 0)
        self._jobs.remove(job)
        self._selector.unregister(job.client)
        self._selector.unregister(job.exit_notice)
        os.close(job.exit_notice)
        self._reply(job.client, str(os.waitstatus_to_exitcode(status)))

    def _close_in_fork(self) -> None:
        self._listener.close()
        for job in self._jobs:
            job.client.close()
            os.close(job.exit_notice)

    @staticmethod
    def _signal_from(client: socket.socket) -> int:
        """Gives 0 if the client has gone."""
        with contextlib.suppress(ConnectionError):
            return int.from_bytes(client.recv(1), "little")
        return 0

    @staticmethod
    def _reply(client: socket.socket, text: str) -> None:
        with client, contextlib.suppress(ConnectionError):
            client.send(text.encode())


def take_clients_place(request: Request, set_by_imports: dict[str, str]) -> None:
    os.setpgid(0, 0)
    *streams, folder = request.descriptors
    os.fchdir(folder)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    for descriptor in request.descriptors:
        os.close(descriptor)
    os.environ.clear()
    os.environ.update(set_by_imports | request.environment)
    # Python does this for its own generator.
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()


def run_as_python_does(arguments: list[str]) -> None:
    first = arguments[0]
    sys.argv = [first, *arguments[2:]] if first in ("-c", "-m") else arguments
    sys.path[:1] = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    sys.modules.pop("sitecustomize", None)
    site.execsitecustomize()

    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    if first == "-m":
        sys.path.insert(0, str(Path.cwd()))
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    elif first == "-c":
        sys.path.insert(0, "")
        exec(compile(arguments[1], "<string>", "exec"), vars(main))
    else:
        script = Path(first).absolute()
        main.__file__ = str(script)
        sys.path.insert(0, str(script.parent))
        exec(compile(script.read_bytes(), script, "exec"), vars(main))


class QuickExit:
    """Ends the process after all other exit handlers: unloading a framework takes longer than most tests."""

    def __init__(self) -> None:
        self._status = 1
        atexit.register(self._leave, os._exit)

    def __enter__(self) -> None:
        pass

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, SystemExit):
            self._status = error.code if isinstance(error.code, int) else int(error.code is not None)
        elif isinstance(error, KeyboardInterrupt):
            self._status = 128 + signal.SIGINT
        else:
            self._status = int(error is not None)

    def _leave(self, exit_at_once: Callable[[int], object]) -> None:
        # This closes the files that the program left open.
        vars(sys.modules["__main__"]).clear()
        exit_at_once(self._status)


def main(descriptor: str, *modules: str) -> None:
    quick_exit = QuickExit()
    environment = dict(os.environ)
    for module in modules:
        importlib.import_module(module)
    set_by_imports = dict(os.environ.items() - environment.items())
    # A fork's collector would otherwise visit, and so copy, all of the framework's objects.
    gc.freeze()
    request = Server(socket.socket(fileno=int(descriptor)), environment).serve()
    take_clients_place(request, set_by_imports)
    with quick_exit:
        run_as_python_does(request.arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
