"""One large file over HTTP: cold, then again after reopening."""

from harness.mount import FuseProcess
from scripts.support.console import MIB

from ..report import Figure, Row, times, under
from ..rig import Rig, Workload
from ..sample_file import SampleFile


def measure(rig: Rig) -> list[Row]:
    file = SampleFile(rig.mib)

    def trial(mount: FuseProcess) -> tuple[float, float, float, float]:
        cold = file.stream_rate(mount / file.path)
        again = file.stream_rate(mount / file.path)
        memory = mount.peak_memory() / MIB
        return cold, again, memory, file.read_rate(mount / file.path)

    with rig.cluster() as cluster:
        file.store(cluster.filer)
        ours, theirs = rig.compare(cluster, trial)
    our_cold, our_again, our_memory, our_load = zip(*ours)
    their_cold, their_again, their_memory, their_load = zip(*theirs)
    return [
        Row(f"Cold read of {rig.mib} MiB over HTTP",
            Figure(our_cold, "MiB/s"), Figure(their_cold, "MiB/s"), times(1.5)),
        Row("Again, after reopening",
            Figure(our_again, "MiB/s"), Figure(their_again, "MiB/s"), times(4)),
        Row("Peak memory in those reads",
            Figure(our_memory, "MiB", max), Figure(their_memory, "MiB", max), under(200)),
        Row("Once more, all of it into memory",
            Figure(our_load, "MiB/s"), Figure(their_load, "MiB/s")),
    ]


WORKLOAD = Workload("a sequential read over HTTP, cold and again, and its peak memory", measure,
                    default_mib=1024)
