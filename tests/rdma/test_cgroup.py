"""A daemon in a control group with little memory and few tasks, as in a container."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from subprocess import run

import pytest

from fabric import IN_GUEST
from traffic import MIB

pytestmark = pytest.mark.skipif(not IN_GUEST, reason="makes a control group, so only in the guest")

WRITERS = 200


@pytest.fixture
def group(tmp_path):
    root = tmp_path / "cgroup"
    root.mkdir()
    run(["mount", "-t", "cgroup2", "none", root], check=True)
    (root / "cgroup.subtree_control").write_text("+memory +pids")
    (root / "daemon").mkdir()
    yield root / "daemon"
    (root / "daemon").rmdir()
    run(["umount", root], check=True)


def events(path: Path):
    return {name: int(count) for name, count in map(str.split, path.read_text().splitlines())}


def test_many_writers_wait_within_its_limits(cluster, new_mount, folder, group):
    (group / "memory.max").write_text("160M")
    (group / "pids.max").write_text("48")
    cluster.filer.mkdir(folder)
    block = os.urandom(MIB)
    enter = ["sh", "-c", 'echo $$ >"$0" && exec "$@"', group / "cgroup.procs"]
    with new_mount("--root", folder, "--rdma=off", "--memory-budget=64M", "--retry-time=hard",
                   prefix=enter) as mount:
        with ExitStack() as stack, ThreadPoolExecutor(WRITERS) as threads:
            files = [stack.enter_context((mount / str(number)).open("wb", buffering=0))
                     for number in range(WRITERS)]
            cluster.volume.freeze()
            try:
                writes = [threads.submit(file.write, block) for file in files]
                mount.wait_for(lambda: sum(write.done() for write in writes) > 0
                               and mount.log_lines("does not answer"), "the uploads to stall")
            finally:
                cluster.volume.thaw()
            assert {write.result() for write in writes} == {MIB}
        assert cluster.filer.get(f"{folder}/{WRITERS - 1}") == block
        assert events(group / "pids.events")["max"] > 0
        assert events(group / "memory.events")["oom_kill"] == 0
        assert mount.stop() == 0
