"""The generic quick group of xfstests, run from a built checkout named by XFSTESTS=.

XFSTESTS_ONLY="001 075" picks tests. Some of them change the kernel's settings for a moment.
"""

import os
import re
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import pytest

from harness import Cluster, Process, program

SECONDS_EACH = 300

# The tests that may fail. docs/conformance.md explains every one.
EXPLAINED = set("003 213 394 426 467 477 490 504 564 568 610 683 684 685 756 777".split())

# Gives the suite its users and our mount helper, where only it can see them.
SET_UP = r"""
helper=$1 && shift
mount -t tmpfs none /run
mount -t tmpfs none /var/log
for folder in /etc $(realpath /sbin); do
  mkdir -p /run/changes$folder /run/work$folder
  mount -t overlay -o lowerdir=$folder,upperdir=/run/changes$folder,workdir=/run/work$folder \
    none $folder
done
rm -rf /etc/seaweedfs-vfs
for kind in mount umount; do ln -sf "$helper" /sbin/$kind.fuse.seaweedvfs; done
for user in fsgqa fsgqa2 123456-fsgqa; do
  id $user >/dev/null 2>&1 || useradd --badname --create-home --home-dir /run/$user $user 2>&1
done
# The suite knows FUSE only by its plain type.
mkdir /run/bin
printf '#!/bin/sh\n/bin/df "$@" | sed s/fuse.seaweedvfs/fuse/\n' >/run/bin/df
chmod +x /run/bin/df
PATH=/run/bin:$PATH ./check --exact-order "$@" || true
"""

pytestmark = pytest.mark.time_limit(6 * 3600)


@pytest.fixture
def checkout():
    if not os.environ.get("XFSTESTS"):
        pytest.skip("XFSTESTS does not name a built checkout of xfstests")
    path = Path(os.environ["XFSTESTS"]).resolve()
    assert (path / "ltp/fsx").is_file(), f"{path} is not a built xfstests"
    assert os.geteuid() == 0, "xfstests needs root"
    return path


def chosen_tests(checkout):
    groups = (checkout / "tests/generic/group.list").read_text()
    quick = re.findall(r"^(\d+) .*\bquick\b", groups, re.MULTILINE)
    return os.environ.get("XFSTESTS_ONLY", "").split() or quick


def run_until_stuck(checkout, cluster, work, numbers):
    """Returns the outcome of each test that was reached."""
    filer, lap = cluster.filer.grpc_address, len(list(work.glob("check-*.log")))
    suite = Process(
        ["unshare", "--mount", "--pid", "--mount-proc", "--kill-child", "sh", "-ec", SET_UP, "sh",
         program("mount.seaweedvfs"), *(f"generic/{number}" for number in numbers)],
        work / f"check-{lap}.log", cwd=checkout,
        env={"FSTYP": "fuse", "FUSE_SUBTYP": ".seaweedvfs", "RESULT_BASE": str(work / "results"),
             "TEST_DEV": f"{filer}:/test-{lap}", "TEST_DIR": str(work / "test"),
             "SCRATCH_DEV": f"{filer}:/scratch-{lap}", "SCRATCH_MNT": str(work / "scratch"),
             "HOST_OPTIONS": "/dev/null"})

    def reports():
        return re.findall(r"^generic/(\d+)(.*)", suite.log(), re.MULTILINE)

    suite.start()
    try:
        while suite.running:
            begun = len(reports())
            suite.wait_for(lambda: len(reports()) > begun or not suite.running, "the next test",
                           SECONDS_EACH)
    except TimeoutError:
        pass
    finally:
        suite.kill()
    assert reports(), suite.log()
    return {number: "not run" if "[not run]" in rest else
            "passed" if re.fullmatch(r"(\s+\d+s \.\.\.)?\s+\d+s", rest) else "failed"
            for number, rest in reports()}


def test_only_explained_tests_fail(checkout):
    # Other users must reach the mounts. The folder is kept if a test fails.
    work = Path(tempfile.mkdtemp(prefix="sw-xfstests."))
    work.chmod(0o755)
    for name in ("test", "scratch"):
        (work / name).mkdir()
    wanted, outcomes = chosen_tests(checkout), {}
    try:
        with Cluster(work / "cluster") as cluster:
            while left := [number for number in wanted if number not in outcomes]:
                outcomes |= run_until_stuck(checkout, cluster, work, left)
    finally:
        shutil.rmtree(work / "cluster")
    failed = {number for number, outcome in outcomes.items() if outcome == "failed"}
    print(dict(Counter(outcomes.values())), "failed:", *sorted(failed))
    assert "passed" in outcomes.values() and failed <= EXPLAINED, f"the results are in {work}"
    shutil.rmtree(work)
