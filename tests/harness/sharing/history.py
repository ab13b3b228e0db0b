"""What the hosts did, when, and with what result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..racing import OK


class File(NamedTuple):
    data: bytes
    first_name: str  # of its hard links, in sorted order


# By path. A folder is None.
Tree = Mapping[str, File | None]


@dataclass(frozen=True)
class Call:
    """One system call. A host makes one at a time, and has at most one file open.

    | `name`                                   | `arguments`                                     |
    | open                                     | path, and read, write, create or exclusive      |
    | write                                    | data, and an offset or None for O_APPEND        |
    | read, close                              |                                                 |
    | truncate                                 | path, size                                      |
    | rename, rename_noreplace, link           | old path, new path                              |
    | unlink, mkdir, rmdir                     | path                                            |
    """

    host: int
    name: str
    arguments: tuple[str | bytes | int | None, ...]
    result: str | bytes  # OK, an errno's name, or what was read
    start: float  # in seconds, on a clock that all hosts share
    end: float

    def __str__(self) -> str:
        arguments = ", ".join(map(repr, self.arguments))
        result = self.result if isinstance(self.result, str) else repr(self.result)
        return (f"{self.start * 1000:9.2f} to {self.end * 1000:9.2f} ms  host {self.host}  "
                f"{self.name}({arguments}) = {result}")


# A call by path, or all the calls from an open to its close.
Operation = Sequence[Call]


def has_no_effect(operation: Operation) -> bool:
    first = operation[0]
    return first.result != OK or (first.name == "open" and first.arguments[1] == "read")


@dataclass(frozen=True)
class Round:
    """Operations between two moments at which nothing was under way."""

    before: Tree
    operations: Sequence[Operation]
    after: Tree | None  # None if any will do

    @property
    def calls(self) -> list[Call]:
        return sorted((call for operation in self.operations for call in operation),
                      key=lambda call: call.start)

    def __str__(self) -> str:
        after = [] if self.after is None else [f"after:  {_describe(self.after)}"]
        return "\n".join([f"before: {_describe(self.before)}", *map(str, self.calls), *after])


def _describe(tree: Tree) -> str:
    def entry(path: str, file: File | None) -> str:
        if file is None:
            return f"{path}/"
        return f"{path}={file.data!r}" if file.first_name == path else f"{path}=>{file.first_name}"

    return "  ".join(entry(path, tree[path]) for path in sorted(tree)) or "nothing"
