"""Timed work, in programs of its own so that Python's speed does not count."""

import os
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from harness import program
from harness.process import Arguments

from .content import Content, noise

Method = Literal["read", "skim", "random", "map", "files", "http"]

_LONGEST_SECONDS = 1800


class Job(NamedTuple):
    """One piece of reading. The bytes that it should find begin at `origin` in the content."""

    name: str
    offset: int
    length: int
    origin: int


def timed_command(command: Arguments, *, stdin: bytes = b"", discard: bool = False,
                  env: Mapping[str, str] | None = None,
                  good_statuses: Sequence[int] = (0,)) -> tuple[float, bytes]:
    """The seconds that it took, and its output, which is gathered in memory without a reader."""
    with (open(os.devnull if discard else os.memfd_create("output"), "r+b") as output,
          tempfile.TemporaryFile() as errors):
        began = time.perf_counter()
        # Python's own time limit would poll, and so round the time up.
        status = subprocess.run(
            ["timeout", "--foreground", str(_LONGEST_SECONDS), "setpriv", "--pdeathsig", "KILL",
             *command], input=stdin, stdout=output, stderr=errors, check=False,
            env={**os.environ, "LC_ALL": "C", **(env or {})}).returncode
        seconds = time.perf_counter() - began
        output.seek(0)
        errors.seek(0)
        if status not in good_statuses:
            raise RuntimeError(f"{Path(command[0]).name} ended with status {status}: "
                               f"{errors.read(2000).decode(errors='replace').strip()}")
        return seconds, output.read()


def timed_reads(method: Method, workers: int, place: Path | str, jobs: Sequence[Job],
                content: Content | None = None) -> float:
    """The seconds that sw-bench-load takes; tools/load.cc describes its methods.

    Raises RuntimeError if any job read other bytes than it should have.
    """
    plan = "".join(f"{job.offset} {job.length} {job.name}\n" for job in jobs)
    _, output = timed_command([program("sw-bench-load"), method, str(workers), place],
                              stdin=plan.encode())
    seconds, *crcs = output.split()
    for job, crc in zip(jobs, crcs, strict=True):
        if int(crc) != (content or noise()).crc(job.origin, job.length,
                                                skim=method in ("skim", "http")):
            raise RuntimeError(f"{job.name} in {place} reads differently from what was stored, "
                               f"within {job.length} bytes of offset {job.offset}")
    return float(seconds)
