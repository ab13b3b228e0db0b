"""A FUSE mount outlives its daemon, whether that hands over or is killed."""

import errno
import fcntl
import itertools
import mmap
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from container import SECONDS
from harness import wait_until
from harness.load import Load
from reading import MIB, assert_same, noise, opened, raises_errno
from supervised import Supervised
from writing import stored_names

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can use mount(8)")

either_way = pytest.mark.parametrize("restart", [Supervised.hand_over, Supervised.crash],
                                     ids=["SIGUSR2", "SIGKILL"])
LOCKING = ("distributed-locks", "lock-lease=5m")


@pytest.fixture
def proxy(place):
    return place.proxy()


@pytest.fixture
def supervised(place, proxy, host):
    mount = Supervised(host)
    yield lambda *options: mount.mount(f"{proxy.address}:{place.folder}", *options)
    print(mount.log()[-4000:])


@contextmanager
def held(proxy, method, name, when="before"):
    """Holds the next such call to the filer. Yields a function that waits for it to come."""
    come, released = threading.Event(), threading.Event()
    getattr(proxy, when)(method, lambda: (come.set(), released.wait(SECONDS)), name)
    try:
        yield lambda: wait_until(come.is_set, f"a call of {method}")
    finally:
        released.set()


def is_locked(path):
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        fcntl.flock(file, fcntl.LOCK_UN)
        return False


@contextmanager
def lock_waiter(path):
    code = "import fcntl, sys; f = open(sys.argv[1]); print(flush=True); fcntl.flock(f, 2)"
    with subprocess.Popen([sys.executable, "-c", code, path], stdout=subprocess.PIPE) as child:
        try:
            child.stdout.readline()
            wait_until(lambda: "request" in Path(f"/proc/{child.pid}/wchan").read_text(), "a wait")
            yield child
        finally:
            child.kill()


@either_way
def test_open_files_and_mappings_carry_on(place, host, restart):
    data = noise(6 * MIB)
    place.put("folder/old", data)
    place.put("mapped", bytes(8192))
    # A page fault holds the interpreter, which a proxy would need.
    mount = Supervised(host).mount(f"{place.filer.grpc_address}:{place.folder}")
    with opened(mount / "folder/old") as reader, opened(mount / "folder") as folder, \
            opened(mount / "new", os.O_CREAT | os.O_RDWR) as writer, \
            opened(mount / "log", os.O_CREAT | os.O_WRONLY | os.O_APPEND) as log, \
            opened(mount / "mapped", os.O_RDWR) as mapped, mmap.mmap(mapped, 8192) as mapping:
        inode = os.fstat(reader).st_ino
        (mount / "folder").rename(mount / "moved")
        for turn in range(2):
            for descriptor in (writer, log):
                os.write(descriptor, b"before ")
                os.fsync(descriptor)
            mapping[4096 * turn] = 1 + turn
            restart(mount)
            mapping.flush()
            offset = turn * 4 * MIB
            assert_same(os.pread(reader, MIB, offset), data[offset:offset + MIB])
            assert os.stat("old", dir_fd=folder).st_ino == inode
        os.write(writer, b"after")
        os.write(log, b"after")
    for name in ("new", "log"):
        assert place.filer.get(place.path(name)) == b"before before after"
    assert place.filer.get(place.path("mapped")) == b"\1" + bytes(4095) + b"\2" + bytes(4095)
    assert "error: " not in mount.log()
    mount.unmount()
    wait_until(lambda: not mount.host.processes("mount.seaweedvfs"), "the supervisor to end")


@either_way
def test_a_removed_file_stays_until_it_is_closed(place, supervised, restart):
    place.put("file", noise(MIB))
    mount = supervised()
    with opened(mount / "file") as descriptor:
        (mount / "file").unlink()
        restart(mount)
        assert_same(os.read(descriptor, 2 * MIB), noise(MIB))
        assert os.fstat(descriptor).st_nlink == 0
        assert len(stored_names(place.cluster, place.folder)) == 1
    wait_until(lambda: not stored_names(place.cluster, place.folder), "the hidden name to go")


@either_way
def test_a_listing_that_removes_as_it_goes_misses_nothing(place, supervised, restart):
    names = [f"{number:03}-{'x' * 200}" for number in range(400)]
    for name in names:
        place.filer.create(place.path(name))
    mount = supervised()
    seen = []
    for entry in os.scandir(mount.path):
        seen.append(entry.name)
        if len(seen) <= 20:
            os.unlink(entry)
        if len(seen) == 20:
            restart(mount)
    assert seen == names


