"""Which calls make real volume servers sync their disks, as strace sees it."""

import ctypes
import errno
import mmap
import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from harness import Ctl, Process, free_port, program, wait_until
from place import append
from reading import KIB, MIB, noise, opened, raises_errno
from users import needs_root

pytestmark = [pytest.mark.both_versions, needs_root]

CREATE = os.O_RDWR | os.O_CREAT


@contextmanager
def synced_files(servers, tmp_path):
    """Yields a set, which afterwards holds each file that one of the servers has synced."""
    synced, tracers = set(), []
    with ExitStack() as stack:
        for server in servers:
            tracer = Process(["strace", "-f", "-y", "-e", "trace=fsync,fdatasync", "-e",
                              "signal=none", "-p", str(server.pid)],
                             tmp_path / f"strace-{server.port}.log")
            tracers.append(stack.enter_context(tracer))
            tracer.wait_for_log("attached")
        yield synced
    for tracer in tracers:
        synced.update(map(Path, re.findall(r"sync\(\d+<(.*?)>", tracer.log())))


def files_of(cluster, chunks):
    """The data and the index of each of the chunks' volumes, on each of its servers."""
    return {path for chunk in chunks for server in cluster.holders(chunk.volume_id)
            for path in (server.dat_path(chunk.volume_id), server.idx_path(chunk.volume_id))}


def by_fsync(path, data, sync=os.fsync):
    with opened(path, CREATE) as descriptor:
        os.write(descriptor, data)
        sync(descriptor)


def by_flags(flags):
    def write(path, data):
        with opened(path, CREATE | flags) as descriptor, mmap.mmap(-1, len(data)) as aligned:
            aligned[:] = data
            os.write(descriptor, aligned)

    return write


def by_msync(path, data):
    with opened(path, CREATE) as descriptor:
        os.ftruncate(descriptor, len(data))
        with mmap.mmap(descriptor, len(data)) as memory:
            memory[:] = data
            memory.flush()


def after_a_close(path, data):
    path.write_bytes(data)
    with opened(path) as descriptor:
        os.fsync(descriptor)


WAYS = {
    "fsync": by_fsync,
    "fdatasync": lambda path, data: by_fsync(path, data, os.fdatasync),
    "O_SYNC": by_flags(os.O_SYNC),
    "direct append": by_flags(os.O_DSYNC | os.O_APPEND | os.O_DIRECT),
    "msync": by_msync,
    "after a close": after_a_close,
}


def test_each_way_syncs_every_copy_of_every_chunk(replicated, new_mount, folder, tmp_path):
    mount = new_mount(replicated, "--root", folder, "--chunk-size=64K")
    for name, write in WAYS.items():
        with synced_files(replicated.volume_servers, tmp_path) as synced:
            write(mount / name, noise(MIB))
        wanted = files_of(replicated, replicated.filer.chunks(f"{folder}/{name}"))
        assert len(wanted) >= 4 and wanted <= synced, name


def test_fsync_covers_another_hosts_writes_once_and_close_covers_none(place, tmp_path):
    ours, theirs, servers = place.mount(), place.mount(), [place.cluster.volume]
    (theirs / "first").write_bytes(b"so that its volume exists")
    with synced_files(servers, tmp_path) as at_close:
        (theirs / "file").write_bytes(noise(KIB))
    with opened(ours / "file") as descriptor:
        with synced_files(servers, tmp_path) as at_first:
            os.fsync(descriptor)
        with synced_files(servers, tmp_path) as at_second:
            os.fsync(descriptor)
    wanted = files_of(place.cluster, place.chunks("file"))
    assert (at_close & wanted, at_first & wanted, at_second & wanted) == (set(), wanted, set())


def test_bytes_that_are_stored_anew_are_synced_without_being_asked(place, tmp_path):
    mount = place.mount()
    by_fsync(mount / "file", noise(MIB))
    with synced_files([place.cluster.volume], tmp_path) as synced:
        os.truncate(mount / "file", MIB - 1)
    assert set() < files_of(place.cluster, place.chunks("file")) <= synced


def test_a_manifest_that_takes_in_synced_chunks_is_synced_without_being_asked(place, tmp_path):
    mount, dat = place.mount(), place.cluster.volume.dat_path
    by_fsync(mount / "file", noise(KIB))
    with synced_files([place.cluster.volume], tmp_path):
        with opened(mount / "file", os.O_WRONLY) as descriptor:
            for number in range(10_000):
                os.pwrite(descriptor, b"x", (number + 1) * KIB * 2)
        manifest = next(chunk for chunk in place.chunks("file") if chunk.is_chunk_manifest)
        log = tmp_path / f"strace-{place.cluster.volume.port}.log"
        wait_until(lambda: str(dat(manifest.volume_id)) in log.read_text(), "a sync")


