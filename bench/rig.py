"""What a workload is, and what it is given."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from harness import Cluster, Mount
from scripts.support.console import step

from .report import Row
from .site import Client, Site, Trial, take_turns

T = TypeVar("T")

# The default of --memory-budget. Rows about it name it, since a cgroup's limit would lower it.
BUDGET_MIB = 512


class Shared(ExitStack):
    """What outlasts one workload: a cluster that starts on first use, and its data sets."""

    def __init__(self, directory: Path) -> None:
        super().__init__()
        self._directory = directory

    @cached_property
    def cluster(self) -> Cluster:
        with step("Starting SeaweedFS"):
            return self.enter_context(Cluster(self._directory / "cluster"))

    @cached_property
    def site(self) -> Site:
        return Site.of(self.cluster)


@dataclass(frozen=True)
class Rig:
    """An empty folder for one workload, and the settings of the run."""

    directory: Path
    runs: int
    mib: int
    scale: float = 1
    sharing: Shared | None = None
    parts: Sequence[str] = ()  # Those of the workload that were asked for; none means all.

    @property
    def shared(self) -> Shared:
        """For workloads that leave the servers as they found them."""
        if self.sharing is None:
            raise RuntimeError("this rig has no shared cluster")
        return self.sharing

    def count(self, full: int) -> int:
        """A number of files or reads, scaled down as asked."""
        return max(round(full * self.scale), min(full, 10))

    @contextmanager
    def cluster(self) -> Iterator[Cluster]:
        """A new one, for this workload alone."""
        with ExitStack() as running:
            with step("Starting SeaweedFS"):
                cluster = running.enter_context(Cluster(self.directory / "cluster"))
            yield cluster

    def compare(self, place: Cluster | Site, trial: Trial[T]) -> tuple[list[T], list[T]]:
        """Our results and the rival's. They take turns, each on a fresh mount."""
        site = place if isinstance(place, Site) else Site.of(place)
        ours, theirs = take_turns(
            self.runs, [client.side(self.directory, trial) for client in (site.ours, site.theirs)])
        return ours, theirs

    def repeat(self, cluster: Cluster, trial: Trial[T], *flags: str) -> list[T]:
        """Our results alone, each from a fresh mount."""
        client = Client("sw-rdma-kd", lambda path: Mount(cluster, path, *flags))
        results = []
        for run in range(1, self.runs + 1):
            with step(f"Run {run} of {self.runs}: {client.name}"):
                with client.fresh(self.directory) as mount:
                    results.append(trial(mount))
        return results


@dataclass(frozen=True)
class Workload:
    """`package_groups` are those of scripts/lib/packages.sh that it needs beyond a mount.

    One that is `portable` only reads data sets of `rig.shared.site`, so it can run on any cluster.
    `parts` are the names and summaries of measures that NAME:PART,... picks.
    """

    summary: str
    measure: Callable[[Rig], list[Row]]
    default_mib: int = 0
    package_groups: Sequence[str] = ()
    portable: bool = False
    by_default: bool = True
    build_targets: Sequence[str] = ()
    parts: Mapping[str, str] = field(default_factory=dict)
