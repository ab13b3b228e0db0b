"""System calls that Python lacks, and ways of checking what was stored."""

import ctypes
import mmap
import os

from harness import request, wait_until
from reading import assert_same, check_file, opened

KEEP_SIZE = 0x01
PUNCH_HOLE = 0x02
COLLAPSE_RANGE = 0x08
ZERO_RANGE = 0x10
INSERT_RANGE = 0x20

RENAME_NOREPLACE = 1
RENAME_EXCHANGE = 2

HIDDEN_PREFIX = ".sw-rdma-open."

_AT_FDCWD = -100
_libc = ctypes.CDLL(None, use_errno=True)


def _check(result):
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def fallocate(descriptor, mode, offset, length):
    _check(_libc.fallocate64(descriptor, mode, ctypes.c_int64(offset), ctypes.c_int64(length)))


def rename2(old, new, flags):
    _check(_libc.renameat2(_AT_FDCWD, bytes(old), _AT_FDCWD, bytes(new), flags))


def give_name(descriptor, path):
    with opened("/proc/self/fd") as descriptors:
        os.link(str(descriptor), path, src_dir_fd=descriptors)


def write_direct(descriptor, data, offset):
    """Writes from aligned memory, as O_DIRECT asks."""
    with mmap.mmap(-1, len(data)) as buffer:
        buffer[:] = data
        assert os.pwritev(descriptor, [buffer], offset) == len(data)


def stored_names(cluster, path):
    """What the filer has in a folder, hidden files included."""
    return sorted(reply.entry.name for reply in
                  cluster.filer.rpc.stream("ListEntries", directory=path, limit=100000))


def check_stored(cluster, mount, path, expected):
    """Checks a file through the mount and through the filer's HTTP."""
    check_file(mount / path, expected)
    assert_same(cluster.filer.get(path), expected, "the filer's copy")


def needle_exists(cluster, chunk):
    return request("GET", cluster.holders(chunk.volume_id)[0].address, f"/{chunk.file_id}",
                   check=False).status != 404


def expires(cluster, chunk):
    """Whether the chunk's volume has a TTL."""
    with cluster.volume.dat_path(chunk.volume_id).open("rb") as dat:
        return dat.read(4)[2] != 0


def vacuum_collection(cluster, collection):
    """Lets the filer delete the needles that it has queued, and then compacts their volume."""
    path = f"/last-in-the-queue/{collection}"
    cluster.filer.put(path, b"garbage", collection=collection)
    [chunk] = cluster.filer.chunks(path)
    cluster.filer.delete(path)
    wait_until(lambda: not needle_exists(cluster, chunk), "the filer to delete needles")
    cluster.vacuum(chunk.volume_id)
