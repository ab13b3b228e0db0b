"""Hundreds of callers that wait at once, on a daemon that is short of threads or memory."""

import os
import resource
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import pytest

from harness import wait_until
from harness.proxy import Fault
from harness.usage import address_space
from reading import MIB, noise, opened

GIB = 1 << 30


def hold(proxy, method):
    """Holds every such call until the event is set."""
    released = threading.Event()
    proxy.intercept(method, lambda _, forward: released.wait(120) and forward(), once=False)
    return released


def is_in_a_request(task):
    return "request" in Path(f"/proc/{task}/wchan").read_text()


def waits_of_threads():
    waits = []
    for task in Path("/proc/self/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):  # it has ended
            waits.append((task / "wchan").read_text())
    return waits


def waiting_threads():
    return sum("request" in wait for wait in waits_of_threads())


def test_callers_wait_when_no_thread_can_be_started(place):
    for number in range(200):
        place.filer.create(place.path(str(number)), content=b"%d" % number)
    proxy = place.proxy()
    # No limit on tasks binds root. With stacks this large, one on addresses stops only threads.
    mount = place.mount(via=proxy, prefix=["prlimit", f"--stack={GIB}"])
    limit = address_space(mount.pid) + 8 * GIB + GIB // 2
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


@pytest.mark.parametrize("kind, least, complaint", [
    (resource.RLIMIT_AS, address_space, "cannot allocate memory"),
    (resource.RLIMIT_NOFILE, lambda _: 3, "Too many open files"),
], ids=["memory", "descriptors"])
def test_callers_wait_out_a_shortage(place, kind, least, complaint):
    data, mount = noise(MIB), place.mount()
    # Each takes the daemon several megabytes to list.
    needle = place.upload(data)
    members = [replace(needle, modified_ts_ns=stamp) for stamp in range(2, 20_000)]
    for number in range(8):
        place.filer.create(place.path(str(number)), [
            place.filer.upload_manifest(members[number:])])

    def use(number):
        (mount / f"new-{number}").write_bytes((mount / str(number)).read_bytes())
        return place.filer.get(place.path(f"new-{number}"))

    usual = resource.prlimit(mount.pid, kind)
    resource.prlimit(mount.pid, kind, (least(mount.pid), usual[1]))
    with ThreadPoolExecutor(8) as threads:
        results = threads.map(use, range(8))
        try:
            mount.wait_for_log(complaint)
        finally:
            if mount.running:
                resource.prlimit(mount.pid, kind, usual)
        assert list(results) == [data] * 8


def test_stalled_reads_of_changed_files_hold_up_no_other(proxied, proxy, new_mount, folder):
    filer, count = proxied.filer, 100
    stalling, fresh = filer.upload(noise(2 * MIB)), filer.upload(b"new")
    for number in range(count):
        filer.create(f"{folder}/{number}", [stalling])
    filer.create(f"{folder}/other", [filer.upload(b"old")])
    mount = new_mount(proxied, "--root", folder, "--retry-time=hard")

    def change(name, chunks):
        entry = filer.lookup(f"{folder}/{name}")
        filer.create(f"{folder}/{name}", chunks, attributes={"inode": entry.attributes.inode})

    with ExitStack() as stack, ThreadPoolExecutor(count + 1) as threads:
        other, *files = (stack.enter_context(opened(mount / str(name)))
                         for name in ("other", *range(count)))
        assert os.pread(other, 3, 0) == b"old"
        proxy.inject(stalling.file_id, Fault.HANG_UP)
        try:
            for file in files:
                os.posix_fadvise(file, 0, 0, os.POSIX_FADV_RANDOM)
                threads.submit(os.pread, file, 1, MIB)
            wait_until(lambda: sum("folio" in wait or "request" in wait
                                   for wait in waits_of_threads()) >= count, "every read to stall",
                       timeout=30)
            for number in range(count):
                change(number, [stalling, replace(fresh, offset=2 * MIB)])
            change("other", [fresh])
            seen = threads.submit(wait_until, lambda: os.pread(other, 3, 0) == b"new", "new bytes",
                                  timeout=30)
            assert seen.result(30)
        finally:
            proxy.heal(stalling.file_id)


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
