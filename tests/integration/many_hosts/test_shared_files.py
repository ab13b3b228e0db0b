"""What one host has had acknowledged, no other host undoes."""

import fcntl
import os
import sqlite3
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from urllib.parse import quote

import pytest

from harness import request
from harness.racing import OK, on_each, outcome, together
from hosts import await_deletions, write_and_sync
from place import append
from reading import KIB, assert_same, noise, opened
from versions import both_versions

pytestmark = both_versions

ALL_OK = [OK] * 4
APPENDING = os.O_WRONLY | os.O_APPEND


@pytest.fixture(params=["one name", "a hard link each"])
def share(request, hosts):
    """Makes a file, and returns each host's path to it. The links are in different folders."""
    def make(name, data):
        hosts.make({name: data})
        if request.param == "one name":
            return [host / name for host in hosts.all]
        paths = [host / f"host-{number}" / name for number, host in enumerate(hosts.all)]
        for host, path in zip(hosts.all, paths):
            path.parent.mkdir(exist_ok=True)
            os.link(host / name, path)
        return paths

    return make


def test_appends_lose_no_line(hosts, share):
    def lines(number):
        return [b"%d %d" % (number, line) for line in range(40)]

    def write(number, path):
        for line in lines(number):
            append(path, line + b"\n")

    assert on_each(share("log", b""), write) == ALL_OK
    stored = hosts.filer.get(hosts.path("log")).splitlines()
    for number in range(4):
        assert [line for line in stored if line.startswith(b"%d " % number)] == lines(number)
    assert len(stored) == 160


def test_ranges_that_are_synced_at_once_are_all_kept(hosts, share):
    size = 16 * KIB
    with ExitStack() as stack:
        files = [stack.enter_context(opened(path, os.O_WRONLY))
                 for path in share("file", noise(4 * size))]
        for turn in range(30):
            blocks = [noise(size, (turn, number)) for number in range(4)]
            for number, file in enumerate(files):
                os.pwrite(file, blocks[number], number * size)
            assert on_each(files, lambda _, file: os.fsync(file)) == ALL_OK
            assert_same(hosts.filer.get(hosts.path("file")), b"".join(blocks), f"turn {turn}")
    await_deletions(hosts.cluster)
    assert_same(hosts.stored()["file"], b"".join(blocks))


def test_attributes_that_are_set_at_once_are_all_kept(hosts, share):
    def label(number, path):
        for turn in range(15):
            os.setxattr(path, f"user.{number}.{turn}", b"x")

    assert on_each(share("file", b"data"), label) == ALL_OK
    assert sum("user." in key for key in hosts.filer.lookup(hosts.path("file")).extended) == 60


def test_links_that_come_and_go_at_once_leave_the_original(hosts):
    files = {f"cache/{number}": noise(100, number) for number in range(15)}
    folders = {f"host-{number}": None for number in range(4)}
    hosts.make(files | folders)

    def counts():
        return Counter(hosts.filer.lookup(hosts.path(name)).hard_link_counter for name in files)

    def own(number, host, name):
        return host / f"host-{number}" / os.path.basename(name)

    for name in files:
        assert on_each(hosts.all, lambda *at: os.link(at[1] / name, own(*at, name))) == ALL_OK
    assert counts() == {5: len(files)}
    for name in files:
        assert on_each(hosts.all, lambda *at: own(*at, name).unlink()) == ALL_OK
    assert counts() == {1: len(files)}
    await_deletions(hosts.cluster)
    assert hosts.stored() == {"cache": None, **files, **folders}


@pytest.mark.parametrize("change, data, links", [
    (lambda path: append(path, b" more"), b"data more", 3),
    (lambda path: os.truncate(path, 2), b"da", 3),
    (lambda path: os.link(path, path.with_name("another")), b"data", 4),
    (os.unlink, b"data", 2),
], ids=["append", "truncate", "link", "unlink"])
def test_a_new_link_undoes_no_change_through_another_name(hosts, change, data, links):
    hosts.make({"a/file": b"data", "b": None, "c": None})
    os.link(hosts.theirs / "a/file", hosts.theirs / "b/file")
    assert hosts.meet("CreateEntry", "new",
                      lambda: os.link(hosts.ours / "a/file", hosts.ours / "c/new"),
                      lambda: change(hosts.theirs / "b/file")) == (OK, OK)
    assert [found for found in hosts.stored().values() if found is not None] == [data] * links
    assert hosts.filer.lookup(hosts.path("c/new")).hard_link_counter == links


