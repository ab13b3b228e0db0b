"""Four mounts, taken together, behave as one file system that runs one call at a time.

SHARING_SEED=N runs other operations, and `./run soak` many more of them.
"""

import os
import time

from harness.sharing import run_workload, survey_filer
from hosts import await_deletions
from versions import both_versions

SECONDS = 8
MAX_ROUNDS = 300


@both_versions
def test_random_operations_on_shared_names_are_linearizable(hosts):
    def going_on(report):
        """On a slow machine it takes longer, until every kind of operation has succeeded."""
        covered = report.rounds >= 20 and set(report.succeeded) == set(report.attempted)
        return report.rounds < MAX_ROUNDS and (time.monotonic() < end or not covered)

    end = time.monotonic() + SECONDS
    report = run_workload(hosts.all, survey_filer(hosts.filer, hosts.folder),
                          int(os.environ.get("SHARING_SEED", 1)), going_on)
    print(report)
    assert not report.violations, str(report)
    assert set(report.succeeded) == set(report.attempted)
    await_deletions(hosts.cluster)
    report.verify(hosts.ours)
