"""Processor time on the serving side: the exporter's in each scope, and the volume server's."""

from collections.abc import Sequence
from typing import NamedTuple

from harness import Process
from scripts.support.console import GIB

from ..report import Figure, Row
from .accounts import bytes_read_from_disk, kernel_threads_cpu_seconds
from .measure import Measure
from .testbed import LargeFile, Testbed, transfers_of

_SCOPES = ("needle", "volume")


class Cost(NamedTuple):
    """Seconds for each GiB that was served."""

    server: float
    kernel_threads: float


class Costs(NamedTuple):
    cold: Cost
    warm: Cost


class Run(NamedTuple):
    by_scope: dict[str, Costs]
    http: Costs


def cost_of_read(testbed: Testbed, file: LargeFile, server: Process, scope: str | None) -> Cost:
    """`scope` is that of the exporter, or None if `server` is the volume server."""
    with testbed.rdma_mount() if scope else testbed.http_mount() as mount:
        threads_before, before = kernel_threads_cpu_seconds(), server.cpu_seconds()
        file.read_through(mount)
        if scope == "volume":  # It registers in the background, and serves by needle if it can't.
            server.wait_for_log("registered whole", timeout=30)
        seconds = server.cpu_seconds() - before
        threads = sum(so_far - threads_before.get(pid, 0)
                      for pid, so_far in kernel_threads_cpu_seconds().items())
        served = transfers_of(mount).bytes_by_rdma(file.chunks) if scope else len(file.data)
    if served == 0:
        raise RuntimeError("no byte came by RDMA")
    return Cost(seconds * GIB / served, threads * GIB / served)


def cold_and_warm(testbed: Testbed, file: LargeFile, server: Process, scope: str | None) -> Costs:
    file.evict_volume()
    before = bytes_read_from_disk()
    cold = cost_of_read(testbed, file, server, scope)
    if bytes_read_from_disk() - before < 0.9 * len(file.data):
        raise RuntimeError(f"{file.dat} stayed in the page cache, so the read was not cold")
    return Costs(cold, cost_of_read(testbed, file, server, scope))


def run(testbed: Testbed) -> Run:
    file = testbed.short_file()
    by_scope = {}
    for scope in _SCOPES:
        with testbed.exporter(f"--rdma.scope={scope}") as exporter:
            by_scope[scope] = cold_and_warm(testbed, file, exporter, scope)
    return Run(by_scope, cold_and_warm(testbed, file, testbed.cluster.volume, None))


def rows(runs: Sequence[Run], _mib: int) -> list[Row]:
    def figure(samples: Sequence[float]) -> Figure:
        return Figure(samples, "s/GiB", decimals=2)

    return [
        *(Row(f"Exporter CPU, {scope} scope, {state}",
              figure([one.by_scope[scope][index].server for one in runs]),
              figure([one.http[index].server for one in runs]), rival="weed volume")
          for scope in _SCOPES for index, state in enumerate(Costs._fields)),
        Row("Kernel threads' CPU (SoftRoCE), warm",
            figure([one.by_scope["needle"].warm.kernel_threads for one in runs]),
            figure([one.http.warm.kernel_threads for one in runs]), rival="over HTTP"),
    ]


MEASURE = Measure("the exporter's processor time, and the volume server's", run, rows)
