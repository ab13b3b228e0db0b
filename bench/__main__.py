"""Measures sw-rdma-kd beside `weed mount`, and prints ratios against the project's targets."""

import argparse
import tempfile
from pathlib import Path

from scripts.support.console import run_main

from .report import machine, render
from .rig import Rig
from .workloads import WORKLOADS


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive whole number")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="./run bench", description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help="\n".join([
        "what to measure (default: all)",
        *(f"  {name:11}{workload.summary}" for name, workload in WORKLOADS.items())]))
    parser.add_argument("--runs", type=positive, default=3, help="runs for each figure (default 3)")
    parser.add_argument("--mib", type=positive, help="another size of file, for a quick look")
    parser.add_argument("--list-packages", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_intermixed_args()
    for name in arguments.names:
        if name not in WORKLOADS:
            raise RuntimeError(f"no workload '{name}'; choose from {', '.join(WORKLOADS)}")
    chosen = [WORKLOADS[name] for name in arguments.names or WORKLOADS]
    if arguments.list_packages:
        print(*(group for workload in chosen for group in workload.package_groups))
        return

    rows = []
    for workload in chosen:
        with tempfile.TemporaryDirectory(prefix="sw-rdma-bench.") as directory:
            rig = Rig(Path(directory), arguments.runs, arguments.mib or workload.default_mib)
            rows += workload.measure(rig)
    print(f"\n{machine()}; runs for each figure: {arguments.runs}\n\n{render(rows)}")


run_main("bench", main)
