"""Runs each job on each kind of client, and ends with the table of results."""

import os
import shlex
import shutil
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness.paths import SOURCE_DIR

sys.path += [str(SOURCE_DIR / folder) for folder in ("", "tests/integration", "tests/rdma")]
pytest.register_assert_rewrite("workplace", "reading")

from scripts.support.console import table  # noqa: E402
from workplace import FUSE, IN_GUEST, MODULE, WEED, Workplace  # noqa: E402

CLIENTS = [MODULE] if IN_GUEST else [FUSE, WEED]
FLAGS = shlex.split(os.environ.get("SW_JOBS_FLAGS", ""))

results = defaultdict(dict)


def pytest_collection_modifyitems(items):
    for item in items:
        if not item.get_closest_marker("time_limit"):
            item.add_marker(pytest.mark.time_limit(1800))


@pytest.fixture(params=[
    pytest.param(client, marks=[pytest.mark.xfail(reason="the peer")] if client == WEED else [])
    for client in CLIENTS])
def place(request, cluster, folder):
    """A Workplace with cold mounts. `@pytest.mark.mount_flags(...)` gives ours more flags."""
    marker = request.node.get_closest_marker("mount_flags")
    # pytest's own folders are closed to the other users that some jobs run as.
    scratch = Path(tempfile.mkdtemp(prefix="sw-job."))
    scratch.chmod(0o755)
    with ExitStack() as running:
        made = Workplace(request.param, cluster, folder, scratch, running,
                         [*(marker.args if marker else ()), *FLAGS])
        request.node.workplace = made
        yield made
    if not any(map(os.path.ismount, scratch.iterdir())):
        shutil.rmtree(scratch)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item, call):
    yield
    if "place" not in item.fixturenames or (call.when != "call" and call.excinfo is None):
        return
    if call.excinfo is None:
        outcome = item.workplace.seconds
    else:
        outcome = "skipped" if call.excinfo.errisinstance(pytest.skip.Exception) else "fails"
    results[item.function.__doc__.splitlines()[0]][item.callspec.params["place"]] = outcome


def pytest_terminal_summary(terminalreporter):
    def row(job, outcomes):
        cells = [outcomes.get(client, "") for client in CLIENTS]
        timed = len(cells) == 2 and all(isinstance(cell, float) for cell in cells)
        return [job, *(f"{cell:.2f} s" if isinstance(cell, float) else cell for cell in cells),
                f"{cells[1] / cells[0]:.2f}" if timed else ""]

    if results:
        terminalreporter.write_line("\n" + table(
            [["Job", *CLIENTS, "Times as fast"], *(row(*entry) for entry in results.items())]))
