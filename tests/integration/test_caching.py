"""Whatever is kept, or put off, to save a call must not change what an application sees."""

import errno
import os
import stat
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wait_until
from harness.waiting import outlast_the_kernel, wait_for_replacement
from harness.filer_proxy import Refusal
from reading import opened, raises_errno
from writing import stored_names

LONG_AGO = 1_000_000_000

# Far less than the 30 s for which the daemon would trust its cache.
SOON = 10


def mode(path):
    return path.stat().st_mode & 0o777


@pytest.fixture(params=["close-to-open", "relaxed"])
def consistency(request):
    return f"--consistency={request.param}"


def test_changes_reach_what_was_cached_long_ago(place, consistency):
    for name in ("changed", "rewritten", "removed", "replaced", "folder/inner"):
        place.put(name, b"old")
    mount = place.mount(consistency)
    for path in mount.path.rglob("*"):
        assert path.is_dir() or path.read_bytes() == b"old"
    assert not (mount / "added").exists()
    outlast_the_kernel()

    other = place.mount()
    (other / "changed").chmod(0o600)
    (other / "rewritten").write_bytes(b"new")
    (other / "removed").unlink()
    (other / "replaced").unlink()
    (other / "replaced").mkdir()
    (other / "replaced/below").write_bytes(b"below")
    (other / "folder").rename(other / "moved")
    (other / "added").write_bytes(b"added")

    wait_until((mount / "added").exists, "the new name", SOON)
    wait_until(lambda: mode(mount / "changed") == 0o600, "the mode", SOON)
    wait_until(lambda: (mount / "rewritten").read_bytes() == b"new", "the bytes", SOON)
    wait_until(lambda: not (mount / "removed").exists(), "the removal", SOON)
    wait_until((mount / "replaced/below").exists, "the folder", SOON)
    wait_until(lambda: not (mount / "folder/inner").exists(), "the move", SOON)


def test_without_an_event_stream_nothing_is_kept_for_long(place, consistency):
    place.put("file", b"old")
    broken = threading.Event()
    proxy = place.proxy()
    proxy.withhold_events(until=broken)
    proxy.refuse("SubscribeMetadata")
    mount = place.mount(consistency, via=proxy)
    mount.wait_for(lambda: proxy.requests("SubscribeMetadata"), "a subscription")
    assert (mount / "file").read_bytes() == b"old"
    place.put("file", b"longer")
    broken.set()
    wait_until(lambda: (mount / "file").stat().st_size == 6, "the size", SOON)
    assert (mount / "file").read_bytes() == b"longer"


@pytest.mark.parametrize("question", ["LookupDirectoryEntry", "ListEntries"])
def test_an_answer_that_its_own_event_overtakes_is_not_kept(place, question):
    place.filer.create(place.path("file"), mode=0o644)
    place.filer.create(place.path("marker"), mode=0o644)
    proxy = place.proxy()
    mount = place.mount(via=proxy)
    mount.wait_for(lambda: proxy.requests("SubscribeMetadata"), "a subscription")

    def change():
        asked = len(proxy.requests("LookupDirectoryEntry"))
        place.filer.create(place.path("file"), mode=0o600)
        # An open file is looked up again on its event, which comes after the other.
        place.filer.create(place.path("marker"), mode=0o600)
        wait_until(lambda: len(proxy.requests("LookupDirectoryEntry")) > asked, "the events")

    with opened(mount / "marker"):
        proxy.after(question, change, "file" if question == "LookupDirectoryEntry" else None)
        os.listdir(mount.path) if question == "ListEntries" else (mount / "file").stat()
    wait_until(lambda: mode(mount / "file") == 0o600, "the mode", SOON)


def test_a_replaced_name_is_not_kept_alive_by_another_link(place):
    place.put("file", b"old")
    place.put("newer", b"new")
    other, mount = place.mount(), place.listening_mount()
    os.link(mount / "file", mount / "link")
    os.rename(other / "newer", other / "file")
    wait_for_replacement(mount / "file", b"new", SOON)
    assert (mount / "link").read_bytes() == b"old"


def test_a_rename_that_a_commit_meets_before_its_event_frees_the_old_name(place):
    place.put("log", b"one\n")
    proxy = place.proxy()
    released = threading.Event()

    def held_back(_, forward):
        for event in forward():
            released.wait(60)
            yield event

    proxy.intercept("SubscribeMetadata", held_back)
    mount = place.listening_mount(via=proxy)
    with opened(mount / "log", os.O_WRONLY) as descriptor:
        os.pwrite(descriptor, b"two\n", 4)
        place.filer.rename(place.path("log"), place.path("log.1"))
        threading.Timer(0.2, released.set).start()
        os.fsync(descriptor)
        wait_until(lambda: not (mount / "log").exists(), "the old name to go", SOON)
        (mount / "log").write_bytes(b"fresh\n")
    place.check({"log": b"fresh\n", "log.1": b"one\ntwo\n"})


