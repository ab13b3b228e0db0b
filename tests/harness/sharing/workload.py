"""Runs short rounds of random operations, a thread to each host, and checks each round.

The seed decides the operations, but not how the hosts' calls interleave.
"""

import ctypes
import functools
import itertools
import os
import posixpath
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..filer import Filer
from ..racing import OK, outcome, together
from ..rpc import Message
from ..waiting import wait_until
from .checker import is_linearizable, shrink
from .history import Call, File, Operation, Round, Tree

FILES = ("a", "b", "c", "d/a", "d/b", "e/a", "d/e/a")
FOLDERS = ("d", "e", "d/e", "e/d")
OPERATIONS_PER_HOST = 3
# Renames bury folders where no name reaches them, so the work moves on to a new one.
ROUNDS_PER_FOLDER = 25
MAX_VIOLATIONS = 5

_WEIGHTS = {"create": 4, "exclusive": 3, "append": 4, "overwrite": 3, "truncate": 2, "read": 5,
            "rename": 3, "rename_noreplace": 2, "link": 3, "unlink": 3, "mkdir": 2, "rmdir": 1,
            "rename a folder": 2}
_OPEN_FLAGS = {"read": os.O_RDONLY, "overwrite": os.O_WRONLY, "append": os.O_WRONLY | os.O_APPEND,
               "create": os.O_WRONLY | os.O_CREAT | os.O_TRUNC,
               "exclusive": os.O_WRONLY | os.O_CREAT | os.O_EXCL}
_AT_FDCWD = -100
_RENAME_NOREPLACE = 1
_libc = ctypes.CDLL(None, use_errno=True)


@dataclass
class Report:
    seed: int
    rounds: int = 0
    attempted: Counter[str] = field(default_factory=Counter)  # operations, by kind
    succeeded: Counter[str] = field(default_factory=Counter)
    violations: dict[int, Round] = field(default_factory=dict)  # shrunk, by the round's number
    left: dict[str, Tree] = field(default_factory=dict)  # at the end, in each folder

    def verify(self, host: Path) -> None:
        """Reads what is left through a mount that has cached none of it, to find freed needles."""
        for folder, tree in self.left.items():
            for path, file in tree.items():
                if file and (data := (host / folder / path).read_bytes()) != file.data:
                    raise AssertionError(f"{folder}/{path} holds {data!r}, not {file.data!r}")

    def __str__(self) -> str:
        summary = (f"seed {self.seed}: {self.attempted.total()} operations in {self.rounds} "
                   f"rounds, of which {self.succeeded.total()} operations succeeded")
        if not self.violations:
            return f"{summary}; every round is linearizable"
        number = min(self.violations, key=lambda number: len(self.violations[number].calls))
        return (f"{summary}; no order explains rounds {sorted(self.violations)}. "
                f"The smallest is what matters of round {number}:\n{self.violations[number]}")


def run_workload(hosts: Sequence[Path], survey: Callable[[str], Tree], seed: int,
                 going_on: Callable[[Report], bool]) -> Report:
    """`hosts` is one empty folder as each host sees it; `survey(name)` reads a folder in that.

    Runs rounds while `going_on` says so, or until MAX_VIOLATIONS have failed.
    """
    report = Report(seed)
    while going_on(report) and len(report.violations) < MAX_VIOLATIONS:
        folder = str(report.rounds)
        before: Tree = dict.fromkeys(FOLDERS[:-1])
        for path in before:
            (hosts[0] / folder / path).mkdir(parents=True)
        for _ in itertools.takewhile(lambda _: going_on(report), range(ROUNDS_PER_FOLDER)):
            try:
                operations = _run_round([host / folder for host in hosts], report)
                history = Round(before, operations, after := survey(folder))
            except Exception as error:
                error.add_note(f"in round {report.rounds} of seed {seed}")
                raise
            report.rounds += 1
            if not is_linearizable(history):
                report.violations[report.rounds - 1] = shrink(history)
                break  # What it has left behind could spoil the next round.
            before = report.left[folder] = after
    return report


def _run_round(folders: Sequence[Path], report: Report) -> list[Operation]:
    chance = random.Random(f"{report.seed} {report.rounds}")
    files = chance.sample(FILES, chance.randint(2, 4))  # The fewer, the more calls meet.
    origin = time.monotonic()
    hosts = [_Host(number, folder, files, random.Random(chance.random()), origin)
             for number, folder in enumerate(folders)]
    done = list(itertools.chain.from_iterable(together([host.run for host in hosts])))
    report.attempted.update(kind for kind, _ in done)
    report.succeeded.update(kind for kind, calls in done if calls[0].result == OK)
    return [calls for _, calls in done]


