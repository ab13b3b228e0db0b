"""Cutting one of our child processes off from its clients, with no relay and no firewall.

A filter on each of its server sockets drops every arriving packet, so connections go silent and
new ones time out. Connections that the process made itself, such as a heartbeat, carry on.
"""

import ctypes
import errno
import os
import socket
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_SYS_PIDFD_GETFD = 438  # on every architecture
_SO_ATTACH_FILTER, _SO_DETACH_FILTER = 26, 27
_KEEP_NOTHING = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 0))  # BPF: ret #0

_libc = ctypes.CDLL(None, use_errno=True)


@contextmanager
def _server_sockets(pid: int) -> Iterator[list[socket.socket]]:
    """Copies of the process's TCP listeners, and of the connections that they accepted."""
    with ExitStack() as stack:
        process = os.pidfd_open(pid)
        stack.callback(os.close, process)
        found = []
        for link in Path(f"/proc/{pid}/fd").iterdir():
            copy = _libc.syscall(_SYS_PIDFD_GETFD, process, int(link.name), 0)
            if copy < 0:
                if (number := ctypes.get_errno()) == errno.EBADF:  # It was closed meanwhile.
                    continue
                raise OSError(number, f"cannot reach the sockets of {pid}: {os.strerror(number)}")
            try:
                one = stack.enter_context(socket.socket(fileno=copy))
            except OSError:
                os.close(copy)
                continue
            if one.proto == socket.IPPROTO_TCP:
                found.append(one)
        ports = {one.getsockname()[1] for one in found
                 if one.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)}
        yield [one for one in found if one.getsockname()[1] in ports]


def drop_packets(pid: int) -> None:
    program = struct.pack("HP", 1, ctypes.addressof(_KEEP_NOTHING))
    for _ in range(2):  # The second pass finds what was accepted during the first.
        with _server_sockets(pid) as sockets:
            for one in sockets:
                one.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, program)


def pass_packets(pid: int) -> None:
    with _server_sockets(pid) as sockets:
        for one in sockets:
            with suppress(FileNotFoundError):  # It has no filter.
                one.setsockopt(socket.SOL_SOCKET, _SO_DETACH_FILTER, 0)