def test_files_in_a_folder_that_was_renamed_elsewhere_stay_current(place, consistency):
    place.put("before/file", b"old")
    other, mount = place.mount(), place.listening_mount(consistency)
    with opened(mount / "before") as folder:
        def read():
            with open(os.open("file", os.O_RDONLY, dir_fd=folder), "rb") as file:
                return file.read()

        os.rename(other / "before", other / "after")
        wait_until(lambda: not (mount / "before").exists(), "the move", SOON)
        assert wait_until(read, "the folder to be followed", SOON, ignoring=(OSError,)) == b"old"
        (other / "after/file").write_bytes(b"new")
        wait_until(lambda: read() == b"new", "the new bytes", SOON, ignoring=(OSError,))


@pytest.mark.parametrize("question", ["LookupDirectoryEntry", "ListEntries"])
def test_an_answer_from_before_our_commit_does_not_pass_for_another_file(place, question):
    place.filer.create(place.path("file"))  # It has no inode number until it is opened for writing.
    proxy = place.proxy()
    mount = place.listening_mount(via=proxy)
    (mount / "file").stat()
    writers = []
    proxy.after(question, lambda: writers.append((mount / "file").open("r+b")),
                "file" if question == "LookupDirectoryEntry" else None)
    os.listdir(mount.path) if question == "ListEntries" else (mount / "file").read_bytes()
    with writers[0] as writer:
        writer.write(b"data")
    place.check({"file": b"data"})


def test_a_relaxed_open_does_not_slip_past_an_unlink(place):
    place.put("file", b"data")
    proxy = place.proxy()
    mount = place.listening_mount("--consistency=relaxed", via=proxy)
    (mount / "file").stat()
    openings = []
    with ThreadPoolExecutor(1) as thread:
        def open_meanwhile():
            openings.append(thread.submit((mount / "file").open, "rb"))
            time.sleep(0.3)  # The open must not end, so there is nothing to wait for.

        proxy.before("DeleteEntry", open_meanwhile, "file")
        (mount / "file").unlink()
    with raises_errno(errno.ENOENT):
        openings[0].result()


def test_a_name_that_was_just_freed_elsewhere_can_be_taken(place):
    place.put("lock", b"")
    place.filer.mkdir(place.path("folder"))
    mount = place.deaf_mount()
    assert sorted(os.listdir(mount.path)) == ["folder", "lock"]
    place.filer.delete(place.path("lock"))
    place.filer.delete(place.path("folder"))
    (mount / "lock").open("x").close()
    (mount / "folder").mkdir()


def test_relaxed_mode_still_checks_a_file_that_is_opened_for_writing(place):
    place.put("file", b"one\n")
    proxy = place.proxy()
    proxy.withhold_events()
    mount = place.mount("--consistency=relaxed", via=proxy)
    assert (mount / "file").read_bytes() == b"one\n"
    place.put("file", b"one\ntwo\n")
    with (mount / "file").open("r+b") as file:
        assert file.read() == b"one\ntwo\n"


def test_a_fetch_that_starts_before_the_check_never_supplies_old_bytes(place):
    place.put("file", b"old")
    mount = place.deaf_mount()
    (mount / "file").stat()
    (place.mount() / "file").write_bytes(b"new")
    assert (mount / "file").read_bytes() == b"new"


def test_unlink_spares_a_folder_that_has_taken_a_cached_name(place):
    place.filer.create(place.path("name"), attributes={"mtime": LONG_AGO})
    mount = place.deaf_mount()
    assert (mount / "name").is_file()
    place.filer.delete(place.path("name"))
    place.filer.mkdir(place.path("name"))
    with raises_errno(errno.EISDIR):
        (mount / "name").unlink()
    assert stored_names(place.cluster, place.folder) == ["name"]


@pytest.mark.parametrize("locks", ["true", "false"])
def test_unlink_sends_no_change_to_a_filer_that_may_be_away(place, locks):
    """A change can't be interrupted, and may be made long after it has been reported as failed."""
    place.filer.create(place.path("name"), attributes={"mtime": LONG_AGO})
    proxy = place.proxy()
    mount = place.listening_mount("--retry-time=0s", f"--distributed-locks={locks}", via=proxy)
    assert (mount / "name").is_file()
    proxy.refuse("LookupDirectoryEntry", "name")
    proxy.refuse("DistributedLock")
    time.sleep(0.5)  # The filer's last answer grows too old to vouch for it.
    with raises_errno(errno.EIO):
        (mount / "name").unlink()
    assert not proxy.requests("DeleteEntry")


def test_unlink_of_a_cached_name_that_has_gone_says_so(place):
    place.filer.create(place.path("name"), attributes={"mtime": LONG_AGO})
    mount = place.deaf_mount()
    assert (mount / "name").is_file()
    place.filer.delete(place.path("name"))
    with raises_errno(errno.ENOENT):
        (mount / "name").unlink()


