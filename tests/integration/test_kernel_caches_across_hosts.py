"""The names, sizes and pages that the kernel has cached must not mislead it about another host."""

import errno
import os
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from harness import wait_until
from harness.filer import MODE_DIRECTORY, MODE_STICKY, MODE_SYMLINK
from harness.proxy import Fault
from harness.racing import OK, outcome
from place import append
from reading import MIB, assert_same, noise, opened, raises_errno
from users import as_user, needs_root
from writing import needle_exists

pytestmark = pytest.mark.both_versions

# Two folders that were made at the same time, and not both under a lock, pass for one.
LONG_AGO = {"crtime": 1_000_000_000, "mtime": 1_000_000_000}

# Seconds in which a call that does not wait for the kernel's cache would have gone wrong.
A_MOMENT = 0.05


@pytest.fixture(params=["true", "false"], ids=["locks", "no locks"])
def locks(request):
    return f"--distributed-locks={request.param}"


def stored(place, name):
    """All that the filer has at and below a name, but for the times."""
    entry = place.filer.lookup(place.path(name))
    if entry.is_directory:
        listed = place.filer.rpc.stream("ListEntries", directory=place.path(name))
        inside = {item.entry.name: stored(place, f"{name}/{item.entry.name}") for item in listed}
    else:
        inside = place.filer.get(place.path(name))
    xattrs = {key: value for key, value in entry.extended.items() if key.startswith("xattr-")}
    return inside, entry.attributes.file_mode, entry.attributes.uid, entry.hard_link_id, xattrs


def numbered(attributes):
    """As a mount makes its entries. An old filer gives them no number of its own."""
    return {"inode": random.getrandbits(62) | 2, **attributes}


def make_file(place, name, data, **attributes):
    place.filer.create(place.path(name), content=data, attributes=numbered(attributes),
                       extended={"xattr-user.a": b"1"})


def make_folder(place, name, data, **attributes):
    for folder in (name, f"{name}/empty"):
        place.filer.create(place.path(folder), mode=MODE_DIRECTORY | 0o755,
                           attributes=numbered(attributes))
    make_file(place, f"{name}/file", data, **attributes)


def await_following(proxy, place, name):
    """A mount that has grown too slow does not follow the move until it is asked to."""
    def asked():
        return any(f"{call.directory}/{call.name}" == place.path(name)
                   for call in proxy.requests("LookupDirectoryEntry"))

    with suppress(TimeoutError):
        wait_until(asked, "the mount to follow the move", 0.5)


@contextmanager
def names_pinned(proxy, folder, pool):
    """The kernel needs a folder's lock to drop a name in it, and holds that during a lookup."""
    arrived, released = threading.Event(), threading.Event()
    proxy.before("LookupDirectoryEntry", lambda: (arrived.set(), released.wait(60)), "slow")
    lookup = pool.submit((folder / "slow").exists)
    assert arrived.wait(60)
    try:
        yield
    finally:
        released.set()
        lookup.result()


def write_over(path):
    with opened(path, os.O_WRONLY | os.O_TRUNC) as descriptor:
        os.write(descriptor, b"ours")


def truncate_while_open(path):
    os.truncate(path, 1)


# Each is given the path, and is true, or None, if it has seen what is there now.
ON_A_FILE = {
    "read": lambda path: path.read_bytes() == b"new",
    "write": write_over,
    "truncate": lambda path: os.truncate(path, 1),
    "truncate-open": truncate_while_open,
    "chmod": lambda path: path.chmod(0o600),
    "setxattr": lambda path: os.setxattr(path, "user.b", b"2"),
    "removexattr": lambda path: os.removexattr(path, "user.a"),
    "link": lambda path: os.link(path, path.parent.parent / "made"),
}
ON_A_FOLDER = {
    "list": lambda path: "added" in os.listdir(path),
    "read": lambda path: (path / "file").read_bytes() == b"new",
    "read-added": lambda path: (path / "added").read_bytes() == b"added",
    "write": lambda path: write_over(path / "file"),
    "chmod": lambda path: path.chmod(0o700),
    "chown-inside": lambda path: os.chown(path / "file", 12, 34),
    "create": lambda path: (path / "made").touch(exist_ok=False),
    "mkdir": lambda path: (path / "made").mkdir(),
    "symlink": lambda path: (path / "made").symlink_to("file"),
    "link": lambda path: os.link(path / "added", path / "made"),
    "unlink": lambda path: (path / "file").unlink(),
    "rmdir": lambda path: (path / "empty").rmdir(),
    "rename": lambda path: os.rename(path / "file", path / "made"),
}


