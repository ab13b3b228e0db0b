"""One large file, written and synced."""

import posixpath

from harness.mount import FuseProcess
from scripts.support.console import MIB

from ..report import Figure, Row, at_most_times, times
from ..rig import Rig, Workload
from ..sample_file import SampleFile
from ..written_files import verify_and_remove


def measure(rig: Rig) -> list[Row]:
    cluster = rig.shared.cluster
    file = SampleFile(rig.mib)
    folder, name = posixpath.split(file.path)

    def trial(mount: FuseProcess) -> tuple[float, float]:
        rate = file.write_rate(mount / file.path)
        memory = mount.peak_memory() / MIB
        verify_and_remove(cluster, folder, {name: file.data})
        return rate, memory

    ours, theirs = rig.compare(cluster, trial)
    our_rate, our_memory = zip(*ours)
    their_rate, their_memory = zip(*theirs)
    return [
        Row(f"Write {rig.mib} MiB and fsync",
            Figure(our_rate, "MiB/s"), Figure(their_rate, "MiB/s"), times(2)),
        Row("Peak memory in writing",
            Figure(our_memory, "MiB", max), Figure(their_memory, "MiB", max), at_most_times(0.4)),
    ]


WORKLOAD = Workload("a sequential write with an fsync, and its peak memory", measure,
                    default_mib=1024)
