"""Four mounts, taken together, behave as one file system that runs one call at a time.

SHARING_SEED=N runs other operations, and `./run soak` many more of them.
"""

import os
import re
import subprocess

from harness.sharing import share_names_command
from versions import both_versions


@both_versions
def test_random_operations_on_shared_names_are_linearizable(hosts):
    command = share_names_command(hosts.filer, hosts.folder, hosts.all,
                                  int(os.environ.get("SHARING_SEED", 1)), 3000)
    ran = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert re.fullmatch(r"3000 operations are linearizable, and (\d+) of \1 kinds succeeded\n",
                        ran.stdout)
