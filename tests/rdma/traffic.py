"""How a mount's reads travelled, as its log and the device's counters tell it."""

import os
import random
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from fabric import IN_GUEST, Fabric
from harness import Chunk, Cluster, Mount, PacketCounts, packet_counts, read_direct
from harness.block_sums import BLOCK

KIB = 1024
MIB = 1024 * KIB

# Setting up or closing a connection takes a few packets, and their retries can come late.
_STRAY_PACKETS = 8


def noise(size: int) -> bytes:
    """Bytes that SeaweedFS will not compress, different for each size."""
    return random.Random(size).randbytes(size)


def store(cluster: Cluster, path: str, size: int, **query: str | int) -> tuple[bytes, list[Chunk]]:
    data = noise(size)
    cluster.filer.put(path, data, {"Content-Type": "application/octet-stream"}, **query)
    return data, cluster.filer.chunks(path)


def store_with_sums(cluster: Cluster, path: str, size: int,
                    **placement: Any) -> tuple[bytes, Chunk]:
    """One needle as a mount would write it, of which a range can be read alone."""
    data = noise(size)
    chunk = cluster.filer.upload(data, sums=True, **placement)
    cluster.filer.create(path, [chunk])
    return data, chunk


@contextmanager
def meanwhile(*steps: Callable[[], object], pause: float = 0.005) -> Iterator[None]:
    """Repeats each step on a thread of its own during the block, and raises what any has raised."""
    stop = threading.Event()

    def repeat(step: Callable[[], object]) -> None:
        while not stop.is_set():
            step()
            time.sleep(pause)

    with ThreadPoolExecutor(len(steps)) as threads:
        running = [threads.submit(repeat, step) for step in steps]
        try:
            yield
        finally:
            stop.set()
            for one in running:
                one.result()


class Sample:
    """A file of one needle, to be read at random and checked."""

    PIECE = 128 * KIB

    def __init__(self, cluster: Cluster, path: str, size: int, **placement: Any) -> None:
        self.path = path
        self.data = os.urandom(size)
        self.chunk = cluster.filer.upload(self.data, sums=True, **placement)
        cluster.filer.create(path, [self.chunk])

    def read(self, mount: Mount) -> None:
        offset = random.randrange(1, (len(self.data) - self.PIECE) // BLOCK) * BLOCK
        assert read_direct(mount / self.path, offset, self.PIECE) == self.data[offset:][:self.PIECE]

    def wait_for_rdma(self, mount: Mount) -> None:
        mark = mount.log_mark()
        mount.wait_for(lambda: self._reads_by_rdma(mount, mark), f"RDMA reads of {self.path}")

    def _reads_by_rdma(self, mount: Mount, mark: int) -> bool:
        self.read(mount)
        return f"rdma read OK: {self.chunk.file_id} " in mount.log(mark)

    def fallbacks(self, mount: Mount, since: int) -> list[str]:
        """The reason for each read by HTTP."""
        return re.findall(rf"rdma read {self.chunk.file_id} failed \((.*)\);", mount.log(since))


def ok_line(file_id: str, size: int, server: str) -> str:
    return f"rdma read OK: {file_id} ({size} B) via {server}"


def fallback_line(file_id: str, reason: str) -> str:
    return f"rdma read {file_id} failed ({reason}); HTTP fallback"


@dataclass
class Traffic:
    fabric: Fabric
    server: str
    reads: list[str] = field(default_factory=list)
    prepares: int = 0
    packets: PacketCounts = PacketCounts(0, 0)

    def assert_rdma(self, chunks: Sequence[Chunk]) -> None:
        """These needles were read whole, once each, by RDMA, and nothing else was read."""
        assert sorted(self.reads) == sorted(ok_line(chunk.file_id, chunk.size, self.server)
                                            for chunk in chunks)
        self.assert_moved(sum(chunk.size for chunk in chunks))

    def assert_http(self, chunks: Sequence[Chunk], reason: str) -> None:
        assert set(self.reads) == {fallback_line(chunk.file_id, reason) for chunk in chunks}
        self.assert_moved(0)

    def assert_moved(self, size: int) -> None:
        """Both ends are on one device. A real one may carry others' packets as well."""
        least = size // self.fabric.mtu
        for count in (self.packets.sent, self.packets.received):
            assert count >= least
            if IN_GUEST:
                assert count <= least * 1.5 + _STRAY_PACKETS


@contextmanager
def observe(mount: Mount, fabric: Fabric, server: str) -> Iterator[Traffic]:
    """The result is filled in when the block ends."""
    traffic = Traffic(fabric, server)
    mark = mount.log_mark()
    before = packet_counts(fabric.device)
    yield traffic
    traffic.packets = packet_counts(fabric.device) - before
    log = mount.log(mark)
    traffic.reads = re.findall(r"rdma read .*", log)
    traffic.prepares = log.count("rdma prepare: ")