@pytest.mark.parametrize("make, calls", [(make_file, ON_A_FILE), (make_folder, ON_A_FOLDER)],
                         ids=["file", "folder"])
def test_a_call_acts_on_what_has_taken_a_moved_name(place, locks, make, calls):
    for case in calls:
        make(place, f"{case}/name", b"old", **LONG_AGO)
        make(place, f"{case}/next", b"new")
        if make is make_folder:
            make_file(place, f"{case}/next/added", b"added")
    proxy = place.proxy()
    mount = place.listening_mount(locks, via=proxy)
    wrong = []
    for case, call in calls.items():
        path, backup = mount / f"{case}/name", stored(place, f"{case}/name")
        for known in (path, *(path / name for name in ("file", "empty") if path.is_dir())):
            known.stat()
        with ThreadPoolExecutor(2) as pool, opened(path if call is truncate_while_open else "/"):
            with names_pinned(proxy, path.parent, pool):
                place.filer.rename(place.path(f"{case}/name"), place.path(f"{case}/backup"))
                place.filer.rename(place.path(f"{case}/next"), place.path(f"{case}/name"))
                await_following(proxy, place, f"{case}/backup")
                outcome = pool.submit(call, path)
                wait([outcome], A_MOMENT)
            failure = outcome.exception()
        if failure or outcome.result() is False or stored(place, f"{case}/backup") != backup:
            wrong.append((case, failure))
    assert wrong == []


@pytest.mark.parametrize("links", [2, 9])
def test_open_does_not_reach_a_hard_link_by_a_name_that_it_has_lost(place, locks, links):
    make_file(place, "name", b"old")
    make_file(place, "next", b"new")
    mount = deaf_mount(place, locks)
    for number in range(1, links):
        os.link(mount / "name", mount / f"link-{number}")
    assert (mount / "name").read_bytes() == b"old"
    place.filer.rename(place.path("name"), place.path("backup"))
    place.filer.rename(place.path("next"), place.path("name"))
    assert (mount / "name").read_bytes() == b"new"
    assert (mount / "link-1").read_bytes() == b"old"


def deaf_mount(place, *flags):
    proxy = place.proxy()
    proxy.withhold_events()
    return place.mount(*flags, via=proxy)


def test_a_symlink_that_was_just_replaced_leads_to_its_new_target(place, locks):
    for target in ("old", "new"):
        make_file(place, target, target.encode())
        place.filer.create(place.path(f"to-{target}"), mode=MODE_SYMLINK | 0o777,
                           attributes={"symlink_target": target})
    mount = deaf_mount(place, locks)
    assert (mount / "to-old").read_bytes() == b"old"
    place.filer.rename(place.path("to-new"), place.path("to-old"))
    assert (mount / "to-old").read_bytes() == b"new"


def test_descriptors_go_on_reaching_what_was_moved(place, locks):
    make_folder(place, "name", b"old", **LONG_AGO)
    make_folder(place, "next", b"new")
    untouched = stored(place, "next")
    proxy = place.proxy()
    mount = place.listening_mount(locks, via=proxy)
    with opened(mount / "name") as folder, opened(mount / "name/file", os.O_RDWR) as file:
        place.filer.rename(place.path("name"), place.path("backup"))
        place.filer.rename(place.path("next"), place.path("name"))
        await_following(proxy, place, "backup")
        wait_until(lambda: (mount / "name/file").read_bytes() == b"new", "the move", 10)
        wait_until(lambda: os.stat("file", dir_fd=folder).st_ino == os.fstat(file).st_ino,
                   "the events", 10, ignoring=(OSError,))

        for _ in range(2):
            os.fchmod(file, 0o600)
            os.fchmod(folder, 0o700)
            os.setxattr(file, "user.b", b"2")
            os.ftruncate(file, 2)
            write_over(f"/proc/self/fd/{file}")
            with raises_errno(errno.ENOENT):
                os.stat("missing", dir_fd=folder)
            os.close(os.open("made", os.O_WRONLY | os.O_CREAT | os.O_EXCL, dir_fd=folder))
            os.close(os.open("made", os.O_WRONLY | os.O_TRUNC, dir_fd=folder))
            os.chmod("made", 0o600, dir_fd=folder)
            os.mkdir("inner", dir_fd=folder)
            os.link("made", "link", src_dir_fd=folder, dst_dir_fd=folder)
            os.rename("link", "inner/link", src_dir_fd=folder, dst_dir_fd=folder)
            assert sorted(os.listdir(f"/proc/self/fd/{folder}")) == [
                "empty", "file", "inner", "made"]
            for name in ("made", "inner/link"):
                os.unlink(name, dir_fd=folder)
            os.rmdir("inner", dir_fd=folder)
    assert place.filer.get(place.path("backup/file")) == b"ours"
    assert stored(place, "name") == untouched


