"""Many small files, created one after another."""

import os
import time

from harness.mount import FuseProcess
from scripts.support.console import MIB

from ..report import Figure, Row, times
from ..rig import Rig, Workload
from ..written_files import verify_and_remove

_FOLDER = "/bench"
_FILE_KIB = 16
_MAX_FILES = 2000


def measure(rig: Rig) -> list[Row]:
    size = _FILE_KIB * 1024
    count = min(_MAX_FILES, rig.mib * MIB // size)
    files = {f"file-{number}": os.urandom(size) for number in range(count)}

    def trial(mount: FuseProcess) -> float:
        folder = mount / _FOLDER
        folder.mkdir()
        began = time.perf_counter()
        for name, data in files.items():
            (folder / name).write_bytes(data)
        seconds = time.perf_counter() - began
        verify_and_remove(cluster, _FOLDER, files)
        return count / seconds

    with rig.cluster() as cluster:
        ours, theirs = rig.compare(cluster, trial)
    return [Row(f"Create {count:,} files of {_FILE_KIB} KiB",
                Figure(ours, "files/s"), Figure(theirs, "files/s"), times(1.5))]


WORKLOAD = Workload("creating 2,000 files of 16 KiB", measure, default_mib=32)