@pytest.mark.parametrize("remade", [False, True])
def test_unlink_of_a_settled_file_survives_a_lost_answer(place, remade):
    place.filer.create(place.path("name"), attributes={"mtime": LONG_AGO, "crtime": LONG_AGO})
    proxy = place.proxy()
    mount = place.mount(via=proxy)
    proxy.drop_answer("DeleteEntry", "name", lambda: remade and place.put("name", b"theirs"))
    (mount / "name").unlink()
    assert stored_names(place.cluster, place.folder) == (["name"] if remade else [])


@pytest.mark.parametrize("data", [b"", b"data"])
def test_attributes_of_a_new_file_show_at_once_and_are_stored_by_close(place, data):
    mount = place.mount()
    with opened(mount / "file", os.O_WRONLY | os.O_CREAT) as descriptor:
        os.write(descriptor, data)
        os.utime(descriptor, ns=(5 * 10**9, LONG_AGO * 10**9 + 7))
        os.fchown(descriptor, 12, 34)
        os.fchmod(descriptor, 0o4750)
        os.setxattr(descriptor, "user.a", b"1")
        assert os.getxattr(descriptor, "user.a") == b"1"
        shown = os.fstat(descriptor)
    mount.kill()
    stored = (place.mount() / "file").stat()
    for status in (shown, stored):
        assert (status.st_mode & 0o7777, status.st_uid, status.st_gid) == (0o4750, 12, 34)
        assert (status.st_atime, status.st_mtime_ns) == (5, LONG_AGO * 10**9 + 7)
        assert status.st_size == len(data)
        assert status.st_ctime > LONG_AGO
    assert place.filer.lookup(place.path("file")).extended["xattr-user.a"] == b"1"


def test_attributes_of_a_new_file_that_stays_open_are_stored_soon(place):
    with opened(place.mount() / "file", os.O_WRONLY | os.O_CREAT) as descriptor:
        os.fchmod(descriptor, 0o604)
        wait_until(lambda: place.filer.lookup(place.path("file")).attributes.file_mode == 0o604,
                   "the mode", SOON)


@pytest.mark.parametrize("ours", [0o4755, 0o666])
def test_attributes_of_a_new_file_do_not_undo_later_ones(place, ours):
    other = place.mount()
    with opened(place.mount() / "file", os.O_WRONLY | os.O_CREAT) as descriptor:
        os.write(descriptor, b"data")
        os.fchmod(descriptor, ours)
        os.setxattr(descriptor, "user.a", b"ours")
        if ours & stat.S_ISUID:
            os.chown(other / "file", 12, 34)
        else:
            os.chmod(other / "file", 0o600)
        os.setxattr(other / "file", "user.a", b"theirs")
    entry = place.filer.lookup(place.path("file"))
    assert entry.attributes.file_mode == (0o755 if ours & stat.S_ISUID else 0o600)
    assert entry.extended["xattr-user.a"] == b"theirs"


def test_another_thread_has_its_chmod_of_a_new_file_stored_at_once(place):
    mount = place.mount()
    with opened(mount / "file", os.O_WRONLY | os.O_CREAT) as descriptor:
        os.write(descriptor, b"data")
        with ThreadPoolExecutor(1) as thread:
            thread.submit(os.chmod, mount / "file", 0o600).result()
        assert place.filer.lookup(place.path("file")).attributes.file_mode == 0o600


# In a process of its own, since the interpreter's lock is held during msync.
STORE_TWICE = """
import mmap, os, sys
memory = mmap.mmap(os.open(sys.argv[1], os.O_RDWR), 4)
os.utime(sys.argv[1], (5, 5))
for data in (b"once", b"more"):
    memory[:] = data
    memory.flush()
"""


def test_mapped_writes_under_a_set_mtime_survive_a_refused_commit(place):
    place.filer.create(place.path("file"), [place.upload(b"....")], attributes={"inode": 77})
    proxy = place.proxy()
    mount = place.mount(via=proxy)

    def refuse(*_):
        raise Refusal()

    for handler in (lambda _, forward: forward(), lambda _, forward: forward(), refuse):
        proxy.intercept("UpdateEntry", handler, "file")
    subprocess.run([sys.executable, "-c", STORE_TWICE, mount / "file"], check=True)
    assert (mount / "file").stat().st_ctime > LONG_AGO
    place.check({"file": b"more"})


def test_close_reports_attributes_that_could_not_be_stored(place):
    proxy = place.proxy()
    mount = place.mount("--retry-time=0s", via=proxy)
    proxy.refuse("UpdateEntry", "file")
    descriptor = os.open(mount / "file", os.O_WRONLY | os.O_CREAT, 0o644)
    os.fchmod(descriptor, 0o600)
    with raises_errno(errno.EIO):
        os.close(descriptor)
    wait_until(lambda: mode(mount / "file") == 0o644, "the stored mode", SOON)


def test_a_first_commit_keeps_what_another_mount_wrote_meanwhile(place):
    other = place.mount()
    with opened(place.deaf_mount() / "file", os.O_WRONLY | os.O_CREAT) as descriptor:
        with opened(other / "file", os.O_WRONLY) as theirs:
            os.pwrite(theirs, b"theirs", 4)
        os.write(descriptor, b"ours")
    place.check({"file": b"ourstheirs"})
