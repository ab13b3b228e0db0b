"""The daemon without --mount: serving the seaweedvfs module, or a simulator of it."""

import os
import stat
from collections.abc import Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NamedTuple

from .cluster import Cluster
from .module_device import SimulatedDevice
from .module_protocol import (END_OF_FILE, Attributes, Entry, LockCommand, LockType, Op, Reply,
                              Request, Space)
from .paths import program
from .process import Process

# Seconds after which the module fails a request with ETIMEDOUT.
MODULE_TIMEOUT = 30

# Fits a socket's default buffer, so that any user can send it.
BLOCK = 128 * 1024
PAGE = 4096


class ModuleDaemon(Process):
    """sw-rdma-kd on /dev/seaweedvfs. Its log and its --state-dir are in `directory`."""

    def __init__(self, filer: Cluster | str, directory: Path, *flags: str,
                 env: Mapping[str, str] | None = None) -> None:
        address = filer if isinstance(filer, str) else filer.filer.grpc_address
        self.state_dir = directory / "state"
        super().__init__(
            [program("sw-rdma-kd"), "--filer", address, "--state-dir", self.state_dir, *flags],
            directory / "daemon.log", env=env)

    def wait_ready(self) -> None:
        self.wait_for_log("serving filer .* to the seaweedvfs module")


class Conflict(NamedTuple):
    type: int
    first: int
    last: int
    pid: int


