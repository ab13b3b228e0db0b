"""The faults of the soak. Each lasts a few seconds, and leaves the cluster healthy."""

import random
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from harness import Mount, Process
from harness.load import Load
from harness.maintenance import Maintenance
from harness.redundant import OUTAGES, RedundantCluster


class Faults:
    """Only the last daemon and the last exporter ever restart, so a leak shows in the rest."""

    def __init__(self, cluster: RedundantCluster, mounts: Sequence[Mount], loads: Sequence[Load],
                 seed: int) -> None:
        self._cluster = cluster
        self._mounts = mounts
        self._loads = loads
        self._seed = seed
        self._random = random.Random()
        self._moved: set[int] = set()  # Their servers may still replicate to the old place.

    def __iter__(self) -> Iterator[tuple[str, Callable[[], None]]]:
        """Names and faults without end, in shuffled rounds that each hold every kind."""
        cluster = self._cluster
        kinds: dict[str, Callable[[], None]] = {
            "reload a daemon": partial(self._signal, self._mounts, signal.SIGHUP, "reloaded"),
            "hand a mount over": partial(self._signal, self._mounts[-1:], signal.SIGUSR2,
                                         "took over")}
        for outage in OUTAGES:
            for role, servers, spare in (("a volume server", cluster.volume_servers, True),
                                         ("a filer", cluster.filer_servers, True),
                                         ("an exporter", cluster.exporters[-1:], True),
                                         ("the master", [cluster.master], False)):
                kinds[f"{outage} {role}"] = partial(self._outage, servers, outage, spare)
        for kind in Maintenance.KINDS:
            kinds[f"{kind} a volume"] = partial(self._maintain, kind)
        order = random.Random(self._seed)
        while True:
            for name in order.sample(sorted(kinds), len(kinds)):
                self._random.seed(order.random())
                yield name.replace("_", " "), kinds[name]

    def advance(self) -> None:
        for load in self._loads:
            load.advance(10)

    def _outage(self, servers: Sequence[Process], outage: str, spare: bool) -> None:
        self._cluster.spread_volumes(without=self._moved)  # A crash can leave a volume read-only.
        marks = {mount: mount.log_mark() for mount in self._mounts}
        getattr(self._random.choice(servers), outage)()
        time.sleep(self._random.uniform(0.2, 8))
        if spare and self._random.random() < 0.7:  # The rest come back while calls still wait.
            for load in self._loads:
                # A name that a frozen filer may yet change has to wait for it.
                load.advance(10, unless=lambda: outage == "freeze" and any(
                    mount.log_lines("may yet change", mark) for mount, mark in marks.items()))
        self._cluster.recover()

    def _maintain(self, kind: str) -> None:
        """Takes a volume with a file that never changes, since an empty one can't be decoded."""
        folder = self._random.randrange(len(self._mounts))
        chunk = self._random.choice(self._cluster.filer.chunks(f"/{folder}/worker-0/0"))
        if kind in ("move", "erasure_code"):
            self._moved.add(chunk.volume_id)
        getattr(Maintenance(self._cluster, chunk.volume_id, self.advance, self._random), kind)()

    def _signal(self, mounts: Sequence[Mount], number: int, sign: str) -> None:
        mount = self._random.choice(mounts)
        mark = mount.log_mark()
        mount.send_signal(number)
        mount.wait_for_log(sign, mark)
