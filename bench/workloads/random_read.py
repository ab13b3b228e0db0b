"""Blocks of 4 KiB from all over one large file."""

from functools import partial

from ..report import Row, times, versus
from ..rig import Rig, Workload

# For each number of readers, the reads that they make in all.
READS = {1: 8000, 16: 24_000}


def readers_named(count: int) -> str:
    return "one reader" if count == 1 else f"{count} readers"


def measure(rig: Rig) -> list[Row]:
    site = rig.shared.site
    files = {"Random 4 KiB reads": site.written_file(rig.mib, rig.directory),
             "The same in a file without block sums": site.large_file(rig.mib)}
    rows = []
    for work, file in files.items():
        for readers, factor in ((1, 1.8), (16, 1.3)):
            trial = partial(file.random_rate, readers=readers, count=rig.count(READS[readers]))
            rows.append(versus(f"{work}, {readers_named(readers)}",
                               *rig.compare(site, trial), "reads/s", times(factor)))
    return rows


WORKLOAD = Workload("random reads of 4 KiB, by one reader and by 16", measure, default_mib=1024,
                    portable=True)
