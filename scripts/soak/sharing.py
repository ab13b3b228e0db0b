"""The soak's second part: random operations on names that four mounts share."""

import subprocess
from contextlib import ExitStack
from pathlib import Path

from harness import Mount
from harness.redundant import RedundantCluster
from harness.sharing import share_names_command

FOLDER = "/shared"


def share_names(root: Path, operations: int, seed: int) -> None:
    """Two mounts use each filer, at default settings. The cluster stays healthy."""
    with ExitStack() as stack:
        cluster = stack.enter_context(RedundantCluster(root / "shared-cluster"))
        cluster.filer.mkdir(FOLDER)
        mounts = [stack.enter_context(Mount(filer.grpc_address, root / f"host-{number}"))
                  for number, filer in enumerate(cluster.filers * 2)]
        views = [mount / FOLDER for mount in mounts]
        subprocess.run([*share_names_command(cluster.filer, FOLDER, views, seed, operations),
                        "--keep-going"], check=True)
        if unclean := [mount.path.name for mount in mounts if mount.stop()]:
            raise AssertionError(f"{unclean} did not stop cleanly")
