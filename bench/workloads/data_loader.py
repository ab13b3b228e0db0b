"""Worker processes that read a whole data set of small files, in a new order each epoch."""

from harness.mount import FuseProcess

from ..report import Row, times, versus
from ..rig import Rig, Workload

WORKERS = 8
KIB = 100


def measure(rig: Rig) -> list[Row]:
    files = rig.shared.site.small_files(rig.count(20_000), KIB)

    def trial(mount: FuseProcess) -> list[float]:
        return [files.shuffled_rate(mount, WORKERS, epoch) for epoch in (1, 2)]

    ours, theirs = rig.compare(rig.shared.site, trial)
    our_first, our_second = zip(*ours)
    their_first, their_second = zip(*theirs)
    return [
        versus(f"Data loader, {files}", our_first, their_first, "files/s", times(1.5)),
        versus("Data loader, second epoch", our_second, their_second, "files/s", times(1.5)),
    ]


WORKLOAD = Workload("eight workers read 20,000 files of 100 KiB, shuffled, for two epochs", measure,
                    portable=True)
