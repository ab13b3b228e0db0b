"""Hundreds of files with unflushed data at once, which together far exceed the memory budget."""

import os
import threading
import time
from pathlib import Path

from harness.mount import FuseProcess
from harness.waiting import PATIENCE
from scripts.support.console import MIB
from scripts.support.threads import map_in_threads

from ..report import Figure, Row, under
from ..rig import BUDGET_MIB, Rig, Workload
from ..written_files import verify_and_remove

_FOLDER = "/bench"
_WRITERS = 500
_PIECE = 64 * 1024


def _write_all(folder: Path, files: dict[str, bytes]) -> None:
    everyone = threading.Barrier(len(files), timeout=PATIENCE)

    def write(name: str) -> None:
        try:
            with (folder / name).open("xb", buffering=0) as file:
                everyone.wait()
                for offset in range(0, len(files[name]), _PIECE):
                    file.write(files[name][offset:offset + _PIECE])
                everyone.wait()
        except threading.BrokenBarrierError:
            pass  # Another writer has failed, and reports why.
        except OSError:
            everyone.abort()
            raise

    map_in_threads(write, list(files), len(files))


def measure(rig: Rig) -> list[Row]:
    cluster = rig.shared.cluster
    files = {f"file-{number}": os.urandom(rig.mib * MIB // _WRITERS) for number in range(_WRITERS)}

    def trial(mount: FuseProcess) -> tuple[float, float]:
        (mount / _FOLDER).mkdir()
        began = time.perf_counter()
        _write_all(mount / _FOLDER, files)
        rate = rig.mib / (time.perf_counter() - began)
        memory = mount.peak_memory() / MIB
        verify_and_remove(cluster, _FOLDER, files)
        return rate, memory

    rate, memory = zip(*rig.repeat(cluster, trial, f"--memory-budget={BUDGET_MIB}M"))
    return [
        Row(f"Write {_WRITERS} files at once, {rig.mib} MiB in all", Figure(rate, "MiB/s")),
        Row("Peak memory in those writes", Figure(memory, "MiB", max),
            target=under(BUDGET_MIB)),
    ]


WORKLOAD = Workload("peak memory while 500 files are written at once", measure, default_mib=1000)