class SimulatedModule(ModuleDaemon):
    """A daemon on a SimulatedDevice, with a method for each request that the module sends.

    They raise the reply's errno as an OSError. Starting it again makes a successor.
    """

    def __init__(self, filer: Cluster | str, directory: Path, *flags: str,
                 env: Mapping[str, str] | None = None) -> None:
        super().__init__(filer, directory, *flags, "--device-fd", "", env=env)
        self.device = SimulatedDevice()

    def spawn(self) -> None:
        with self.device.open() as theirs:
            self.command[-1] = str(theirs.fileno())
            self._inherited = [theirs.fileno()]
            super().spawn()

    def resume(self, kept: Mapping[str, int]) -> None:
        """Starts a successor as a keeper would: with these descriptors, on the same device."""
        self._inherited = list(kept.values())
        self._env["SW_RDMA_DESCRIPTORS"] = ",".join(f"{name}:{fd}" for name, fd in kept.items())
        ModuleDaemon.spawn(self)
        del self._env["SW_RDMA_DESCRIPTORS"]
        self.wait_ready()

    def __exit__(self, *_: object) -> None:
        self.stop()
        self.device.close()
        if self.device.violations:
            raise AssertionError(f"the daemon broke the protocol: {self.device.violations}")

    def submit(self, op: int, path1: str | bytes, path2: str | bytes = b"",
               **fields: Any) -> Future[Reply]:
        """`fields` are those of Request."""
        return self.device.submit(Request(op, os.fsencode(path1), os.fsencode(path2), **fields))

    def call(self, op: int, path1: str | bytes, path2: str | bytes = b"", **fields: Any) -> Reply:
        return self.submit(op, path1, path2, **fields).result(MODULE_TIMEOUT)

    def lookup(self, path: str) -> Attributes:
        return self.call(Op.LOOKUP, path).attributes

    def getattr(self, path: str) -> Attributes:
        return self.call(Op.GETATTR, path).attributes

    def setattr(self, path: str, *, mode: int | None = None, uid: int | None = None,
                gid: int | None = None, size: int | None = None, mtime_ns: int | None = None,
                atime_ns: int | None = None) -> Attributes:
        in_order_of_bits = (mode, uid, gid, size, mtime_ns, atime_ns)
        valid = sum(1 << bit for bit, value in enumerate(in_order_of_bits) if value is not None)
        mtime, atime = divmod(mtime_ns or 0, 10**9), divmod(atime_ns or 0, 10**9)
        return self.call(Op.SETATTR, path, valid=valid, mode=mode or 0, uid=uid or 0, gid=gid or 0,
                         size=size or 0, mtime_sec=mtime[0], mtime_nsec=mtime[1],
                         atime_sec=atime[0], atime_nsec=atime[1]).attributes

    def create(self, path: str, mode: int = 0o644, *, exclusive: bool = True, uid: int = 0,
               gid: int = 0) -> Attributes:
        return self.call(Op.CREATE, path, mode=stat.S_IFREG | mode, valid=int(exclusive), uid=uid,
                         gid=gid).attributes

    def mkdir(self, path: str, mode: int = 0o755, *, uid: int = 0, gid: int = 0) -> Attributes:
        return self.call(Op.MKDIR, path, mode=stat.S_IFDIR | mode, uid=uid, gid=gid).attributes

    def mknod(self, path: str, mode: int, device: int = 0, *, uid: int = 0,
              gid: int = 0) -> Attributes:
        return self.call(Op.MKNOD, path, mode=mode, size=device, uid=uid, gid=gid).attributes

    def symlink(self, path: str, target: str, *, uid: int = 0, gid: int = 0) -> Attributes:
        return self.call(Op.SYMLINK, path, target, uid=uid, gid=gid).attributes

    def readlink(self, path: str) -> str:
        return os.fsdecode(self.call(Op.READLINK, path).payload)

    def link(self, existing: str, new: str) -> int:
        """Returns the link count."""
        return self.call(Op.LINK, existing, new).attributes.nlink

    def unlink(self, path: str) -> None:
        self.call(Op.UNLINK, path)

    def rmdir(self, path: str) -> None:
        self.call(Op.RMDIR, path)

    def rename(self, old: str, new: str) -> None:
        self.call(Op.RENAME, old, new)

    def readdir(self, path: str, index: int = 0) -> Reply:
        return self.call(Op.READDIR, path, offset=index)

    def read(self, path: str, offset: int = 0, size: int = BLOCK) -> bytes:
        return self.call(Op.READ, path, offset=offset, size=size).payload

    def write(self, path: str, data: bytes, offset: int = 0) -> None:
        """Sends a WRITE for each BLOCK."""
        for at in range(0, len(data), BLOCK):
            self.call(Op.WRITE, path, data=data[at:at + BLOCK], offset=offset + at)

    def flush(self, path: str) -> None:
        self.call(Op.FLUSH, path)

    def release(self, path: str) -> None:
        """The module discards the result."""
        self.submit(Op.RELEASE, path).exception(MODULE_TIMEOUT)

    def getxattr(self, path: str, name: str) -> bytes:
        return self.call(Op.GETXATTR, path, name).payload

    def setxattr(self, path: str, name: str, value: bytes, flags: int = 0) -> None:
        self.call(Op.SETXATTR, path, name, data=value, mode=flags)

    def removexattr(self, path: str, name: str) -> None:
        self.call(Op.SETXATTR, path, name, valid=1, mode=os.XATTR_REPLACE)

    def listxattr(self, path: str) -> list[str]:
        return sorted(os.fsdecode(self.call(Op.LISTXATTR, path).payload).split("\0")[:-1])

    def statfs(self) -> Space:
        return self.call(Op.STATFS, "/").space

    def lock(self, path: str, owner: int, kind: LockType = LockType.EXCLUSIVE, first: int = 0,
             last: int = END_OF_FILE, *, flock: bool = False, pid: int = 1) -> bool:
        """Returns whether it was granted. LockType.NONE unlocks."""
        command = LockCommand.UNLOCK if kind == LockType.NONE else LockCommand.TRY
        try:
            self.call(Op.LOCK, path, mode=command, uid=kind, gid=pid, offset=first, size=last,
                      mtime_sec=owner, valid=int(flock))
        except BlockingIOError:
            return False
        return True

    def conflict(self, path: str, owner: int, kind: LockType = LockType.EXCLUSIVE, first: int = 0,
                 last: int = END_OF_FILE) -> Conflict | None:
        reply = self.call(Op.LOCK, path, mode=LockCommand.QUERY, uid=kind, offset=first, size=last,
                          mtime_sec=owner)
        found = reply.attributes
        return Conflict(found.mode, found.size, found.mtime_sec, found.uid) if (
            reply.nentries) else None

    # What the module sends for a few whole actions of a program.

    def close(self, path: str) -> None:
        """The last close of a writable descriptor."""
        try:
            self.flush(path)
        finally:
            self.release(path)

    def put(self, path: str, data: bytes = b"") -> Attributes:
        """Creates, writes and closes. Returns the attributes of the still empty file."""
        attributes = self.create(path)
        self.write(path, data)
        self.close(path)
        return attributes

    def get(self, path: str) -> bytes:
        """Reads the pages below the size that LOOKUP gives, with several READs in flight."""
        end = (self.lookup(path).size + PAGE - 1) // PAGE * PAGE
        reads = [self.submit(Op.READ, path, offset=offset, size=min(BLOCK, end - offset))
                 for offset in range(0, end, BLOCK)]
        return b"".join(read.result(MODULE_TIMEOUT).payload for read in reads)

    def getdents(self, path: str, index: int, room: int) -> list[Entry]:
        """Fills a buffer of `room` entries, and discards the rest of the last batch."""
        entries: list[Entry] = []
        while True:
            batch = self.readdir(path, index + len(entries))
            entries += batch.entries
            if len(entries) > room or batch.eof or not batch.nentries:
                return entries[:room]

    def names(self, path: str, room: int = 1000) -> list[str]:
        """A whole listing, in its own order."""
        names: list[str] = []
        while entries := self.getdents(path, len(names), room):
            names += [os.fsdecode(entry.name) for entry in entries]
        return names
