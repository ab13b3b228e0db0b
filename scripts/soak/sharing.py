"""The soak's second part: random operations on names that four mounts share."""

import math
import subprocess
from contextlib import ExitStack
from pathlib import Path

from harness import Mount
from harness.redundant import RedundantCluster
from harness.sharing import share_names_command


def share_names(root: Path, operations: int, seed: int, groups: int) -> None:
    """Each group of four mounts has a directory of its own, and two of them use each filer.

    The cluster stays healthy. One group mostly waits, so it takes several to keep a core busy.
    """
    share = math.ceil(operations / groups)
    with ExitStack() as stack:
        cluster = stack.enter_context(RedundantCluster(root / "shared-cluster"))
        mounts, workloads = [], []
        for group in range(groups):
            directory = f"/shared/{group}"
            cluster.filer.mkdir(directory)
            hosts = [stack.enter_context(Mount(filer.grpc_address, root / f"host-{group}-{number}",
                                               "--root", directory))
                     for number, filer in enumerate(cluster.filers * 2)]
            mounts += hosts
            # A group uses fewer seeds than it runs operations, so no two use the same.
            command = share_names_command(cluster.filer, directory, [host.path for host in hosts],
                                          seed + group * share, share)
            workloads.append(stack.enter_context(subprocess.Popen([*command, "--keep-going"])))
            stack.callback(workloads[-1].kill)
        if failed := [group for group, workload in enumerate(workloads) if workload.wait()]:
            raise AssertionError(f"the groups {failed} have failed")
        if unclean := [mount.path.name for mount in mounts if mount.stop()]:
            raise AssertionError(f"{unclean} did not stop cleanly")
