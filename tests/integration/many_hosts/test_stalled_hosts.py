"""A host that stalls or restarts in the middle of something harms nobody when it comes back."""

import fcntl
import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import pytest

from harness.filer_proxy import Refusal
from harness.racing import OK, on_each, outcome, together
from harness.waiting import PATIENCE, wait_until
from hosts import await_deletions, stored_data, write_and_sync
from place import append
from reading import opened
from versions import both_versions
from writing import KEEP_SIZE, PUNCH_HOLE, fallocate, stored_names

pytestmark = both_versions

SHORT_LEASE = ("--lock-lease", "2s")


@contextmanager
def doomed(path):
    """A descriptor whose close may fail."""
    descriptor = os.open(path, os.O_RDWR)
    try:
        yield descriptor
    finally:
        with suppress(OSError):
            os.close(descriptor)


def write_under_lock(path, lock=fcntl.flock):
    with opened(path, os.O_RDWR) as file:
        lock(file, fcntl.LOCK_EX)
        write_and_sync(file, b"rival")


class Renewals:
    """While `refused` is set, the mount behind the proxy can neither take nor renew a lease."""

    def __init__(self, proxy):
        self.refused = threading.Event()
        for method in ("DistributedLock", "KvPut"):
            proxy.intercept(method, self._handle, once=False)

    def _handle(self, _, forward):
        if self.refused.is_set():
            raise Refusal()
        return forward()

    @contextmanager
    def refusing(self):
        self.refused.set()
        try:
            yield
        finally:
            self.refused.clear()


def test_a_holder_that_has_lost_its_lock_cannot_change_the_file(place):
    """One stall serves every kind of lock and change, each on a file of its own."""
    changes = {
        "earlier write": os.fsync,
        "write": lambda file: write_and_sync(file, b"stale"),
        "truncate": lambda file: os.ftruncate(file, 1),
        "punch": lambda file: fallocate(file, PUNCH_HOLE | KEEP_SIZE, 0, 2),
    }
    cases = {f"{change} under {lock.__name__}": (lock, change)
             for lock in (fcntl.flock, fcntl.lockf) for change in changes}
    holder, rival = place.mount(*SHORT_LEASE), place.mount()
    with ExitStack() as stack:
        files = {}
        for name, (lock, _) in cases.items():
            (rival / name).write_bytes(b"first")
            files[name] = stack.enter_context(doomed(holder / name))
            lock(files[name], fcntl.LOCK_EX)
        for name, (_, change) in cases.items():
            if change == "earlier write":
                os.pwrite(files[name], b"stale", 0)
        holder.freeze()
        try:
            assert set(on_each(list(cases), lambda _, name: write_under_lock(
                rival / name, cases[name][0]))) == {OK}
        finally:
            holder.thaw()
        allowed = [name for name, (_, change) in cases.items()
                   if outcome(changes[change], files[name]) == OK]
    assert {name: place.filer.get(place.path(name)) for name in cases} == dict.fromkeys(
        cases, b"rival")
    assert allowed == []
    for name in cases:
        append(holder / name, b", and a new descriptor")


def outlast_a_file_lock(place, proxy, holder, rival):
    """A commit is on its way while its lock runs out, and is not made again afterwards."""
    renewals = Renewals(proxy)

    def lose_the_lock():
        with renewals.refusing():
            write_under_lock(rival / "locked/file")

    (holder / "locked").mkdir()
    (holder / "locked/file").write_bytes(b"first")
    with doomed(holder / "locked/file") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        proxy.before("UpdateEntry", lose_the_lock, "file")
        result = outcome(write_and_sync, file, b"stale")
    assert place.filer.get(place.path("locked/file")) == b"rival"
    assert result != OK


def outlast_a_folders_lease(place, proxy, stalled, other):
    """A new link stores the whole entry that it has read, with no condition to catch an old one."""
    renewals = Renewals(proxy)
    (other / "linked").mkdir()
    (other / "linked/file").write_bytes(b"")
    os.link(other / "linked/file", other / "linked/first link")
    lines, outlasted = [], threading.Event()

    def stall(_, forward):
        answer = forward()
        if not outlasted.is_set() and len(lines) < 5:
            if proxy.requests("DistributedLock"):
                outlasted.set()
            with renewals.refusing():
                lines.append(b"%d\n" % len(lines))
                append(other / "linked/file", lines[-1])
        return answer

    proxy.intercept("LookupDirectoryEntry", stall, "file", once=False)
    result = outcome(os.link, stalled / "linked/file", stalled / "linked/link")
    proxy.heal()
    assert place.filer.get(place.path("linked/file")) == b"".join(lines)
    assert (result, place.filer.lookup(place.path("linked/file")).hard_link_counter) == (OK, 3)
    assert outlasted.is_set()


