"""Many small writes to one file: whether time and metadata grow faster than the work."""

import os
import random
import time
from collections.abc import Callable
from pathlib import Path

from harness.mount import FuseProcess
from scripts.support.console import MIB

from ..report import Figure, Row, at_most_times
from ..rig import Rig, Workload
from ..written_files import entry_size, verify_and_remove

_FOLDER = "/bench"
_WRITES = 100_000
_BLOCK = 4096
_LINES_PER_CLOSE = 10

# Makes a file with so many writes. Returns the seconds that they took, and what it should hold.
Job = Callable[[Path, int], tuple[float, bytes]]


def _growth(rig: Rig, work: str, job: Job) -> list[Row]:
    cluster = rig.shared.cluster
    whole = rig.count(_WRITES)
    files: dict[str, bytes] = {}

    def once(mount: FuseProcess, writes: int) -> tuple[float, float]:
        (mount / _FOLDER).mkdir(exist_ok=True)
        name = f"file-{writes}"
        seconds, files[name] = job(mount / _FOLDER / name, writes)
        return seconds, entry_size(cluster, f"{_FOLDER}/{name}") / 1024

    def trial(mount: FuseProcess) -> tuple[float, ...]:
        figures = (*once(mount, whole // 4), *once(mount, whole))
        verify_and_remove(cluster, _FOLDER, files)
        return figures

    quarter_time, quarter_size, whole_time, whole_size = zip(*rig.repeat(cluster, trial))
    return [
        Row(f"{whole:,} {work}", Figure(whole_time, "s", decimals=1),
            Figure(quarter_time, "s", decimals=1), at_most_times(4.4), rival="a quarter:"),
        Row("The entry after them", Figure(whole_size, "KiB", max, decimals=1),
            Figure(quarter_size, "KiB", max, decimals=1), at_most_times(4), rival="a quarter:"),
    ]


def measure_overwrites(rig: Rig) -> list[Row]:
    def job(path: Path, writes: int) -> tuple[float, bytes]:
        chooser = random.Random(writes)
        expected = bytearray(os.urandom(rig.mib * MIB))
        path.write_bytes(expected)
        source = memoryview(os.urandom(writes + _BLOCK))
        plan = [(source[at:at + _BLOCK], chooser.randrange(0, len(expected), _BLOCK))
                for at in range(writes)]
        began = time.perf_counter()
        with path.open("r+b", buffering=0) as file:
            for block, offset in plan:
                os.pwrite(file.fileno(), block, offset)
        seconds = time.perf_counter() - began
        for block, offset in plan:
            expected[offset:offset + _BLOCK] = block
        return seconds, bytes(expected)

    return _growth(rig, "random 4 KiB overwrites", job)


def measure_appends(rig: Rig) -> list[Row]:
    def job(path: Path, writes: int) -> tuple[float, bytes]:
        lines = [f"{number:06} {os.urandom(36).hex()}\n".encode() for number in range(writes)]
        began = time.perf_counter()
        for first in range(0, writes, _LINES_PER_CLOSE):
            with path.open("ab", buffering=0) as file:
                for line in lines[first:first + _LINES_PER_CLOSE]:
                    file.write(line)
        return time.perf_counter() - began, b"".join(lines)

    return _growth(rig, "appended lines", job)


OVERWRITES = Workload("how time and entry size grow over 100,000 random 4 KiB overwrites",
                      measure_overwrites, default_mib=64, package_groups=("test",))
APPENDS = Workload("the same over 100,000 appended lines, with a close after every tenth",
                   measure_appends, package_groups=("test",))
