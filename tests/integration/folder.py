"""The C library's folder streams, of which Python offers only a part."""

import ctypes
import itertools
import os
from collections import namedtuple

Entry = namedtuple("Entry", "name type inode")


class _Dirent64(ctypes.Structure):
    _fields_ = [("inode", ctypes.c_uint64), ("offset", ctypes.c_int64),
                ("length", ctypes.c_ushort), ("type", ctypes.c_ubyte),
                ("name", ctypes.c_char * 256)]


_libc = ctypes.CDLL(None, use_errno=True)
_libc.opendir.restype = ctypes.c_void_p
_libc.readdir64.restype = ctypes.POINTER(_Dirent64)
_libc.telldir.restype = ctypes.c_long


def _raise_errno():
    if number := ctypes.get_errno():
        raise OSError(number, os.strerror(number))


class Folder:
    def __init__(self, path):
        self._stream = ctypes.c_void_p(_libc.opendir(bytes(path)))
        if not self._stream:
            _raise_errno()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        _libc.closedir(self._stream)

    def next(self):
        """The next entry, or None at the end."""
        ctypes.set_errno(0)
        if entry := _libc.readdir64(self._stream):
            return Entry(os.fsdecode(entry[0].name), entry[0].type, entry[0].inode)
        _raise_errno()
        return None

    def read(self, count=None):
        """The next `count` names, or all that are left."""
        return [entry.name for entry in itertools.islice(iter(self.next, None), count)]

    def tell(self):
        return _libc.telldir(self._stream)

    def seek(self, position):
        _libc.seekdir(self._stream, ctypes.c_long(position))

    def rewind(self):
        _libc.rewinddir(self._stream)
