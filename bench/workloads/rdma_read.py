"""One large file over SoftRoCE. bench/in_guest.py takes the figures."""

import json
import subprocess

from harness.paths import SOURCE_DIR

from ..report import Figure, Row, at_most, exactly
from ..rig import Rig, Workload

# The guest's memory holds the file four times: twice in the reader, and in two page caches.
_MAX_MIB = 512


def measure(rig: Rig) -> list[Row]:
    if rig.mib > _MAX_MIB:
        raise RuntimeError(f"the guest has room for {_MAX_MIB} MiB; lower --mib")
    results = rig.directory / "results.json"
    with subprocess.Popen(
            [SOURCE_DIR / "scripts/guest", "--seconds", str(600 + 300 * rig.runs),
             "--out", rig.directory, SOURCE_DIR / "scripts/python", "-m", "bench.in_guest",
             str(rig.runs), str(rig.mib), results]) as guest:
        try:
            if guest.wait() != 0:
                raise RuntimeError("the measurement in the guest failed")
        finally:
            guest.terminate()
    rate, raw_rate, share, calls = zip(*json.loads(results.read_text()))
    return [
        Row(f"Cold read of {rig.mib} MiB in the guest",
            Figure(rate, "MiB/s"), Figure(raw_rate, "MiB/s"), rival="ib_read_bw"),
        Row("Its bytes by RDMA", Figure(share, "%", min), target=exactly(100)),
        Row("Its control calls", Figure(calls, "per GiB", max), target=at_most(128)),
    ]


WORKLOAD = Workload("a sequential read over RDMA in the SoftRoCE guest, beside ib_read_bw", measure,
                    default_mib=256, package_groups=("guest", "bench"))
