"""A file that loses its name stays usable until its last close, and then leaves nothing."""

import contextlib
import os

import pytest

from harness import wait_until
from reading import KIB, assert_same, noise, opened
from writing import HIDDEN_PREFIX, needle_exists, stored_names, vacuum_collection

DATA = noise(200 * KIB)


def replace(path):
    path.with_name("newcomer").write_bytes(b"newcomer")
    path.with_name("newcomer").rename(path)


def read_again(descriptor):
    os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
    return os.pread(descriptor, 2 * len(DATA), 0)


def hidden(cluster, folder):
    return [name for name in stored_names(cluster, folder) if name.startswith(HIDDEN_PREFIX)]


@pytest.fixture
def start(cluster, new_mount, folder, collection):
    return lambda *flags: new_mount(cluster, "--root", folder, "--collection", collection, *flags)


@pytest.mark.parametrize("remove, left", [(os.unlink, []), (replace, ["file"])])
def test_it_works_until_the_last_close(cluster, start, folder, collection, remove, left):
    mount = start()
    (mount / "file").write_bytes(DATA)
    [chunk] = cluster.filer.chunks(f"{folder}/file")
    with opened(mount / "file") as reader:
        with opened(mount / "file", os.O_RDWR) as writer:
            os.pwrite(writer, b"before", len(DATA))
            remove(mount / "file")
            os.pwrite(writer, b"after, and cut", len(DATA) + 6)
            os.ftruncate(writer, len(DATA) + 11)
            os.fchmod(writer, 0o600)
            os.fsync(writer)
        vacuum_collection(cluster, collection)
        assert_same(read_again(reader), DATA + b"beforeafter")
        assert (os.fstat(reader).st_nlink, os.fstat(reader).st_mode & 0o777) == (0, 0o600)
        assert os.listdir(mount.path) == left

    wait_until(lambda: stored_names(cluster, folder) == left, "the hidden file to go")
    wait_until(lambda: not needle_exists(cluster, chunk), "its needle to go")
    assert [cluster.filer.get(f"{folder}/{name}") for name in left] == [b"newcomer"] * len(left)


def test_its_name_and_its_folder_are_free(cluster, folder, here):
    (here / "sub").mkdir()
    with opened(here / "sub/file", os.O_RDWR | os.O_CREAT) as descriptor:
        (here / "sub/file").unlink()
        (here / "sub").rmdir()
        (here / "sub").mkdir()
        (here / "sub/file").write_bytes(b"another file")
        os.write(descriptor, DATA)
        os.fsync(descriptor)
        assert_same(read_again(descriptor), DATA)
    assert cluster.filer.get(f"{folder}/sub/file") == b"another file"


def test_it_can_be_opened_again_through_proc(here):
    with opened(here / "file", os.O_WRONLY | os.O_CREAT) as descriptor:
        (here / "file").unlink()
        os.write(descriptor, DATA)
        with opened(f"/proc/self/fd/{descriptor}") as again:
            assert_same(read_again(again), DATA)


def test_writes_reach_the_links_that_are_left(cluster, folder, here):
    with opened(here / "first", os.O_WRONLY | os.O_CREAT) as descriptor:
        os.link(here / "first", here / "second")
        (here / "first").unlink()
        os.write(descriptor, b"written")
        assert os.fstat(descriptor).st_nlink == 1
    assert cluster.filer.get(f"{folder}/second") == b"written"


def test_the_link_count_holds_while_the_last_close_is_served(here):
    """close returns before the daemon hears of it, so these calls race with the removal."""
    (here / "kept").touch()
    for index in range(40):
        link = here / str(index)
        os.link(here / "kept", link)
        with opened(link):
            replace(link)
        for _ in range(10):
            os.listdir(here)
            assert (here / "kept").stat().st_nlink == 1


def test_only_a_dead_mounts_files_are_swept(cluster, start, folder):
    doomed, living = start("--orphan-time", "1s"), start("--orphan-time", "10m")
    for mount, name in [(doomed, "orphan"), (living, "in use")]:
        (mount / name).write_bytes(DATA)
    [chunk] = cluster.filer.chunks(f"{folder}/orphan")
    with opened(living / "in use") as in_use:
        (living / "in use").unlink()
        kept = hidden(cluster, folder)
        orphan = os.open(doomed / "orphan", os.O_RDONLY)
        (doomed / "orphan").unlink()
        doomed.kill()
        with contextlib.suppress(OSError):
            os.close(orphan)
        assert (len(kept), len(hidden(cluster, folder))) == (1, 2)

        sweeper = start("--orphan-time", "1s")
        assert os.listdir(sweeper.path) == []
        wait_until(lambda: not needle_exists(cluster, chunk), "the orphan's needle to go")
        assert stored_names(cluster, folder) == kept
        assert_same(read_again(in_use), DATA)


def test_an_orderly_stop_leaves_nothing(cluster, start, folder):
    mount = start()
    (mount / "file").write_bytes(DATA)
    descriptor = os.open(mount / "file", os.O_RDONLY)
    (mount / "file").unlink()
    status = mount.stop()
    with contextlib.suppress(OSError):
        os.close(descriptor)
    assert (status, stored_names(cluster, folder)) == (0, [])
