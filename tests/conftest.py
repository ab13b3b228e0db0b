"""What all Python tests share: a time limit, a mount namespace, logs, and one cluster."""

import ctypes
import faulthandler
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import uuid
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import pytest

from harness import Cluster, Mount, Process
from harness.mount import FuseProcess
from harness.process import started_processes

CLONE_NEWNS = 0x20000
LOG_LINES_SHOWN = 40
LOG_MARKS = pytest.StashKey[dict[Process, int]]()
OVERDUE = pytest.StashKey[str]()

# Older versions of pytest give this decorator no type.
Hook = TypeVar("Hook")
hook_wrapper: Callable[[Hook], Hook] = pytest.hookimpl(hookwrapper=True)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--time-limit", type=float, default=300, metavar="SECONDS",
                     help="the limit for each test, and for its set-up and its tear-down")
    parser.addoption("--skip-all-but", action="append", default=[], metavar="FILE",
                     help="skip the tests of all other files, as too long for this run")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    kept = config.getoption("--skip-all-but")
    for item in items:
        if kept and item.path.name not in kept:
            item.add_marker(pytest.mark.skip("it runs on the other kernel; set SW_LONG_TESTS=1"))


def pytest_sessionstart() -> None:
    """Makes mounts vanish with the run, however it ends. That takes root's privileges."""
    if ctypes.CDLL(None).unshare(CLONE_NEWNS) == 0:
        subprocess.run(["mount", "--make-rprivate", "/"], check=True)


@contextmanager
def time_limit(item: pytest.Item) -> Iterator[None]:
    marker = item.get_closest_marker("time_limit")
    seconds = marker.args[0] if marker else item.config.getoption("--time-limit")
    complaint = f"over the time limit of {seconds:g} s"

    def fail(*_: object) -> None:
        pytest.fail(complaint)

    def expire() -> None:
        item.stash[OVERDUE] = complaint
        faulthandler.dump_traceback(sys.__stderr__ or sys.stderr)
        os.kill(os.getpid(), signal.SIGALRM)
        # No signal ends a call that a FUSE server has taken and not answered. Its death does.
        for process in started_processes():
            if isinstance(process, FuseProcess):
                process.send_signal(signal.SIGKILL)

    signal.signal(signal.SIGALRM, fail)
    watchdog = threading.Timer(seconds, expire)
    watchdog.daemon = True
    watchdog.start()
    try:
        yield
    finally:
        watchdog.cancel()


@hook_wrapper
def pytest_runtest_setup(item: pytest.Item) -> Iterator[None]:
    item.stash[LOG_MARKS] = {process: process.log_mark() for process in started_processes()
                             if process.log_path.exists()}
    with time_limit(item):
        yield


@hook_wrapper
def pytest_runtest_call(item: pytest.Item) -> Iterator[None]:
    with time_limit(item):
        yield


@hook_wrapper
def pytest_runtest_teardown(item: pytest.Item) -> Iterator[None]:
    with time_limit(item):
        yield


@hook_wrapper
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    """Adds to a failure what each program logged during the test."""
    report = (yield).get_result()
    # A signal that interrupts a call on a mount may be handled only once the test has ended, inside
    # pytest's own code, which then loses the test's exception along with the handler's.
    if OVERDUE in item.stash and not report.failed:
        report.outcome, report.longrepr = "failed", item.stash[OVERDUE]
    if OVERDUE in item.stash:
        del item.stash[OVERDUE]
    if not report.failed:
        return
    marks: dict[Process, int] = item.stash.get(LOG_MARKS, {})
    for process in started_processes():
        if process.log_path.exists() and (process.running or process not in marks):
            if lines := process.log(marks.get(process)).splitlines():
                report.sections.append((str(process.log_path), "\n".join(lines[-LOG_LINES_SHOWN:])))


@pytest.fixture(scope="session")
def cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    """One volume server and an S3 gateway, shared by all tests: do not stop its servers."""
    with Cluster(tmp_path_factory.mktemp("cluster"), s3=True) as shared:
        yield shared
    shutil.rmtree(shared.volume.data_dir)


@pytest.fixture(scope="session")
def shared_mount(cluster: Cluster, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Mount]:
    with Mount(cluster, tmp_path_factory.mktemp("shared") / "mount", "--log-level", "debug",
               "--retry-time", "10s") as shared:
        yield shared
        assert not shared.running or shared.stop() == 0


@pytest.fixture
def mount(shared_mount: Mount) -> Iterator[Mount]:
    """A mount of `cluster` at debug level, shared by all tests. A crash fails only one of them."""
    if not shared_mount.running:
        shared_mount.stop()
        shared_mount.start()
    yield shared_mount
    assert shared_mount.running, f"the daemon ended with status {shared_mount.wait()}"


@pytest.fixture
def folder(request: pytest.FixtureRequest) -> str:
    """A filer path that no other test uses. It does not exist yet."""
    return f"/{re.sub(r'[^A-Za-z0-9_]+', '-', request.node.name)[:60]}-{uuid.uuid4().hex[:8]}"