def test_a_change_that_outlasts_its_lease_undoes_nothing(place):
    """Each case waits until a folder's lease has run out, so they run side by side."""
    cases = []
    for case in (outlast_a_file_lock, outlast_a_folders_lease):
        proxy = place.proxy()
        proxy.withhold_events()
        cases.append(partial(case, place, proxy, place.mount(*SHORT_LEASE, via=proxy),
                             place.mount()))
    together(cases)


# A change whose answer is lost, what another host does once the leases have run out, and the names
# that this leaves of "file" and its link "twin".
CHANGES_IN_DOUBT = {
    "renamed back": ("rename file new", "rename new file", ["file", "twin"]),
    "renamed on": ("rename file new", "rename new third", ["third", "twin"]),
    "linked back": ("rename file new", "link new file", ["file", "new", "twin"]),
    "twin renamed": ("rename file new", "rename twin file", ["file", "new"]),
    "unlinked again": ("link file new", "unlink new", ["file", "twin"]),
    "source removed": ("link file new", "unlink file", ["new", "twin"]),
    "linked again": ("unlink file", "link twin file", ["file", "twin"]),
}


def leave_in_doubt(proxy, stalled, other, case):
    def perform(host, command):
        call, *names = command.split()
        getattr(os, call)(*(host / case / name for name in names))

    def change_it_further():
        with renewals.refusing():
            perform(other, theirs)

    ours, theirs, _ = CHANGES_IN_DOUBT[case]
    renewals = Renewals(proxy)
    (other / case).mkdir()
    (other / case / "file").write_bytes(b"data")
    perform(other, "link file twin")
    methods = {"rename": "AtomicRenameEntry", "link": "CreateEntry", "unlink": "DeleteEntry"}
    proxy.drop_answer(methods[ours.split()[0]], meanwhile=change_it_further)
    return outcome(perform, stalled, ours)


def test_a_change_that_cannot_be_confirmed_is_not_made_twice_or_denied(place):
    other, cases = place.mount(), []
    for case in CHANGES_IN_DOUBT:
        proxy = place.proxy()
        cases.append(partial(leave_in_doubt, proxy, place.mount(via=proxy), other, case))
    results = dict(zip(CHANGES_IN_DOUBT, together(cases)))
    assert results == dict.fromkeys(CHANGES_IN_DOUBT, "EIO")
    for case, (*_, names) in CHANGES_IN_DOUBT.items():
        assert sorted(os.listdir(other / case)) == names, case
        assert place.filer.lookup(place.path(f"{case}/{names[0]}")).hard_link_counter == len(names)


def halve_a_rename_while_a_twin_moves(place, case, moves):
    proxy, other = place.proxy(), place.mount()
    stalled, renewals = place.mount(via=proxy), Renewals(proxy)
    for folder in (case, f"{case}/twins"):
        (other / folder).mkdir()
    (other / case / "file").write_bytes(b"data")
    os.link(other / case / "file", other / case / "twins/0")

    def move_the_twin():
        with renewals.refusing():
            for number in range(moves):
                os.rename(other / f"{case}/twins/{number}", other / f"{case}/twins/{number + 1}")

    proxy.halve_rename("file", meanwhile=move_the_twin)
    result = outcome(os.rename, stalled / case / "file", stalled / case / "new")
    names = sorted(os.listdir(other / case))
    shutil.rmtree(other / case / "twins")
    (other / case / "file").unlink(missing_ok=True)
    return result, names


def test_half_a_rename_of_a_hard_link_is_counted_whatever_its_other_links_do(place):
    """After many moves, nothing tells it from two real links, so both names stay."""
    cases = {"few": 2, "many": 40}
    results = together([partial(halve_a_rename_while_a_twin_moves, place, *case)
                        for case in cases.items()])
    await_deletions(place.cluster)
    for case in cases:
        assert stored_data(place.cluster, place.path(f"{case}/new")) == b"data"
        assert place.filer.lookup(place.path(f"{case}/new")).hard_link_counter == 1
    assert results == [(OK, ["new", "twins"]), ("EIO", ["file", "new", "twins"])]