def test_a_commit_does_not_undo_a_new_link(hosts):
    hosts.make({"a/file": b"data", "b": None, "c": None})
    os.link(hosts.theirs / "a/file", hosts.theirs / "b/file")
    assert hosts.meet("UpdateEntry", "file", lambda: append(hosts.ours / "a/file", b" more"),
                      lambda: os.link(hosts.theirs / "b/file", hosts.theirs / "c/new")) == (OK, OK)
    assert hosts.filer.lookup(hosts.path("c/new")).hard_link_counter == 3
    assert hosts.filer.get(hosts.path("c/new")) == b"data more"


def test_a_file_that_gains_a_link_while_it_is_replaced_keeps_its_data(hosts):
    hosts.make({"file": b"old", "next": b"new", "backups": None})
    assert hosts.meet(
        "AtomicRenameEntry", "next", lambda: os.rename(hosts.ours / "next", hosts.ours / "file"),
        lambda: os.link(hosts.theirs / "file", hosts.theirs / "backups/file")) == (OK, OK)
    await_deletions(hosts.cluster)
    stored = hosts.stored()
    assert stored.pop("backups/file") in (b"old", b"new")
    assert stored == {"file": b"new", "backups": None}


@pytest.mark.parametrize("lock", [fcntl.flock, fcntl.lockf], ids=["flock", "lockf"])
def test_a_lock_keeps_other_hosts_out(hosts, lock):
    def count(_, host):
        for _ in range(8):
            with opened(host / "counter", os.O_RDWR) as file:
                lock(file, fcntl.LOCK_EX)
                os.pwrite(file, b"%04d" % (int(os.pread(file, 4, 0)) + 1), 0)

    hosts.make({"counter": b"0000"})
    assert on_each(hosts.all, count) == ALL_OK
    assert hosts.stored() == {"counter": b"0032"}


def test_sqlite_loses_no_commit(hosts):
    def connect(host):
        return closing(sqlite3.connect(host / "db", timeout=200, isolation_level=None))

    def insert(number, host):
        for row in range(6):
            with connect(host) as db:
                db.execute("INSERT INTO rows VALUES (?, randomblob(3000))", [f"{number} {row}"])

    with connect(hosts.theirs) as db:
        db.execute("CREATE TABLE rows (name TEXT PRIMARY KEY, filling BLOB)")
    assert on_each(hosts.all, insert) == ALL_OK
    with connect(hosts.ours) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert db.execute("SELECT count(*) FROM rows").fetchall() == [(24,)]


def test_a_log_that_is_rotated_loses_no_line(hosts):
    writer, rotator = hosts.all[:2]
    expected, done = b"", threading.Event()

    def write():
        nonlocal expected
        while not done.is_set():
            line = b"%d\n" % len(expected)
            write_and_sync(log, line)
            expected += line

    def rotate():
        try:
            for turn in range(40):
                os.rename(rotator / f"log.{turn}", rotator / f"log.{turn + 1}")
                time.sleep(0.005)
        finally:
            done.set()

    hosts.make({"log.0": b""})
    with opened(writer / "log.0", APPENDING) as log:
        together([write, rotate])
    assert hosts.stored() == {"log.40": expected}


def test_hosts_publish_one_name_while_it_is_being_opened(hosts):
    """A target that is open is hidden in the mount's root, whose lock a third host keeps busy."""
    first, second = hosts.all[:2]
    busy = hosts.mounts[2] / f"busy-{os.path.basename(hosts.folder)}"
    published, stop = [], threading.Event()

    def publish(host, name):
        try:
            for _ in range(40):
                (host / name).write_bytes(b"data")
                published.append(outcome(os.rename, host / name, host / "latest"))
        finally:
            stop.set()

    def repeat(step):
        while not stop.wait(0.002):
            outcome(step)

    hosts.make({"latest": b"data"})
    together([lambda: publish(first, "first"), lambda: publish(second, "second"),
              lambda: repeat((first / "latest").read_bytes),
              lambda: repeat(lambda: (busy.touch(), busy.unlink()))])
    assert Counter(published) == {OK: 80}
    assert hosts.stored() == {"latest": b"data"}


