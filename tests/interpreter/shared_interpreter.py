"""A `python` that starts at once, because its framework is already imported."""

import contextlib
import os
import shlex
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).parent


@contextlib.contextmanager
def shared_interpreter(real: str, *modules: str) -> Iterator[str]:
    """Gives the path of an executable named `python`, which takes a script, `-c` or `-m`."""
    # pytest's own folders may be too deep for a socket's address.
    with tempfile.TemporaryDirectory(prefix="shared-python-") as name:
        folder = Path(name)
        python, address, server = folder / "python", folder / "socket", folder / "server.pyc"
        client = [real, "-I", "-S", str(HERE / "fork_client.py"), str(address)]
        python.write_text(f'#!/bin/sh\nexec {shlex.join(client)} "$@"\n')
        python.chmod(0o755)
        # The probe takes frames with such a name for Python's own, and so blames none of them.
        compiling = "import py_compile, sys; py_compile.compile(*sys.argv[1:], '<fork_server>', doraise=True)"
        subprocess.run([real, "-I", "-S", "-c", compiling, HERE / "fork_server.py", server], check=True)
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            listener.bind(str(address))
            listener.listen()
            process = subprocess.Popen(
                [real, "-u", server, str(listener.fileno()), *modules],
                stdin=subprocess.PIPE,
                pass_fds=[listener.fileno()],
                env=os.environ | {"PYTHONPATH": ""},
            )
        with process:
            yield str(python)
