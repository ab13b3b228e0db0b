"""Hundreds of callers that wait at once, on a daemon that has few threads or little memory."""

import os
import re
import resource
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from harness import wait_until
from reading import MIB, noise, opened

GIB = 1 << 30


def hold(proxy, method):
    """Holds every such call until the event is set."""
    released = threading.Event()
    proxy.intercept(method, lambda _, forward: released.wait(120) and forward(), once=False)
    return released


def is_in_a_request(task):
    return "request" in Path(f"/proc/{task}/wchan").read_text()


def waiting_threads():
    return sum(map(is_in_a_request, os.listdir("/proc/self/task")))


def test_callers_wait_when_no_thread_can_be_started(place):
    for number in range(200):
        place.filer.create(place.path(str(number)), content=b"%d" % number)
    proxy = place.proxy()
    # No limit on tasks binds root. With stacks this large, one on addresses stops only threads.
    mount = place.mount(via=proxy, prefix=["prlimit", f"--stack={GIB}"])
    size = re.search(r"VmSize:\s*(\d+)", Path(f"/proc/{mount.pid}/status").read_text())[1]
    limit = int(size) * 1024 + 8 * GIB + GIB // 2
    resource.prlimit(mount.pid, resource.RLIMIT_AS, (limit, limit))

    def use(number):
        data = (mount / str(number)).read_bytes()
        (mount / f"new-{number}").write_bytes(data)
        return place.filer.get(place.path(f"new-{number}"))

    released = hold(proxy, "LookupDirectoryEntry")
    with ThreadPoolExecutor(200) as threads:
        results = threads.map(use, range(200))
        try:
            mount.wait_for_log("cannot start a thread")
        finally:
            released.set()
        assert list(results) == [b"%d" % number for number in range(200)]


def test_waiting_writers_keep_to_the_memory_budget(place):
    proxy, block = place.proxy(), noise(MIB)
    mount = place.mount("--memory-budget=64M", via=proxy)
    (mount / "victim").touch()
    idle = mount.peak_memory()
    with ExitStack() as stack, ThreadPoolExecutor(200) as threads:
        files = [stack.enter_context(opened(mount / str(number), os.O_WRONLY | os.O_CREAT))
                 for number in range(200)]
        released = hold(proxy, "AssignVolume")
        writes = [threads.submit(os.write, file, block) for file in files]
        try:
            wait_until(lambda: waiting_threads() + sum(w.done() for w in writes) >= 200,
                       "every writer to wait")
        finally:
            released.set()
        assert {write.result() for write in writes} == {MIB}
    assert mount.peak_memory() - idle < 96 * MIB
    assert (place.mount() / "199").read_bytes() == block


def test_writers_can_be_ended_while_no_request_is_read(place):
    proxy = place.proxy()
    mount = place.mount("--memory-budget=64M", "--retry-time=hard", via=proxy)
    released = hold(proxy, "AssignVolume")
    writers = [subprocess.Popen(["sh", "-c", 'exec 3>"$0"; echo; read go; '
                                 'exec dd if=/dev/zero bs=1M count=64 >&3 3>&-', mount / str(n)],
                                stdin=subprocess.PIPE, stdout=subprocess.PIPE) for n in range(16)]
    try:
        for writer in writers:
            writer.stdout.readline()
        for writer in writers:
            writer.stdin.close()
        wait_until(lambda: len(proxy.requests("AssignVolume")) > 0
                   and all(is_in_a_request(writer.pid) for writer in writers), "all to wait")
        for writer in writers:
            writer.terminate()
        assert {writer.wait(30) for writer in writers} == {-signal.SIGTERM}
    finally:
        released.set()
