"""flock and fcntl locks. One process is two owners if it uses two mounts."""

import errno
import fcntl
import itertools
import mmap
import os
import signal
import sqlite3
import struct
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from fcntl import F_RDLCK, F_UNLCK, F_WRLCK, LOCK_EX, LOCK_NB, LOCK_SH, LOCK_UN
from pathlib import Path

import pytest

from harness import Mount, wait_until
from harness.waiting import PATIENCE, outlast_the_replay

# Only the tests of the lease should see one run out, however loaded the machine is.
DISTRIBUTED = ("--distributed-locks", "--lock-lease", "5m")
FLOCK_STRUCT = struct.Struct("hhqqi4x")


def set_range(file, kind, start=0, length=0, command=fcntl.F_SETLK):
    fcntl.fcntl(file, command, FLOCK_STRUCT.pack(kind, os.SEEK_SET, start, length, 0))


def obstacle(file, kind=F_WRLCK, start=0, length=0, command=fcntl.F_GETLK):
    """The kind, start, length and process of a lock that is in the way, or None."""
    kind, _, *rest = FLOCK_STRUCT.unpack(
        fcntl.fcntl(file, command, FLOCK_STRUCT.pack(kind, os.SEEK_SET, start, length, 0)))
    return None if kind == F_UNLCK else (kind, *rest)


def granted(call, *arguments):
    try:
        call(*arguments)
    except BlockingIOError:
        return False
    return True


def try_flock(file, operation=LOCK_EX):
    return granted(fcntl.flock, file, operation | LOCK_NB)


def on_each(function, items):
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(function, items))


def wait_until_blocked(task):
    wait_until(lambda: "request" in Path(f"/proc/{task}/wchan").read_text(), "a FUSE request")


def table_key(file):
    return f"sw-rdma.locks:{os.fstat(file.fileno()).st_ino}".encode()


@pytest.fixture(scope="module")
def mounts(cluster, tmp_path_factory):
    root = tmp_path_factory.mktemp("locks")
    with Mount(cluster, root / "a", *DISTRIBUTED) as a, \
            Mount(cluster, root / "b", *DISTRIBUTED) as b:
        yield a, b
        assert (a.stop(), b.stop()) == (0, 0)


@pytest.fixture
def folders(mounts, folder):
    (mounts[0] / folder).mkdir()
    return [mount / folder for mount in mounts]


@pytest.fixture
def paths(folders):
    (folders[0] / "file").touch()
    return [folder / "file" for folder in folders]


@pytest.fixture
def opened(new_mount):
    """Opens files, and closes them before the test's own mounts end."""
    with ExitStack() as stack:
        def close(file):
            try:
                file.close()
            except OSError as error:
                assert error.errno in (errno.ENOTCONN, errno.ECONNABORTED)

        def open_file(path):
            file = open(path, "r+b", buffering=0)
            stack.callback(close, file)
            return file

        yield open_file


@pytest.fixture
def files(paths, opened):
    return [opened(path) for path in paths]


@pytest.fixture
def python():
    """Starts a script that has the file open as `file`, and waits for its first line."""
    with ExitStack() as stack:
        def start(path, script):
            prelude = "import fcntl, signal, sys; file = open(sys.argv[1], 'r+b', buffering=0)\n"
            child = stack.enter_context(subprocess.Popen(
                [sys.executable, "-uc", prelude + script, path], stdout=subprocess.PIPE, text=True))
            stack.callback(child.kill)
            assert child.stdout.readline() == "ready\n"
            return child

        yield start


def test_a_lone_hosts_locks_hold_within_its_mount(cluster, new_mount, folder, opened):
    mount = new_mount(cluster, "--distributed-locks=false")
    cluster.filer.put(folder, b"x")
    holder, here = opened(mount / folder), opened(mount / folder)
    elsewhere = opened(new_mount(cluster) / folder)
    fcntl.flock(holder, LOCK_EX)
    set_range(holder, F_WRLCK)
    assert not try_flock(here)
    assert obstacle(here, command=fcntl.F_OFD_GETLK) == (F_WRLCK, 0, 0, os.getpid())
    assert try_flock(elsewhere) and obstacle(elsewhere) is None


@pytest.mark.parametrize("other", [0, 1], ids=["one mount", "two mounts"])
def test_flock_is_shared_or_exclusive(paths, opened, other):
    a, b = opened(paths[0]), opened(paths[other])
    assert try_flock(a) and not try_flock(b) and not try_flock(b, LOCK_SH)
    assert granted(set_range, b, F_WRLCK)
    assert try_flock(a, LOCK_SH) and try_flock(b, LOCK_SH)
    assert not try_flock(a)
    assert try_flock(b), "a refused upgrade gives up the shared lock"
    fcntl.flock(b, LOCK_UN)
    assert try_flock(a)


