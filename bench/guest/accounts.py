"""What the kernel has counted."""

import re
import threading
from pathlib import Path
from typing import Self

_KTHREADD = 2
_LOOK_EVERY_SECONDS = 0.02


def kernel_threads_cpu_seconds() -> dict[int, float]:
    """By process id, since workers come and go."""
    seconds = {}
    for pid in map(int, Path(f"/proc/{_KTHREADD}/task/{_KTHREADD}/children").read_text().split()):
        try:
            seconds[pid] = int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9
        except (FileNotFoundError, ProcessLookupError):
            continue
    return seconds


def bytes_read_from_disk() -> int:
    """By the whole machine."""
    return _kibibytes("/proc/vmstat", "pgpgin")


class PinnedPeak:
    """Watches a process's VmPin, the count that the kernel holds against the memlock limit."""

    def __init__(self, pid: int) -> None:
        self.bytes = 0
        self._status = f"/proc/{pid}/status"
        self._done = threading.Event()
        self._watcher = threading.Thread(target=self._watch)

    def __enter__(self) -> Self:
        self._watcher.start()
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        watched_throughout = self._watcher.is_alive()
        self._done.set()
        self._watcher.join()
        if failure is None and not (watched_throughout and self.bytes):
            raise RuntimeError(f"{self._status} did not show pinned memory")

    def _watch(self) -> None:
        while not self._done.wait(_LOOK_EVERY_SECONDS):
            self.bytes = max(self.bytes, _kibibytes(self._status, "VmPin:"))


def _kibibytes(path: str, label: str) -> int:
    found = re.search(rf"^{label}\s+(\d+)", Path(path).read_text(), re.MULTILINE)
    if found is None:
        raise RuntimeError(f"{path} has no {label}")
    return int(found[1]) * 1024
