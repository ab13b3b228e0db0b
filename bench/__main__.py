"""Runs the chosen workloads, and reports on them."""

import tempfile
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from scripts.support.console import run_main

from . import chart, options, results
from .existing import Existing, parse_filer
from .report import machine, own_servers
from .results import Result
from .rig import Rig, Shared
from .workloads import WORKLOADS

_LEAST_MIB = 8


def print_needs(arguments: Namespace) -> None:
    """For scripts/commands/bench.sh: a line each of package groups, CMake targets and servers."""
    chosen = [WORKLOADS[name] for name in options.chosen_workloads(arguments)]
    if arguments.filer:
        parse_filer(arguments.filer)
    print(*(group for workload in chosen for group in workload.package_groups))
    print("sw-rdma-kd", "sw-rdma-volume", "sw-bench",
          *(target for workload in chosen for target in workload.build_targets))
    print("none" if arguments.merge else "existing" if arguments.filer else "own")


def measure(arguments: Namespace, home: Path, shared: Shared) -> Iterator[Result]:
    servers = "RDMA beside HTTP on an existing cluster" if arguments.filer else own_servers()
    conditions = f"{machine()}, {servers}; runs for each figure: {arguments.runs}"
    if arguments.scale < 1:
        conditions += f"; scaled to {arguments.scale:g}"
    for name, parts in options.chosen_workloads(arguments).items():
        workload = WORKLOADS[name]
        mib = arguments.mib or max(round(workload.default_mib * arguments.scale), _LEAST_MIB)
        with tempfile.TemporaryDirectory(dir=home, prefix="") as directory:
            rows = workload.measure(
                Rig(Path(directory), arguments.runs, mib, arguments.scale, shared, parts))
        for row in rows:
            if arguments.filer and row.rival == "weed mount":  # The targets are about that rival.
                row = replace(row, rival="HTTP", target=None)
            yield Result(name, conditions, row)


def report(arguments: Namespace, gathered: list[Result]) -> None:
    print(f"\n{results.describe(gathered)}")
    if arguments.json:
        results.save(gathered, arguments.json)
    if arguments.chart:
        arguments.chart.write_text(chart.draw(result.row for result in gathered), "utf-8")


def main() -> None:
    arguments = options.parse()
    if arguments.list_needs:
        print_needs(arguments)
        return
    if arguments.merge:
        report(arguments, results.merge(map(results.load, arguments.merge), WORKLOADS))
        return
    gathered: list[Result] = []
    try:
        with tempfile.TemporaryDirectory(prefix="sw-rdma-bench.") as directory:
            home = Path(directory)
            with (Existing(home, parse_filer(arguments.filer), arguments.daemon_flag)
                  if arguments.filer else Shared(home)) as shared:
                for result in measure(arguments, home, shared):
                    gathered.append(result)
    finally:
        if gathered:  # What was measured before a failure still stands.
            report(arguments, gathered)


run_main("bench", main)
