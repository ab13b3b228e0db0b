"""The POSIX conformance suite pjdfstest, run from a built checkout named by PJDFSTEST=.

With PJDFSTEST_WEED=1 it also runs on `weed mount`, for the counts in docs/conformance.md.
"""

import os
import re
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import Mount, WeedMount

# The scripts mostly sleep, and each keeps to the folder that it is started in.
SCRIPTS_AT_ONCE = 8

# For each script, the checks that may fail. docs/conformance.md explains every one.
EXPLAINED = {
    "rename/24.t": {4, 5, 8, 9},  # The filer keeps no count of a folder's subfolders.
}


@dataclass(frozen=True)
class Check:
    script: str
    number: int
    outcome: str
    line: str


@pytest.fixture(scope="module")
def scripts():
    if not os.environ.get("PJDFSTEST"):
        pytest.skip("PJDFSTEST does not name a built checkout of pjd/pjdfstest")
    checkout = Path(os.environ["PJDFSTEST"]).resolve()
    found = sorted(checkout.glob("tests/*/*.t"))
    assert found and (checkout / "pjdfstest").is_file(), f"{checkout} is not a built pjdfstest"
    assert os.geteuid() == 0, "pjdfstest needs root"
    return found


def outcome_of(line):
    if line.startswith("ok"):
        return "passed"
    return "excused by the suite" if "# TODO" in line else "failed"


def run_script(script, folder):
    name = f"{script.parent.name}/{script.name}"
    own = folder / name.replace("/", "-")
    own.mkdir()
    output = subprocess.run(["sh", script], cwd=own, umask=0o022, stdin=subprocess.DEVNULL,
                            capture_output=True, text=True, errors="replace").stdout
    lines = re.findall(r"^(?:not )?ok\b.*", output, re.MULTILINE)
    checks = [Check(name, number, outcome_of(line), line) for number, line in enumerate(lines, 1)]
    if not re.search(rf"^1\.\.{len(lines)}$", output, re.MULTILINE):
        checks.append(Check(name, 0, "failed", f"{len(lines)} checks ran, not as planned"))
    return checks


def run_suite(scripts, folder):
    """Prints the counts and the failures, which `pytest -rP` shows, and returns all checks."""
    folder.mkdir()
    with ThreadPoolExecutor(SCRIPTS_AT_ONCE) as pool:
        checks = sum(pool.map(lambda script: run_script(script, folder), scripts), [])
    print(f"{len(scripts)} scripts, {len(checks)} checks:",
          dict(Counter(check.outcome for check in checks)))
    for check in checks:
        if check.outcome == "failed":
            print(check.script, check.line[:200])
    return checks


def test_only_explained_checks_fail(scripts, cluster, tmp_path, folder):
    with Mount(cluster, tmp_path / "mount") as mount:
        checks = run_suite(scripts, mount / folder)
        assert mount.stop() == 0
    assert not [(check.script, check.number) for check in checks if check.outcome == "failed"
                and check.number not in EXPLAINED.get(check.script, ())]


@pytest.mark.skipif(not os.environ.get("PJDFSTEST_WEED"), reason="PJDFSTEST_WEED is not set")
def test_the_suite_runs_on_weed_mount(scripts, cluster, tmp_path, folder):
    with WeedMount(cluster, tmp_path / "mount") as mount:
        checks = run_suite(scripts, mount / folder)
    # That script gives up when it cannot set an atime in 2038.
    assert {check.script for check in checks if check.number == 0} <= {"utimensat/09.t"}
