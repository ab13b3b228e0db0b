"""One stream that is ten times as long as the exporter may pin."""

from collections.abc import Sequence
from typing import NamedTuple

from scripts.support.console import MIB

from ..report import Figure, Row, at_most, exactly
from .accounts import PinnedPeak
from .measure import Measure
from .testbed import Testbed, percent, pin_budget_mib, transfers_of


class Run(NamedTuple):
    percent_by_rdma: int
    stale_keys: int
    pinned_mib: float
    rate: float


def run(testbed: Testbed) -> Run:
    budget = pin_budget_mib(testbed.mib)
    file = testbed.large_file(max(testbed.mib, 10 * budget))
    file.load_volume()
    with (testbed.exporter(f"--rdma.pin-budget={budget}MiB") as exporter,
          testbed.rdma_mount() as mount, PinnedPeak(exporter.pid) as pinned):
        rate = file.read_through(mount)
        transfers = transfers_of(mount)
    return Run(percent(transfers.bytes_by_rdma(file.chunks), len(file.data)),
               transfers.stale_keys, pinned.bytes / MIB, rate)


def rows(runs: Sequence[Run], mib: int) -> list[Row]:
    budget = pin_budget_mib(mib)
    share, stale, pinned, rate = zip(*runs)
    return [
        Row(f"Stream of ten times a {budget} MiB pin budget", Figure(rate, "MiB/s")),
        Row("The stream's bytes by RDMA", Figure(share, "%", min), target=exactly(100)),
        Row("The stream's stale keys", Figure(stale, "keys", max), target=exactly(0)),
        Row("Peak pinned memory in the stream", Figure(pinned, "MiB", max, decimals=1),
            target=at_most(budget)),
    ]


MEASURE = Measure("a stream of ten times the pin budget", run, rows)
