"""Changes that the filer has made, or half made, without the mount hearing of it."""

import errno
import os
import threading

import pytest

from harness import wait_until
from harness.filer_proxy import Refusal
from place import append
from reading import noise, opened, raises_errno
from writing import stored_names

pytestmark = pytest.mark.both_versions

OLD, NEW = noise(5000, "old"), noise(5000, "new")


@pytest.fixture
def filer_proxy(place):
    return place.proxy()


def names(place):
    return stored_names(place.cluster, place.folder)


def test_an_append_is_made_once(place, filer_proxy):
    mount, other = place.mount(via=filer_proxy), place.lockless_mount()
    append(mount / "log", b"one\n")
    filer_proxy.drop_answer("UpdateEntry", "log")
    append(mount / "log", b"two\n")
    filer_proxy.drop_answer("UpdateEntry", "log", lambda: append(other / "log", b"four\n"))
    append(mount / "log", b"three\n")
    place.check({"log": b"one\ntwo\nthree\nfour\n"})


def test_a_repeated_commit_does_not_list_needles_that_another_client_has_freed(place, filer_proxy):
    mount, other = place.mount(via=filer_proxy), place.lockless_mount()
    append(mount / "log", b"one\n")
    filer_proxy.drop_answer("UpdateEntry", "log", lambda: (other / "log").write_bytes(b"anew\n"))
    try:
        append(mount / "log", b"two\n")
    except OSError as error:
        assert error.errno == errno.EIO
    # Whether the append came before the rewrite or after it is the mount's choice.
    seen = place.filer.get(place.path("log"))
    assert seen in (b"anew\n", b"anew\ntwo\n")
    place.check({"log": seen})


def test_an_exclusive_create_does_not_trip_over_itself(place, filer_proxy):
    mount = place.mount(via=filer_proxy)
    filer_proxy.drop_answer("CreateEntry", "file")
    filer_proxy.drop_answer("CreateEntry", "folder")
    with (mount / "file").open("xb") as file:
        file.write(NEW)
    (mount / "folder").mkdir()
    assert names(place) == ["file", "folder"]


def test_a_repeated_unlink_spares_another_clients_new_file(place, filer_proxy):
    def upload(data):  # Both in the same second, and with no inode number.
        place.filer.create(place.path("file"), [place.upload(data)],
                           attributes={"mtime": 1000, "crtime": 1000})

    upload(OLD)
    filer_proxy.drop_answer("DeleteEntry", "file", lambda: upload(NEW))
    (place.mount(via=filer_proxy) / "file").unlink()
    place.check({"file": NEW})


@pytest.mark.parametrize("kind", ["folder", "file"])
def test_a_removal_that_never_arrived_is_repeated_after_another_change(place, filer_proxy, kind):
    ours, theirs = place.mount(via=filer_proxy) / "name", place.lockless_mount() / "name"
    theirs.mkdir() if kind == "folder" else theirs.write_bytes(OLD)

    def change_and_refuse(*_):
        theirs.chmod(0o700)
        raise Refusal()

    filer_proxy.intercept("DeleteEntry", change_and_refuse, "name")
    ours.rmdir() if kind == "folder" else ours.unlink()
    assert not stored_names(place.cluster, place.folder)


def test_a_repeated_rename_spares_another_clients_new_file(place, filer_proxy):
    place.put("log", OLD)
    mount = place.mount(via=filer_proxy)
    filer_proxy.drop_answer("AtomicRenameEntry", "log", lambda: place.put("log", NEW))
    os.rename(mount / "log", mount / "log.1")
    place.check({"log": NEW, "log.1": OLD})


@pytest.mark.parametrize("status", ["UNAVAILABLE", "UNKNOWN"], ids=["crash", "store error"])
def test_half_a_rename_is_finished(place, filer_proxy, status):
    place.put("source", NEW)
    place.put("target", OLD)
    mount = place.mount(via=filer_proxy)
    filer_proxy.halve_rename("source", status)
    os.rename(mount / "source", mount / "target")
    assert names(place) == ["target"]
    place.check({"target": NEW})


def fail_a_rename_half_way(place, filer_proxy):
    place.put("source", NEW)
    place.put("target", OLD)
    mount = place.mount("--retry-time=0", via=filer_proxy)
    filer_proxy.halve_rename("source")
    filer_proxy.refuse("AtomicRenameEntry")
    with raises_errno(errno.EIO):
        os.rename(mount / "source", mount / "target")
    return mount


def test_half_a_rename_is_finished_when_the_filer_comes_back(place, filer_proxy):
    fail_a_rename_half_way(place, filer_proxy)
    filer_proxy.heal()
    wait_until(lambda: names(place) == ["target"], "the rename to be finished")
    place.check({"target": NEW})


def test_removing_the_source_of_a_failed_rename_keeps_the_target(place, filer_proxy):
    """That is how programs tidy up after failing to put a temporary file in place."""
    mount = fail_a_rename_half_way(place, filer_proxy)
    try:
        (mount / "source").unlink()
    except OSError as error:
        assert error.errno in (errno.EIO, errno.ENOENT)
    filer_proxy.heal()
    place.check({"target": NEW})


def test_a_kill_during_a_rename_does_not_stop_it_half_way(place, filer_proxy):
    for number in range(50):
        place.put(f"source/{number}", noise(100, number))
    mount = place.mount(via=filer_proxy)
    filer_proxy.before("AtomicRenameEntry", mount.kill)
    with pytest.raises(OSError):
        os.rename(mount / "source", mount / "target")
    wait_until(lambda: names(place) == ["target"], "the filer to finish")
    place.check({f"target/{number}": noise(100, number) for number in range(50)})


def test_an_open_target_comes_back_if_its_replacement_never_arrives(place, filer_proxy):
    place.put("source", NEW)
    place.put("target", OLD)
    mount = place.mount("--orphan-time=1s", via=filer_proxy)
    killed = threading.Event()
    filer_proxy.intercept("AtomicRenameEntry", lambda *_: mount.kill() or killed.set() or b"",
                          "source")
    with raises_errno(errno.ENOTCONN), opened(mount / "target"), pytest.raises(OSError):
        os.rename(mount / "source", mount / "target")
    assert killed.wait(60)
    place.mount("--orphan-time=1s")
    wait_until(lambda: names(place) == ["source", "target"], "another mount to put it back")
    place.check({"source": NEW, "target": OLD})