@either_way
def test_what_changed_meanwhile_is_not_read_from_a_cache(place, proxy, supervised, restart):
    for name in ("open", "closed"):
        place.put(name, b"old" * 5000)
    proxy.withhold_events()
    mount = supervised()
    assert (mount / "closed").read_bytes() == b"old" * 5000
    with opened(mount / "open") as descriptor:
        assert os.pread(descriptor, 3, 0) == b"old"
        other = place.mount()
        for name in ("open", "closed"):
            with (other / name).open("r+b") as file:
                file.write(b"new")
        restart(mount)
        assert (mount / "closed").read_bytes()[:6] == b"newold"
        wait_until(lambda: os.pread(descriptor, 3, 0) == b"new", "the open file to change")


@either_way
def test_a_bind_mount_in_another_namespace_carries_on(place, supervised, restart):
    place.put("folder/file", b"hello")
    mount = supervised()
    script = """mount --bind /mnt/a/folder /mnt/b; umount -i /mnt/a; cd /mnt/b; echo ready
                until [ -e /run/go ]; do sleep 0.05; done; cat file; echo new >made"""
    container = mount.host.begin("unshare", "--mount", "sh", "-ec", script)
    assert container.stdout.readline() == "ready\n"
    restart(mount)
    (mount.host / "/run/go").touch()
    assert container.communicate(timeout=SECONDS)[0] == "hello"
    assert place.filer.get(place.path("folder/made")) == b"new\n"


@either_way
@pytest.mark.parametrize("options", [(), LOCKING], ids=["local", "distributed"])
def test_locks_are_kept(place, supervised, restart, options):
    place.put("file", b"")
    mount = supervised(*options)
    views = [mount / "file", *([place.mount("--distributed-locks") / "file"] if options else [])]
    with (mount / "file").open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        restart(mount)
        assert all(map(is_locked, views))
        fcntl.flock(file, fcntl.LOCK_UN)
        assert not any(map(is_locked, views))


def test_the_next_daemon_renews_the_lease(place, proxy, supervised):
    place.put("file", b"")
    mount = supervised("distributed-locks", "lock-lease=20s")

    def leases():
        return [call.key for call in proxy.requests("KvPut") if b"lock-lease" in call.key]

    with (mount / "file").open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        mount.crash()
        count = len(leases())
        wait_until(lambda: len(leases()) > count, "a renewal")
        assert len(set(leases())) == 1


def test_waits_for_a_lock_go_on_and_can_be_ended(place, supervised):
    place.put("file", b"")
    mount = supervised(*LOCKING)
    with (place.mount("--distributed-locks", "--lock-lease=5m") / "file").open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        with lock_waiter(mount / "file") as patient, lock_waiter(mount / "file") as impatient:
            mount.hand_over()
            mount.hand_over()
            assert patient.poll() is None and impatient.poll() is None
            impatient.terminate()
            assert impatient.wait(SECONDS) == -signal.SIGTERM
            fcntl.flock(file, fcntl.LOCK_UN)
            assert patient.wait(SECONDS) == 0


def test_a_handover_stores_what_was_written(place, supervised):
    mount = supervised()
    with opened(mount / "file", os.O_CREAT | os.O_WRONLY) as descriptor:
        os.write(descriptor, b"unflushed")
        mount.hand_over()
        assert place.filer.get(place.path("file")) == b"unflushed"


def test_a_handover_keeps_the_page_cache(place, supervised):
    place.put("file", noise(MIB))
    mount = supervised("log-level=debug")
    assert_same((mount / "file").read_bytes(), noise(MIB))
    [chunk] = place.chunks("file")
    fetches = mount.log().count(chunk.file_id)
    mount.hand_over()
    assert_same((mount / "file").read_bytes(), noise(MIB))
    assert mount.log().count(chunk.file_id) == fetches > 0


def test_loads_that_check_every_byte_notice_no_handover(place, host, tmp_path):
    mount = Supervised(host).mount(f"{place.filer.grpc_address}:{place.folder}")
    fio = ["fio", "--name=job", f"--directory={mount.path}", "--size=4M", "--bs=32k", "--numjobs=2",
           "--rw=randwrite", "--verify=crc32c", "--verify_backlog=32", "--verify_fatal=1",
           "--time_based", "--runtime=10", "--rate=2M", "--verify_state_save=0"]
    with Load(mount / "load", tmp_path / "load.log") as load, \
            subprocess.Popen(fio, stdout=subprocess.PIPE, text=True) as verifier:
        wait_until((mount / "job.1.0").exists, "fio to start")
        while verifier.poll() is None:
            mount.hand_over()
            load.advance(3)
        assert (verifier.returncode, verifier.stdout.read().count("err= 0")) == (0, 2)
        load.finish()
    load.verify(place.mount() / "load")
    assert "took over" in mount.log() and "error: " not in mount.log()


