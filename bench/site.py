"""A cluster, the data sets in it, and the two clients that are compared on it."""

import http.client
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Self, TypeVar
from urllib.parse import quote

from harness import Cluster, Filer, HttpError, Mount, WeedMount
from harness.mount import FuseProcess
from harness.waiting import PATIENCE
from scripts.support.console import step
from scripts.support.threads import map_in_threads

from .content import noise
from .datasets import LargeFile, SmallFiles

T = TypeVar("T")
Trial = Callable[[FuseProcess], T]

# A path, its size, and its bytes.
Upload = tuple[str, int, Iterable[bytes | memoryview]]

_UPLOADERS = 4

# Clients are warier of a file that is still changing, which a data set is not.
_REST_SECONDS = 2


def take_turns(runs: int, sides: Sequence[tuple[str, Callable[[], T]]]) -> list[list[T]]:
    """Each side's results. An untimed run warms the servers; then the order flips in every run."""
    with step("Warming up"):
        sides[0][1]()
    results: list[list[T]] = [[] for _ in sides]
    order = list(zip(sides, results))
    for run in range(1, runs + 1):
        for (name, attempt), gathered in order:
            with step(f"Run {run} of {runs}: {name}"):
                gathered.append(attempt())
        order.reverse()
    return results


@dataclass(frozen=True)
class Client:
    """`make` is given the folder to mount on."""

    name: str
    make: Callable[[Path], FuseProcess]

    @contextmanager
    def fresh(self, directory: Path) -> Iterator[FuseProcess]:
        """A new process and mount, with no earlier run's writeback to compete with."""
        home = Path(tempfile.mkdtemp(dir=directory))
        os.sync()
        with self.make(home / "mount") as mount:
            yield mount
        shutil.rmtree(home)

    def side(self, directory: Path, trial: Trial[T]) -> tuple[str, Callable[[], T]]:
        """For `take_turns`."""
        def attempt() -> T:
            with self.fresh(directory) as mount:
                return trial(mount)

        return self.name, attempt


class Site:
    """Paths are as the clients see them: they mount the filer's folder `root`."""

    def __init__(self, filer: Filer, ours: Client, theirs: Client, *, root: str = "",
                 collection: str = "") -> None:
        self.filer = filer
        self.ours = ours
        self.theirs = theirs
        self._root = root
        self._query = f"?collection={collection}" if collection else ""
        self._stored: set[str] = set()

    @classmethod
    def of(cls, cluster: Cluster) -> Self:
        """Our daemon and `weed mount`, at their defaults.

        Data sets get volumes of their own, so that vacuuming what was written does not copy them.
        """
        return cls(cluster.filer, Client("sw-rdma-kd", partial(Mount, cluster)),
                   Client("weed mount", partial(WeedMount, cluster)), collection="datasets")

    def large_file(self, mib: int) -> LargeFile:
        """Stored on first use."""
        file = LargeFile(f"/large-{mib}.bin", mib)
        if file.path not in self._stored:
            with step(f"Storing {mib} MiB"):
                self.store([(file.path, file.size, noise().pieces(0, file.size))])
            self._stored.add(file.path)
        return file

    def written_file(self, mib: int, directory: Path) -> LargeFile:
        """As `large_file`, but our daemon writes it, so that its needles have block sums."""
        file = LargeFile(f"/written-{mib}.bin", mib)
        if file.path not in self._stored:
            with (step(f"Writing {mib} MiB"), self.ours.fresh(directory) as mount,
                  (mount / file.path).open("wb") as target):
                target.writelines(noise().pieces(0, file.size))
            self._stored.add(file.path)
        return file

    def small_files(self, count: int, kib: int) -> SmallFiles:
        """Stored on first use."""
        files = SmallFiles(f"/small-{count}-{kib}", count, kib)
        if files.path not in self._stored:
            with step(f"Storing {files}"):
                self.store_files(files)
            self._stored.add(files.path)
        return files

    def store_files(self, files: SmallFiles) -> None:
        self.store([(f"{files.path}/{job.name}", job.length, noise().pieces(job.origin, job.length))
                    for job in files.jobs()])
        time.sleep(_REST_SECONDS)

    def store(self, uploads: Sequence[Upload]) -> None:
        """Through the filer's HTTP port. None is under way once this has returned or raised."""
        idle: SimpleQueue[http.client.HTTPConnection] = SimpleQueue()
        for _ in range(_UPLOADERS):
            idle.put(http.client.HTTPConnection(self.filer.address, timeout=PATIENCE))

        def put(upload: Upload) -> None:
            path, size, pieces = upload
            connection = idle.get()
            try:
                connection.request("PUT", quote(self._root + path) + self._query, pieces, {
                    "Content-Length": str(size), "Content-Type": "application/octet-stream"})
                reply = connection.getresponse()
                body = reply.read()
            finally:
                idle.put(connection)
            if reply.status >= 300:
                raise HttpError(f"cannot store {path}", reply.status, body)

        try:
            map_in_threads(put, uploads, _UPLOADERS)
        finally:
            while not idle.empty():
                idle.get().close()
