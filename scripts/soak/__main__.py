"""Runs the soak. scripts/commands/soak.sh describes the options."""

import argparse
import ctypes
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from harness import Mount, Process, packet_counts
from harness.load import Load
from harness.network import LOOPBACK
from harness.redundant import RedundantCluster
from harness.usage import Gauge, Trend

from .faults import Faults
from .sharing import share_names

CLONE_NEWNS = 0x20000
MIB = 1 << 20
# In seconds. A guest writes little, and takes minutes over a vacuum.
BETWEEN_VACUUMS = 900 if "SW_GUEST" in os.environ else 45

# A small budget is full early, so that later growth means a leak.
MOUNT_FLAGS = ("--memory-budget", "64MiB", "--retry-time", "170s")


def disk_use(cluster: RedundantCluster) -> float:
    """In MiB."""
    return sum(path.stat().st_size for server in cluster.volume_servers
               for path in server.data_dir.glob("*.dat")) / MIB


def vacuum(cluster: RedundantCluster) -> None:
    """By number, since the master otherwise rests for 10 s between volumes."""
    cluster.shell(*(f"volume.vacuum -garbageThreshold=0.0000001 -volumeId={number}"
                    for number in cluster.volumes()))


def make_faults(cluster: RedundantCluster, faults: Faults, loads: list[Load],
                seconds: float) -> dict[str, list[float]]:
    """Returns, for each kind, the longest step of the load during each fault of that kind."""
    longest = defaultdict(list)
    start = vacuumed = time.monotonic()
    for name, fault in faults:
        if time.monotonic() - start >= seconds:
            break
        print(f"{time.strftime('%T')} {name}", end="")
        before = [len(load.progress().pauses) for load in loads]
        fault()
        faults.advance()
        pause = max((pause for load, count in zip(loads, before)
                     for pause in load.progress().pauses[count:]), default=0)
        longest[name].append(pause)
        print(f": a pause of {pause:.1f} s" if pause else "")
        if time.monotonic() - vacuumed > BETWEEN_VACUUMS:
            vacuum(cluster)
            vacuumed = time.monotonic()
            print(f"{time.strftime('%T')} vacuumed; the volumes take {disk_use(cluster):.0f} MiB")
    return longest


def report(longest: dict[str, list[float]], trends: list[Trend]) -> None:
    print(f"\n{'Fault':32}{'times':>6}{'longest pause':>16}")
    for name, pauses in sorted(longest.items()):
        print(f"{name:32}{len(pauses):6}{f'{max(pauses):.1f}' if any(pauses) else '< 1':>14} s")
    print(f"\n{'':32}{'peak of the':>14}{'median of the':>16}\n"
          f"{'':32}{'first half':>14}{'last third':>16}{'peak':>8}")
    for trend in trends:
        print(f"{trend.process:12}{trend.figure:20}{trend.early_peak:14.0f}"
              f"{trend.late_median:16.0f}{trend.peak:8.0f}{'  GROWS' if trend.grows else ''}")


def soak(root: Path, minutes: int, seed: int, rdma_ip: str | None) -> None:
    with ExitStack() as stack:
        cluster = stack.enter_context(RedundantCluster(root / "cluster", ip=rdma_ip or LOOPBACK))
        mounts = [stack.enter_context(Mount(cluster.filer_addresses, root / f"mount-{number}",
                                            *MOUNT_FLAGS)) for number in range(2)]
        loads = [Load(mount / str(number), root / f"load-{number}.log", seed=seed + number,
                      workers=2, rate=1 if rdma_ip else 8) for number, mount in enumerate(mounts)]
        for load in loads:
            stack.callback(load.send_signal, signal.SIGKILL)
            load.start()
        for mount in mounts:  # After a failure, nothing waits for a cluster that is broken.
            stack.callback(mount.kill)

        watched: dict[str, Process] = {
            **{f"daemon {number}": mount for number, mount in enumerate(mounts)},
            **{f"exporter {number}": one for number, one in enumerate(cluster.exporters)}}
        faults = Faults(cluster, mounts, loads, seed)
        with Gauge(watched) as gauge:
            longest = make_faults(cluster, faults, loads, minutes * 60)
        done = [load.finish() for load in loads]
        vacuum(cluster)  # A needle that was wrongly deleted can be read until then.
        with Mount(cluster.filers[1].grpc_address, root / "mount-fresh") as fresh:
            for number, load in enumerate(loads):
                load.verify(fresh / str(number))

        trends = gauge.trends()
        report(longest, trends)
        print(f"\n{sum(sum(one.steps) for one in done)} steps wrote "
              f"{sum(one.written for one in done) // MIB} MiB and checked "
              f"{sum(one.checked for one in done) // MIB} MiB. A new mount finds every file right.")
        problems = [f"{trend.process} grows in {trend.figure}" for trend in trends if trend.grows]
        problems += [f"{name} has died" for name, one in watched.items() if not one.running]
        problems += [f"{mount.path.name} did not stop cleanly" for mount in mounts if mount.stop()]
        if rdma_ip:
            print(f"The RDMA device received {packet_counts().received} packets.")
            problems += [f"{trend.process} registered nothing" for trend in trends
                         if trend.figure.startswith("registered") and not trend.peak]
        if problems:
            raise AssertionError("; ".join(problems))


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--minutes", type=int, required=True)
    parser.add_argument("--operations", type=int, required=True)
    parser.add_argument("--groups", type=int, required=True)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--logs", type=Path, required=True)
    parser.add_argument("--rdma-ip")
    options = parser.parse_args()

    if ctypes.CDLL(None).unshare(CLONE_NEWNS) == 0:  # Mounts then vanish with the run.
        subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    with tempfile.TemporaryDirectory(prefix="sw-soak.") as root:
        try:
            if options.minutes:
                print(f"Soaking for {options.minutes} min with --seed {options.seed}")
                soak(Path(root), options.minutes, options.seed, options.rdma_ip)
            if options.operations:
                print(f"Racing {options.operations} operations with --seed {options.seed}")
                share_names(Path(root), options.operations, options.seed, options.groups)
        except (Exception, KeyboardInterrupt):
            print()
            traceback.print_exc()
            kept = options.logs / f"seed-{options.seed}"
            kept.mkdir(parents=True, exist_ok=True)
            for log in [*Path(root).glob("*.log"), *Path(root).glob("*cluster/*.log")]:
                shutil.copy(log, kept)
            print(f"The soak DID NOT PASS with --seed {options.seed}. The logs are in {kept}")
            return 1
    print("The soak passed")
    return 0


sys.exit(main())
