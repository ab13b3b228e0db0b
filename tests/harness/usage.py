"""What a process holds over time, and whether that grows."""

import os
import statistics
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from .process import Process

# By how much the end of a run may exceed the peak of its first half. Pools fill as they are needed.
SLACK = {"memory (MiB)": 8.0, "descriptors": 8.0, "threads": 8.0, "registered (MiB)": 16.0}


def measure(pid: int) -> dict[str, float]:
    """Memory leaves out mapped files, which the kernel can take back."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    status = dict(line.split(":", 1) for line in lines)

    def number(field: str) -> int:
        return int(status[field].split()[0])

    return {"memory (MiB)": (number("RssAnon") + number("RssShmem")) / 1024,
            "descriptors": len(os.listdir(f"/proc/{pid}/fd")),
            "threads": number("Threads"),
            "registered (MiB)": number("VmPin") / 1024}


@dataclass(frozen=True)
class Trend:
    process: str
    figure: str
    early_peak: float  # of the first half
    late_median: float  # of the last third
    peak: float

    @classmethod
    def of(cls, process: str, figure: str, values: list[float]) -> "Trend":
        return cls(process, figure, max(values[:(len(values) + 1) // 2]),
                   statistics.median(values[len(values) * 2 // 3:]), max(values))

    @property
    def grows(self) -> bool:
        return self.late_median > self.early_peak + SLACK[self.figure]


class Gauge:
    """Measures named processes once a second, for the length of a `with` block."""

    def __init__(self, processes: Mapping[str, Process]) -> None:
        self._processes = processes
        self._samples: dict[str, list[dict[str, float]]] = {name: [] for name in processes}
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()

    def trends(self) -> list[Trend]:
        return [Trend.of(name, figure, [sample[figure] for sample in samples])
                for name, samples in self._samples.items() for figure in SLACK]

    def _run(self) -> None:
        while not self._stopping.is_set():
            for name, process in self._processes.items():
                try:
                    self._samples[name].append(measure(process.pid))
                except (OSError, KeyError):  # It is being restarted.
                    pass
            self._stopping.wait(1)


def address_space(pid: int) -> int:
    """In bytes, as RLIMIT_AS counts it."""
    return int(Path(f"/proc/{pid}/statm").read_text().split()[0]) * os.sysconf("SC_PAGE_SIZE")
