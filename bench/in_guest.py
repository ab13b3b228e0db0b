"""The guest's half of the rdma workload: in_guest RUNS MIB RESULTS."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from harness import Cluster, Exporter, Mount, Process, free_port
from harness.waiting import PATIENCE
from scripts.support.console import GIB, MIB, run_main, step
from scripts.support.transfers import Transfers

from .rig import Rig
from .sample_file import SampleFile


class Run(NamedTuple):
    rate: float
    raw_rate: float
    percent_by_rdma: float
    calls_per_gib: float


def raw_rate(rig: Rig, ip: str) -> float:
    """MiB/s of ib_read_bw, for as many bytes in READs of 1 MiB."""
    # It refuses fewer than five. Its "MB" is 2^20 bytes.
    command = ["ib_read_bw", "--rdma_cm", "--CPU-freq", f"--port={free_port(ip)}", f"--size={MIB}",
               f"--iters={max(rig.mib, 5)}", "--output=bandwidth"]

    def attempt() -> float:
        client = subprocess.run([*command, ip], capture_output=True, check=True, timeout=PATIENCE)
        return float(client.stdout.split()[-1])

    with Process(command, rig.directory / "ib_read_bw.log") as server:
        return server.wait_for(attempt, "ib_read_bw", ignoring=(subprocess.CalledProcessError,))


def one_run(rig: Rig, cluster: Cluster, file: SampleFile, ip: str) -> Run:
    """The exporter is fresh too, so each run pays for registering its needles."""
    with Exporter(cluster.volume, "--rdma.ip", ip) as exporter:
        exporter.wait_for_rdma()
        with Mount(cluster, rig.directory / "mount", "--log-level=debug") as mount:
            rate = file.read_rate(mount / file.path)
            transfers = Transfers(mount.log())
    if transfers.reads and not transfers.control_calls:
        raise RuntimeError("the daemon read by RDMA, but logged no control call to count")
    by_rdma = transfers.bytes_by_rdma(cluster.filer.chunks(file.path))
    # Rounded down, so that 100 means every byte.
    return Run(rate, raw_rate(rig, ip), 100 * by_rdma // file.size,
               transfers.control_calls * GIB / file.size)


def main() -> None:
    runs, mib, results = sys.argv[1:]
    rig = Rig(Path(tempfile.mkdtemp()), int(runs), int(mib))
    file = SampleFile(rig.mib)
    figures = []
    with rig.cluster() as cluster:
        file.store(cluster.filer)
        for run in range(1, rig.runs + 1):
            with step(f"Run {run} of {rig.runs}: sw-rdma-kd, then ib_read_bw"):
                figures.append(one_run(rig, cluster, file, os.environ["SW_RDMA_IP"]))
    Path(results).write_text(json.dumps(figures))


run_main("bench", main)