def test_fsync_reports_a_chunk_that_was_lost_before_it(place):
    mount = place.mount()
    with opened(mount / "file", CREATE) as descriptor:
        append(mount / "file", noise(KIB))
        [chunk] = place.chunks("file")
        place.cluster.delete_needle(chunk)
        wait_until(lambda: time.time_ns() > chunk.modified_ts_ns + 2.1e9, "time for a reboot")
        with raises_errno(errno.EIO):
            os.fsync(descriptor)
    assert mount.log_lines("a part of .*/file was lost before it could be synced")


@pytest.mark.parametrize("outage", ["kill", "freeze"])
def test_fsync_does_without_a_replica_that_is_down(replicated, new_mount, folder, tmp_path, outage):
    mount = new_mount(replicated, "--root", folder)
    up, down = replicated.volume_servers
    with opened(mount / "file", CREATE) as descriptor:
        by_fsync(mount / "other", b"so that it knows both servers")
        append(mount / "file", noise(KIB))
        [chunk] = replicated.filer.chunks(f"{folder}/file")
        getattr(down, outage)()
        with synced_files([up], tmp_path) as synced:
            os.fsync(descriptor)
    assert up.dat_path(chunk.volume_id) in synced


def test_uploads_are_synced_if_the_grpc_port_is_out_of_reach(place, tmp_path):
    proxy, closed = place.proxy(), free_port()

    def misdirect(_, forward):
        reply = place.filer.rpc.schema.message("AssignVolumeResponse").FromString(forward())
        reply.location.grpc_port = closed
        return reply.SerializeToString()

    proxy.intercept("AssignVolume", misdirect, once=False)
    mount = place.mount(via=proxy)
    with synced_files([place.cluster.volume], tmp_path) as synced:
        (mount / "file").write_bytes(noise(KIB))
    [chunk] = place.chunks("file")
    assert place.cluster.volume.dat_path(chunk.volume_id) in synced
    assert len(mount.log_lines("cannot use the volume server's gRPC port")) == 1


@pytest.fixture(params=["syncfs", "sw-rdma-ctl sync"])
def syncing(request, place, tmp_path):
    """A mount, and a function that syncs all of it and says whether that succeeded."""
    if request.param != "syncfs":
        mount = place.mount()
        return mount, lambda: Ctl(mount).attempt("sync", mount.path).returncode == 0

    if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < (6, 18):
        pytest.skip("this kernel tells no FUSE mount of syncfs")
    (tmp_path / "disk").write_bytes(bytes(MIB))
    made = subprocess.run(["losetup", "--find", "--show", tmp_path / "disk"], text=True,
                          capture_output=True)
    if made.returncode != 0:
        pytest.skip(f"it takes a loop device: {made.stderr}")
    try:
        mount = place.mount(env={"LD_PRELOAD": str(program("tests/libblock-device-mount.so")),
                                 "SW_BLOCK_DEVICE": made.stdout.strip()})
    finally:
        subprocess.run(["losetup", "--detach", made.stdout.strip()], check=True)  # once unused

    def syncfs():
        with opened(mount.path) as root:
            return ctypes.CDLL(None).syncfs(root) == 0

    return mount, syncfs


# In a process of its own, since a child of this one would flush its files by closing them.
HOLDER = """
import mmap, os, sys
written, mapped = (os.open(name, os.O_RDWR | os.O_CREAT) for name in ("written", "mapped"))
os.ftruncate(mapped, 4096)
memory = mmap.mmap(mapped, 0)
for line in sys.stdin.buffer:
    os.write(written, line)
    memory[:len(line)] = line
    print(flush=True)
"""


@contextmanager
def unflushed_writes(mount):
    """Gives a function that writes a line to two files which stay open, one by a mapping."""
    with subprocess.Popen([sys.executable, "-c", HOLDER], cwd=mount.path, bufsize=0,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        yield lambda line: holder.stdin.write(line) and holder.stdout.readline()


def test_syncing_a_mount_covers_open_mapped_and_closed_files(place, syncing, tmp_path):
    mount, sync = syncing
    (mount / "closed").write_bytes(noise(KIB))
    with unflushed_writes(mount) as write:
        with synced_files([place.cluster.volume], tmp_path) as synced:
            write(b"line\n")
            assert sync()
            mount.kill()
    assert place.filer.get(place.path("written")) == b"line\n"
    assert place.filer.get(place.path("mapped")) == b"line\n".ljust(4096, b"\0")
    for name in ("closed", "written", "mapped"):
        assert set() < files_of(place.cluster, place.chunks(name)) <= synced


def test_syncing_a_mount_reports_a_loss_once(place, syncing):
    mount, sync = syncing
    descriptor = os.open(mount / "file", CREATE)
    os.write(descriptor, b"lost")
    place.filer.delete(place.path("file"))
    with raises_errno(errno.ESTALE):
        os.close(descriptor)
    assert (sync(), sync()) == (False, True)
