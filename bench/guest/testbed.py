"""The guest's cluster, the files in it, and the programs that a measure starts."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness import Chunk, Cluster, Exporter, Mount
from scripts.support.console import MIB, step
from scripts.support.threads import map_in_threads
from scripts.support.transfers import Transfers

from ..sample_file import SampleFile

# Two of the filer's chunks must fit, with the pages at their ends.
_LEAST_BUDGET_MIB = 10


def pin_budget_mib(mib: int) -> int:
    """For the measures that read ten times the budget."""
    return max(mib // 10, _LEAST_BUDGET_MIB)


def percent(part: int, whole: int) -> int:
    """Rounded down, so that 100 means every byte."""
    return 100 * part // whole


@dataclass(frozen=True)
class StoredFile:
    path: str
    data: bytes
    chunks: Sequence[Chunk]


@dataclass(frozen=True)
class LargeFile(StoredFile):
    """It has a volume to itself."""

    sample: SampleFile
    dat: Path

    def read_through(self, mount: Mount) -> float:
        """MiB/s. Raises RuntimeError on a wrong byte."""
        return self.sample.read_rate(mount / self.path)

    def load_volume(self) -> None:
        """Brings the .dat into the page cache."""
        piece = bytearray(MIB)
        with self.dat.open("rb", buffering=0) as dat:
            while dat.readinto(piece):
                pass

    def evict_volume(self) -> None:
        """Pages that an exporter has pinned stay."""
        with self.dat.open("rb") as dat:
            os.posix_fadvise(dat.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def transfers_of(mount: Mount, since: int | None = None) -> Transfers:
    """Also tells the user why any read went by HTTP, since the logs end with the guest."""
    transfers = Transfers(mount.log(since))
    for reason, count in transfers.fallback_reasons.items():
        print(f"    {mount.path.name}: {count} reads by HTTP ({reason})", file=sys.stderr)
    if transfers.reads and since is None and not transfers.control_calls:
        raise RuntimeError("the daemon read by RDMA, but logged no control call to count")
    return transfers


class Testbed:
    """Files are stored when first asked for, and then kept for later runs and measures."""

    def __init__(self, cluster: Cluster, directory: Path, mib: int, rdma_ip: str) -> None:
        self.cluster = cluster
        self.directory = directory
        self.mib = mib
        self.rdma_ip = rdma_ip
        self._large_files: dict[int, LargeFile] = {}
        self._small_files: dict[int, list[StoredFile]] = {}

    def short_file(self) -> LargeFile:
        """For costs per byte, which a quarter of --mib shows as well as all of it."""
        return self.large_file(max(self.mib // 4, min(self.mib, 16)))

    def large_file(self, mib: int) -> LargeFile:
        if mib not in self._large_files:
            with step(f"Storing {mib} MiB"):
                sample, path = SampleFile(mib), f"/bench/{mib}.bin"
                chunks = self._store(path, sample.data, f"large{mib}").chunks
                os.sync()
            self._large_files[mib] = LargeFile(path, sample.data, chunks, sample,
                                               self.cluster.volume.dat_path(chunks[0].volume_id))
        return self._large_files[mib]

    def small_files(self, count: int) -> list[StoredFile]:
        """Of 1 MiB each. Random bytes are slow to make, so each is the one before, shifted."""
        noise = os.urandom(MIB + count)

        def store(number: int) -> StoredFile:
            return self._store(f"/bench/{count}/{number}.bin", noise[number:number + MIB], "small")

        if count not in self._small_files:
            with step(f"Storing {count} files"):
                self._small_files[count] = map_in_threads(store, range(count), 4)
                os.sync()
        return self._small_files[count]

    @contextmanager
    def exporter(self, *flags: str, env: Mapping[str, str] | None = None) -> Iterator[Exporter]:
        """A new one, which has registered nothing."""
        with Exporter(self.cluster.volume, "--rdma.ip", self.rdma_ip, *flags, env=env) as exporter:
            exporter.wait_for_rdma()
            yield exporter

    def rdma_mount(self, name: str = "mount", env: Mapping[str, str] | None = None,
                   flags: Sequence[str] = ()) -> Mount:
        """It has connected by the time it has mounted, and logs how each read travels."""
        return Mount(self.cluster, self.directory / name, "--rdma=require", "--log-level=debug",
                     *flags, env=env)

    def http_mount(self, env: Mapping[str, str] | None = None) -> Mount:
        return Mount(self.cluster, self.directory / "http-mount", "--rdma=off", env=env)

    def _store(self, path: str, data: bytes, collection: str) -> StoredFile:
        filer = self.cluster.filer
        filer.put(path, data, {"Content-Type": "application/octet-stream"}, collection=collection)
        return StoredFile(path, data, filer.chunks(path))