def test_ranges_split_merge_and_change_mode(files):
    a, b = files
    set_range(a, F_WRLCK, 0, 50)
    set_range(a, F_WRLCK, 50, 50)
    assert obstacle(b) == (F_WRLCK, 0, 100, 0) and obstacle(a) is None
    set_range(a, F_UNLCK, 40, 20)
    assert obstacle(b, start=40) == (F_WRLCK, 60, 40, 0)
    assert granted(set_range, b, F_WRLCK, 40, 20) and not granted(set_range, b, F_RDLCK, 39, 2)
    set_range(a, F_RDLCK, 60, 0)
    assert obstacle(b, start=2**62) == (F_RDLCK, 60, 0, 0)
    assert granted(set_range, b, F_RDLCK, 70, 1) and not granted(set_range, a, F_WRLCK, 60, 20)
    assert obstacle(b, start=60, length=1) == (F_RDLCK, 60, 0, 0)
    set_range(b, F_UNLCK)
    assert granted(set_range, a, F_WRLCK)
    assert obstacle(b, F_RDLCK, 2**63 - 1, 1) == (F_WRLCK, 0, 0, 0)


def test_any_close_ends_the_locks_of_the_process(cluster, paths, files):
    set_range(files[0], F_WRLCK)
    assert cluster.filer.rpc.call("KvGet", key=table_key(files[0])).value.startswith(b"v1\n")
    paths[0].read_bytes()
    assert obstacle(files[1]) is None
    assert cluster.filer.rpc.call("KvGet", key=table_key(files[0])).value == b""


@pytest.mark.parametrize("take", [
    try_flock, lambda file: granted(set_range, file, F_WRLCK, 0, 0, fcntl.F_OFD_SETLK),
], ids=["flock", "ofd"])
def test_locks_of_an_open_file_last_until_its_last_close(paths, files, opened, take):
    holder = opened(paths[0])
    assert take(holder)
    copy = os.dup(holder.fileno())
    holder.close()
    assert not take(files[0]) and not take(files[1])
    os.close(copy)
    wait_until(lambda: take(files[1]), "the lock")


def test_locks_follow_renames_and_hard_links(cluster, mounts, folder, opened):
    cluster.filer.put(f"{folder}/old", b"made by another client")
    a, b = (mount / folder for mount in mounts)
    assert try_flock(opened(a / "old"))
    (b / "old").rename(b / "new")
    os.link(b / "new", b / "link")
    assert not try_flock(opened(b / "new")) and not try_flock(opened(b / "link"))
    (b / "old").touch()
    assert try_flock(opened(b / "old"))


def test_a_removed_file_can_be_locked(paths, files):
    paths[0].unlink()
    assert try_flock(files[1]) and not try_flock(files[0])


@pytest.mark.parametrize("call", ["flock", "lockf"])
def test_locks_end_with_their_process(paths, files, python, call):
    holder = python(paths[0], f"fcntl.{call}(file, fcntl.LOCK_EX); file.write(b'last words');"
                              "print('ready'); signal.pause()")
    assert not granted(getattr(fcntl, call), files[1], LOCK_EX | LOCK_NB)
    if call == "lockf":
        assert obstacle(files[0]) == (F_WRLCK, 0, 0, holder.pid)
    holder.kill()
    getattr(fcntl, call)(files[1], LOCK_EX)
    assert files[1].read() == b"last words"


@pytest.mark.parametrize("other", [0, 1], ids=["one mount", "two mounts"])
@pytest.mark.parametrize("call", ["flock", "lockf"])
def test_any_signal_ends_a_wait(paths, files, python, call, other):
    lock = getattr(fcntl, call)
    lock(files[0], LOCK_EX)
    waiter = python(paths[other], f"""
signal.signal(signal.SIGALRM, lambda *_: 1 / 0)
try:
    print('ready')
    fcntl.{call}(file, fcntl.LOCK_EX)
except ZeroDivisionError:
    print('interrupted')
    signal.pause()
""")
    wait_until_blocked(waiter.pid)
    waiter.send_signal(signal.SIGALRM)
    assert waiter.stdout.readline() == "interrupted\n"
    lock(files[0], LOCK_UN)
    assert granted(lock, files[1], LOCK_EX | LOCK_NB)


def test_the_flock_command_times_out(paths, files):
    fcntl.flock(files[0], LOCK_EX)
    assert subprocess.run(["flock", "-w", "0.2", "-E", "9", paths[1], "true"]).returncode == 9