def test_a_writer_whose_data_died_with_the_daemon_never_hears_success(place, proxy, supervised):
    mount = supervised()
    lost, safe = (os.open(mount / name, os.O_CREAT | os.O_RDWR) for name in ("lost", "safe"))
    for descriptor in (lost, safe):
        os.write(descriptor, b"stored")
        os.fsync(descriptor)
    proxy.refuse("UpdateEntry")
    os.write(lost, b" and lost")
    mount.crash()
    proxy.heal()
    mount.crash()
    for call in (os.fsync, lambda descriptor: os.write(descriptor, b"more"), os.fsync, os.close):
        with raises_errno(errno.EIO):
            call(lost)
    os.write(safe, b" too")
    os.close(safe)
    assert (mount / "lost").read_bytes() == b"stored"
    assert (mount / "safe").read_bytes() == b"stored too"
    assert f"the last writes to {place.path('lost')} may have been lost" in mount.log()


def test_crashes_under_load_lose_nothing_that_was_confirmed(place, host):
    place.put("steady", noise(4 * MIB))
    mount = Supervised(host).mount(f"{place.filer.grpc_address}:{place.folder}")
    done = threading.Event()
    confirmed, errors = {}, set()

    def work(worker):
        with opened(mount / "steady", os.O_RDONLY | os.O_DIRECT) as steady:
            for turn in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
                name, offset = f"{worker}-{turn}", turn % 1000 * 4096
                try:
                    with opened(mount / f"{name}.new", os.O_CREAT | os.O_WRONLY) as file:
                        for _ in range(4):
                            os.write(file, name.encode() * 100)
                            assert os.pread(steady, 4096, offset) == expected[offset:offset + 4096]
                    (mount / f"{name}.new").rename(mount / name)
                    confirmed[name] = name.encode() * 400
                except OSError as error:
                    errors.add(error.errno)
                done.wait(0.01)

    expected = noise(4 * MIB)
    with ThreadPoolExecutor() as pool:
        workers = [pool.submit(work, worker) for worker in range(3)]
        try:
            for _ in range(5):
                goal = len(confirmed) + 10
                wait_until(lambda: len(confirmed) > goal or any(w.done() for w in workers), "work")
                mount.crash()
        finally:
            done.set()
    for worker in workers:
        worker.result()
    assert errors <= {errno.ECONNABORTED, errno.EIO}
    assert {name: place.filer.get(place.path(name)) for name in confirmed} == confirmed


def test_a_call_in_flight_fails_once(place, proxy, supervised):
    place.put("file", b"hello")
    mount = supervised()
    with ThreadPoolExecutor() as pool, held(proxy, "LookupDirectoryEntry", "file") as arrival:
        reading = pool.submit((mount / "file").read_bytes)
        arrival()
        mount.crash()
        with raises_errno(errno.ECONNABORTED):
            reading.result(SECONDS)
    assert (mount / "file").read_bytes() == b"hello"


@pytest.mark.parametrize("change", [lambda path: path.rename(path.with_name("new")), Path.unlink],
                         ids=["rename", "unlink"])
def test_an_open_file_is_found_after_a_crash_in_mid_move(place, proxy, supervised, change):
    place.put("file", noise(MIB))
    mount = supervised()
    with opened(mount / "file") as descriptor, ThreadPoolExecutor() as pool:
        with held(proxy, "AtomicRenameEntry", None, "after") as arrival:
            changing = pool.submit(change, mount / "file")
            arrival()
            mount.crash()
        assert changing.exception(SECONDS).errno == errno.ECONNABORTED
        assert_same(os.read(descriptor, 2 * MIB), noise(MIB))


