"""Writes that only the daemon holds, and a cluster that outwaits the module's 30 s."""

import errno
import signal
import stat
import threading
from concurrent.futures import wait

import pytest

from harness import wait_until
from harness.module import BLOCK, MODULE_TIMEOUT
from harness.module_protocol import LockType, Op
from reading import MIB, assert_same, noise, raises_errno


@pytest.fixture
def gate(cluster, filer_proxies):
    return filer_proxies(cluster)


@pytest.fixture
def gated(gate, new_module):
    return new_module(filer=gate.address)


@pytest.fixture
def crash(gate, gated):
    """Makes writes that are acknowledged and can't be committed, and then replaces the daemon."""
    def lose(*paths):
        gate.refuse("UpdateEntry")
        for path in paths:
            gated.write(path, b"acknowledged")
        gated.kill()
        gate.heal()
        gated.start()

    return lose


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["TERM", "INT"])
def test_a_signal_flushes(cluster, module, folder, number):
    data = noise(5 * MIB)
    module.create("/f")
    module.write("/f", data)
    module.send_signal(number)
    assert module.wait() == 0
    assert_same(cluster.filer.get(f"{folder}/f"), data)
    module.start()
    module.write("/f", b"the same descriptor", len(data))
    module.close("/f")
    assert_same(cluster.filer.get(f"{folder}/f"), data + b"the same descriptor")


def test_a_successor_fails_the_flush_of_lost_writes(gated, crash):
    gated.put("/flushed", b"safe")
    gated.create("/synced")
    gated.write("/synced", b"safe")
    gated.flush("/synced")
    lost = ["/lost", "/new\nline", f"/{'n' * 255}"]
    for path in lost:
        gated.create(path)
    crash(*lost)
    gated.close("/flushed")
    gated.close("/synced")
    for path in lost:
        with raises_errno(errno.EIO):
            gated.flush(path)
    assert gated.log_lines("(warning|error).*/lost")
    assert gated.get("/flushed") == gated.get("/synced") == b"safe"


def test_a_timer_stores_writes_which_are_then_no_loss(gated, crash):
    """O_SYNC, sync and umount send no FLUSH."""
    gated.create("/f")
    gated.write("/f", b"data")
    marks = gated.state_dir / "unflushed.v1"
    assert any(marks.iterdir())
    wait_until(lambda: not any(marks.iterdir()), "the timer", MODULE_TIMEOUT)
    crash()
    gated.close("/f")
    assert gated.get("/f") == b"data"


def test_writes_after_a_flush_are_guarded_again(gated, crash):
    gated.create("/f")
    gated.write("/f", b"safe")
    gated.flush("/f")
    crash("/f")
    with raises_errno(errno.EIO):
        gated.flush("/f")


def test_later_writes_do_not_hide_a_loss(gated, crash):
    gated.create("/f")
    crash("/f")
    with raises_errno(errno.EIO):
        gated.write("/f", b"after a hole", 12)
    with raises_errno(errno.EIO):
        gated.flush("/f")


def test_a_loss_outlasts_the_close_of_an_inherited_descriptor(gated, crash):
    """A child's exec closes its copy, which sends a FLUSH whose result nobody sees."""
    gated.create("/f")
    crash("/f")
    for _ in range(2):
        with raises_errno(errno.EIO):
            gated.flush("/f")


def test_a_loss_is_reported_until_the_file_is_closed(cluster, gated, crash, folder):
    gated.create("/f")
    crash("/f")
    with raises_errno(errno.EIO):
        gated.close("/f")
    gated.write("/f", b"second try")
    gated.close("/f")
    assert cluster.filer.get(f"{folder}/f") == b"second try"
    crash()
    gated.close("/f")


@pytest.mark.parametrize("stop", ["kill", "stop"])
def test_a_loss_outlasts_further_restarts(gated, crash, stop):
    gated.create("/f")
    crash("/f")
    getattr(gated, stop)()
    gated.start()
    with raises_errno(errno.EIO):
        gated.flush("/f")


@pytest.mark.parametrize("moved, new", [("/d/f", "/d/g"), ("/d", "/e")], ids=["file", "folder"])
@pytest.mark.parametrize("when", ["before", "after"])
def test_a_loss_follows_a_rename(gated, crash, moved, new, when):
    gated.mkdir("/d")
    gated.create("/d/f")
    now = "/d/f".replace(moved, new)
    if when == "before":
        gated.write("/d/f", b"first")
        gated.rename(moved, new)
        crash(now)
    else:
        crash("/d/f")
        gated.rename(moved, new)
    with raises_errno(errno.EIO):
        gated.flush(now)