@pytest.mark.parametrize("fate", ["moved", "removed"])
def test_an_open_folder_is_not_one_that_was_made_in_the_same_second(place, fate):
    mount, other = place.deaf_mount(), place.mount()
    for name in ("name", "next"):
        (other / name).mkdir()
    with opened(mount / "name") as folder:
        if fate == "moved":
            os.rename(other / "name", other / "backup")
        else:
            os.rmdir(other / "name")
        os.rename(other / "next", other / "name")
        with raises_errno(errno.ESTALE):
            os.mkdir("by-descriptor", dir_fd=folder)
        os.mkdir(mount / "name/by-path")
    assert os.listdir(other / "name") == ["by-path"]


THROUGH_A_DESCRIPTOR = {
    "unlink": lambda at: os.unlink("file", dir_fd=at),
    "rmdir": lambda at: os.rmdir("empty", dir_fd=at),
    "rename": lambda at: os.rename("file", "../taken", src_dir_fd=at, dst_dir_fd=at),
    "link": lambda at: os.link("file", "../linked", src_dir_fd=at, dst_dir_fd=at),
    "write": lambda at: os.close(os.open("file", os.O_WRONLY | os.O_TRUNC, dir_fd=at)),
    "chmod": lambda at: os.chmod("file", 0o600, dir_fd=at),
}


@pytest.mark.parametrize("known", [False, True], ids=["not looked up", "looked up"])
def test_a_change_through_a_folders_descriptor_spares_its_successor(place, known):
    for case in THROUGH_A_DESCRIPTOR:
        make_folder(place, f"{case}/name", b"old", **LONG_AGO)
        make_folder(place, f"{case}/next", b"new")
    mount, wrong = place.deaf_mount(), []
    for case, call in THROUGH_A_DESCRIPTOR.items():
        untouched = stored(place, f"{case}/next")
        with opened(mount / f"{case}/name") as folder:
            for name in ("file", "empty") if known else ():
                os.stat(name, dir_fd=folder)
            place.filer.rename(place.path(f"{case}/name"), place.path(f"{case}/backup"))
            place.filer.rename(place.path(f"{case}/next"), place.path(f"{case}/name"))
            result = outcome(call, folder)
        if result != "ESTALE" or stored(place, f"{case}/name") != untouched:
            wrong.append((case, result))
    assert wrong == []


def test_an_open_folder_survives_a_racing_mkdir_that_took_no_lock(place):
    mount = place.deaf_mount()
    (mount / "name").mkdir()
    with opened(mount / "name") as folder:
        created = place.filer.lookup(place.path("name")).attributes.crtime
        place.filer.create(place.path("name"), mode=MODE_DIRECTORY | 0o755,
                           attributes=numbered({"crtime": created}))
        os.mkdir("inner", dir_fd=folder)
    assert os.listdir(mount / "name") == ["inner"]


@pytest.mark.parametrize("heard", [True, False], ids=["heard of", "unheard of"])
def test_a_rename_of_a_newcomer_gives_the_new_name_to_it(place, heard):
    """The kernel has already found another file under the old name, and would name that one."""
    proxy = place.proxy()
    if not heard:
        proxy.withhold_events()
    mount, other = place.listening_mount(via=proxy), place.mount()
    (mount / "job").write_bytes(b"old")

    def replace_the_source():
        os.rename(other / "job", other / "aside")
        (other / "job").write_bytes(b"newcomer")
        time.sleep(10 * A_MOMENT)

    with opened(mount / "job"):
        proxy.before("LookupDirectoryEntry", replace_the_source, name="claimed")
        os.rename(mount / "job", mount / "claimed")
        seen = os.stat(mount / "claimed")
    assert (other / "claimed").read_bytes() == b"newcomer"
    assert (seen.st_ino, seen.st_size) == (os.stat(other / "claimed").st_ino, len(b"newcomer"))


