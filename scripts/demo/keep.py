"""A demo that outlives its command.

A keeper process owns the servers and the mount. It holds a lock on a file that names it, so a
process id left over from before a crash or a reboot is never signalled.
"""

import fcntl
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import TextIO

from harness import is_mounted, wait_until

from .tour import tour


def start(directory: Path, rdma_ip: str | None) -> None:
    """Returns, in the calling process, once the keeper has shown the demo."""
    lock = _open_lock(directory)
    if not _try_lock(lock):
        raise RuntimeError(f"a demo is already mounted at {directory / 'mount'}; "
                           "`./run demo --stop` ends it")
    _remove(directory)
    ready_in, ready_out = os.pipe()
    keeper = os.fork()
    if keeper == 0:
        os.setsid()
        lock.truncate(0)
        print(os.getpid(), file=lock, flush=True)
        try:
            _serve(directory, rdma_ip, ready_out)
        finally:
            _remove(directory)
        return

    os.close(ready_out)
    ready = b""
    try:
        ready = os.read(ready_in, 1)
    finally:
        if not ready:
            os.kill(keeper, signal.SIGTERM)
            os.waitpid(keeper, 0)
    if not ready:
        sys.exit(1)


def stop(directory: Path) -> None:
    with _open_lock(directory) as lock:
        running = not _try_lock(lock)
        if running:
            os.kill(int(wait_until(Path(lock.name).read_text, "the demo's id")), signal.SIGTERM)
            wait_until(lambda: _try_lock(lock), "the demo to stop")
        _remove(directory)
    print("The demo is stopped and deleted." if running else "No demo is running.")


def _serve(directory: Path, rdma_ip: str | None, ready: int) -> None:
    with tour(directory, rdma_ip) as (cluster, mount):
        print(f"\nThe mount stays, and reads over {'RDMA' if rdma_ip else 'HTTP'}:\n"
              f"    look        ls -l {shlex.quote(str(mount / 'demo'))}\n"
              f"    add a file  curl -F file=@FILE http://{cluster.filer.address}/demo/\n"
              f"    watch       tail -f {shlex.quote(str(mount.log_path))}\n"
              "    end it      ./run demo --stop")
        # Whoever reads our output waits until nobody can write to it.
        with open(os.devnull, "r+b") as nothing:
            for stream in (0, 1, 2):
                os.dup2(nothing.fileno(), stream)
        os.write(ready, b"!")
        os.waitid(os.P_PID, mount.pid, os.WEXITED | os.WNOWAIT)


def _open_lock(directory: Path) -> TextIO:
    directory.parent.mkdir(parents=True, exist_ok=True)
    return directory.with_suffix(".lock").open("a")


def _try_lock(lock: TextIO) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _remove(directory: Path) -> None:
    """Also clears up after a keeper that was killed."""
    mount_point = directory.resolve() / "mount"
    if is_mounted(mount_point):
        subprocess.run(["fusermount3", "-u", "-z", mount_point], check=True)
    if directory.exists():
        shutil.rmtree(directory)
