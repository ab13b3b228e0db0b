"""How often the daemon and the exporter copy a byte, each beside a case in which it must."""

from collections.abc import Sequence
from typing import NamedTuple

from harness import Mount, program

from ..report import Figure, Row, under
from .copy_counter import CopyCounter
from .measure import Measure
from .testbed import LargeFile, Testbed, transfers_of

# Requests, keys and log lines are counted too, so the figure is never quite 0.
_NONE = 0.01
_AT_LEAST_ONCE = 0.99


class Run(NamedTuple):
    """Bytes copied for each byte read."""

    daemon: float
    exporter: float
    daemon_over_http: float
    copying_exporter: float


def copies_in_read(file: LargeFile, mount: Mount, *counters: CopyCounter) -> list[float]:
    for counter in counters:
        counter.take()
    file.read_through(mount)
    counts = [counter.take() for counter in counters]
    if not all(all(count) for count in counts):
        raise RuntimeError(f"the copy counter missed even the requests: {counts}")
    return [sum(count) / len(file.data) for count in counts]


def run(testbed: Testbed) -> Run:
    file = testbed.short_file()
    in_daemon = CopyCounter(testbed.directory / "daemon.copies")
    in_exporter = CopyCounter(testbed.directory / "exporter.copies")
    with testbed.exporter(env=in_exporter.env), testbed.rdma_mount(env=in_daemon.env) as mount:
        daemon, exporter = copies_in_read(file, mount, in_daemon, in_exporter)
        if transfers_of(mount).bytes_by_rdma(file.chunks) < len(file.data):
            raise RuntimeError("some bytes came by HTTP, so the exporter's count would be too low")

    with testbed.http_mount(in_daemon.env) as mount:
        over_http, = copies_in_read(file, mount, in_daemon)

    in_exporter = CopyCounter(testbed.directory / "copying-exporter.copies",
                              program("tests/libwritable-pins.so"))
    with testbed.exporter(env=in_exporter.env), testbed.rdma_mount() as mount:
        copying, = copies_in_read(file, mount, in_exporter)
        transfers_of(mount)

    result = Run(daemon, exporter, over_http, copying)
    if min(over_http, copying) < _AT_LEAST_ONCE:
        raise RuntimeError(f"the copy counter missed a copy that is known to be made: {result}")
    return result


def rows(runs: Sequence[Run], _mib: int) -> list[Row]:
    daemon, exporter, over_http, copying = (Figure(samples, "copies", max, decimals=3)
                                            for samples in zip(*runs))
    return [
        Row("Copies of a byte in the daemon", daemon, over_http, under(_NONE), rival="over HTTP"),
        Row("Copies of a byte in the exporter", exporter, copying, under(_NONE),
            rival="as on Linux 6.1"),
    ]


MEASURE = Measure("copies of a byte in user space", run, rows, repeats=False)
