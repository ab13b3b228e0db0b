"""What it costs that mounts take turns at changes, and that locks hold across hosts."""

import fcntl
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from harness import Mount
from harness.racing import together

from ..datasets import SmallFiles
from ..report import Figure, Row
from ..rig import Rig, Workload
from ..site import Client, take_turns
from ..written_files import verify_and_remove

_FOLDER = "/safety"
_HOSTS = 4

Contents = Mapping[str, bytes]
Work = Callable[[Path, Contents], None]


def _create(folder: Path, contents: Contents) -> None:
    for name, data in contents.items():
        (folder / name).write_bytes(data)


def _create_by_rename(folder: Path, contents: Contents) -> None:
    for name, data in contents.items():
        (folder / f"{name}.part").write_bytes(data)
        (folder / f"{name}.part").rename(folder / name)


def _read(folder: Path, contents: Contents) -> None:
    for name, data in contents.items():
        if (folder / name).read_bytes() != data:
            raise RuntimeError(f"{name} reads differently from what was written")


def _lock(folder: Path, contents: Contents) -> None:
    for name in contents:
        with (folder / name).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            fcntl.flock(file, fcntl.LOCK_UN)


def measure(rig: Rig) -> list[Row]:
    cluster = rig.shared.cluster
    files = SmallFiles(_FOLDER, rig.count(1000), 16)
    contents = {name.replace("/", "-"): data for name, data in files.contents().items()}

    def rate(client: Client, work: Work, hosts: int, needs_files: bool) -> float:
        with ExitStack() as running:
            folders = [running.enter_context(client.fresh(rig.directory)) / _FOLDER
                       for _ in range(hosts)]
            folders[0].mkdir()
            if needs_files:
                _create(folders[0], contents)
            shares = [dict(list(contents.items())[host::hosts]) for host in range(hosts)]
            began = time.perf_counter()
            together([partial(work, folder, share) for folder, share in zip(folders, shares)])
            seconds = time.perf_counter() - began
        verify_and_remove(cluster, _FOLDER, contents)
        return files.count / seconds

    clients = [Client("with locks", partial(Mount, cluster)),
               Client("without", lambda path: Mount(cluster, path, "--distributed-locks=false"))]
    works: list[tuple[str, Work, int, bool]] = [
        (f"Create {files}, with locks", _create, 1, False),
        ("Write and rename each, with locks", _create_by_rename, 1, False),
        ("Open and read each from the cache, with locks", _read, 1, True),
        ("Take and give up a flock on each, with locks", _lock, 1, True),
        (f"{_HOSTS} mounts create them in one folder, with locks", _create, _HOSTS, False)]
    rows = []
    for title, work, hosts, needs_files in works:
        ours, theirs = take_turns(rig.runs, [
            (client.name, partial(rate, client, work, hosts, needs_files)) for client in clients])
        rows.append(Row(title, Figure(ours, "files/s"), Figure(theirs, "files/s"), None, "without"))
    return rows


WORKLOAD = Workload("small changes, reads and flocks, beside --distributed-locks=false", measure)
