"""The messages on /dev/seaweedvfs, and the rules for a reply that the module takes on trust."""

import stat
import struct
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

ROOT_INO = 1
MAX_TRANSFER = 1 << 20
MAX_MESSAGE = 1_065_048
MAX_ENTRIES = 32
MAX_ERRNO = 133
END_OF_FILE = 2**63 - 1

_REQUEST = struct.Struct("=QQQqq10I8s")
_REPLY = struct.Struct("=Q72siIII")
_ATTRIBUTES = struct.Struct("=QQqqq8I")
_ENTRY = struct.Struct("=72sII256s")
_SPACE = struct.Struct("=5Q2I")

_FILE_TYPES = {stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK, stat.S_IFCHR, stat.S_IFBLK, stat.S_IFIFO,
               stat.S_IFSOCK}


class Op(IntEnum):
    LOOKUP = 1
    READDIR = 2
    READ = 3
    CREATE = 4
    MKDIR = 5
    UNLINK = 6
    RMDIR = 7
    SETATTR = 8
    WRITE = 9
    FLUSH = 10
    RELEASE = 11
    RENAME = 12
    GETATTR = 13
    SYMLINK = 14
    READLINK = 15
    GETXATTR = 16
    SETXATTR = 17
    LISTXATTR = 18
    LINK = 19
    MKNOD = 20
    STATFS = 21
    LOCK = 22


class LockCommand(IntEnum):
    TRY = 0
    UNLOCK = 1
    QUERY = 2


class LockType(IntEnum):
    SHARED = 1
    EXCLUSIVE = 2
    NONE = 3


# The module makes an inode of what these answer.
NAMING_OPS = {Op.LOOKUP, Op.CREATE, Op.MKDIR, Op.SYMLINK, Op.MKNOD}

_DATA_LIMITS: dict[int, int] = {Op.READLINK: 8191, Op.GETXATTR: 65536, Op.LISTXATTR: 65536,
                                Op.STATFS: _SPACE.size}


class Violation(Exception):
    """The daemon sent something that would mislead or harm the kernel."""


@dataclass(frozen=True)
class Request:
    op: int
    path1: bytes
    path2: bytes = b""
    data: bytes = b""
    offset: int = 0
    size: int = 0
    mtime_sec: int = 0
    atime_sec: int = 0
    valid: int = 0
    mode: int = 0
    uid: int = 0
    gid: int = 0
    mtime_nsec: int = 0
    atime_nsec: int = 0
    padding: bytes = b""

    def encode(self, tag: int) -> bytes:
        return _REQUEST.pack(
            tag, self.offset, self.size, self.mtime_sec, self.atime_sec, self.op, len(self.path1),
            len(self.path2), len(self.data), self.valid, self.mode, self.uid, self.gid,
            self.mtime_nsec, self.atime_nsec, self.padding) + self.path1 + self.path2 + self.data

    def __str__(self) -> str:
        return f"{next((op.name for op in Op if op == self.op), self.op)} {self.path1[:200]!r}"


class Attributes(NamedTuple):
    ino: int
    size: int
    mtime_sec: int
    ctime_sec: int
    atime_sec: int
    mode: int
    uid: int
    gid: int
    nlink: int
    rdev: int
    mtime_nsec: int
    ctime_nsec: int
    atime_nsec: int

    @property
    def mtime_ns(self) -> int:
        return self.mtime_sec * 10**9 + self.mtime_nsec

    @property
    def atime_ns(self) -> int:
        return self.atime_sec * 10**9 + self.atime_nsec


class Entry(NamedTuple):
    name: bytes
    attributes: Attributes


class Space(NamedTuple):
    blocks: int
    bfree: int
    bavail: int
    files: int
    ffree: int
    bsize: int
    namelen: int