def test_more_waiters_than_threads_are_all_served(paths, files, opened):
    def wait_for_turn(file):
        fcntl.flock(file, LOCK_EX)
        served.append(file)
        fcntl.flock(file, LOCK_UN)

    served = []
    fcntl.flock(files[0], LOCK_EX)
    threads = [threading.Thread(target=wait_for_turn, args=[opened(paths[0])], daemon=True)
               for _ in range(300)]
    for thread in threads:
        thread.start()
    for thread in threads:
        wait_until_blocked(thread.native_id)
    assert not served
    fcntl.flock(files[0], LOCK_UN)
    for thread in threads:
        thread.join()
    assert len(served) == len(threads)


def test_a_late_event_does_not_hide_the_size_that_a_lock_brought(cluster, filer_proxies, new_mount,
                                                                 paths, folder, opened):
    """The kernel ignores an answer about the size if it is told to drop attributes meanwhile."""
    proxy, events_pass, checking = filer_proxies(cluster), threading.Event(), threading.Event()
    delays = itertools.count(0.3, 0.3)

    def answer_in_turn(_, forward):
        checking.set()
        time.sleep(next(delays))
        return forward()

    proxy.intercept("SubscribeMetadata", lambda _, forward: (
        event for event in forward() if events_pass.wait(PATIENCE)), once=False)
    outlast_the_replay()
    reader = opened(new_mount(proxy.address, *DISTRIBUTED) / f"{folder}/file")
    writer = opened(paths[0])
    wait_until(lambda: proxy.requests("SubscribeMetadata"), "a subscription")
    set_range(writer, F_WRLCK)
    writer.write(b"new")
    set_range(writer, F_UNLCK)
    set_range(reader, F_RDLCK)

    proxy.intercept("LookupDirectoryEntry", answer_in_turn, "file", once=False)
    events_pass.set()
    assert checking.wait(PATIENCE)
    assert os.pread(reader.fileno(), 100, 0) == b"new"
    proxy.heal()


def test_data_travels_with_the_lock(files):
    for turn, size in enumerate([10, 10, 20_000, 20_000, 5_000, 3, 9_000] * 3):
        writer, reader = files[turn % 2].fileno(), files[1 - turn % 2].fileno()
        data = bytes([turn + 1]) * size
        set_range(writer, F_WRLCK)
        os.ftruncate(writer, size)
        os.pwrite(writer, data, 0)
        set_range(writer, F_RDLCK)
        set_range(reader, F_RDLCK)
        assert os.pread(reader, 1 << 16, 0) == data
        for file in files:
            set_range(file, F_UNLCK)


def test_mapped_pages_travel_with_the_lock(files):
    files[0].write(bytes(4096))
    os.fsync(files[0])
    with mmap.mmap(files[0].fileno(), 4096) as a:
        assert try_flock(files[1])
        with mmap.mmap(files[1].fileno(), 4096) as b:
            b[0] = 1
            fcntl.flock(files[1], LOCK_UN)
            assert try_flock(files[0]) and a[0] == 1
            a[0] = 2
            fcntl.flock(files[0], LOCK_UN)
            assert try_flock(files[1]) and b[0] == 2


@pytest.mark.parametrize("lock", [fcntl.flock, fcntl.lockf], ids=["flock", "lockf"])
def test_a_counter_under_a_lock_loses_no_step(files, paths, lock):
    def count(file):
        for _ in range(60):
            lock(file, LOCK_EX)
            value = int(os.pread(file.fileno(), 20, 0) or b"0")
            os.pwrite(file.fileno(), b"%d" % (value + 1), 0)
            lock(file, LOCK_UN)

    on_each(count, files)
    assert [path.read_text() for path in paths] == ["120", "120"]


def test_sqlite_from_two_mounts(folders):
    def connect(folder):
        return closing(sqlite3.connect(folder / "db", timeout=200, isolation_level=None))

    def insert(folder):
        with connect(folder) as db:
            for _ in range(25):
                db.execute("BEGIN IMMEDIATE")
                db.execute("INSERT INTO rows SELECT count(*), randomblob(3000) FROM rows")
                db.execute("COMMIT")

    with connect(folders[0]) as db:
        db.execute("CREATE TABLE rows (number INTEGER PRIMARY KEY, filling BLOB)")
    on_each(insert, folders)
    for folder in folders:
        with connect(folder) as db:
            assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            assert db.execute("SELECT count(*), max(number) FROM rows").fetchone() == (50, 49)


@pytest.mark.parametrize("make", [os.mkdir, lambda path: open(path, "x").close()],
                         ids=["mkdir", "O_EXCL"])
