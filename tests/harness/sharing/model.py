"""A file system that does one step at a time: what the mounts together must look like.

A call is a few steps, all between its start and its end. As in Linux, it first looks up the
components of its paths, one step each, and then acts in one step on what it has found. Beyond a
local disk, it allows only what close-to-open consistency does:

- Written bytes reach the file in one step, at any time from the `write` to the end of the `close`.
- A `read` gives bytes and a size that the file has had since the `open`.
- A descriptor may give ESTALE, and then changes nothing, once the name that it was opened by has
  been removed or replaced. A rename does not count as that.
"""

import itertools
import posixpath
from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from ..racing import OK
from .history import Call, File, Tree

Node = Hashable


class Link(NamedTuple):
    """A folder's entry. It stays the same when it is renamed."""

    id: Hashable
    node: Node


ROOT = Link("", "")
Slot = tuple[Node, str]  # a folder, and a name in it


class Host(NamedTuple):
    found: tuple[Link, ...] = ()  # by the lookups of the call under way
    opened: Link | None = None
    unwritten: tuple[bytes, int | None] | None = None
    versions: frozenset[bytes] = frozenset()  # of the file that it reads, since the open


class State(NamedTuple):
    entries: frozenset[tuple[Slot, Link]]
    files: frozenset[tuple[Node, bytes]]  # Any other node is a folder.
    hosts: tuple[Host, ...]


def initial_state(tree: Tree, hosts: int) -> State:
    return State(
        frozenset((posixpath.split(path), Link(path, file.first_name if file else path))
                  for path, file in tree.items()),
        frozenset((file.first_name, file.data) for file in tree.values() if file),
        (Host(),) * hosts)


def tree_of(state: State) -> Tree:
    def walk(folder: Node, path: str) -> Iterator[tuple[str, Node]]:
        for (parent, name), link in state.entries:
            if parent == folder:
                yield path + name, link.node
                yield from walk(link.node, f"{path}{name}/")

    nodes, files = dict(walk(ROOT.node, "")), dict(state.files)
    return {path: File(files[node], min(name for name in nodes if nodes[name] == node))
            if node in files else None for path, node in nodes.items()}


def step(state: State, call: Call) -> tuple[State, bool] | None:
    """The state after the call's next step, and whether that was its last.

    None if taking the step now can't lead to the call's result.
    """
    if call.name == "link" and call.result == "EEXIST":
        # The kernel says so by itself, and then never learns that the old name has gone too.
        call = replace(call, name="mkdir", arguments=call.arguments[1:])
    machine = _Machine(state, call)
    ended = machine.step()
    return None if ended is None else (machine.state(), ended)


def _lookups(call: Call) -> list[list[str]]:
    """For each path of the call, the components that are looked up before it acts."""
    if call.name in ("read", "write", "close"):
        return []
    paths = call.arguments if call.name in ("rename", "rename_noreplace", "link") else (
        call.arguments[:1])
    components = [str(path).split("/") for path in paths]
    must_exist = call.name in ("truncate", "link") or call.arguments[1:] in (("read",), ("write",))
    return [names if must_exist and index == 0 else names[:-1]
            for index, names in enumerate(components)]