def test_a_host_that_waits_does_not_get_into_a_half_done_rename(place):
    proxy, other = place.proxy(), place.mount()
    mount = place.mount("--retry-time", "2s", via=proxy)
    (other / "source").write_bytes(b"data")
    with ThreadPoolExecutor() as threads:
        unlinks = []
        proxy.halve_rename("source", meanwhile=lambda: unlinks.append(
            threads.submit(outcome, os.unlink, other / "source")))
        proxy.refuse("AtomicRenameEntry")
        try:
            assert outcome(os.rename, mount / "source", mount / "target") == "EIO"
            wait(unlinks, timeout=1)
        finally:
            proxy.heal()
    await_deletions(place.cluster)
    assert stored_data(place.cluster, place.path("target")) == b"data"
    assert unlinks[0].result() == "ENOENT"


@pytest.fixture
def gated(place):
    """A proxy, and a flag that holds its events back while it is clear."""
    proxy, delivering = place.proxy(), threading.Event()
    proxy.edit_stream(lambda _: delivering.wait(PATIENCE))
    delivering.set()
    yield proxy, delivering
    delivering.set()


def test_an_open_hard_link_follows_a_rename_that_it_hears_of_late(place, gated):
    proxy, delivering = gated
    late, other = place.mount(via=proxy), place.mount()
    (late / "twin").write_bytes(b"first")
    os.link(late / "twin", late / "file")
    with opened(late / "file", os.O_RDWR) as file:
        delivering.clear()
        os.rename(other / "file", other / "moved")
        (late / "file").mkdir()  # which finds the name free
        delivering.set()
        (other / "twin").unlink()
        write_and_sync(file, b"later")
    assert (other / "moved").read_bytes() == b"later"


def test_an_open_file_is_followed_out_of_a_folder_that_was_moved_first(place, gated):
    proxy, delivering = gated
    late, other = place.listening_mount(via=proxy), place.mount()
    (late / "run").mkdir()
    with opened(late / "run/log", os.O_CREAT | os.O_WRONLY) as file:
        delivering.clear()
        os.rename(other / "run", other / "old")
        os.rename(other / "old/log", other / "kept")
        (late / "run").mkdir()  # which finds the name free
        delivering.set()
        write_and_sync(file, b"later")
    assert (other / "kept").read_bytes() == b"later"


def test_a_create_that_is_made_twice_makes_two_files(place):
    """If they passed for one, a rename of one over the other would pass for half done."""
    proxy, other = place.proxy(), place.lockless_mount()
    mount = place.mount(via=proxy)
    (mount / "warm").touch()
    proxy.drop_answer("CreateEntry", meanwhile=lambda: os.rename(other / "file", other / "taken"))
    (mount / "file").write_bytes(b"second")
    (other / "taken").write_bytes(b"first")
    os.link(other / "taken", other / "twin")
    os.rename(mount / "file", mount / "taken")
    await_deletions(place.cluster)
    assert stored_data(place.cluster, place.path("twin")) == b"first"
    assert stored_data(place.cluster, place.path("taken")) == b"second"


def test_a_rename_outlasts_a_target_that_goes_as_it_steps_aside(place):
    proxy, other = place.proxy(), place.lockless_mount()
    mount = place.mount(via=proxy)
    for name in ("source", "target"):
        (mount / name).write_bytes(name.encode())
    proxy.before("AtomicRenameEntry", (other / "target").unlink, "target")
    with opened(mount / "target"):
        os.rename(mount / "source", mount / "target")
    assert (other / "target").read_bytes() == b"source"


def test_a_link_that_stepped_aside_and_lost_its_name_is_counted_out_at_once(place):
    proxy, other = place.proxy(), place.lockless_mount()
    mount = place.mount(via=proxy)
    for name in ("source", "target"):
        (mount / name).write_bytes(name.encode())
    os.link(mount / "target", mount / "twin")

    def take_the_name(*_):
        (other / "target").write_bytes(b"theirs")
        raise Refusal()

    proxy.intercept("AtomicRenameEntry", take_the_name, "source")
    os.rename(mount / "source", mount / "target")
    assert stored_names(place.cluster, place.folder) == ["target", "twin"]
    assert place.filer.lookup(place.path("twin")).hard_link_counter == 1
    assert (other / "twin").read_bytes() == b"target"


