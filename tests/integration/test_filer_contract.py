"""The real filer does what the simulator's fake one does."""

import os
import subprocess

from harness import Cluster
from harness.paths import program
from versions import both_versions


@both_versions
def test_the_filer_keeps_the_contract_of_its_fake(tmp_path):
    """On a cluster of its own: after these cases, mounts find a 4.53 filer's events always late."""
    with Cluster(tmp_path) as cluster:
        ran = subprocess.run([program("tests/filer_contract_test")], capture_output=True, text=True,
                             env={**os.environ, "SW_CONTRACT_FILER": cluster.filer.grpc_address},
                             timeout=200)
    assert ran.returncode == 0, ran.stdout + ran.stderr
