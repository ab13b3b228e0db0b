"""Worker processes that read a whole data set of small files, in a new order each epoch."""

import random

from harness.mount import FuseProcess

from ..load import timed_reads
from ..report import Row, times, versus
from ..rig import Rig, Workload

_WORKERS = 8


def measure(rig: Rig) -> list[Row]:
    files = rig.shared.site.small_files(rig.count(20_000), 100)
    epochs = [random.Random(epoch).sample(files.jobs(), files.count) for epoch in (1, 2)]

    def trial(mount: FuseProcess) -> list[float]:
        return [files.count / timed_reads("files", _WORKERS, mount / files.path, order)
                for order in epochs]

    ours, theirs = rig.compare(rig.shared.site, trial)
    our_first, our_second = zip(*ours)
    their_first, their_second = zip(*theirs)
    return [
        versus(f"Data loader, {files}", our_first, their_first, "files/s", times(1.5)),
        versus("Data loader, second epoch", our_second, their_second, "files/s", times(1.5)),
    ]


WORKLOAD = Workload("eight workers read 20,000 files of 100 KiB, shuffled, for two epochs", measure,
                    portable=True)
