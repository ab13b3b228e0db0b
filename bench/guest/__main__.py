"""The guest's half of the rdma workload: bench.guest RUNS MIB FOLDER MEASURE...

Each measure that succeeds leaves its runs' results in FOLDER, pickled, under its own name.
"""

import os
import pickle
import sys
import tempfile
import traceback
from pathlib import Path

from scripts.support.console import run_main, step

from ..rig import Rig
from . import MEASURES
from .testbed import Testbed


def take(name: str, testbed: Testbed, runs: int) -> list[object]:
    measure = MEASURES[name]
    runs = runs if measure.repeats else 1
    results = []
    for run in range(1, runs + 1):
        with step(f"Run {run} of {runs}: {measure.summary}"):
            results.append(measure.run(testbed))
    return results


def main() -> None:
    runs, mib, folder, *names = sys.argv[1:]
    rig = Rig(Path(tempfile.mkdtemp()), int(runs), int(mib))
    with rig.cluster() as cluster:
        testbed = Testbed(cluster, rig.directory, rig.mib, os.environ["SW_RDMA_IP"])
        for name in names:
            try:
                results = take(name, testbed, rig.runs)
            except Exception:  # A boot is dear, so the others still get their turn.
                traceback.print_exc()
            else:
                Path(folder, name).write_bytes(pickle.dumps(results))


run_main("bench", main)
