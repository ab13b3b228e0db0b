"""What a mount writes reaches the replicas that SeaweedFS's own tools keep."""

import mmap
import os
import subprocess

import pytest

from harness import Cluster, wait_until
from harness.paths import weed
from harness.process import Process
from harness.web import HttpError
from reading import KIB, noise, opened
from versions import both_versions, needs_weed

pytestmark = both_versions

LONG_AGO = (1_000_000_000, 1_000_000_000)
DATA = noise(20 * KIB)


def run(script, source, target):
    subprocess.run(["sh", "-ec", script, "sh", source, target], check=True, timeout=60)


def write_mapped_after_setting_times(_, target):
    with opened(target, os.O_CREAT | os.O_RDWR) as file:
        os.ftruncate(file, len(DATA))
        with mmap.mmap(file, 0) as pages:
            os.utime(file, LONG_AGO)
            pages[:] = DATA
            pages.flush()


def write_after_a_time_in_the_future(_, target):
    target.touch()
    os.utime(target, (4_000_000_000, 4_000_000_000))
    with opened(target, os.O_WRONLY) as file:
        os.write(file, DATA)


def by_shell(script):
    return lambda source, target: run(script, source, target)


# Each leaves DATA in the target. These keep the source's mtime too.
COPIES = {
    "cp -p": by_shell('cp -p "$1" "$2"'),
    "cp -p over a file": by_shell('echo old >"$2"; cp -p "$1" "$2"'),
    "tar": by_shell('tar cf - -C "${1%/*}" source | tar xf - -C "${2%/*}" --transform "s/.*/tar/"'),
    "rsync": by_shell('rsync -a "$1" "$2"'),
    "a mapping": write_mapped_after_setting_times,
}
WAYS = {
    **COPIES,
    "cp": by_shell('cp "$1" "$2"'),
    "appends": by_shell('head -c 999 "$1" >"$2"; touch -r "$1" "$2"; tail -c +1000 "$1" >>"$2"'),
    "rename": by_shell('echo old >"$2"; cp "$1" "$2.new"; mv "$2.new" "$2"'),
    "a time in the future": write_after_a_time_in_the_future,
}
BY_RENAME = ["rsync", "rename"]


@pytest.fixture(scope="module")
def replica(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("replica")) as cluster:
        yield cluster


@pytest.mark.parametrize("ways", [
    pytest.param([name for name in WAYS if name not in BY_RENAME], id="in place"),
    pytest.param(BY_RENAME, id="by rename",
                 marks=needs_weed(4, 33, "a filer.sync that replicates any client's renames"))])
def test_what_is_written_reaches_a_filer_sync_replica(cluster, replica, place, tmp_path, ways):
    def on_replica(name):
        try:
            return replica.filer.get(place.path(name))
        except HttpError:
            return None

    source = tmp_path / "source"
    source.write_bytes(DATA)
    os.utime(source, LONG_AGO)
    mount = place.mount()
    command = [weed(), "-logtostderr", "filer.sync", f"-a={cluster.filer.address}",
               f"-b={replica.filer.address}", f"-a.path={place.folder}", f"-b.path={place.folder}",
               "-isActivePassive", "-concurrency=1"]
    with Process(command, tmp_path / "sync.log", cwd=tmp_path, env={"HOME": str(tmp_path)}):
        for name in ways:
            WAYS[name](source, mount / name)
        (mount / "last").write_bytes(b"done")
        wait_until(lambda: on_replica("last") == b"done", "the replica to catch up")
    assert [name for name in ways if on_replica(name) != DATA] == []
    for name in COPIES.keys() & ways:
        assert place.filer.lookup(place.path(name)).attributes.mtime == LONG_AGO[1], name