def test_a_loss_is_reported_under_any_link(gated, crash):
    gated.put("/a")
    gated.link("/a", "/b")
    crash("/a")
    with raises_errno(errno.EIO):
        gated.flush("/b")


def test_the_loss_of_an_unlinked_file_is_reported(gated, crash):
    gated.create("/f")
    gated.unlink("/f")
    crash("/f")
    with pytest.raises(OSError):
        gated.flush("/f")


def test_a_new_file_does_not_inherit_a_loss(gated, crash):
    paths = ("/emptied", "/removed", "/replaced")
    for path in paths:
        gated.create(path)
    crash(*paths)
    gated.setattr("/emptied", size=0)
    gated.write("/emptied", b"again")
    gated.close("/emptied")
    gated.unlink("/removed")
    gated.put("/removed", b"new")
    gated.put("/new", b"new")
    gated.rename("/new", "/replaced")
    gated.write("/replaced", b"newer")
    gated.close("/replaced")
    assert [gated.get(path) for path in paths] == [b"again", b"new", b"newer"]


def test_writes_that_sigterm_could_not_store_count_as_lost(gate, new_module):
    module = new_module("--retry-time", "200ms", filer=gate.address)
    module.create("/f")
    gate.refuse("UpdateEntry")
    module.write("/f", b"acknowledged")
    assert module.stop() == 1
    gate.heal()
    module.start()
    with raises_errno(errno.EIO):
        module.flush("/f")


def test_the_failure_of_a_background_commit_waits_for_the_flush(gate, new_module):
    module = new_module("--retry-time", "200ms", filer=gate.address)
    module.create("/f")
    gate.refuse("UpdateEntry")
    module.write("/f", b"acknowledged")
    module.wait_for_log("(warning|error).*/f", timeout=MODULE_TIMEOUT)
    gate.heal()
    with raises_errno(errno.EIO):
        module.close("/f")
    module.write("/f", b"second try")
    module.close("/f")
    assert module.get("/f") == b"second try"


def test_a_state_folder_that_cannot_be_made_stops_the_start(new_module, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(RuntimeError, match="status 1(?s:.*)/file/state"):
        new_module("--state-dir", str(tmp_path / "file/state"))


def test_a_change_that_cannot_be_called_off_is_answered_in_time_and_ends_whole(gate, gated):
    gated.put("/old", b"data")
    release = threading.Event()
    gate.before("AtomicRenameEntry", lambda: release.wait(2 * MODULE_TIMEOUT))
    with raises_errno(errno.ETIMEDOUT):
        gated.submit(Op.RENAME, "/old", "/new").result(MODULE_TIMEOUT)
    release.set()
    assert wait_until(lambda: gated.get("/new"), "the rename", ignoring=(OSError,)) == b"data"


def test_a_hung_cluster_fails_every_request_in_time(replicated, new_module, folder):
    module = new_module("--retry-time", "1s", "--distributed-locks", filer=replicated)
    requests = {
        Op.LOOKUP: {}, Op.GETATTR: {}, Op.UNLINK: {}, Op.READLINK: {}, Op.LISTXATTR: {},
        Op.READ: {"size": BLOCK}, Op.WRITE: {"data": b"x"}, Op.SETATTR: {"valid": 8},
        Op.RENAME: {"path2": "/renamed"}, Op.LINK: {"path2": "/linked"},
        Op.GETXATTR: {"path2": "user.a"}, Op.SETXATTR: {"path2": "user.a"},
        Op.LOCK: {"uid": LockType.EXCLUSIVE}, Op.CREATE: {"mode": stat.S_IFREG},
        Op.MKDIR: {"mode": stat.S_IFDIR}, Op.MKNOD: {"mode": stat.S_IFIFO},
        Op.SYMLINK: {"path2": "target"}, Op.RMDIR: {}, Op.READDIR: {}, Op.FLUSH: {}}
    for op in (Op.READ, Op.SETATTR, Op.RENAME, Op.LINK, Op.UNLINK):
        module.put(f"/{op.name}", b"data")
    module.mkdir("/RMDIR")
    module.create("/FLUSH")
    for server in replicated.volume_servers:
        server.freeze()
    module.write("/FLUSH", b"data")
    replicated.filer_server.freeze()

    answers = {op: module.submit(op, f"/{op.name}", **fields) for op, fields in requests.items()}
    wait([*answers.values(), module.submit(Op.STATFS, "/")], timeout=MODULE_TIMEOUT - 3)
    assert [op.name for op, answer in answers.items() if not answer.done()] == []
    assert {op.name: answer.exception() for op, answer in answers.items()
            if getattr(answer.exception(), "errno", 0) in (0, errno.ENOENT)} == {}
    module.kill()
