"""What a mount writes reaches the replicas that SeaweedFS's own tools keep."""

import mmap
import os
import subprocess
from contextlib import suppress
from urllib.parse import quote

import pytest

from harness import Cluster, request, wait_until
from harness.cluster import S3_KEY
from harness.paths import weed
from harness.process import Process
from harness.web import HttpError
from reading import KIB, noise, opened
from versions import both_versions, needs_weed
from writing import give_name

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


def write_unnamed_and_link(_, target):
    with opened(target.parent, os.O_TMPFILE | os.O_WRONLY) as file:
        os.write(file, DATA)
        give_name(file, target)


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
    "overwrites": by_shell('cat "$1" "$1" | tr a b >"$2"; dd if="$1" of="$2" conv=notrunc; '
                           'truncate -r "$1" "$2"'),
    "O_TMPFILE": write_unnamed_and_link,
}
BY_RENAME = ["rsync", "rename", "O_TMPFILE"]
IN_PLACE = [name for name in WAYS if name not in BY_RENAME]


def ways_that_go_wrong(ways, mount, tmp_path, command, copy_of):
    """Writes in each way while `weed COMMAND` runs. `copy_of(name)` is what that has made."""
    def arrived(name, data=DATA):
        try:
            return copy_of(name) == data
        except (HttpError, FileNotFoundError):
            return False

    source = tmp_path / "source"
    source.write_bytes(DATA)
    os.utime(source, LONG_AGO)
    with Process([weed(), "-logtostderr", *command], tmp_path / "copier.log", cwd=tmp_path,
                 env={"HOME": str(tmp_path)}):
        for name in ways:
            WAYS[name](source, mount / name)
        (mount / "last").write_bytes(b"done")
        wait_until(lambda: arrived("last", b"done"), "the copy to catch up")
        # Some of them work on several files at once.
        with suppress(TimeoutError):
            wait_until(lambda: all(map(arrived, ways)), "the other files", 20)
    return [name for name in ways if not arrived(name)]


@pytest.fixture(scope="module")
def replica(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("replica")) as cluster:
        yield cluster


in_both_groups = pytest.mark.parametrize("ways", [
    pytest.param(IN_PLACE, id="in place"),
    pytest.param(BY_RENAME, id="by rename",
                 marks=needs_weed(4, 33, "the replication of any client's renames"))])


@in_both_groups
def test_what_is_written_reaches_a_filer_sync_replica(cluster, replica, place, tmp_path, ways):
    command = ["filer.sync", f"-a={cluster.filer.address}", f"-b={replica.filer.address}",
               f"-a.path={place.folder}", f"-b.path={place.folder}", "-isActivePassive",
               "-concurrency=1"]
    assert ways_that_go_wrong(ways, place.mount(), tmp_path, command,
                              lambda name: replica.filer.get(place.path(name))) == []
    for name in COPIES.keys() & ways:
        assert place.filer.lookup(place.path(name)).attributes.mtime == LONG_AGO[1], name


@in_both_groups
def test_what_is_written_reaches_a_filer_backup(cluster, place, tmp_path, ways):
    backup = tmp_path / "backup"
    (tmp_path / "replication.toml").write_text(
        f'[sink.local]\nenabled = true\ndirectory = "{backup}"\n')
    command = ["filer.backup", f"-filer={cluster.filer.address}", f"-filerPath={place.folder}",
               "-doDeleteFiles"]
    assert ways_that_go_wrong(ways, place.mount(), tmp_path, command,
                              lambda name: (backup / name).read_bytes()) == []


def test_what_is_written_reaches_remote_storage(cluster, bucket, folder, new_mount, tmp_path):
    cluster.shell(
        f"remote.configure -name=r{bucket} -type=s3 -s3.endpoint=http://{cluster.s3_address} "
        f"-s3.access_key={S3_KEY} -s3.secret_key={S3_KEY}",
        f"remote.mount -dir={folder} -remote=r{bucket}/{bucket}")
    command = ["filer.remote.sync", f"-filer={cluster.filer.address}", f"-dir={folder}"]
    assert ways_that_go_wrong(
        WAYS, new_mount(cluster, "--root", folder), tmp_path, command,
        lambda name: request("GET", cluster.s3_address, f"/{bucket}/{quote(name)}").body) == []
