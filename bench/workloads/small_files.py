"""A tree of small files: created, packed, listed and removed, one file after another."""

import posixpath
import time
from collections.abc import Callable

from harness import request
from harness.mount import FuseProcess

from ..datasets import SmallFiles
from ..load import timed_command
from ..report import Row, times, versus
from ..rig import Rig, Workload
from ..site import Client, take_turns
from ..written_files import verify_and_remove

COUNT = 2000
KIB = 16


def measure_create(rig: Rig) -> list[Row]:
    cluster = rig.shared.cluster
    files = SmallFiles("/bench", rig.count(COUNT), KIB)
    contents = files.contents()
    folders = ["", *sorted({posixpath.dirname(name) for name in contents})]

    def trial(mount: FuseProcess) -> float:
        top = mount / files.path
        began = time.perf_counter()
        for folder in folders:
            (top / folder).mkdir()
        for name, data in contents.items():
            (top / name).write_bytes(data)
        seconds = time.perf_counter() - began
        verify_and_remove(cluster, files.path, contents)
        return files.count / seconds

    return [versus(f"Create {files}", *rig.compare(cluster, trial), "files/s", times(2))]


def measure_tar(rig: Rig) -> list[Row]:
    files = rig.shared.site.small_files(rig.count(COUNT), KIB)
    return [versus(f"Cold tar of {files}", *rig.compare(rig.shared.site, files.tar_rate),
                   "files/s", times(2))]


def measure_ls(rig: Rig) -> list[Row]:
    files = rig.shared.site.small_files(rig.count(COUNT), KIB)
    expected = sorted((posixpath.basename(job.name), job.length) for job in files.jobs())

    def trial(mount: FuseProcess) -> float:
        seconds, output = timed_command(["ls", "-lR", mount / files.path])
        lines = [line.split() for line in output.decode().splitlines() if line.startswith("-")]
        if sorted((fields[-1], int(fields[4])) for fields in lines) != expected:
            raise RuntimeError(f"{files.path} lists differently from what was stored")
        return files.count / seconds

    return [versus(f"Cold ls -lR of {files.count:,} files", *rig.compare(rig.shared.site, trial),
                   "files/s", times(1.5))]


def measure_rm(rig: Rig) -> list[Row]:
    site = rig.shared.site
    files = SmallFiles("/doomed", rig.count(COUNT), KIB)

    def trial(mount: FuseProcess) -> float:
        seconds, _ = timed_command(["rm", "-r", mount / files.path])
        if request("GET", site.filer.address, files.path, check=False).status != 404:
            raise RuntimeError(f"the filer still has {files.path} after rm -r")
        return files.count / seconds

    def with_files(client: Client) -> tuple[str, Callable[[], float]]:
        name, attempt = client.side(rig.directory, trial)

        def store_and_attempt() -> float:
            site.store_files(files)  # Before the mount exists, or it would hear of them.
            return attempt()

        return name, store_and_attempt

    ours, theirs = take_turns(rig.runs, [with_files(site.ours), with_files(site.theirs)])
    return [versus(f"rm -r of {files.count:,} files", ours, theirs, "files/s", times(1.2))]


CREATE = Workload("creating 2,000 files of 16 KiB", measure_create)
TAR = Workload("a cold tar of such files", measure_tar, portable=True)
LS = Workload("a cold ls -lR of them", measure_ls)
RM = Workload("rm -r of them", measure_rm)