def test_a_rename_onto_a_new_link_of_its_file_leaves_no_name_behind_in_the_kernel(place, gated):
    """Nothing is moved, but the kernel saw a free name, and gives it to the file as it knows it."""
    proxy, delivering = gated
    late, other = place.listening_mount(via=proxy), place.mount()
    (late / "old").write_bytes(b"data")
    with opened(late / "old", os.O_PATH) as old:  # so that the kernel comes to know the file twice
        os.rename(other / "old", other / "file")
        wait_until(lambda: not (late / "old").exists(), "the old name to go")
        # A lookup can find it gone before the event says where to.
        wait_until(lambda: outcome(os.stat, old) == OK, "the file to be followed")
        os.stat(late / "file")
        delivering.clear()
        os.link(other / "file", other / "third")
        with opened(f"/proc/self/fd/{old}"):  # new links now lead to that one of the two
            pass
        # The first lookup is the kernel's, and the second the rename's own.
        for action in (lambda: None, lambda: os.link(other / "file", other / "twin")):
            proxy.before("LookupDirectoryEntry", action, name="twin")
        os.rename(late / "file", late / "twin")
        assert (late / "twin").read_bytes() == b"data"
        (other / "twin").unlink()
        result = outcome((late / "twin").read_bytes)
        delivering.set()
    assert result == "ENOENT"


@pytest.mark.parametrize("move", ["rotated", "replaced"])
def test_an_open_that_is_sent_back_survives_a_move_during_its_repeat(place, gated, move):
    proxy, delivering = gated
    late, other = place.listening_mount(via=proxy), place.mount()
    (late / "log").write_bytes(b"first")
    (other / "new").write_bytes(b"new")
    delivering.clear()
    (other / "log").write_bytes(b"the second")
    names = {"rotated": ("log", "log.1"), "replaced": ("new", "log")}[move]
    # The open's check, the repeat's lookup, and the repeat's check.
    for action in (lambda: None, lambda: None, lambda: os.rename(*(other / n for n in names))):
        proxy.before("LookupDirectoryEntry", action, name="log")
    with opened(late / "log") as file:
        assert not (other / names[0]).exists()
        assert os.read(file, 100) == b"the second"


def test_an_open_that_is_sent_back_survives_a_handover(place):
    """The old daemon refuses it for its size, and the file grows again before the repeat's open."""
    proxy, other = place.proxy(), place.mount()
    proxy.withhold_events()
    mount = place.mount(via=proxy)
    (mount / "log").write_bytes(b"first")

    def hand_over():
        mount.send_signal(signal.SIGUSR2)
        mount.wait_for_log("handing over to the next daemon")

    append(other / "log", b", second")
    for action in (hand_over, lambda: None, lambda: append(other / "log", b", third")):
        proxy.before("LookupDirectoryEntry", action, name="log")
    assert outcome(append, mount / "log", b"!") == OK
    assert (other / "log").read_bytes() == b"first, second, third!"


@pytest.mark.parametrize("remover", ["the same host", "another host"])
def test_a_half_done_rename_is_not_forgotten_at_a_handover(place, remover):
    proxy, other = place.proxy(), place.mount()
    (other / "source").write_bytes(b"data")  # which waits for a cluster that is still starting
    mount = place.mount("--retry-time", "1s", via=proxy)
    host = mount if remover == "the same host" else other
    proxy.halve_rename("source")
    for method in ("AtomicRenameEntry", "DeleteEntry"):
        proxy.refuse(method)
    assert outcome(os.rename, mount / "source", mount / "target") == "EIO"
    assert stored_names(place.cluster, place.folder) == ["source", "target"]
    mount.send_signal(signal.SIGUSR2)
    mount.wait_for_log("took over")
    proxy.heal()

    assert outcome(os.unlink, host / "source") in (OK, "ENOENT")
    await_deletions(place.cluster)
    assert stored_names(place.cluster, place.folder) == ["target"]
    assert stored_data(place.cluster, place.path("target")) == b"data"