def test_a_rename_of_our_own_file_keeps_the_path_of_its_descriptor(place):
    """Another host has just used the same temporary name."""
    mount, other = place.listening_mount(), place.mount()
    (other / "out.tmp").write_bytes(b"theirs")
    os.stat(mount / "out.tmp")
    os.rename(other / "out.tmp", other / "out")
    wait_until(lambda: not (mount / "out.tmp").exists(), "the name to go")
    # Its invalidation may still be on its way. The loss counts as recent for two seconds.
    time.sleep(10 * A_MOMENT)
    with opened(mount / "out.tmp", os.O_CREAT | os.O_WRONLY) as file:
        os.rename(mount / "out.tmp", mount / "out")
        time.sleep(10 * A_MOMENT)
        assert os.readlink(f"/proc/self/fd/{file}") == str(mount / "out")


@contextmanager
def mount_for_users(place, proxy, contained):
    """A contained daemon has its own PID namespace, so it can't tell its callers apart."""
    prefix = ["unshare", "--pid", "--fork", "--kill-child=SIGTERM"] if contained else []
    mount = place.mount("--allow-other", via=proxy, prefix=prefix)
    try:
        yield mount
    finally:
        mount.unmount()
        mount.wait()


@needs_root
@pytest.mark.parametrize("contained", [False, True], ids=["plain", "contained"])
def test_an_open_after_a_failed_one_goes_by_the_mode_as_it_is_now(place, contained):
    """No request says that the kernel's repeat of the failed one is over."""
    place.filer.create(place.path("d"), mode=MODE_DIRECTORY | 0o755)
    other, proxy = place.mount(), place.proxy()
    proxy.withhold_events()
    for name in ("gone", "secret"):
        (other / "d" / name).write_bytes(b"public")
    with mount_for_users(place, proxy, contained) as mount:
        def read(name):
            with as_user(1000, mount / "d"):
                return outcome(Path(name).read_bytes)

        assert (read("gone"), read("secret")) == (OK, OK)
        (other / "d/gone").unlink()
        assert read("gone") == "ENOENT"
        os.chmod(other / "d/secret", 0o600)
        assert read("secret") == "EACCES"


def test_an_open_after_a_failed_one_shows_the_size_as_it_is_now(place):
    other, proxy = place.mount(), place.proxy()
    proxy.withhold_events()
    mount = place.mount(via=proxy)
    for name in ("gone", "log"):
        (other / name).write_bytes(b"old")
        (mount / name).read_bytes()
    (other / "gone").unlink()
    append(other / "log", b" and new")
    assert outcome(os.open, mount / "gone", os.O_RDONLY) == "ENOENT"
    # Unlike read, sendfile stops at the size that the kernel has.
    with opened(mount / "log") as file, opened(os.devnull, os.O_WRONLY) as nowhere:
        assert os.sendfile(nowhere, file, 0, MIB) == len(b"old and new")


@needs_root
@pytest.mark.parametrize("contained", [False, True], ids=["plain", "contained"])
def test_a_sticky_folder_protects_a_file_that_the_kernel_has_not_seen(place, contained):
    place.filer.create(place.path("tmp"), mode=MODE_DIRECTORY | MODE_STICKY | 0o777)
    make_file(place, "tmp/ours", b"ours", uid=1000)
    proxy = place.proxy()
    # The first lookup is the kernel's, and the second the rename's own.
    for action in (lambda: None, lambda: make_file(place, "tmp/theirs", b"theirs", uid=2000)):
        proxy.before("LookupDirectoryEntry", action, name="theirs")
    with mount_for_users(place, proxy, contained) as mount:
        with as_user(1000, mount / "tmp"), raises_errno(errno.EPERM):
            os.rename("ours", "theirs")
    assert place.filer.get(place.path("tmp/theirs")) == b"theirs"


