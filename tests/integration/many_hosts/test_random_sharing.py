"""Four mounts, taken together, behave as one file system that runs one call at a time.

SHARING_SEED=N runs other operations, and `./run soak` many more of them.
"""

import os

from harness.sharing import run_workload, survey_filer
from hosts import await_deletions
from versions import both_versions

ROUNDS = 100


@both_versions
def test_random_operations_on_shared_names_are_linearizable(hosts):
    report = run_workload(hosts.all, survey_filer(hosts.filer, hosts.folder),
                          int(os.environ.get("SHARING_SEED", 1)),
                          lambda report: report.rounds < ROUNDS)
    print(report)
    assert not report.violations, str(report)
    assert set(report.succeeded) == set(report.attempted)
    await_deletions(hosts.cluster)
    report.verify(hosts.ours)
