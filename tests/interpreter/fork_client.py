"""Stands in for `python`: has fork_server.py run the program, and ends as the program does.

usage: python -I -S fork_client.py SOCKET ARGUMENT...

It starts for every run of every check, so it imports little.
"""

import marshal
import os
import signal
import socket
import sys


def end_like(exit_code: int) -> None:
    if exit_code < 0:
        if -exit_code != signal.SIGKILL:
            signal.signal(-exit_code, signal.SIG_DFL)
        signal.raise_signal(-exit_code)
    sys.exit(exit_code)


def main(address: str, *arguments: str) -> None:
    server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    server.connect(address)
    for forwarded in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(forwarded, lambda number, _: server.send(bytes([number])))
    socket.send_fds(server, [marshal.dumps((list(arguments), dict(os.environ)))], [0, 1, 2, os.open(".", 0)])
    reply = server.recv(16)
    if reply == b"declined":
        os.execv(sys.executable, [sys.executable, *arguments])
    if not reply:
        sys.exit("the shared interpreter has gone")
    end_like(int(reply))


if __name__ == "__main__":
    main(*sys.argv[1:])