def test_an_earlier_repeat_does_not_excuse_a_later_call(place, locks):
    """The kernel repeats a stat after ESTALE too, and no request says when that repeat is over."""
    for age, name in enumerate(("name", "second", "third")):
        make_folder(place, f"in/{name}", name.encode(), crtime=LONG_AGO["crtime"] + 100 * age)
    proxy = place.proxy()
    mount = place.listening_mount(locks, via=proxy)
    with ThreadPoolExecutor(1) as caller, ThreadPoolExecutor(1) as pool:
        for successor, call in (("second", lambda: (mount / "in/name/missing").exists()),
                                ("third", (mount / "in/name/file").read_bytes)):
            caller.submit((mount / "in/name/file").stat).result()
            with names_pinned(proxy, mount / "in", pool):
                place.filer.rename(place.path("in/name"), place.path(f"in/before-{successor}"))
                place.filer.rename(place.path(f"in/{successor}"), place.path("in/name"))
                await_following(proxy, place, f"in/before-{successor}")
                outcome = caller.submit(call)
                wait([outcome], A_MOMENT)
        assert outcome.result() == b"third"


def create_exclusively(path):
    with raises_errno(errno.EEXIST):
        path.touch(exist_ok=False)


# Each gets a reply that has the file's size in it.
TELLING_THE_SIZE = {
    "stat": os.stat,
    "lookup": create_exclusively,
    "list": lambda path: os.listdir(path.parent),
    "chmod": lambda path: path.chmod(0o600),
    "link": lambda path: os.link(path, path.with_name("link")),
}


def test_a_file_that_has_grown_shows_no_padding(proxied, proxy, new_mount, folder, locks):
    """The kernel drops pages in order, so a stalled read of the first keeps the last in place."""
    mount, other = new_mount(proxied, locks), new_mount(proxied, locks)
    seen = {}
    for case, tell in TELLING_THE_SIZE.items():
        name = f"{folder}/{case}/log"
        head, tail = proxied.filer.upload(noise(2 * MIB)), proxied.filer.upload(b"one ", 2 * MIB)
        proxied.filer.create(name, [head, tail])
        with (opened(other / name, os.O_WRONLY | os.O_APPEND) as writer,
              opened(mount / name) as reader, ThreadPoolExecutor(3) as pool):
            assert os.pread(reader, 100, 2 * MIB) == b"one "
            proxy.inject(head.file_id, Fault.HANG_UP)
            try:
                stalled = pool.submit(os.pread, reader, 1, 0)
                wait_until(lambda: proxy.gets(head.file_id), "the read to stall")
                os.write(writer, b"two")
                os.fsync(writer)
                time.sleep(A_MOMENT)  # for the event
                told = pool.submit(tell, mount / name)
                wait([told], A_MOMENT)
                read = pool.submit(os.pread, reader, 7, 2 * MIB)
                wait([read], A_MOMENT)
            finally:
                proxy.heal(head.file_id)
            stalled.result(), told.result()
            seen[case] = read.result()
            wait_until(lambda: os.pread(reader, 100, 2 * MIB) == b"one two", "the new bytes")
    assert {case: data for case, data in seen.items() if data not in (b"one ", b"one two")} == {}


# In a process of its own, since the interpreter's lock is held during a page fault.
MAPPER = """
import mmap, os, sys
descriptor = os.open(sys.argv[1], os.O_RDWR)
memory = mmap.mmap(descriptor, 0)
for line in sys.stdin:
    try:
        exec(line)
        print("done", flush=True)
    except OSError as error:
        print(error.errno, flush=True)
"""


@contextmanager
def mapped(path):
    """Gives a function that runs a statement on `memory`, and raises its OSError."""
    with subprocess.Popen([sys.executable, "-c", MAPPER, path], text=True, stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE) as mapper:
        def run(statement):
            print(statement, file=mapper.stdin, flush=True)
            if (answer := mapper.stdout.readline().strip()) != "done":
                raise OSError(int(answer), statement)

        yield run


@pytest.mark.parametrize("events", [True, False], ids=["events", "no events"])
def test_hosts_that_map_one_page_keep_each_others_bytes(place, locks, events):
    # The last page is left alone, so that the filer frees nothing that a merge needs.
    expected = bytearray(noise(3 * 4096))
    place.put("file", bytes(expected))
    mounts = [place.mount(locks) if events else deaf_mount(place, locks) for _ in range(2)]
    with mapped(mounts[0] / "file") as first, mapped(mounts[1] / "file") as second:
        for turn, run in enumerate((first, second)):
            expected[turn:8000:2] = bytes([turn + 1]) * 4000
            run(f"memory[{turn}:8000:2] = bytes([{turn + 1}]) * 4000")
        # A write counts even where it leaves a byte as this host had it.
        expected[8100:8102] = expected[8100], 7
        first(f"memory[8100:8102] = bytes([{expected[8100] ^ 1}, 7])")
        first("memory.flush()")
        second(f"os.pwrite(descriptor, bytes([{expected[8100]}]), 8100)")
        second("memory.flush()")
        assert_same(place.filer.get(place.path("file")), expected)
        second("import time")
        second("while memory[0] != 1: time.sleep(0.01)")
    place.check({"file": expected})


