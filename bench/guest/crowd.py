"""Eight mounts that share one exporter, and read ten times its pin budget in shuffled files."""

import random
import statistics
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from scripts.support.console import MIB
from scripts.support.threads import map_in_threads

from ..report import Figure, Row, Target, at_most, times
from .accounts import PinnedPeak
from .measure import Measure
from .testbed import StoredFile, Testbed, percent, pin_budget_mib, transfers_of

_MOUNTS = 8

# With the default size, the files that are being read at one time do not all fit in the budget.
_READERS_PER_MOUNT = 4

_MOSTLY = Target("at least 90", lambda row: row.ours.value >= 90)


class Run(NamedTuple):
    percent_by_rdma: int
    worst_percent_by_rdma: int
    slowest_mib: float
    mean_mib: float
    pinned_mib: float


def race(roots: Sequence[Path], files: Sequence[StoredFile]) -> list[list[StoredFile]]:
    """Reads each file once, under whichever root has a reader free. Returns what each root read."""
    waiting = iter(random.sample(files, len(files)))
    done: list[list[StoredFile]] = [[] for _ in roots]
    readers = list(zip(roots, done)) * _READERS_PER_MOUNT
    start = threading.Barrier(len(readers))

    def read_on(root: Path, finished: list[StoredFile]) -> None:
        start.wait()
        for file in waiting:
            if (root / file.path.lstrip("/")).read_bytes() != file.data:
                raise RuntimeError(f"{file.path} reads differently from what was stored")
            finished.append(file)

    map_in_threads(lambda reader: read_on(*reader), readers, len(readers))
    return done


def run(testbed: Testbed) -> Run:
    budget = pin_budget_mib(testbed.mib)
    files = testbed.small_files(10 * budget)
    with ExitStack() as running:
        exporter = running.enter_context(testbed.exporter(f"--rdma.pin-budget={budget}MiB"))
        mounts = [running.enter_context(testbed.rdma_mount(f"mount-{number}"))
                  for number in range(1, _MOUNTS + 1)]
        with PinnedPeak(exporter.pid) as pinned:
            done = race([mount.path for mount in mounts], files)
        by_rdma = [transfers_of(mount).bytes_by_rdma(chunk for one in own for chunk in one.chunks)
                   for mount, own in zip(mounts, done)]
    read = [sum(len(file.data) for file in own) for own in done]
    return Run(percent(sum(by_rdma), sum(read)),
               min(percent(part, whole) if whole else 0 for part, whole in zip(by_rdma, read)),
               min(read) / MIB, statistics.mean(read) / MIB, pinned.bytes / MIB)


def rows(runs: Sequence[Run], mib: int) -> list[Row]:
    share, worst_share, slowest, mean, pinned = zip(*runs)
    return [
        Row("Eight mounts, shuffled files: bytes by RDMA", Figure(share, "%", min), target=_MOSTLY),
        Row("The worst mount's bytes by RDMA", Figure(worst_share, "%", min), target=_MOSTLY),
        Row("The slowest mount's progress", Figure(slowest, "MiB", min), Figure(mean, "MiB"),
            times(0.5), rival="the mean"),
        Row("Peak pinned memory for the eight", Figure(pinned, "MiB", max, decimals=1),
            target=at_most(pin_budget_mib(mib))),
    ]


MEASURE = Measure("eight mounts reading ten times the pin budget", run, rows)
