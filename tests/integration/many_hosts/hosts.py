"""One folder as several hosts see it, and ways of making their calls meet."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from harness import Cluster, Mount, wait_until
from harness.filer_proxy import FilerProxy
from harness.racing import outcome
from harness.rpc import Message
from writing import RENAME_NOREPLACE, needle_exists, rename2, stored_names

# Seconds for which a call is held: enough for another host's change, unless that has to wait.
MOMENT = 0.25

Call = Callable[[], object]
# Carries out a call that the proxy has caught. It is given the request and two functions:
# `pause`, in which the other host acts, and `forward`.
Schedule = Callable[[Message, Callable[[], None], Callable[[], Any]], Any]


def pause_first(_: Message, pause: Callable[[], None], forward: Callable[[], Any]) -> Any:
    pause()
    return forward()


class Hosts:
    """`all` is the folder in four mounts. `ours` is it in a fifth, which is behind `proxy`."""

    def __init__(self, cluster: Cluster, folder: str, direct: Sequence[Mount], proxied: Mount,
                 proxy: FilerProxy) -> None:
        self.cluster = cluster
        self.filer = cluster.filer
        self.folder = folder
        self.proxy = proxy
        self.mounts = direct
        self.all = [mount / folder for mount in direct]
        self.ours = proxied / folder
        self.theirs = self.all[0]

    def path(self, name: str) -> str:
        return f"{self.folder}/{name}"

    def make(self, tree: Mapping[str, bytes | None]) -> None:
        """Makes files, and a folder for each None, through a mount that `meet` does not use."""
        for name, data in tree.items():
            path = self.all[-1] / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if data is None:
                path.mkdir()
            else:
                path.write_bytes(data)

    def stored(self, below: str = "") -> dict[str, bytes | None]:
        """What the filer has, as `make` takes it. A symlink counts as its target's name."""
        found: dict[str, bytes | None] = {}
        for reply in self.filer.rpc.stream("ListEntries", directory=self.path(below).rstrip("/"),
                                           limit=100000):
            name = os.path.join(below, reply.entry.name)
            if reply.entry.is_directory:
                found |= {name: None, **self.stored(name)}
            else:
                found[name] = (reply.entry.attributes.symlink_target.encode()
                               or stored_data(self.cluster, self.path(name)))
        return found

    def orphans(self, *former_folders: str) -> list[str]:
        """The filer lists the entries under a path whether or not that is a folder."""
        return [f"{folder}/{name}" for folder in former_folders
                for name in stored_names(self.cluster, self.path(folder))]

    def meet(self, method: str, name: str, ours: Call, theirs: Call,
             schedule: Schedule = pause_first) -> tuple[str, str]:
        """Runs `theirs` while the filer call about `name` that `ours` makes is held.

        The call goes on after MOMENT at the latest, since `theirs` may rightly wait for it.
        Returns both outcomes.
        """
        first, paused, resumed = threading.Lock(), threading.Event(), threading.Event()

        def pause() -> None:
            paused.set()
            resumed.wait()

        def handle(request: Message, forward: Callable[[], Any]) -> Any:
            is_first = first.acquire(blocking=False)
            return schedule(request, pause, forward) if is_first else forward()

        self.proxy.intercept(method, handle, name, once=False)
        with ThreadPoolExecutor(2) as threads:
            try:
                our_call = threads.submit(outcome, ours)
                wait_until(lambda: paused.is_set() or our_call.done(), f"{method} of {name}")
                assert paused.is_set(), f"{our_call.result()}, with no {method} of {name}"
                their_call = threads.submit(outcome, theirs)
                wait([their_call], MOMENT)
            finally:
                resumed.set()
                self.proxy.heal()
            return our_call.result(), their_call.result()


def stored_data(cluster: Cluster, path: str) -> bytes:
    """The filer by itself would serve deleted needles too, until the next vacuum."""
    freed = [chunk.file_id for chunk in cluster.filer.chunks(path)
             if not needle_exists(cluster, chunk)]
    assert not freed, f"{path} lists needles that are gone"
    return cluster.filer.get(path)


def await_deletions(cluster: Cluster) -> None:
    """Until the filer has deleted the needles in its queue, after which their loss shows."""
    path = "/last-in-the-queue/many-hosts"
    cluster.filer.put(path, b"garbage")
    [chunk] = cluster.filer.chunks(path)
    cluster.filer.delete(path)
    wait_until(lambda: not needle_exists(cluster, chunk), "the filer to delete needles")


def create_exclusively(path: Path, data: bytes = b"") -> None:
    with path.open("xb") as file:
        file.write(data)


def rename_exclusively(old: Path, new: Path) -> None:
    rename2(old, new, RENAME_NOREPLACE)


def write_and_sync(descriptor: int, data: bytes) -> None:
    assert os.write(descriptor, data) == len(data)
    os.fsync(descriptor)
