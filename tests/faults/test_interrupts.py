"""Ctrl-C frees a process from whatever it waits for, even on a hard mount."""

import random
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness import wait_until
from harness.filer_proxy import FilerProxy

DATA = random.Random(1).randbytes(3 << 20)


@contextmanager
def program(path, before, call, *, handles_signal):
    """A process that has run `before`, and runs `call` once the block has begun it."""
    handler = "lambda *_: os._exit(7)" if handles_signal else "signal.SIG_DFL"
    script = "\n".join(["import os, signal, sys", f"signal.signal(signal.SIGINT, {handler})",
                        "path = sys.argv[1]", before, "print(flush=True)", "input()",
                        "print(flush=True)", call])
    process = subprocess.Popen([sys.executable, "-I", "-c", script, path], stdin=subprocess.PIPE,
                               stdout=subprocess.PIPE)
    try:
        assert process.stdout.readline()
        yield process
    finally:
        process.kill()  # If it is stuck, it ends with the mount.
        process.stdin.close()
        process.stdout.close()


def begin(process):
    process.stdin.write(b"\n")
    process.stdin.flush()
    assert process.stdout.readline()
    stat = Path(f"/proc/{process.pid}/stat")
    wait_until(lambda: stat.read_text().split()[2] in "SD", "the call to wait")


def assert_ctrl_c_frees(process, handles_signal):
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.5)
    process.send_signal(signal.SIGINT)
    assert process.wait(20) == (7 if handles_signal else -signal.SIGINT)


@pytest.mark.parametrize("handles_signal", [False, True])
def test_reads_and_writes_on_dead_volume_servers(cluster, new_mount, folder, handles_signal):
    cluster.filer.put(f"{folder}/file", DATA)
    mount = new_mount("--retry-time", "hard")
    writing = "file = os.open(path, os.O_WRONLY | os.O_CREAT); os.write(file, b'kept')"
    calls = {
        "file": ("file = os.open(path, os.O_RDONLY)", "os.read(file, 1 << 20)"),
        "synced": (writing, "os.fsync(file)"),
        "closed": (writing, "os.close(file)"),
    }
    if not handles_signal:
        calls["left-open"] = (writing, "signal.pause()")
    for server in cluster.volume_servers:
        server.freeze()
    for name, (before, call) in calls.items():
        with program(mount / f"{folder}/{name}", before, call,
                     handles_signal=handles_signal) as process:
            begin(process)
            assert_ctrl_c_frees(process, handles_signal)

    cluster.recover()
    for name in calls.keys() - {"file"}:
        wait_until(lambda: cluster.filer.get(f"{folder}/{name}") == b"kept", f"{name} to be stored")


@pytest.mark.parametrize(("method", "call", "left"), [
    ("CreateEntry", "os.mkdir(path + '-new')", {"file": 5, "file-new": None}),
    ("DeleteEntry", "os.unlink(path)", {}),
    ("AtomicRenameEntry", "os.rename(path, path + '-new')", {"file-new": 5}),
    ("UpdateEntry", "os.truncate(path, 2)", {"file": 2}),
])
def test_a_change_that_the_filer_holds(cluster, new_mount, folder, method, call, left):
    cluster.filer.put(f"{folder}/file", b"first")
    with FilerProxy(cluster.filer) as proxy:
        mount = new_mount("--retry-time", "hard", filer=proxy.address)
        held, released = threading.Event(), threading.Event()
        proxy.before(method, lambda: (held.set(), released.wait(100)))
        with program(mount / f"{folder}/file", "", call, handles_signal=True) as process:
            begin(process)
            assert held.wait(60)
            assert_ctrl_c_frees(process, True)

        # Whoever comes next waits for the change, and then sees it.
        with program(mount / f"{folder}/file", "", "os.stat(path)", handles_signal=True) as process:
            begin(process)
            assert_ctrl_c_frees(process, True)
        released.set()
        assert {path.name: path.stat().st_size if path.is_file() else None
                for path in (mount / folder).iterdir()} == left
        assert mount.stop() == 0


@pytest.mark.parametrize("flags", ["os.O_SYNC", "os.O_DSYNC | os.O_DIRECT"])
def test_a_synchronous_append_is_not_made_twice(cluster, new_mount, folder, flags):
    """Python repeats a write that gives EINTR."""
    cluster.filer.create(f"{folder}/file")
    with FilerProxy(cluster.filer) as proxy:
        mount = new_mount(filer=proxy.address)
        before = ("signal.signal(signal.SIGTERM, lambda *_: None); "
                  f"file = os.open(path, os.O_WRONLY | os.O_APPEND | {flags})")
        with program(mount / f"{folder}/file", before, "os.write(file, b'once')",
                     handles_signal=False) as process:
            held, released = threading.Event(), threading.Event()
            proxy.before("UpdateEntry", lambda: (held.set(), released.wait(100)), "file")
            begin(process)
            assert held.wait(60)
            process.terminate()
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(1)
            released.set()
            assert process.wait(60) == 0
        assert cluster.filer.get(f"{folder}/file") == b"once"
        assert mount.stop() == 0


PUNCH = "ctypes.CDLL(None).fallocate(file, 3, ctypes.c_long(1), ctypes.c_long(3))"


@pytest.mark.parametrize(("call", "content", "mode"), [
    ("os.truncate(path, 2)", b"fi", 0o644),
    ("os.chmod(path, 0o600)", b"first", 0o600),
    (PUNCH, b"f\0\0\0t", 0o644),
], ids=["truncate", "chmod", "punch"])
def test_the_kernel_keeps_nothing_from_before_a_late_change(
        cluster, new_mount, folder, call, content, mode):
    """The process ends with the file open, so its close is late too, behind the change."""
    with FilerProxy(cluster.filer) as proxy:
        mount = new_mount("--retry-time", "hard", filer=proxy.address)
        path = mount / f"{folder}/file"
        cluster.filer.put(f"{folder}/file", b"first")
        path.chmod(0o644)
        held, released = threading.Event(), threading.Event()
        before = "import ctypes; file = os.open(path, os.O_RDWR); os.read(file, 5)"
        with program(path, before, call, handles_signal=True) as process:
            proxy.before("UpdateEntry", lambda: (held.set(), released.wait(100)), "file")
            begin(process)
            assert held.wait(60)
            assert_ctrl_c_frees(process, True)

        # A listing does not wait, and gives the kernel the old attributes again.
        assert list(path.parent.iterdir()) == [path]
        released.set()
        status = path.stat()
        seen = path.read_bytes()
        assert mount.stop() == 0
    assert (status.st_size, status.st_mode & 0o777, seen) == (len(content), mode, content)
