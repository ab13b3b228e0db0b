"""One large file, read from front to back."""

from harness.mount import FuseProcess
from scripts.support.console import GIB, MIB

from ..report import Figure, Row, at_most_times, times, versus
from ..rig import Rig, Workload

_READERS = 4


def measure_one_reader(rig: Rig) -> list[Row]:
    file = rig.shared.site.large_file(rig.mib)

    def trial(mount: FuseProcess) -> tuple[float, float, float, float]:
        file.make_room()
        spent = mount.cpu_seconds()
        cold = file.stream_rate(mount)
        cpu = (mount.cpu_seconds() - spent) * GIB / file.size
        again = file.stream_rate(mount)
        memory = mount.peak_memory() / MIB
        file.verify(mount)
        return cold, cpu, again, memory

    ours, theirs = rig.compare(rig.shared.site, trial)
    our_cold, our_cpu, our_again, our_memory = zip(*ours)
    their_cold, their_cpu, their_again, their_memory = zip(*theirs)
    return [
        versus(f"Cold read of {rig.mib} MiB", our_cold, their_cold, "MiB/s", times(1.9)),
        Row("Daemon CPU in the cold read", Figure(our_cpu, "s/GiB", decimals=2),
            Figure(their_cpu, "s/GiB", decimals=2), at_most_times(0.6)),
        versus("Read again, after reopening", our_again, their_again, "MiB/s", times(5)),
        Row("Peak memory in reading",
            Figure(our_memory, "MiB", max), Figure(their_memory, "MiB", max), at_most_times(0.75)),
    ]


def measure_several_readers(rig: Rig) -> list[Row]:
    file = rig.shared.site.large_file(rig.mib)

    def trial(mount: FuseProcess) -> float:
        file.make_room()
        rate = file.stream_rate(mount, _READERS)
        file.verify(mount)
        return rate

    return [versus(f"{_READERS} sequential readers on one file",
                   *rig.compare(rig.shared.site, trial), "MiB/s", times(1.5))]


ONE_READER = Workload("a sequential read, cold and again, with its CPU time and peak memory",
                      measure_one_reader, default_mib=1024, portable=True)
SEVERAL_READERS = Workload("four sequential readers, each on a quarter of one file",
                           measure_several_readers, default_mib=1024, portable=True)