def test_a_race_for_a_name_has_one_winner(folders, make):
    def race(folder):
        won = []
        for number in range(100):
            together.wait(60)
            try:
                make(folder / str(number))
                won.append(number)
            except FileExistsError:
                pass
        return won

    together = threading.Barrier(2)
    assert sorted(sum(on_each(race, folders), [])) == list(range(100))


def test_simultaneous_appends_lose_no_line(paths):
    def append(writer):
        for number in range(60):
            with paths[writer].open("a") as file:
                file.write(f"{writer} {number}\n")

    on_each(append, [0, 1])
    expected = sorted(f"{writer} {number}" for writer in (0, 1) for number in range(60))
    assert [sorted(path.read_text().splitlines()) for path in paths] == [expected, expected]


def test_a_lease_is_renewed_until_the_daemon_dies(cluster, new_mount, folder, files, opened):
    doomed = new_mount(cluster, "--distributed-locks", "--lock-lease", "5s")
    assert try_flock(opened(doomed / folder / "file"))
    lease = cluster.filer.rpc.call("KvGet", key=table_key(files[0])).value.split()[1]

    def end():
        return int(cluster.filer.rpc.call("KvGet", key=b"sw-rdma.lock-lease:" + lease).value)

    first_end = end()
    wait_until(lambda: end() > first_end + 5e9, "the first lease to have passed")
    assert not try_flock(files[0])
    doomed.kill()
    fcntl.flock(files[0], LOCK_EX)


def test_a_holder_is_told_of_a_lost_lease(cluster, new_mount, folder, files, opened):
    stalled = new_mount(cluster, "--distributed-locks", "--lock-lease", "3s")
    holder = opened(stalled / folder / "file")
    set_range(holder, F_WRLCK)
    stalled.freeze()
    try:
        set_range(files[0], F_WRLCK, 0, 1, fcntl.F_SETLKW)
    finally:
        stalled.thaw()
    for kind in (F_WRLCK, F_UNLCK):
        with pytest.raises(OSError) as refusal:
            set_range(holder, kind, 5, 1)
        assert refusal.value.errno == errno.ENOLCK
    stalled.wait_for_log("were lost: their lease ran out")
    holder.close()
    again = opened(stalled / folder / "file")
    assert not granted(set_range, again, F_WRLCK) and granted(set_range, again, F_WRLCK, 5, 1)


def test_stopping_ends_waits_and_frees_locks(cluster, new_mount, folder, files, python):
    leaving = new_mount(cluster, *DISTRIBUTED)
    set_range(files[0], F_WRLCK)
    waiter = python(leaving / folder / "file", """
fcntl.flock(file, fcntl.LOCK_EX)
print('ready')
try:
    fcntl.lockf(file, fcntl.LOCK_EX)
except OSError:
    print('refused')
    signal.pause()
""")
    wait_until_blocked(waiter.pid)
    assert leaving.stop() == 0
    assert waiter.stdout.readline() == "refused\n"
    assert try_flock(files[0])


@pytest.mark.parametrize("table", [b"v2\n", b"v1\n1 flock shared 9 2\n", b"v1\n\xff"])
def test_an_unknown_table_is_left_alone(cluster, mounts, files, table):
    key, mark = table_key(files[0]), mounts[0].log_mark()
    cluster.filer.rpc.call("KvPut", key=key, value=table)
    with pytest.raises(OSError) as refusal:
        try_flock(files[0])
    assert refusal.value.errno == errno.EIO
    assert mounts[0].log_lines("is not in format v1", mark)
    assert cluster.filer.rpc.call("KvGet", key=key).value == table
    cluster.filer.rpc.call("KvPut", key=key, value=b"")
    assert try_flock(files[0])


def test_a_close_without_locks_needs_no_filer(replicated, new_mount, folder, opened):
    path = new_mount(replicated, *DISTRIBUTED, "--retry-time", "1h") / folder
    path.touch()
    holder, bystander = opened(path), opened(path)
    assert try_flock(holder)
    replicated.filer_server.freeze()
    try:
        bystander.close()
    finally:
        replicated.filer_server.thaw()


def test_an_unlock_during_an_outage_arrives_later(replicated, new_mount, folder, opened):
    a = new_mount(replicated, *DISTRIBUTED, "--retry-time", "1s")
    (a / folder).touch()
    holder, other = opened(a / folder), opened(new_mount(replicated, *DISTRIBUTED) / folder)
    assert try_flock(holder) and try_flock(holder, LOCK_SH)
    replicated.filer_server.stop()
    fcntl.flock(holder, LOCK_UN)
    assert a.log_lines("will see an unlock")
    replicated.filer_server.start()
    fcntl.flock(other, LOCK_EX)