class _Host:
    def __init__(self, number: int, folder: Path, files: Sequence[str], chance: random.Random,
                 origin: float) -> None:
        self._number = number
        self._folder = folder
        self._files = files
        self._chance = chance
        self._origin = origin

    def run(self) -> list[tuple[str, Operation]]:
        kinds = self._chance.choices(list(_WEIGHTS), list(_WEIGHTS.values()), k=OPERATIONS_PER_HOST)
        return [(kind, list(self._perform(kind))) for kind in kinds]

    def _perform(self, kind: str) -> Iterator[Call]:
        chance, names = self._chance, self._files
        if kind in ("mkdir", "rmdir", "rename a folder"):
            names = FOLDERS
        old, new = chance.sample(names, 2)
        if kind == "rename a folder":
            kind = chance.choice(("rename", "rename_noreplace"))
        path, other = self._folder / old, self._folder / new
        if kind in _OPEN_FLAGS:
            yield from self._use_file(kind, old)
        elif kind == "truncate":
            size = chance.randrange(16)
            yield self._record(kind, (old, size), lambda: os.truncate(path, size))
        elif kind == "rename_noreplace":
            yield self._record(kind, (old, new), lambda: _rename_noreplace(path, other))
        elif kind in ("rename", "link"):
            yield self._record(kind, (old, new), lambda: getattr(os, kind)(path, other))
        else:
            yield self._record(kind, (old,), lambda: getattr(os, kind)(path))

    def _use_file(self, kind: str, name: str) -> Iterator[Call]:
        """Draws before it opens, so that the result has no bearing on later operations."""
        data = bytes(self._chance.choices(b"ABCDEFGHIJKLMNOPQRSTUVWXYZ",
                                          k=self._chance.randint(2, 6)))
        offset = {"append": None, "overwrite": self._chance.randrange(16)}.get(kind, 0)
        opened: list[int] = []

        def write() -> None:
            count = (os.write(opened[0], data) if offset is None
                     else os.pwrite(opened[0], data, offset))
            if count != len(data):
                raise AssertionError(f"a write of {len(data)} bytes to {name} took {count}")

        mode = "write" if kind in ("append", "overwrite") else kind
        yield self._record("open", (name, mode), lambda: opened.append(
            os.open(self._folder / name, _OPEN_FLAGS[kind], 0o644)))
        if not opened:
            return
        if kind == "read":
            yield self._record("read", (), lambda: os.read(opened[0], 1 << 16))
        else:
            yield self._record("write", (data, offset), write)
        yield self._record("close", (), lambda: os.close(opened[0]))

    def _record(self, name: str, arguments: tuple[Any, ...],
                call: Callable[[], Any]) -> Call:
        returned: list[Any] = []
        start = time.monotonic()
        status = outcome(lambda: returned.append(call()))
        end = time.monotonic()
        result = returned[0] if name == "read" and returned else status
        return Call(self._number, name, arguments, result, start - self._origin, end - self._origin)


def _rename_noreplace(old: Path, new: Path) -> None:
    if _libc.renameat2(_AT_FDCWD, bytes(old), _AT_FDCWD, bytes(new), _RENAME_NOREPLACE) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def survey_filer(filer: Filer, root: str) -> Callable[[str], Tree]:
    """A `survey` of folders in `root`. It asks the filer, and so leaves the mounts' caches be.

    What is stored wrongly shows in a file's data, where no order of calls can explain it.
    """
    return functools.partial(_survey, filer, root)


def _survey(filer: Filer, root: str, folder: str) -> Tree:
    entries: dict[str, Message] = {}

    def walk(below: str) -> Iterator[tuple[str, Message]]:
        directory = posixpath.join(root, folder, below).rstrip("/")
        for reply in filer.rpc.stream("ListEntries", directory=directory, limit=1000):
            yield (path := posixpath.join(below, reply.entry.name)), reply.entry
            if reply.entry.is_directory:
                yield from walk(path)

    def names_of(path: str) -> list[str]:
        link = entries[path].hard_link_id
        return [name for name in entries if entries[name].hard_link_id == link] if link else [path]

    def is_miscounted(path: str) -> bool:
        return bool(entries[path].hard_link_id) and (
            entries[path].hard_link_counter != len(names_of(path)))

    def settled() -> bool:
        entries.clear()
        entries.update(walk(""))
        return not any(map(is_miscounted, entries))

    def data(path: str) -> bytes:
        if is_miscounted(path):
            return b"<a link count of %d>" % entries[path].hard_link_counter
        try:
            return filer.get(posixpath.join(root, folder, path))
        except OSError as error:
            return f"<{error}>".encode()

    try:
        # The kernel reports a last close late, and until then a removed name is only hidden.
        wait_until(settled, "the link counts to be right", timeout=5)
    except TimeoutError:
        pass
    return {path: None if entry.is_directory else File(data(path), min(names_of(path)))
            for path, entry in entries.items()}
