"""Whatever is kept, or put off, to save a call must not change what an application sees."""

import errno
import os
import threading
import time

import pytest

from harness import wait_until
from harness.filer_proxy import Refusal
from reading import opened, raises_errno
from writing import stored_names

LONG_AGO = 1_000_000_000

# Far less than the 30 s for which the daemon would trust its cache.
SOON = 10


def mode(path):
    return path.stat().st_mode & 0o777


def outlast_the_kernel():
    time.sleep(1.2)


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

    def stream(*_):
        broken.wait(60)
        raise Refusal()

    proxy = place.proxy()
    proxy.intercept("SubscribeMetadata", stream, once=False)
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
