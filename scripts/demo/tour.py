"""Starts everything, reads two files through the mount, and shows how they travelled."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness import Cluster, Exporter, Mount, packet_counts
from harness.counters import counter_files
from scripts.support.console import MIB, step
from scripts.support.transfers import Transfers

_LOG_LINES_SHOWN = 3


@dataclass(frozen=True)
class Sample:
    path: str
    content_type: str
    data: bytes
    story: str
    eligible: bool


def samples() -> list[Sample]:
    text = b"The filer gzips text, so this file always travels by HTTP.\n"
    return [
        Sample("/demo/large.bin", "application/octet-stream", random.randbytes(64 * MIB),
               "stored as it is", eligible=True),
        Sample("/demo/notes.txt", "text/plain", (text * (MIB // len(text) + 1))[:MIB],
               "stored gzipped", eligible=False),
    ]


@contextmanager
def tour(directory: Path, rdma_ip: str | None) -> Iterator[tuple[Cluster, Mount]]:
    """Runs the demo in `directory`. Its programs stay up until the context ends."""
    files = samples()
    with ExitStack() as running:
        with step("Starting a throw-away SeaweedFS: master, volume server and filer"):
            cluster = running.enter_context(Cluster(directory / "cluster"))
        with step("Storing two files through the filer"):
            for file in files:
                cluster.filer.put(file.path, file.data, {"Content-Type": file.content_type})
        if rdma_ip:
            with step("Starting sw-rdma-volume beside the volume server"):
                exporter = running.enter_context(Exporter(cluster.volume, "--rdma.ip", rdma_ip))
                exporter.wait_for_log("RDMA listener active", timeout=30)
                print("    " + exporter.wait_for_log(r"RDMA listener bound on \S+")[0])
        with step("Mounting with sw-rdma-kd"):
            mount = running.enter_context(Mount(cluster, directory / "mount", "--log-level=debug"))
        for file in files:
            show_read(cluster, mount, file, with_rdma=rdma_ip is not None)
        yield cluster, mount


def show_read(cluster: Cluster, mount: Mount, file: Sample, *, with_rdma: bool) -> None:
    """Raises RuntimeError if the bytes are wrong, or did not take the way that they should."""
    print(f"\n{file.path}: {len(file.data) / MIB:.0f} MiB, {file.story}")
    mark = mount.log_mark()
    before = packet_counts() if with_rdma else None
    if (mount / file.path).read_bytes() != file.data:
        raise RuntimeError(f"{file.path} reads differently from what was stored")
    packets = packet_counts() - before if before else None

    transfers = Transfers(mount.log(mark))
    by_rdma = transfers.bytes_by_rdma(cluster.filer.chunks(file.path))
    show("bytes", "identical to what was stored")
    show("travelled", f"{by_rdma / MIB:g} MiB by RDMA, {(len(file.data) - by_rdma) / MIB:g} MiB "
                      "by HTTP")
    lines = transfers.fallbacks + transfers.reads
    if len(lines) > _LOG_LINES_SHOWN:
        lines[_LOG_LINES_SHOWN:] = [f"... and {len(lines) - _LOG_LINES_SHOWN} more"]
    for number, line in enumerate(lines):
        show("" if number else "daemon log", line)
    if packets:
        sent, received = (f"{path.parent.name}/{path.name}" for path in counter_files()[0])
        show("packets", f"{sent} +{packets.sent}, {received} +{packets.received}")

    expected = len(file.data) if with_rdma and file.eligible else 0
    if by_rdma != expected:
        raise RuntimeError(f"{by_rdma} bytes of {file.path} came by RDMA, not {expected}; "
                           f"the daemon's log ends:\n{mount.log()[-2000:]}")


def show(label: str, text: str) -> None:
    print(f"    {label:12}{text}")
