"""Changes of several steps, of which the filer refuses one."""

import errno
import fcntl
import os
import threading
import time

import pytest

from harness import wait_until
from harness.filer_proxy import Refusal
from reading import noise, opened, raises_errno
from writing import stored_names

OLD, NEW = noise(5000, "old"), noise(5000, "new")


@pytest.fixture
def filer_proxy(place):
    return place.proxy()


def names(place):
    return stored_names(place.cluster, place.folder)


def store_error(*_):
    raise Refusal("UNKNOWN")


def test_an_open_file_that_cannot_be_hidden_stays(place, filer_proxy):
    place.put("file", OLD)
    mount = place.mount(via=filer_proxy)
    with opened(mount / "file") as descriptor:
        filer_proxy.intercept("AtomicRenameEntry", store_error, "file")
        with raises_errno(errno.EIO):
            (mount / "file").unlink()
        assert os.read(descriptor, 9000) == OLD
    assert mount.stop() == 0 and names(place) == ["file"]
    place.check({"file": OLD})


def test_an_open_target_comes_back_if_its_replacement_is_refused(place, filer_proxy):
    place.put("source", NEW)
    place.put("target", OLD)
    mount = place.mount(via=filer_proxy)
    with opened(mount / "target", os.O_WRONLY | os.O_APPEND) as descriptor:
        filer_proxy.intercept("AtomicRenameEntry", store_error, "source")
        with raises_errno(errno.EIO):
            os.rename(mount / "source", mount / "target")
        assert names(place) == ["source", "target"]
        os.write(descriptor, b"more")
        assert os.fstat(descriptor).st_ino == (mount / "target").stat().st_ino
    place.check({"source": NEW, "target": OLD + b"more"})


def test_such_a_target_does_not_come_back_over_another_clients_file(place, filer_proxy):
    place.put("source", NEW)
    place.put("target", OLD)
    mount = place.mount(via=filer_proxy)
    filer_proxy.intercept("AtomicRenameEntry",
                          lambda *_: place.put("target", b"theirs") or store_error(), "source")
    with opened(mount / "target"), raises_errno(errno.EIO):
        os.rename(mount / "source", mount / "target")
    wait_until(lambda: stored_names(place.cluster, place.folder) == ["source", "target"],
               "the displaced file to be removed")
    place.check({"source": NEW, "target": b"theirs"})


@pytest.mark.parametrize("stranded", [False, True])
def test_a_detour_is_undone_or_logged(place, filer_proxy, stranded):
    def only_from_the_source(request, forward):
        passes = request.old_name == "a" or (request.new_directory == place.folder and not stranded)
        return forward() if passes else store_error()

    place.put("a", NEW)
    mount = place.mount(via=filer_proxy)
    (mount / "ab").mkdir()
    filer_proxy.intercept("AtomicRenameEntry", only_from_the_source, once=False)
    with raises_errno(errno.EIO):
        os.rename(mount / "a", mount / "ab/a")
    [name] = set(names(place)) - {"ab"}
    assert mount.log_lines(f"may have been left at .*/{name} ") if stranded else name == "a"
    place.check({name: NEW})


def test_half_a_rename_holds_up_no_other_name_and_is_logged_at_the_end(place, filer_proxy):
    place.put("source", NEW)
    place.put("other", OLD)
    mount = place.mount("--retry-time=0", via=filer_proxy)
    filer_proxy.halve_rename("source")
    filer_proxy.refuse("AtomicRenameEntry")
    with raises_errno(errno.EIO):
        os.rename(mount / "source", mount / "target")
    (mount / "other").unlink()
    mount.stop()
    assert mount.log_lines("source may be half renamed to .*/target")
    place.check({"source": NEW, "target": NEW})


def test_a_commit_waits_for_a_filer_that_cannot_lock_yet(place, filer_proxy):
    mount = place.mount(via=filer_proxy)
    filer_proxy.intercept("DistributedLock", lambda *_: b"")
    (mount / "file").write_bytes(NEW)
    place.check({"file": NEW})


def test_a_table_of_locks_is_not_written_from_an_old_reading(place, filer_proxy):
    place.put("file", b"")
    mount = place.mount("--lock-lease=5m", via=filer_proxy)

    def table_calls(method):
        return [call for call in filer_proxy.requests(method) if b".locks:" in call.key]

    lost = threading.Event()

    def lose_the_lock(request, forward):
        if ":locks:" in request.name and request.renew_token and not lost.is_set():
            place.filer.rpc.call("DistributedUnlock", name=request.name,
                                 renew_token=request.renew_token)
        return forward()

    def first_one_slowly(request, forward):
        answer = forward()
        if table_calls("KvGet") == [request]:
            time.sleep(5.1)  # over half of the lock's lease
            lost.set()
        return answer

    filer_proxy.intercept("DistributedLock", lose_the_lock, once=False)
    filer_proxy.intercept("KvGet", first_one_slowly, once=False)
    with opened(mount / "file") as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        assert (len(table_calls("KvGet")), len(table_calls("KvPut"))) == (2, 1)


def test_leases_that_cannot_be_given_back_do_not_fail_a_stop(place, filer_proxy):
    place.put("file", OLD)
    mount = place.mount("--lock-lease=5m", "--retry-time=0", "--log-level=debug", via=filer_proxy)
    filer_proxy.intercept("KvPut", lambda request, forward: (
        forward() if request.value or b".locks:" in request.key else store_error()), once=False)
    with opened(mount / "file") as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        (mount / "file").unlink()
    wait_until(lambda: not names(place), "the hidden file to go")
    assert mount.stop() == 0
    assert len(mount.log_lines("is left to run out")) == 2