class _Machine:
    """Each call's method returns what `step` does: True or False for a step that was possible."""

    def __init__(self, state: State, call: Call) -> None:
        self._entries = dict(state.entries)
        self._files = dict(state.files)
        self._hosts = list(state.hosts)
        self._call = call
        self._reached: list[Link] = []  # the end of each path's lookups

    def state(self) -> State:
        return State(frozenset(self._entries.items()), frozenset(self._files.items()),
                     tuple(self._hosts))

    def step(self) -> bool | None:
        ended = self._advance()
        if ended:
            self._update(found=())
        return ended

    def _advance(self) -> bool | None:
        found = iter(self._host.found)
        for names in _lookups(self._call):
            at = ROOT
            for name in names:
                if (known := next(found, None)) is None:
                    return self._look_up((at.node, name))
                at = known
            self._reached.append(at)
        ended: bool | None = getattr(self, f"_{self._call.name}")(*self._call.arguments)
        return ended

    @property
    def _host(self) -> Host:
        return self._hosts[self._call.host]

    def _update(self, **fields: Any) -> None:
        self._hosts[self._call.host] = self._host._replace(**fields)

    def _gives(self, *results: str) -> bool | None:
        return True if self._call.result in results else None

    def _refusals(self, **conditions: object) -> list[str]:
        """Where several errors apply, any of them is right."""
        return [error for error, applies in conditions.items() if applies]

    def _look_up(self, slot: Slot) -> bool | None:
        if slot not in self._entries:
            return self._gives("ENOENT")
        self._update(found=(*self._host.found, self._entries[slot]))
        return False

    def _is_gone(self, link: Link | None) -> bool:
        return link != ROOT and link not in self._entries.values()

    def _slot(self, index: int, path: str) -> Slot:
        return self._reached[index].node, posixpath.basename(path)

    def _new_link(self, node: Node | None = None) -> Link:
        fresh = (self._call.host, self._call.start)
        return Link(fresh, fresh if node is None else node)

    def _has_entries(self, link: Link | None) -> bool:
        return link is not None and any(folder == link.node for folder, _ in self._entries)

    def _is_within(self, node: Node, ancestor: Node) -> bool:
        return node == ancestor or any(
            link.node == node and self._is_within(folder, ancestor)
            for (folder, _), link in self._entries.items())

    def _store(self, node: Node, data: bytes) -> None:
        self._files[node] = data
        self._hosts = [host._replace(versions=host.versions | {data})
                       if host.versions and host.opened and host.opened.node == node else host
                       for host in self._hosts]

    def _open(self, path: str, mode: str) -> bool | None:
        if mode in ("read", "write"):
            return self._open_found(self._reached[0], mode)
        if self._host.opened is not None:  # The second step of opening an old file with O_TRUNC.
            self._store(self._host.opened.node, b"")
            return True
        slot = self._slot(0, path)
        if errors := self._refusals(ENOENT=self._is_gone(self._reached[0]),
                                    EEXIST=mode == "exclusive" and slot in self._entries):
            return self._gives(*errors)
        if self._call.result != OK:
            return None
        is_new = slot not in self._entries
        if is_new:
            self._entries[slot] = self._new_link()
            self._files[self._entries[slot].node] = b""
        self._update(opened=self._entries[slot])
        return is_new

    def _open_found(self, link: Link, mode: str) -> bool | None:
        self._update(opened=link,
                     versions=frozenset([self._files[link.node]] if mode == "read" else []))
        return self._gives(OK)

    def _stale(self) -> bool | None:
        return self._gives(*self._refusals(ESTALE=self._is_gone(self._host.opened)))

    def _read(self) -> bool | None:
        data, versions = self._call.result, self._host.versions
        if not isinstance(data, bytes):
            return self._stale()
        columns = itertools.zip_longest(*versions)
        possible = len(data) in map(len, versions) and all(
            byte in column for byte, column in zip(data, columns))
        return possible or None

    def _write(self, data: bytes, offset: int | None) -> bool | None:
        if self._call.result != OK:
            return self._stale()
        self._update(unwritten=(data, offset))
        return True

    def _close(self) -> bool | None:
        opened, unwritten = self._host.opened, self._host.unwritten
        ended = self._call.result == OK or self._stale()
        if self._call.result == OK and opened and unwritten:
            old, (data, offset) = self._files[opened.node], unwritten
            at = len(old) if offset is None else offset
            self._store(opened.node, old[:at].ljust(at, b"\0") + data + old[at + len(data):])
        self._hosts[self._call.host] = Host()
        return ended

    def _truncate(self, _: str, size: int) -> bool | None:
        link = self._reached[0]
        self._store(link.node, self._files[link.node][:size].ljust(size, b"\0"))
        return self._gives(OK)

    def _link(self, _: str, new: str) -> bool | None:
        (source, folder), slot = self._reached, self._slot(1, new)
        nameless = all(link.node != source.node for link in self._entries.values())
        if errors := self._refusals(ENOENT=nameless or self._is_gone(folder),
                                    EEXIST=slot in self._entries):
            return self._gives(*errors)
        self._entries[slot] = self._new_link(source.node)
        return self._gives(OK)

    def _mkdir(self, path: str) -> bool | None:
        slot = self._slot(0, path)
        if errors := self._refusals(ENOENT=self._is_gone(self._reached[0]),
                                    EEXIST=slot in self._entries):
            return self._gives(*errors)
        self._entries[slot] = self._new_link()
        return self._gives(OK)

    def _unlink(self, path: str) -> bool | None:
        link = self._entries.get(slot := self._slot(0, path))
        if errors := self._refusals(ENOENT=link is None, ENOTEMPTY=self._has_entries(link)):
            return self._gives(*errors)
        del self._entries[slot]
        return self._gives(OK)

    _rmdir = _unlink  # Files and folders never share a name.

    def _rename(self, old: str, new: str, *, replace: bool = True) -> bool | None:
        origin, destination, folder = self._slot(0, old), self._slot(1, new), self._reached[1]
        source, target = self._entries.get(origin), self._entries.get(destination)
        same = source and target and source.node == target.node
        if errors := self._refusals(
                ENOENT=source is None or self._is_gone(folder), EEXIST=target and not replace,
                EINVAL=source and self._is_within(folder.node, source.node),
                ENOTEMPTY=replace and not same and self._has_entries(target)):
            return self._gives(*errors)
        if not same:
            self._entries[destination] = self._entries.pop(origin)
        return self._gives(OK)

    def _rename_noreplace(self, old: str, new: str) -> bool | None:
        return self._rename(old, new, replace=False)