@dataclass(frozen=True)
class Reply:
    """With tag 0, it is a push for `attributes.ino`."""

    tag: int
    attributes: Attributes
    error: int
    nentries: int
    eof: int
    datalen: int
    payload: bytes

    @property
    def entries(self) -> list[Entry]:
        entries = []
        for raw, kind, length, name in _ENTRY.iter_unpack(self.payload):
            attributes = Attributes(*_ATTRIBUTES.unpack(raw))
            _require(1 <= length <= 255, f"a name of {length} bytes")
            _require(kind == attributes.mode >> 12, f"type {kind} for mode {attributes.mode:o}")
            entries.append(Entry(name[:length], attributes))
        return entries

    @property
    def space(self) -> Space:
        return Space(*_SPACE.unpack(self.payload))


def decode_reply(message: bytes) -> Reply:
    _require(len(message) >= _REPLY.size, f"a message of only {len(message)} bytes")
    tag, attributes, error, nentries, eof, datalen = _REPLY.unpack_from(message)
    return Reply(tag, Attributes(*_ATTRIBUTES.unpack(attributes)), error, nentries, eof, datalen,
                 message[_REPLY.size:])


def check_push(push: Reply) -> None:
    _require(not any((*push.attributes[1:], push.error, push.nentries, push.eof, push.datalen,
                      push.payload)), "a push with more than an inode number")


def check_reply(request: Request, reply: Reply) -> None:
    """Raises Violation. It also refuses what the module would silently cut off or ignore."""
    _require(-MAX_ERRNO <= reply.error <= 0, f"the error {reply.error}")
    if reply.error:
        _require(not reply.payload, "a payload with an error")
    elif request.op == Op.READDIR:
        _check_batch(reply)
    else:
        _check_data(request, reply)
        if request.op in NAMING_OPS or (request.op in (Op.GETATTR, Op.SETATTR)
                                        and reply.attributes.ino):
            _check_attributes(reply.attributes, is_root=request.path1 == b"/")


def _check_batch(reply: Reply) -> None:
    _require(reply.nentries <= MAX_ENTRIES, f"{reply.nentries} entries")
    _require(len(reply.payload) == reply.nentries * _ENTRY.size,
             f"{len(reply.payload)} bytes for {reply.nentries} entries")
    entries = reply.entries
    _require(len({entry.name for entry in entries}) == len(entries), "a name twice in one batch")
    for name, attributes in entries:
        _require(name not in (b".", b"..") and not set(name) & set(b"/\0"), f"the name {name!r}")
        _check_attributes(attributes, is_root=False)


def _check_data(request: Request, reply: Reply) -> None:
    limit = request.size if request.op == Op.READ else _DATA_LIMITS.get(request.op, 0)
    _require(reply.datalen == len(reply.payload),
             f"{len(reply.payload)} bytes for a datalen of {reply.datalen}")
    _require(reply.datalen <= min(limit, MAX_TRANSFER), f"{reply.datalen} bytes of data")
    _require(not reply.eof and reply.nentries <= (request.op == Op.LOCK), "a listing's fields")
    if request.op == Op.STATFS:
        _require(reply.datalen == _SPACE.size, "short statistics")
    if request.op == Op.LISTXATTR:
        _require(reply.payload[-1:] in (b"", b"\0"), "an xattr name with no terminator")


def _check_attributes(attributes: Attributes, *, is_root: bool) -> None:
    _require(attributes.ino == ROOT_INO if is_root else attributes.ino > ROOT_INO,
             f"the inode number {attributes.ino}")
    _require(attributes.mode & ~0o7777 in _FILE_TYPES, f"the mode {attributes.mode:o}")
    _require(attributes.size <= END_OF_FILE, "a negative size")
    _require(max(attributes.mtime_nsec, attributes.ctime_nsec, attributes.atime_nsec) < 10**9,
             "a second or more of nanoseconds")
    _require(not stat.S_ISDIR(attributes.mode) or attributes.nlink == 2,
             f"a folder with {attributes.nlink} links")


def _require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Violation(otherwise)
