"""A stand-in for /dev/seaweedvfs, made of a socket pair."""

import contextlib
import errno
import itertools
import os
import posixpath
import socket
import stat
import threading
from collections.abc import Callable
from concurrent.futures import Future

from .module_protocol import (MAX_MESSAGE, NAMING_OPS, Attributes, Op, Reply, Request, Violation,
                              check_push, check_reply, decode_reply)

_SO_SNDBUFFORCE = 32
_SEND_BUFFER = 4 * MAX_MESSAGE


def _widen(end: socket.socket) -> bool:
    """Returns whether the largest message now fits. Only root may exceed net.core.wmem_max."""
    end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER)
    with contextlib.suppress(OSError):
        end.setsockopt(socket.SOL_SOCKET, _SO_SNDBUFFORCE, _SEND_BUFFER)
    return end.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF) > MAX_MESSAGE + 4096


def _failure(number: int, request: Request) -> OSError:
    return OSError(number, os.strerror(number), str(request))


class SimulatedDevice:
    """Sends requests from any thread, checks every answer, and records pushes.

    Like the module, it outlives its daemons: tags keep rising, and inodes keep their types.
    Unlike it, it caches nothing, and cannot refuse a late reply with ESRCH.
    """

    def __init__(self) -> None:
        self.pushes: list[int] = []
        self.violations: list[str] = []
        self.carries_largest_messages = False
        self._tags = itertools.count(2)
        self._sending = threading.Lock()
        self._waiting: dict[int, tuple[Request, Future[Reply]]] = {}
        self._types: dict[int, int] = {}
        self._folders: dict[int, bytes] = {}
        self._connection: tuple[socket.socket, threading.Thread] | None = None

    def open(self) -> socket.socket:
        """Returns a new daemon's end, which the caller closes once the daemon has it."""
        self.close()
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.carries_largest_messages = all([_widen(ours), _widen(theirs)])
        receiver = threading.Thread(target=self._receive, args=[ours], daemon=True)
        receiver.start()
        self._connection = ours, receiver
        return theirs

    def close(self) -> None:
        if self._connection is not None:
            ours, receiver = self._connection
            ours.shutdown(socket.SHUT_RDWR)
            receiver.join()
            ours.close()
            self._connection = None

    def submit(self, request: Request,
               damage: Callable[[bytes], bytes] = lambda message: message) -> Future[Reply]:
        """Does not wait. The future fails with the reply's errno, a Violation, or ENOTCONN."""
        future: Future[Reply] = Future()
        with self._sending:
            if self._connection is None:
                raise _failure(errno.ENOTCONN, request)
            tag = next(self._tags)
            self._waiting[tag] = request, future
            try:
                self._connection[0].send(damage(request.encode(tag)))
            except ConnectionError:
                del self._waiting[tag]
                raise _failure(errno.ENOTCONN, request) from None
        return future

    def _receive(self, ours: socket.socket) -> None:
        buffer = memoryview(bytearray(2 * MAX_MESSAGE))
        with contextlib.suppress(ConnectionError):
            while length := ours.recv_into(buffer):
                try:
                    self._take(decode_reply(bytes(buffer[:length])))
                except Violation as violation:
                    self.violations.append(str(violation))
        with self._sending:
            while self._waiting:
                request, future = self._waiting.popitem()[1]
                future.set_exception(_failure(errno.ENOTCONN, request))

    def _take(self, reply: Reply) -> None:
        if reply.tag == 0:
            check_push(reply)
            self._folders.clear()  # Another client may have moved one.
            self.pushes.append(reply.attributes.ino)
            return
        if reply.tag not in self._waiting:
            raise Violation(f"a reply with the repeated or unknown tag {reply.tag}")
        request, future = self._waiting.pop(reply.tag)
        try:
            check_reply(request, reply)
            if not reply.error:
                self._follow(request, reply)
        except Violation as violation:
            violation.args = (f"{request} was answered with {violation}",)
            future.set_exception(violation)
            raise
        if reply.error:
            future.set_exception(_failure(-reply.error, request))
        else:
            future.set_result(reply)

    def _follow(self, request: Request, reply: Reply) -> None:
        if request.op in NAMING_OPS:
            self._instantiate(request.path1, reply.attributes)
        elif request.op == Op.READDIR:
            for name, attributes in reply.entries:
                self._instantiate(posixpath.join(request.path1, name), attributes)
        elif request.op == Op.RENAME:
            self._folders.clear()

    def _instantiate(self, path: bytes, attributes: Attributes) -> None:
        kind = stat.S_IFMT(attributes.mode)
        if self._types.setdefault(attributes.ino, kind) != kind:
            raise Violation(f"inode {attributes.ino}, which was of another type")
        if kind == stat.S_IFDIR and self._folders.setdefault(attributes.ino, path) != path:
            raise Violation(f"the number of the folder {self._folders[attributes.ino]!r}")
