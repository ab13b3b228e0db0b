"""A master that is away, and one that has forgotten which file ids it handed out."""

import dataclasses
import os
import time

import pytest

from harness import read_direct, request, wait_until
from harness.filer_proxy import FilerProxy
from harness.load import Load
from harness.redundant import OUTAGES
from reading import KIB, assert_same, noise, opened


@pytest.mark.parametrize("outage", OUTAGES)
def test_reads_go_on_and_writes_wait(cluster, new_mount, under_load, folder, tmp_path, outage):
    mount = new_mount()
    with Load(mount / f"{folder}-read", tmp_path / "reader.log", workers=1, rate=4,
              writing=False) as reader, under_load(mount):
        getattr(cluster.master, outage)()
        end = time.monotonic() + 3
        while time.monotonic() < end:
            reader.advance(5, timeout=30)
        reader.finish()


def overwrite(cluster, chunk, data):
    request("PUT", cluster.holders(chunk.volume_id)[0].address, f"/{chunk.file_id}", data,
            {"Content-Type": "application/octet-stream"})


@pytest.mark.parametrize("cache", ["memory", "disk", "kernel"])
def test_a_file_id_that_is_used_again_gives_the_new_bytes(cluster, new_mount, folder, tmp_path,
                                                          cache):
    """The file keeps its name, size, times and file id."""
    old, new = noise(512 * KIB, "old"), noise(512 * KIB, "new")
    chunk = cluster.filer.upload(old)
    same = {"attributes": {"mtime": 1_000_000_000, "crtime": 1_000_000_000, "inode": 77}}
    cluster.filer.create(f"{folder}/file", [chunk], **same)
    on_disk = ("--cache-dir", str(tmp_path / "cache")) if cache == "disk" else ()
    mount = new_mount("--log-level", "debug", *on_disk)
    path = mount / f"{folder}/file"
    if cache == "kernel":
        assert_same(path.read_bytes(), old)
    elif cache == "memory":  # A chunk stays until all of it has been served.
        assert read_direct(path, 0, 4096) == old[:4096]
    else:
        wait_until(lambda: read_direct(path, 0, len(old)) == old and mount.log_lines("cache hit"),
                   "the chunk to reach the disk")

    overwrite(cluster, chunk, new)
    if cache != "memory":  # The cache does answer, for as long as the chunk is the same.
        assert_same(path.read_bytes(), old)
    cluster.filer.create(f"{folder}/file", [
        dataclasses.replace(chunk, modified_ts_ns=chunk.modified_ts_ns + 1)], **same)
    assert_same(path.read_bytes(), new)


def test_a_file_id_that_is_assigned_to_us_twice_gives_the_new_bytes(cluster, new_mount, folder):
    """Chunks that are uploaded but not yet committed are read back through the same caches."""
    size = 1024 * KIB
    cluster.filer.mkdir(folder)
    with FilerProxy(cluster.filer) as proxy:
        answers = []

        def same_place(_, forward):
            answers.append(answers[0] if answers else forward())
            return answers[0]

        proxy.intercept("AssignVolume", same_place, once=False)
        mount = new_mount("--chunk-size", "1MiB", "--root", folder, filer=proxy.address)
        for name in ("first", "second"):
            data = noise(size, name)
            with opened(mount / name, os.O_RDWR | os.O_CREAT) as descriptor:
                os.write(descriptor, data)
                for _ in range(8):  # Most come after the upload, and before the commit.
                    assert read_direct(mount / name, 0, 4096) == data[:4096]
                    time.sleep(0.05)
        assert len(answers) == 2
        assert mount.stop() == 0
