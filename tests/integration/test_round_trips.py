"""What common jobs ask of the cluster. On a real network, these counts decide their speed."""

import errno
import os
import statistics
import subprocess
from collections import Counter

import pytest

from harness.block_sums import BLOCK
from harness.waiting import outlast_the_kernel, outlast_the_replay
from reading import KIB, MIB, assert_same, noise, opened, raises_errno, store

COUNT = 40
NAMES = [f"file-{number}" for number in range(COUNT)]
ABOUT_ENTRIES = ("LookupDirectoryEntry", "CreateEntry", "UpdateEntry", "DeleteEntry")
LONG_AGO = 1_000_000_000


def calls_by_name(filer):
    return Counter(getattr(request, "entry", request).name
                   for method in ABOUT_ENTRIES for request in filer.requests(method))


@pytest.fixture
def filer(proxied, filer_proxies):
    return filer_proxies(proxied)


@pytest.fixture
def small_files(proxied, folder):
    """Their chunks, by name."""
    chunks = {name: proxied.filer.upload(noise(100 * KIB, name)) for name in NAMES}
    for name, chunk in chunks.items():
        proxied.filer.create(f"{folder}/{name}", [chunk], attributes={"mtime": LONG_AGO})
    return chunks


@pytest.fixture
def watching(filer, new_mount, folder):
    """Starts a mount of the folder, and waits until it listens for events."""
    def start(*flags):
        outlast_the_replay()
        mount = new_mount(filer.address, "--root", folder, *flags)
        mount.wait_for(lambda: filer.requests("SubscribeMetadata"), "a subscription")
        return mount

    return start


def read_all(mount):
    for name in NAMES:
        assert_same((mount / name).read_bytes(), noise(100 * KIB, name), name)


@pytest.mark.parametrize("flags, listed, most_calls", [
    ((), False, 2), ((), True, 1),
    (("--consistency=relaxed",), False, 1), (("--consistency=relaxed",), True, 0)])
def test_a_cold_small_file(filer, proxy, small_files, watching, flags, listed, most_calls):
    mount = watching(*flags)
    if listed:
        assert sorted(os.listdir(mount.path)) == sorted(NAMES)
    read_all(mount)
    calls = calls_by_name(filer)
    assert max(calls[name] for name in NAMES) == most_calls
    assert {len(proxy.gets(chunk.file_id)) for chunk in small_files.values()} == {1}


def test_a_second_epoch_fetches_nothing(filer, proxy, small_files, watching):
    mount = watching()
    read_all(mount)
    before = calls_by_name(filer)
    outlast_the_kernel()
    read_all(mount)
    calls = calls_by_name(filer) - before
    assert {calls[name] for name in NAMES} == {1}
    # The kernel may reclaim a page at any time.
    assert statistics.median(len(proxy.gets(chunk.file_id)) for chunk in small_files.values()) == 1


@pytest.mark.parametrize("copy", ["cp -r {0} {1}", "cp -a {0} {1}",
                                  "mkdir {1} && tar -C {0} -c . | tar -C {1} -x"])
def test_a_created_file(proxied, filer, proxy, watching, folder, tmp_path, copy):
    source = tmp_path / "source"
    source.mkdir()
    for name in NAMES:
        (source / name).write_bytes(noise(16 * KIB, name))
        os.setxattr(source / name, "user.kind", b"small")
        os.chmod(source / name, 0o640)
        os.utime(source / name, (LONG_AGO, LONG_AGO))
    mount = watching()
    subprocess.run(copy.format(source, mount / "copy"), shell=True, check=True)

    # Before 4.48, a commit that a busy machine has delayed looks the entry up again.
    calls = calls_by_name(filer)
    folder_checks = 1
    old_mtimes = 0 if "cp -r" in copy else 1  # filer.sync would drop bytes that came with one.
    assert statistics.median(calls[name] for name in NAMES) + folder_checks <= 4 + old_mtimes
    assert calls["copy"] < 2 * COUNT * folder_checks
    assert len(filer.requests("AssignVolume")) <= COUNT // 4
    for name in NAMES:
        assert_same(proxied.filer.get(f"{folder}/copy/{name}"), noise(16 * KIB, name))
        [chunk] = proxied.filer.chunks(f"{folder}/copy/{name}")
        assert len(proxy.uploads(chunk.file_id)) == 1
        entry = proxied.filer.lookup(f"{folder}/copy/{name}")
        if "cp -r" not in copy:
            assert (entry.attributes.file_mode, entry.attributes.mtime) == (0o640, LONG_AGO)
        if "cp -a" in copy:
            assert entry.extended["xattr-user.kind"] == b"small"


def test_removing_a_settled_file_is_one_call(proxied, filer, small_files, watching, folder):
    mount = watching()
    for name in os.listdir(mount.path):
        (mount / name).unlink()
    calls = calls_by_name(filer)
    assert statistics.median(calls[name] for name in NAMES) == 1  # After a pause it looks first.
    assert not list(proxied.filer.rpc.stream("ListEntries", directory=folder))


@pytest.mark.parametrize("checked, unit", [("true", BLOCK), ("false", 4096)])
def test_random_reads_fetch_little_more_than_they_need(proxied, proxy, new_mount, folder, checked,
                                                       unit):
    data = noise(64 * MIB)
    chunks = store(proxied.filer, f"{folder}/file", data, 4 * MIB, sums=True)
    blocks = [number * 7919 % (len(data) // 4096) for number in range(1, 400)]
    with opened(new_mount(proxied, f"--check-ranges={checked}") / f"{folder}/file") as descriptor:
        for block in blocks:
            assert os.pread(descriptor, 4096, block * 4096) == data[block * 4096:(block + 1) * 4096]
    ranges = [get.range for chunk in chunks for get in proxy.gets(chunk.file_id)]
    assert None not in ranges
    bounds = [map(int, text.removeprefix("bytes=").split("-")) for text in ranges]
    assert sum(last - first + 1 for first, last in bounds) <= 1.1 * unit * len(blocks)


def test_relaxed_mode_remembers_a_missing_name(filer, watching):
    mount = watching("--consistency=relaxed")
    for _ in range(200):
        with raises_errno(errno.ENOENT):
            (mount / "absent").stat()
    assert calls_by_name(filer)["absent"] < 20