def test_a_daemon_that_waits_in_the_kernel_can_still_die(place, proxy, supervised):
    """To drop a name, it waits for the folder's lock, which a lookup in flight is holding."""
    place.put("known", b"hello")
    mount = supervised()
    wait_until(lambda: proxy.requests("SubscribeMetadata"), "a subscription")
    (mount / "known").stat()
    with ThreadPoolExecutor() as pool, held(proxy, "LookupDirectoryEntry", "slow") as arrival:
        pool.submit((mount / "slow").exists)
        arrival()
        place.filer.delete(place.path("known"))
        wait_until(lambda: len(mount.host.processes()) > 1, "the notification")
        mount.crash()
    assert os.listdir(mount.path) == []
    wait_until(lambda: len(mount.host.processes()) == 1, "the notification to end")


def test_calls_wait_for_a_daemon_that_waits_for_the_filer(place, proxy, supervised):
    place.put("file", b"hello")
    mount = supervised("mount-timeout=0s")
    proxy.refuse("GetFilerConfiguration")
    os.kill(mount.daemon, signal.SIGKILL)
    wait_until(lambda: "waiting for the filer" in mount.log(), "the next daemon")
    patient, impatient = (subprocess.Popen(["cat", mount / "file"], stdout=subprocess.PIPE)
                          for _ in range(2))
    wait_until(lambda: "request" in Path(f"/proc/{impatient.pid}/wchan").read_text(), "a wait")
    impatient.send_signal(signal.SIGINT)
    assert impatient.wait(SECONDS) == -signal.SIGINT
    proxy.heal()
    assert patient.communicate(timeout=SECONDS)[0] == b"hello"


def test_they_fail_after_the_retry_time_and_closes_still_count(place, proxy, supervised):
    place.put("removed", b"hello")
    mount = supervised("retry-time=1s")
    descriptor = os.open(mount / "removed", os.O_RDONLY)
    (mount / "removed").unlink()
    proxy.refuse("GetFilerConfiguration")
    os.kill(mount.daemon, signal.SIGKILL)
    wait_until(lambda: "waiting for the filer" in mount.log(), "the next daemon")
    with raises_errno(errno.EIO):  # A reader's close is a call too, since it ends its locks.
        os.close(descriptor)
    with raises_errno(errno.EIO):
        os.listdir(mount.path)
    proxy.heal()
    wait_until(lambda: not stored_names(place.cluster, place.folder), "the hidden name to go")
    assert os.listdir(mount.path) == []


@pytest.mark.parametrize("waiting", [False, True], ids=["serving", "waiting"])
@pytest.mark.parametrize("end", [Supervised.unmount,
                                 lambda mount: os.kill(mount.daemon, signal.SIGTERM),
                                 lambda mount: os.kill(mount.supervisor, signal.SIGTERM)],
                         ids=["umount", "daemon", "supervisor"])
def test_the_next_daemon_can_be_ended(proxy, supervised, end, waiting):
    mount = supervised("retry-time=1s")
    if waiting:
        proxy.refuse("GetFilerConfiguration")
        os.kill(mount.daemon, signal.SIGKILL)
        wait_until(lambda: "waiting for the filer" in mount.log(), "the next daemon")
    else:
        mount.hand_over()
    end(mount)
    wait_until(lambda: not mount.host.processes("mount.seaweedvfs"), "the supervisor to end")
    assert mount.host.mounts() == mount.host.processes() == []


@pytest.mark.parametrize("line, reason", [("CHUNK_SIZE=many", "CHUNK_SIZE"),
                                          ("DISTRIBUTED_LOCKS=no", "can't change distributed")])
def test_a_config_that_was_spoilt_does_not_keep_the_mount_away(place, supervised, line, reason):
    place.put("file", b"hello")
    mount = supervised()
    (mount.host / "/etc/seaweedfs-vfs/config").write_text(line)
    mount.crash()
    assert (mount / "file").read_bytes() == b"hello"
    assert "the earlier daemon goes on" in mount.log() and reason in mount.log()


def test_a_lock_that_was_lost_stays_lost(place, supervised):
    place.put("file", b"")
    mount = supervised("distributed-locks", "lock-lease=3s")
    with (mount / "file").open() as file, \
            (place.mount("--distributed-locks", "--lock-lease=5m") / "file").open() as rival:
        fcntl.flock(file, fcntl.LOCK_EX)
        daemon = mount.daemon
        os.kill(daemon, signal.SIGSTOP)
        try:
            fcntl.flock(rival, fcntl.LOCK_EX)
        finally:
            os.kill(daemon, signal.SIGCONT)
        for step in (mount.hand_over, lambda: None):
            with raises_errno(errno.ENOLCK):
                fcntl.flock(file, fcntl.LOCK_SH)
            step()
