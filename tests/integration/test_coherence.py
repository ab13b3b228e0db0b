"""Changes that others make: `open` sees them at once, and everything else soon."""

import errno
import os

import pytest

from harness import wait_until
from reading import MIB, assert_same, noise, opened, raises_errno, store
from writing import stored_names

pytestmark = pytest.mark.both_versions


@pytest.fixture
def filer(cluster):
    return cluster.filer


@pytest.mark.parametrize("new_size", [0, 1000, 3 * MIB, 5 * MIB],
                         ids=["empty", "shorter", "same size", "longer"])
def test_reopening_sees_new_content(filer, mount, folder, new_size):
    filer.put(f"{folder}/file", noise(3 * MIB, "old"))
    assert_same((mount / f"{folder}/file").read_bytes(), noise(3 * MIB, "old"))
    filer.put(f"{folder}/file", noise(new_size, "new"))
    assert_same((mount / f"{folder}/file").read_bytes(), noise(new_size, "new"))


@pytest.mark.parametrize("inline", [False, True], ids=["chunk", "inline"])
def test_reopening_sees_a_change_that_leaves_size_and_times_alone(filer, mount, folder, inline):
    for version in (b"one", b"two", b"six"):
        content = {"content": version} if inline else {"chunks": [filer.upload(version)]}
        filer.create(f"{folder}/file", attributes={"mtime": 1000, "crtime": 1000}, **content)
        assert (mount / f"{folder}/file").read_bytes() == version


def test_reopening_sees_new_content_while_the_old_is_still_open(filer, mount, folder):
    filer.put(f"{folder}/file", noise(MIB, "old"))
    with (mount / f"{folder}/file").open("rb") as held:
        held.read()
        filer.put(f"{folder}/file", noise(2 * MIB, "new"))
        assert_same((mount / f"{folder}/file").read_bytes(), noise(2 * MIB, "new"))


def test_reopening_sees_a_file_renamed_into_place(filer, mount, folder):
    filer.create(f"{folder}/file", content=b"old", attributes={"inode": 11})
    assert (mount / f"{folder}/file").read_bytes() == b"old"
    filer.create(f"{folder}/next", content=b"the new one", attributes={"inode": 12})
    filer.rename(f"{folder}/next", f"{folder}/file")
    assert (mount / f"{folder}/file").read_bytes() == b"the new one"
    assert (mount / f"{folder}/file").stat().st_ino == 12


def test_reopening_a_deleted_file_fails(filer, mount, folder):
    filer.put(f"{folder}/file", b"here")
    assert (mount / f"{folder}/file").read_bytes() == b"here"
    filer.delete(f"{folder}/file")
    with raises_errno(errno.ENOENT):
        (mount / f"{folder}/file").read_bytes()


def test_reopening_an_unchanged_file_keeps_the_kernels_pages(proxied, proxy, new_mount, folder):
    (chunk,) = store(proxied.filer, f"{folder}/file", noise(MIB), MIB)
    path = new_mount(proxied) / f"{folder}/file"
    path.read_bytes()
    fetches = proxy.gets(chunk.file_id)
    assert_same(path.read_bytes(), noise(MIB))
    assert proxy.gets(chunk.file_id) == fetches


def test_a_new_name_is_seen_at_once(filer, mount, folder):
    filer.mkdir(folder)
    assert not (mount / f"{folder}/file").exists()
    filer.put(f"{folder}/file", b"new")
    assert (mount / f"{folder}/file").read_bytes() == b"new"


def test_cached_attributes_expire(filer, mount, folder):
    filer.create(f"{folder}/file", mode=0o644)
    assert (mount / f"{folder}/file").stat().st_mode & 0o777 == 0o644
    filer.create(f"{folder}/file", mode=0o600)
    wait_until(lambda: (mount / f"{folder}/file").stat().st_mode & 0o777 == 0o600, "the mode", 30)


def test_a_file_may_become_a_folder(filer, mount, folder):
    filer.put(f"{folder}/name", b"a file")
    assert (mount / f"{folder}/name").is_file()
    filer.delete(f"{folder}/name")
    filer.put(f"{folder}/name/inside", b"below")
    wait_until((mount / f"{folder}/name").is_dir, "the new type", 30)
    assert (mount / f"{folder}/name/inside").read_bytes() == b"below"


def test_a_renamed_folder_is_found_under_its_new_name(filer, mount, folder):
    filer.put(f"{folder}/old/file", b"moved")
    assert (mount / f"{folder}/old/file").read_bytes() == b"moved"
    filer.rename(f"{folder}/old", f"{folder}/new")
    assert (mount / f"{folder}/new/file").read_bytes() == b"moved"
    wait_until(lambda: not (mount / f"{folder}/old").exists(), "the old name to go", 30)


def test_an_open_file_survives_a_rename(filer, mount, folder):
    filer.put(f"{folder}/old", noise(MIB))
    with opened(mount / f"{folder}/old") as descriptor:
        filer.rename(f"{folder}/old", f"{folder}/new")
        wait_until(lambda: not (mount / f"{folder}/old").exists(), "the old name to go", 30)
        assert_same(os.pread(descriptor, 2 * MIB, 0), noise(MIB))


def test_an_open_file_follows_its_data_to_new_needles(cluster, filer, mount, folder):
    data = noise(MIB)
    (old,) = store(filer, f"{folder}/file", data, MIB)
    with opened(mount / f"{folder}/file") as descriptor:
        cluster.delete_needle(old)
        store(filer, f"{folder}/file", data, MIB // 2)
        assert_same(os.pread(descriptor, MIB, 0), data)


def test_a_file_that_was_moved_elsewhere_is_followed_through_our_own_rename(place):
    proxy = place.proxy()
    mount, other = place.listening_mount(via=proxy), place.mount()
    (other / "folder").mkdir()
    (mount / "file").write_bytes(b"one ")
    with opened(mount / "file", os.O_WRONLY | os.O_APPEND) as descriptor:
        asked = len(proxy.requests("LookupDirectoryEntry"))
        os.rename(other / "file", other / "folder/moved")
        wait_until(lambda: "moved" in [call.name for call
                                       in proxy.requests("LookupDirectoryEntry")[asked:]],
                   "the mount to follow the file")
        os.rename(mount / "folder", mount / "renamed")
        os.write(descriptor, b"two ")
        os.fsync(descriptor)
        with opened(mount / "renamed/moved", os.O_WRONLY | os.O_APPEND) as again:
            os.write(again, b"three")
            assert os.fstat(descriptor).st_size == len(b"one two three")
    place.check({"renamed/moved": b"one two three"})


def test_a_write_to_a_file_that_was_moved_and_then_removed_elsewhere_fails(place):
    proxy = place.proxy()
    mount, other = place.listening_mount(via=proxy), place.mount()
    descriptor = os.open(mount / "file", os.O_WRONLY | os.O_CREAT)
    os.fsync(descriptor)
    os.rename(other / "file", other / "moved")
    (other / "moved").unlink()
    wait_until(lambda: not (mount / "file").exists(), "the name to go")
    with raises_errno(errno.ESTALE):
        try:
            wait_until(lambda: not os.write(descriptor, b"nowhere"), "a write to be refused")
        finally:
            os.close(descriptor)
    assert stored_names(place.cluster, place.folder) == []
