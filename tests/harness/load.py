"""A load that writes, reads and checks every byte."""

import hashlib
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .process import Process
from .waiting import PATIENCE

_PROGRAM = Path(__file__).with_name("load_program.py")


@dataclass(frozen=True)
class Progress:
    steps: list[int]  # finished by each worker
    written: int  # bytes
    checked: int  # bytes
    pauses: list[float]  # the length in seconds of each step that took over one, oldest first


class Load(Process):
    """Works in `folder`, which it makes, until `finish`. Any error or wrong byte ends it.

    It is a process of its own because a process with files open in a stalled mount cannot start
    the server that would end the stall. `rate` is in MiB/s, for reads and writes together. Without
    `writing` it makes its files and from then on only reads.
    """

    def __init__(self, folder: Path, log_path: Path, *, seed: int = 1, workers: int = 3,
                 rate: float = 48, writing: bool = True) -> None:
        self._report = log_path.with_suffix(".json")
        self._digests: dict[str, str] = {}
        super().__init__([sys.executable, "-I", _PROGRAM, folder, self._report, f"--seed={seed}",
                          f"--workers={workers}", f"--rate={rate}",
                          *([] if writing else ["--read-only"])], log_path)

    def wait_ready(self) -> None:
        self.wait_for(self._report.exists, "the load to make its files")

    def progress(self) -> Progress:
        """As of a tenth of a second ago. Raises if the load has failed."""
        if not self.running and self.wait() != 0:
            raise AssertionError(f"the load failed:\n{self.log()[-4000:]}")
        return Progress(**json.loads(self._report.read_text())["progress"])

    def advance(self, steps: int = 20, timeout: float = PATIENCE,
                unless: Callable[[], object] = bool) -> None:
        """Waits until each worker has done so many more steps, or `unless` holds."""
        goals = [done + steps for done in self.progress().steps]
        self.wait_for(lambda: all(done >= goal for done, goal in zip(self.progress().steps, goals))
                      or unless(), f"{steps} more steps of the load", timeout)

    def finish(self) -> Progress:
        """Lets the steps under way end, and checks every file once more."""
        self.stop(PATIENCE)
        progress = self.progress()
        self._digests = json.loads(self._report.read_text())["digests"]
        return progress

    def verify(self, folder: Path) -> None:
        """After `finish`: `folder`, seen through another mount, holds all that was acknowledged."""
        found = {str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest()
                 for path in folder.glob("*/*")}
        if not found or found != self._digests:
            wrong = sorted({name for name, _ in found.items() ^ self._digests.items()})
            raise AssertionError(f"of {len(self._digests)} files, these differ: {wrong}")
