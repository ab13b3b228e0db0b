"""What a workload is, and what it is given."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from harness import Cluster, Mount, WeedMount
from harness.mount import FuseProcess
from scripts.support.console import step

from .report import Row

T = TypeVar("T")


@dataclass(frozen=True)
class Rig:
    """An empty folder for one workload, and the settings of the run."""

    directory: Path
    runs: int
    mib: int

    @contextmanager
    def cluster(self) -> Iterator[Cluster]:
        with ExitStack() as running:
            with step("Starting SeaweedFS"):
                cluster = running.enter_context(Cluster(self.directory / "cluster"))
            yield cluster

    def compare(self, cluster: Cluster,
                trial: Callable[[FuseProcess], T]) -> tuple[list[T], list[T]]:
        """Our results and those of `weed mount`. They take turns, each on a fresh default mount."""
        ours: list[T] = []
        theirs: list[T] = []
        for run in range(1, self.runs + 1):
            for name, kind, results in (("sw-rdma-kd", Mount, ours),
                                        ("weed mount", WeedMount, theirs)):
                with step(f"Run {run} of {self.runs}: {name}"):
                    with kind(cluster, self.directory / f"{kind.__name__}-{run}") as mount:
                        results.append(trial(mount))
        return ours, theirs

    def repeat(self, cluster: Cluster, trial: Callable[[FuseProcess], T]) -> list[T]:
        """Our results alone, each from a fresh default mount."""
        results = []
        for run in range(1, self.runs + 1):
            with step(f"Run {run} of {self.runs}: sw-rdma-kd"):
                with Mount(cluster, self.directory / f"Mount-{run}") as mount:
                    results.append(trial(mount))
        return results


@dataclass(frozen=True)
class Workload:
    """`package_groups` are those of scripts/lib/packages.sh that it needs beyond a mount."""

    summary: str
    measure: Callable[[Rig], list[Row]]
    default_mib: int
    package_groups: Sequence[str] = ()
