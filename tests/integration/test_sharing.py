"""Several mounts, and other clients, that work on the same files."""

import errno
import glob
import mmap
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from harness import wait_until, weed_version
from place import append, overwrite, patched
from reading import KIB, MIB, assert_same, noise, opened, raises_errno
from versions import both_versions, needs_weed
from writing import stored_names

# Far above the promised second, for a loaded machine's sake, and yet well under the half minute
# after which a mount checks its open files even without events.
EVENT_PATIENCE = 15

LONG_AGO = 1_000_000_000_123_456_789


def clock_off_by(offset):
    """The environment for a daemon on a host whose clock is wrong."""
    if offset is None:
        return {}
    [library] = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
    return {"LD_PRELOAD": library, "FAKETIME": offset, "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "NO_FAKE_STAT": "1", "ASAN_OPTIONS": "verify_asan_link_order=0"}


# Close-to-open. The reader gets no events, so only its open can find the change.

def test_an_open_sees_every_rewrite(place):
    writer, reader = place.mount(), place.deaf_mount()
    for number, size in enumerate([5000, 5000, 5000, 0, 300 * KIB, 300 * KIB, 10]):
        (writer / "file").write_bytes(noise(size, number))
        assert_same((reader / "file").read_bytes(), noise(size, number))


def test_an_open_sees_an_overwrite_that_keeps_size_and_mtime(place):
    writer, reader = place.mount(), place.deaf_mount()
    (writer / "file").touch()
    with opened(reader / "file"):
        for number in range(5):
            overwrite(writer / "file", 0, noise(5000, number))
            os.utime(writer / "file", ns=(LONG_AGO, LONG_AGO))
            with opened(reader / "file") as descriptor:
                assert os.fstat(descriptor).st_size == 5000
                assert_same(os.read(descriptor, 9000), noise(5000, number))


def test_an_open_finds_a_name_that_was_just_missing(place):
    writer, reader = place.mount(), place.deaf_mount()
    assert os.listdir(reader.path) == []
    for name in ("file", "folder/file"):
        assert not (reader / name).exists()
        (writer / name).parent.mkdir(exist_ok=True)
        (writer / name).write_bytes(b"here")
        assert (reader / name).read_bytes() == b"here"


def test_an_open_sees_a_name_change_hands(place):
    writer, reader = place.mount(), place.deaf_mount()
    for number in range(4):
        (writer / "next").write_bytes(b"renamed %d" % number)
        os.rename(writer / "next", writer / "file")
        assert (reader / "file").read_bytes() == b"renamed %d" % number
        (writer / "file").unlink()
        (writer / "file").write_bytes(b"created %d" % number)
        assert (reader / "file").read_bytes() == b"created %d" % number
    (writer / "file").unlink()
    with raises_errno(errno.ENOENT):
        (reader / "file").read_bytes()


def test_an_open_sees_writes_through_another_link_and_through_a_mapping(place):
    writer, reader = place.mount(), place.deaf_mount()
    (writer / "one").write_bytes(b"old")
    os.link(writer / "one", writer / "two")
    assert (reader / "two").read_bytes() == b"old"
    with opened(writer / "one", os.O_RDWR) as descriptor, mmap.mmap(descriptor, 3) as memory:
        memory[:] = b"new"
    assert (reader / "two").read_bytes() == b"new"


def test_an_open_during_our_own_commit_sees_what_another_mount_has_closed(place):
    proxy, reads = place.proxy(), []
    ours, theirs = place.mount(via=proxy), place.lockless_mount()
    (ours / "file").write_bytes(b"........")

    def meanwhile():
        overwrite(theirs / "file", 4, b"them")
        reads.append(pool.submit((ours / "file").read_bytes))
        wait(reads, timeout=0.5)  # Time to give a wrong answer. It may also wait for the commit.

    with ThreadPoolExecutor(1) as pool:
        proxy.after("UpdateEntry", meanwhile, "file")
        overwrite(ours / "file", 0, b"us")
    assert reads[0].result() == b"us..them"


def test_many_hosts_make_one_path_at_once(place):
    mounts = [place.mount() for _ in range(4)]
    start = threading.Barrier(len(mounts), timeout=60)

    def work(number):
        try:
            for attempt in range(15):
                start.wait()
                os.makedirs(mounts[number] / f"{attempt}/a/b/c", exist_ok=True)
                (mounts[number] / f"{attempt}/a/b/c/{number}").touch()
        except OSError as error:
            start.abort()
            return error
        except threading.BrokenBarrierError:
            return "stopped"

    with ThreadPoolExecutor(len(mounts)) as pool:
        assert list(pool.map(work, range(len(mounts)))) == [None] * len(mounts)
    for attempt in range(15):
        assert stored_names(place.cluster, place.path(f"{attempt}/a/b/c")) == list("0123")


def test_a_create_that_loses_a_race_opens_the_winners_file(place):
    proxy, other = place.proxy(), place.lockless_mount()
    proxy.before("CreateEntry", lambda: append(other / "log", b"theirs\n"), "log")
    append(place.mount(via=proxy) / "log", b"ours\n")
    place.check({"log": b"theirs\nours\n"})


# Events.

@pytest.mark.parametrize("writer_clock, reader_clock", [(None, None), ("-1h", "+1h"),
                                                        ("+1h", "-1h")])
def test_changes_reach_open_files_and_mappings(place, writer_clock, reader_clock):
    writer = place.mount(env=clock_off_by(writer_clock))
    reader = place.mount(env=clock_off_by(reader_clock))
    (reader / "file").write_bytes(b"first")
    (writer / "clock").touch()
    (reader / "other clock").touch()
    skew = (writer / "clock").stat().st_mtime - (reader / "other clock").stat().st_mtime
    assert round(skew / 3600) == {None: 0, "-1h": -2, "+1h": 2}[writer_clock]

    with opened(reader / "file") as descriptor, \
            mmap.mmap(descriptor, 5, prot=mmap.PROT_READ) as memory:
        for version, look in ((b"again", lambda: os.pread(descriptor, 5, 0)),
                              (b"third", lambda: memory[:])):
            assert look() != version
            overwrite(writer / "file", 0, version)
            wait_until(lambda: look() == version, "the new bytes", EVENT_PATIENCE)
        append(writer / "file", b" and more")
        wait_until(lambda: os.pread(descriptor, 99, 5) == b" and more", "the rest", EVENT_PATIENCE)
    assert place.filer.get(place.path("file")) == b"third and more"


def test_changes_that_were_made_while_the_event_stream_was_broken_arrive(place):
    proxy = place.proxy()
    proxy.refuse("SubscribeMetadata")
    writer, reader = place.mount(), place.mount(via=proxy)
    (writer / "file").write_bytes(b"first")
    with opened(reader / "file") as descriptor:
        assert os.pread(descriptor, 5, 0) == b"first"
        overwrite(writer / "file", 0, b"again")
        proxy.heal()
        wait_until(lambda: os.pread(descriptor, 5, 0) == b"again", "the new bytes", EVENT_PATIENCE)


def test_a_change_that_comes_during_our_own_commit_arrives(place):
    proxy = place.proxy()
    ours, theirs = place.mount(via=proxy), place.lockless_mount()
    (ours / "file").write_bytes(b"........")
    (ours / "witness").write_bytes(b"old")

    def meanwhile():
        overwrite(theirs / "file", 4, b"them")
        overwrite(theirs / "witness", 0, b"new")
        wait_until(lambda: os.pread(witness, 3, 0) == b"new", "the events", EVENT_PATIENCE)

    with opened(ours / "file", os.O_RDWR) as descriptor, opened(ours / "witness") as witness:
        assert os.pread(descriptor, 8, 0) + os.pread(witness, 3, 0) == b"........old"
        proxy.after("UpdateEntry", meanwhile, "file")
        os.pwrite(descriptor, b"us", 0)
        os.fsync(descriptor)
        wait_until(lambda: os.pread(descriptor, 8, 0) == b"us..them", "theirs", EVENT_PATIENCE)


# Old views.

OLD = noise(5000, "old")
THEIRS = patched(OLD, 4000, noise(2000, "theirs"))

# What we do to a descriptor, and what the file holds after that and their write.
CHANGES = {
    "chmod": (lambda file: os.fchmod(file, 0o600), THEIRS),
    "setxattr": (lambda file: os.setxattr(file, "user.ours", b"1"), THEIRS),
    "utime": (lambda file: os.utime(file, (1, 1)), THEIRS),
    "write": (lambda file: (os.pwrite(file, b"ours", 3990), os.fsync(file)),
              patched(THEIRS, 3990, b"ours")),
    "fallocate": (lambda file: os.posix_fallocate(file, 0, 5500), THEIRS),
}


def make_their_change(path):
    overwrite(path, 4000, THEIRS[4000:])
    os.setxattr(path, "user.theirs", b"1")


@pytest.mark.parametrize("moment", ["before the lookup", "before the update"])
def test_a_change_from_an_old_view_keeps_another_mounts(place, moment):
    proxy = place.proxy()
    proxy.withhold_events()
    ours, theirs = place.mount(via=proxy), place.lockless_mount()
    for name, (change, _) in CHANGES.items():
        (theirs / name).write_bytes(OLD)
        with opened(ours / name, os.O_RDWR) as descriptor:
            assert_same(os.read(descriptor, 9000), OLD)
            if moment == "before the lookup":
                make_their_change(theirs / name)
            else:
                proxy.before("UpdateEntry", lambda: make_their_change(theirs / name), name)
            change(descriptor)
        assert "xattr-user.theirs" in place.filer.lookup(place.path(name)).extended
    place.check({name: expected for name, (_, expected) in CHANGES.items()})
    assert place.filer.lookup(place.path("chmod")).attributes.file_mode == 0o600


def test_a_link_from_an_old_view_keeps_another_mounts_data(place):
    ours, theirs = place.deaf_mount(), place.mount()
    (ours / "file").write_bytes(OLD)
    os.link(ours / "file", ours / "second")
    make_their_change(theirs / "second")
    os.link(ours / "file", ours / "third")
    (ours / "second").unlink()
    place.check({"file": THEIRS, "third": THEIRS})


def test_a_chmod_that_races_an_upload_keeps_the_upload(place):
    proxy = place.proxy()
    mount = place.mount(via=proxy)
    (mount / "file").write_bytes(OLD)
    proxy.before("UpdateEntry", lambda: place.put("file", THEIRS), "file")
    (mount / "file").chmod(0o600)
    place.check({"file": THEIRS})


@both_versions
def test_a_condition_goes_only_to_a_filer_that_knows_them(place):
    conditions = weed_version() >= (4, 41)
    place.put("file", noise(5 * MIB))
    proxy = place.proxy()
    (place.mount(via=proxy) / "file").chmod(0o600)
    [update] = proxy.requests("UpdateEntry")
    file_ids = sorted(chunk.file_id for chunk in place.chunks("file"))
    assert [sorted(clause.fids) for clause in update.condition.clauses] == [file_ids] * conditions


@needs_weed(4, 41, "a condition on the chunks")
def test_a_refused_conditional_write_starts_again_from_the_new_entry(place):
    def change_only_the_chunks(name):  # As `weed mount` does.
        entry = place.filer.lookup(place.path(name))
        chunk = place.upload(THEIRS)
        del entry.chunks[:]
        entry.chunks.add(file_id=chunk.file_id, size=chunk.size,
                         modified_ts_ns=chunk.modified_ts_ns)
        place.filer.rpc.call("UpdateEntry", directory=place.folder, entry=entry)

    proxy = place.proxy()
    mount = place.mount(via=proxy)
    for name, (change, _) in CHANGES.items():
        (mount / name).write_bytes(OLD)
        with opened(mount / name, os.O_RDWR) as descriptor:
            proxy.before("UpdateEntry", lambda: change_only_the_chunks(name), name)
            change(descriptor)
    place.check({name: expected for name, (_, expected) in CHANGES.items()})


@needs_weed(4, 48, "a condition on the whole entry")
def test_the_first_commit_keeps_a_chmod_that_it_has_not_heard_of(place):
    mount = place.deaf_mount()
    with (mount / "file").open("wb") as file:
        entry = place.filer.lookup(place.path("file"))
        entry.attributes.file_mode = 0o600  # As `weed mount` does, leaving our keys as they are.
        place.filer.rpc.call("UpdateEntry", directory=place.folder, entry=entry)
        file.write(OLD)
    assert place.filer.lookup(place.path("file")).attributes.file_mode == 0o600
    place.check({"file": OLD})


# Appending.

LINES = [b"line %d %s\n" % (number, b"x" * (number * 37 % 300)) for number in range(60)]


def test_mounts_that_take_turns_appending_lose_no_line(place):
    mounts = [place.deaf_mount(), place.mount(env=clock_off_by("-1h"))]
    for number, line in enumerate(LINES):
        append(mounts[number % 2] / "log", line)
    place.check({"log": b"".join(LINES)})


@pytest.mark.parametrize("sync", [True, False], ids=["with fsync", "without"])
def test_mounts_that_append_without_reopening_lose_no_line(place, sync):
    mounts, flags = [place.deaf_mount(), place.mount()], os.O_WRONLY | os.O_APPEND | os.O_CREAT
    lines = LINES if sync else LINES[:20]  # Those fit one page, so the kernel splits none.
    with opened(mounts[0] / "log", flags) as first, opened(mounts[1] / "log", flags) as second:
        for number, line in enumerate(lines):
            os.write((first, second)[number % 2], line)
            if sync:
                os.fsync((first, second)[number % 2])
    log = place.filer.get(place.path("log"))
    assert (list if sync else sorted)(log.splitlines(True)) == (list if sync else sorted)(lines)
    for mount in mounts:
        assert_same((mount / "log").read_bytes(), log)
    place.check({"log": log})


@pytest.mark.parametrize("header_first", [False, True], ids=["append first", "header first"])
def test_an_append_beside_another_write_covers_no_line(place, header_first):
    ours, theirs = place.deaf_mount(), place.mount()
    (ours / "log").write_bytes(b"header\n")
    with opened(ours / "log", os.O_WRONLY | os.O_APPEND) as end, \
            opened(ours / "log", os.O_WRONLY) as start:
        append(theirs / "log", b"theirs\n")
        writes = [(end, b"ours\n"), (start, b"HEADER")]
        for descriptor, data in reversed(writes) if header_first else writes:
            os.write(descriptor, data)
    assert place.filer.get(place.path("log")) == b"HEADER\ntheirs\nours\n"


def test_an_append_after_another_host_has_emptied_the_file_leaves_no_hole(place):
    ours, theirs = place.deaf_mount(), place.mount()
    (ours / "log").write_bytes(OLD)
    with opened(ours / "log", os.O_WRONLY | os.O_APPEND) as descriptor:
        os.truncate(theirs / "log", 0)
        os.write(descriptor, b"after\n")
    assert (ours / "log").read_bytes() == place.filer.get(place.path("log")) == b"after\n"


# Rotated and replaced files.

@pytest.mark.parametrize("moment", ["before the write", "before the update"])
def test_writes_follow_a_file_that_another_host_rotates(place, moment):
    proxy = place.proxy()
    ours, theirs = place.mount(via=proxy), place.lockless_mount()
    place.put("log", b"old\n")
    wait_until(lambda: proxy.requests("SubscribeMetadata"), "a subscription")

    def rotate():
        os.rename(theirs / "log", theirs / "log.1")
        (theirs / "log").write_bytes(b"new\n")

    with opened(ours / "log", os.O_WRONLY | os.O_APPEND) as descriptor:
        if moment == "before the write":
            rotate()
        else:
            proxy.before("UpdateEntry", rotate, "log")
        os.write(descriptor, b"ours\n")
    place.check({"log": b"new\n", "log.1": b"old\nours\n"})


def test_a_file_that_has_taken_the_name_never_gets_our_writes(place):
    ours, theirs = place.deaf_mount(), place.mount()

    def rename_over(name):
        (theirs / "next").write_bytes(b"new")
        os.rename(theirs / "next", theirs / name)

    def recreate(name):
        (theirs / name).unlink()
        (theirs / name).write_bytes(b"new")

    def rotate(name):
        os.rename(theirs / name, theirs / "rotated")
        (theirs / name).write_bytes(b"new")

    ways = {"rename": rename_over, "recreate": recreate, "rotate": rotate,
            "upload": lambda name: place.put(name, b"new")}

    def write_to_the_old_one(name):
        descriptor = os.open(ours / name, os.O_WRONLY)
        ways[name](name)
        os.write(descriptor, b"for the old file")
        with pytest.raises(OSError) as caught:
            os.close(descriptor)
        assert caught.value.errno in (errno.ESTALE, errno.EIO)

    for name in ways:
        place.put(name, b"old")
    with ThreadPoolExecutor(len(ways)) as pool:  # Each waits a while for news of a rename.
        list(pool.map(write_to_the_old_one, ways))
    place.check(dict.fromkeys(ways, b"new"))


def test_a_late_flush_does_not_bring_a_deleted_file_back(place):
    descriptor = os.open(place.mount() / "file", os.O_WRONLY | os.O_CREAT)
    place.filer.delete(place.path("file"))
    with pytest.raises(OSError):
        try:
            os.write(descriptor, b"too late")
        finally:
            os.close(descriptor)
    assert stored_names(place.cluster, place.folder) == []


@pytest.mark.parametrize("events", [True, False], ids=["with events", "without"])
def test_a_file_that_is_replaced_while_we_read_never_gives_zeros(place, events):
    reader, writer = place.mount() if events else place.deaf_mount(), place.mount()
    old, new = noise(2 * MIB, "old"), noise(2 * MIB, "new")
    ways = {
        "upload": lambda name: place.put(name, new),
        "rewrite": lambda name: (writer / name).write_bytes(new),
        "shorten": lambda name: (writer / name).write_bytes(new[:100 * KIB + 1]),
        "rename": lambda name: ((writer / "next").write_bytes(new),
                                os.rename(writer / "next", writer / name)),
        "delete": lambda name: (writer / name).unlink(),
    }
    descriptors = {}
    try:
        for name, change in ways.items():
            place.filer.create(place.path(name), [
                place.upload(old[at:at + 256 * KIB], at) for at in range(0, len(old), 256 * KIB)])
            descriptors[name] = os.open(reader / name, os.O_RDONLY)
            assert os.read(descriptors[name], 100) == old[:100]
            change(name)
        for vacuumed in (False, True):
            if vacuumed:
                place.vacuum()
            for name, descriptor in descriptors.items():
                for at in [100 * KIB, *random.Random(vacuumed).sample(range(0, 2 * MIB, 4096), 20)]:
                    try:
                        got = os.pread(descriptor, 4096, at)
                    except OSError as error:
                        assert error.errno == errno.ESTALE, name
                    else:
                        assert got in (old[at:at + len(got)], new[at:at + len(got)]), (name, at)
                        assert len(got) == 4096 or name == "shorten"
    finally:
        for descriptor in descriptors.values():
            os.close(descriptor)


# Sizes and times.

def test_a_listing_never_takes_a_growing_files_size_back(place):
    mount, done = place.mount(), threading.Event()
    (mount / "file").touch()

    def keep_listing():
        sizes = []
        while not done.is_set():
            sizes += [entry.stat().st_size for entry in os.scandir(mount.path)]
        return sizes

    with ThreadPoolExecutor(1) as pool:
        listed = pool.submit(keep_listing)
        try:
            with opened(mount / "file", os.O_WRONLY | os.O_APPEND) as descriptor:
                for number in range(1, 600):
                    os.write(descriptor, b"x" * 100)
                    assert os.fstat(descriptor).st_size == 100 * number
                    if number % 10 == 0:
                        os.fsync(descriptor)
        finally:
            done.set()
    assert listed.result() == sorted(listed.result())
    assert len(set(listed.result())) > 1


def test_a_listing_that_is_older_than_a_commit_does_not_take_the_size_back(place):
    proxy = place.proxy()
    mount = place.mount(via=proxy)

    def answer_late(_, forward):
        entries = list(forward())
        os.write(descriptor, b"committed")
        os.fsync(descriptor)
        return entries

    with opened(mount / "file", os.O_WRONLY | os.O_CREAT) as descriptor:
        wait_until(lambda: proxy.requests("ListEntries"), "the search for leftover files")
        proxy.intercept("ListEntries", answer_late)
        assert [entry.stat().st_size for entry in os.scandir(mount.path)] == [9]
        assert os.fstat(descriptor).st_size == 9


def check_mtime_is_long_ago(place, mount):
    assert (mount / "file").stat().st_mtime_ns == LONG_AGO
    assert (place.mount() / "file").stat().st_mtime_ns == LONG_AGO
    assert place.filer.get(place.path("file")) == b"data"


@pytest.mark.parametrize("by", ["descriptor", "name", "another mount"])
def test_a_late_flush_keeps_an_mtime_that_was_set(place, by):
    mount, other = place.mount(), place.mount()
    with opened(mount / "file", os.O_WRONLY | os.O_CREAT) as descriptor:
        os.write(descriptor, b"data")
        os.utime({"descriptor": descriptor, "name": mount / "file",
                  "another mount": other / "file"}[by], ns=(LONG_AGO, LONG_AGO))
    check_mtime_is_long_ago(place, mount)


@pytest.mark.parametrize("reopen", [False, True], ids=["plain", "opened again meanwhile"])
def test_mapped_pages_that_are_written_late_keep_an_mtime_that_was_set(place, reopen):
    mount = place.mount()
    (mount / "file").write_bytes(b"....")
    with opened(mount / "file", os.O_RDWR) as descriptor, mmap.mmap(descriptor, 4) as memory:
        memory[:] = b"data"
        os.utime(mount / "file", ns=(LONG_AGO, LONG_AGO))
        if reopen:
            os.close(os.open(mount / "file", os.O_RDWR))
    check_mtime_is_long_ago(place, mount)


def test_a_write_after_setting_the_mtime_moves_it_on(place):
    mount = place.mount()
    with opened(mount / "file", os.O_WRONLY | os.O_CREAT) as descriptor:
        os.utime(descriptor, ns=(LONG_AGO, LONG_AGO))
        os.write(descriptor, b"data")
    assert (place.mount() / "file").stat().st_mtime_ns > LONG_AGO