def test_a_commit_in_the_middle_of_a_rename_is_kept(hosts):
    def store_what_was_read(_, pause, forward):
        """As a filer does that shares no lock with the one that takes the commit."""
        entry = hosts.filer.lookup(hosts.path("log"))
        pause()
        answer = forward()
        entry.name = "log.1"
        hosts.filer.rpc.call("UpdateEntry", directory=hosts.folder, entry=entry)
        return answer

    hosts.make({"log": b"one\n"})
    with opened(hosts.theirs / "log", APPENDING) as log:
        assert hosts.meet("AtomicRenameEntry", "log",
                          lambda: os.rename(hosts.ours / "log", hosts.ours / "log.1"),
                          lambda: write_and_sync(log, b"two\n"), store_what_was_read) == (OK, OK)
    assert hosts.stored() == {"log.1": b"one\ntwo\n"}


@pytest.mark.parametrize("target", ["plain", "open", "linked"])
def test_a_name_that_is_being_replaced_is_never_missing(hosts, target):
    hosts.make({"config": b"old", "next": b"new"})
    assert (hosts.theirs / "config").exists()  # A host's first lookup can fall into the gap.
    seen = []
    with ExitStack() as stack:
        if target == "open":
            stack.enter_context(opened(hosts.ours / "config"))
        if target == "linked":
            os.link(hosts.ours / "config", hosts.ours / "backup")
        assert hosts.meet("AtomicRenameEntry", "next",
                          lambda: os.rename(hosts.ours / "next", hosts.ours / "config"),
                          lambda: seen.append((hosts.theirs / "config").read_bytes())) == (OK, OK)
    assert seen in ([b"old"], [b"new"])


@pytest.mark.parametrize("target", ["plain", "open"])
def test_readers_of_a_published_file_get_one_whole_version(hosts, target):
    versions = [b"%04d\n" % number * (500 + number) for number in range(40)]
    publisher, done = hosts.all[0], threading.Event()

    def publish():
        try:
            for version in versions[1:]:
                (publisher / "next").write_bytes(version)
                with opened(publisher / ("config" if target == "open" else ".")):
                    os.rename(publisher / "next", publisher / "config")
                time.sleep(0.01)
        finally:
            done.set()

    def read(host):
        seen = []
        while not done.is_set():
            result = outcome(lambda: seen.append((host / "config").read_bytes()))
            # ESTALE is for a reader that a replacement meets twice in one call.
            assert result in (OK, "ESTALE"), f"after {len(seen)} reads"
        assert seen
        numbers = [versions.index(data) for data in seen]
        assert numbers == sorted(numbers)

    hosts.make({"config": versions[0]})
    assert all((host / "config").exists() for host in hosts.all[1:3])
    together([publish, lambda: read(hosts.all[1]), lambda: read(hosts.all[2])])


def test_a_write_to_a_removed_file_does_not_reach_its_copy(hosts):
    """The filer's copy has the inode number, and within one second the creation time too."""
    time.sleep(1 - time.time() % 1)
    (hosts.ours / "log").write_bytes(b"original\n")
    request("POST", hosts.filer.address,
            f"{quote(hosts.path('copy'))}?cp.from={quote(hosts.path('log'))}")
    with suppress(OSError), opened(hosts.ours / "log", APPENDING) as log:
        write_and_sync(log, b"one\n")
        os.unlink(hosts.theirs / "log")
        os.rename(hosts.theirs / "copy", hosts.theirs / "kept")
        result = outcome(write_and_sync, log, b"stray\n")
    assert hosts.stored() == {"kept": b"original\n"}
    assert result == "ESTALE"


@pytest.mark.parametrize("client", ["HTTP", "S3"])
def test_an_upload_over_a_hard_link_leaves_the_other_name_readable(hosts, collection, client):
    request("PUT", hosts.cluster.s3_address, f"/{collection}")
    bucket = f"/buckets/{collection}"
    maker, other = (mount / bucket for mount in hosts.mounts[:2])
    (maker / "a").write_bytes(b"old")
    os.link(maker / "a", maker / "b")
    if client == "S3":
        request("PUT", hosts.cluster.s3_address, f"/{collection}/a", b"new")
    else:
        hosts.filer.put(f"{bucket}/a", b"new")
    await_deletions(hosts.cluster)
    for host in (other, maker):
        assert (host / "a").read_bytes() == b"new"
        assert (host / "b").read_bytes() == b"old"
