"""How a mount's reads travelled, as its log and the device's counters tell it."""

import os
import random
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from fabric import IN_GUEST, Fabric
from harness import Chunk, Cluster, Mount, PacketCounts, packet_counts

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


def read_range(path: Path, offset: int, length: int) -> bytes:
    """One request to the daemon, for this range and no more."""
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECT)
    try:
        return os.pread(descriptor, length, offset)
    finally:
        os.close(descriptor)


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
