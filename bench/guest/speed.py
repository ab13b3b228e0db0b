"""Large reads by the transport alone and through the mount, beside ib_read_bw."""

import subprocess
import tempfile
from collections.abc import Sequence
from typing import NamedTuple

from harness import Process, free_port, program
from harness.waiting import PATIENCE
from scripts.support.console import GIB, MIB

from ..report import Figure, Row, at_most, exactly, times
from .measure import Measure
from .testbed import LargeFile, Testbed, percent, transfers_of


class Run(NamedTuple):
    transport_rate: float
    raw_rate: float
    mount_rate: float
    percent_by_rdma: int
    calls_per_gib: float


def raw_rate(testbed: Testbed) -> float:
    """MiB/s of ib_read_bw, for as many bytes in READs of 1 MiB."""
    ip = testbed.rdma_ip
    # It refuses fewer than five. Its "MB" is 2^20 bytes.
    command = ["ib_read_bw", "--rdma_cm", "--CPU-freq", f"--port={free_port(ip)}", f"--size={MIB}",
               f"--iters={max(testbed.mib, 5)}", "--output=bandwidth"]

    def attempt() -> float:
        client = subprocess.run([*command, ip], capture_output=True, check=True, timeout=PATIENCE)
        return float(client.stdout.split()[-1])

    with Process(command, testbed.directory / "ib_read_bw.log") as server:
        return server.wait_for(attempt, "ib_read_bw", ignoring=(subprocess.CalledProcessError,))


def transport_rate(testbed: Testbed, file: LargeFile) -> float:
    """MiB/s of the daemon's RDMA reader with nothing above it."""
    needles = [f"{chunk.file_id}={chunk.size}" for chunk in file.chunks]
    with testbed.exporter(), tempfile.TemporaryFile(dir="/dev/shm") as expected:
        expected.write(file.data)
        expected.seek(0)
        reader = subprocess.run(
            [program("tests/rdma-stream"), testbed.cluster.volume.address, *needles],
            stdin=expected, capture_output=True, text=True, check=False, timeout=PATIENCE)
    if reader.returncode != 0:
        raise RuntimeError(f"rdma-stream ended with status {reader.returncode}: {reader.stderr}")
    return len(file.data) / MIB / float(reader.stdout)


def run(testbed: Testbed) -> Run:
    file = testbed.large_file(testbed.mib)
    file.load_volume()
    alone = transport_rate(testbed, file)
    raw = raw_rate(testbed)
    with testbed.exporter(), testbed.rdma_mount() as mount:
        mounted = file.read_through(mount)
        transfers = transfers_of(mount)
    size = len(file.data)
    return Run(alone, raw, mounted, percent(transfers.bytes_by_rdma(file.chunks), size),
               transfers.control_calls * GIB / size)


def rows(runs: Sequence[Run], mib: int) -> list[Row]:
    alone, raw, mounted, share, calls = zip(*runs)
    ceiling = Figure(raw, "MiB/s")
    return [
        Row(f"RDMA transport alone, {mib} MiB", Figure(alone, "MiB/s"), ceiling, times(0.85),
            rival="ib_read_bw"),
        Row(f"Cold read of {mib} MiB over RDMA", Figure(mounted, "MiB/s"), ceiling, times(0.6),
            rival="ib_read_bw"),
        Row("Its bytes by RDMA", Figure(share, "%", min), target=exactly(100)),
        Row("Its control calls", Figure(calls, "per GiB", max), target=at_most(32)),
    ]


MEASURE = Measure("the transport alone, ib_read_bw, and a read through the mount", run, rows)