@contextmanager
def overwritten_while_mapped(place, locks, theirs):
    """A mapping of 100 zeros with its first byte changed, after the filer has freed those zeros."""
    place.put("file", bytes(100))
    [base] = place.chunks("file")
    with mapped(deaf_mount(place, locks) / "file") as late:
        late("memory[0] = 1")
        with opened(place.mount(locks) / "file", os.O_WRONLY) as descriptor:
            os.write(descriptor, theirs)
        wait_until(lambda: not needle_exists(place.cluster, base), "the old bytes to be freed")
        yield late


def test_a_mapped_page_is_merged_after_its_old_bytes_were_freed(place, locks):
    with overwritten_while_mapped(place, locks, bytes(50) + b"x" * 50) as late:
        late("memory.flush()")
    place.check({"file": b"\1" + bytes(49) + b"x" * 50})


def test_a_mapped_page_that_cannot_be_merged_gives_an_error(place, locks):
    with overwritten_while_mapped(place, locks, b"x" * 100) as loser:
        place.vacuum()
        with raises_errno(errno.EIO):
            loser("memory.flush()")
    place.check({"file": b"x" * 100})


@pytest.mark.parametrize("first", ["ours", "theirs"])
def test_a_mapped_page_does_not_store_an_append_where_the_kernel_had_it(place, locks, first):
    place.put("file", b"header..")
    with mapped(deaf_mount(place, locks) / "file") as ours:
        theirs = place.mount(locks) / "file"
        ours("log = os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND); memory[0] = ord('H')")
        appends = [lambda: ours("os.write(log, b'ours')"), lambda: append(theirs, b"THEIRS")]
        for call in appends if first == "ours" else reversed(appends):
            call()
        ours("memory[1] = ord('E'); memory.flush(); os.close(log)")
    assert place.filer.get(place.path("file")) in (b"HEader..THEIRSours", b"HEader..oursTHEIRS")


def test_a_file_with_a_changed_page_can_be_truncated_after_another_hosts_write(place, locks):
    place.put("file", bytes(8192))
    with mapped(deaf_mount(place, locks) / "file") as ours:
        ours("memory[0] = 1")
        append(place.mount(locks) / "file", b"theirs")
        ours("os.ftruncate(descriptor, 9000); memory.flush()")
    place.check({"file": b"\1" + bytes(8191) + b"theirs" + bytes(802)})


READ_AFTER_A_PAUSE = """
import mmap, os, sys
descriptor = os.open(sys.argv[1], os.O_RDONLY)
mapping = mmap.mmap(descriptor, 0, prot=mmap.PROT_READ)
print(flush=True)
input()
print(os.fstat(descriptor).st_size, flush=True)
input()
print(mapping[:1], os.pread(descriptor, 1, 0))
"""


def test_a_file_that_has_shrunk_and_changed_again_can_still_be_mapped(cluster, new_mount, folder,
                                                                      locks):
    """Neither a page fault nor a read before the end asks for the size."""
    ours, theirs = (new_mount(cluster, locks) / folder / "file" for _ in range(2))
    theirs.parent.mkdir(exist_ok=True)
    theirs.write_bytes(b"a" * 8192)
    with subprocess.Popen([sys.executable, "-c", READ_AFTER_A_PAUSE, ours], text=True,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
        reader.stdout.readline()
        os.truncate(theirs, 100)
        wait_until(lambda: ours.stat().st_size == 100, "the smaller size to show")
        print(file=reader.stdin, flush=True)
        assert reader.stdout.readline() == "100\n"
        with opened(theirs, os.O_WRONLY) as descriptor:
            os.write(descriptor, b"b")
        time.sleep(1.5)  # For the event, since any question would tell the kernel the size.
        assert reader.communicate("\n")[0] == "b'b' b'b'\n"
