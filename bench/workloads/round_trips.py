"""What each kind of work asks of the servers, as proxies in front of them count it."""

import os
import posixpath
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from harness import Cluster, Mount
from harness.filer_proxy import FilerProxy
from harness.mount import FuseProcess
from harness.proxy import FaultyVolumeServer
from scripts.support.console import step

from ..datasets import BLOCK, SmallFiles
from ..load import timed_command
from ..report import Figure, Row, at_most
from ..rig import Rig, Workload
from ..site import Client, Site
from . import small_files

_FILES = 500
_READS = 1000
_FILER_CALLS = "filer calls"
_SHARED_CALLS = "shared calls"

Work = Callable[[FuseProcess], object]


class _Meter:
    """Counts filer calls in all and by method, and the volume server's requests and bytes."""

    def __init__(self, rig: Rig, filer: FilerProxy, volume: FaultyVolumeServer) -> None:
        self._rig = rig
        self._filer = filer
        self._volume = volume

    def count(self, title: str, work: Work, *flags: str,
              after: Work = lambda _: None) -> Counter[str]:
        """What `work` costs on a fresh mount. Whatever it puts off until unmounting counts too."""
        client = Client(title, lambda path: Mount(self._filer.address, path, *flags))
        with step(f"Counting: {title}"), client.fresh(self._rig.directory) as mount:
            after(mount)
            before = self._so_far()
            work(mount)
        return self._so_far() - before

    def _so_far(self) -> Counter[str]:
        calls = self._filer.calls()
        rules = sum(request.name == "filer.conf"
                    for request in self._filer.requests("LookupDirectoryEntry"))
        folder_times = sum(request.entry.is_directory
                           for request in self._filer.requests("UpdateEntry"))
        # Many files share a batch of places, and one lookup and update of their folder's times.
        shared = calls["AssignVolume"] + rules + 2 * folder_times
        return calls + self._volume.traffic() + Counter(
            {_FILER_CALLS: calls.total() - shared, _SHARED_CALLS: shared})


def _per_file(work: str, count: int, files: int, limit: float) -> Row:
    """To a tenth, so that what a whole job asks once, as about its folder, does not count."""
    return Row(work, Figure([round(count / files, 1)], "per file", decimals=1),
               target=at_most(limit))


def _reading(meter: _Meter, site: Site, files: Mapping[str, bytes]) -> list[Row]:
    site.store([(f"/cold/{name}", len(data), [data]) for name, data in files.items()])

    def read(mount: FuseProcess) -> None:
        if {name: (mount / "cold" / name).read_bytes() for name in files} != files:
            raise RuntimeError("/cold reads differently from what was stored")

    cold = meter.count("cold files", read)
    listed = meter.count("listed files", read, "--consistency=relaxed",
                         after=lambda mount: os.listdir(mount / "cold"))
    return [
        _per_file("Fetches for a cold small file", cold["GET"] + cold["HEAD"], len(files), 1),
        _per_file("Filer calls for a cold small file", cold[_FILER_CALLS], len(files), 2),
        _per_file("The same after a listing, relaxed", listed[_FILER_CALLS], len(files), 0),
    ]


def _creating(meter: _Meter, site: Site, files: Mapping[str, bytes], scratch: Path) -> list[Row]:
    def write(folder: Path) -> None:
        folder.mkdir()
        for name, data in files.items():
            (folder / name).write_bytes(data)

    source, archive = scratch / "source", scratch / "source.tar"
    write(source)
    timed_command(["tar", "-cf", archive, "-C", source, "."])
    ways: dict[str, Callable[[Path], object]] = {
        "open": write,
        "cp -a": lambda folder: timed_command(["cp", "-a", source, folder]),
        "tar x": lambda folder: timed_command(
            ["tar", "-xf", archive, "-C", folder.parent, f"--one-top-level={folder.name}"]),
    }
    rows = []
    for way, create in ways.items():
        folder = "/" + way.split()[0]
        counts = meter.count(way, lambda mount: create(mount / folder))
        if {name: site.filer.get(f"{folder}/{name}") for name in files} != files:
            raise RuntimeError(f"{folder} reads differently from what was written")
        rows += [_per_file(f"{what} for a file made by {way}", count, len(files), limit)
                 for what, count, limit in (("Uploads", counts["PUT"] + counts["POST"], 1),
                                            ("Confirmations", counts["HEAD"] + counts["GET"], 1),
                                            ("Filer calls", counts[_FILER_CALLS], 4),
                                            ("Assigns", counts["AssignVolume"], 0.1),
                                            ("Shared calls", counts[_SHARED_CALLS], 0.25))]
    return rows


def _random_reading(meter: _Meter, site: Site, rig: Rig) -> list[Row]:
    file, reads = site.written_file(rig.mib, rig.directory), rig.count(_READS)

    def fetched(*flags: str) -> Figure:
        counts = meter.count("random reads", partial(file.random_rate, readers=16, count=reads),
                             *flags)
        share = counts["bytes"] / (len(file.blocks(reads)) * BLOCK)
        return Figure([share], "per byte asked", decimals=2)

    return [Row("Bytes fetched in random reads", fetched()),
            Row("The same, unchecked", fetched("--check-ranges=false"), target=at_most(1.1))]


def measure(rig: Rig) -> list[Row]:
    files = {posixpath.basename(name): data for name, data
             in SmallFiles("", rig.count(_FILES), small_files.KIB).contents().items()}
    cluster = Cluster(rig.directory / "cluster", volume_servers=0)
    with ExitStack() as running:
        with step("Starting SeaweedFS behind proxies"):
            running.callback(cluster.stop)
            cluster.spawn()
            volume = running.enter_context(FaultyVolumeServer(cluster))
            cluster.wait_ready()
        meter = _Meter(rig, running.enter_context(FilerProxy(cluster.filer)), volume)
        site = Site.of(cluster)
        rows = [*_reading(meter, site, files), *_creating(meter, site, files, rig.directory),
                *_random_reading(meter, site, rig)]
    return rows


WORKLOAD = Workload("the round trips for each small file read or created; bytes in random reads",
                    measure, default_mib=256, package_groups=("test",))
