"""The soak's second part: random operations on names that four mounts share."""

import time
from contextlib import ExitStack
from pathlib import Path

from harness import Mount
from harness.redundant import RedundantCluster
from harness.sharing import Report, run_workload, survey_filer

FOLDER = "/shared"
BETWEEN_REPORTS = 60  # seconds


def share_names(root: Path, operations: int, seed: int) -> None:
    """Two mounts use each filer, at default settings. The cluster stays healthy."""
    reported = time.monotonic()

    def going_on(report: Report) -> bool:
        nonlocal reported
        if time.monotonic() - reported > BETWEEN_REPORTS:
            reported = time.monotonic()
            print(f"{time.strftime('%T')} {report.attempted.total()} of {operations} operations")
        return report.attempted.total() < operations

    with ExitStack() as stack:
        cluster = stack.enter_context(RedundantCluster(root / "shared-cluster"))
        cluster.filer.mkdir(FOLDER)
        mounts = [stack.enter_context(Mount(filer.grpc_address, root / f"host-{number}"))
                  for number, filer in enumerate(cluster.filers * 2)]
        report = run_workload([mount / FOLDER for mount in mounts],
                              survey_filer(cluster.filer, FOLDER), seed, going_on)
        if report.violations:
            raise AssertionError(str(report))
        print(report)
        with Mount(cluster, root / "host-fresh") as fresh:
            report.verify(fresh / FOLDER)
        if unclean := [mount.path.name for mount in mounts if mount.stop()]:
            raise AssertionError(f"{unclean} did not stop cleanly")
