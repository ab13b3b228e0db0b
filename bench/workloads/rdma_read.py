"""Reads over SoftRoCE. This boots the guest, in which bench/guest takes the figures."""

import pickle
import subprocess

from harness.paths import SOURCE_DIR

from ..guest import MEASURES
from ..report import Row, render
from ..rig import Rig, Workload

# The guest's memory holds the file five times, beside the buffer pools of eight mounts.
_MAX_MIB = 320


def measure(rig: Rig) -> list[Row]:
    if rig.mib > _MAX_MIB:
        raise RuntimeError(f"the guest has room for {_MAX_MIB} MiB; lower --mib")
    names = [name for name in MEASURES if name in rig.parts or not rig.parts]
    with subprocess.Popen(
            [SOURCE_DIR / "scripts/guest", "--seconds", str(600 + 600 * rig.runs),
             "--out", rig.directory, SOURCE_DIR / "scripts/python", "-m", "bench.guest",
             str(rig.runs), str(rig.mib), rig.directory, *names]) as guest:
        try:
            status = guest.wait()
        finally:
            guest.terminate()
    taken = [name for name in names if (rig.directory / name).exists()]
    rows = [row for name in taken for row in MEASURES[name].rows(
        pickle.loads((rig.directory / name).read_bytes()), rig.mib)]
    if status != 0 or taken != names:
        if rows:
            print(render(rows))
        failed = ", ".join(name for name in names if name not in taken) or "stopping the cluster"
        raise RuntimeError(f"failed in the guest, for the reasons above: {failed}")
    return rows


WORKLOAD = Workload("reads over RDMA in the SoftRoCE guest", measure, default_mib=256,
                    package_groups=("guest", "bench"), build_targets=("guest-bench-tools",),
                    parts={name: part.summary for name, part in MEASURES.items()})
