"""Random operations on a tree of names, mirrored in memory."""

import errno
import os
import random
import stat
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from reading import assert_same, opened, raises_errno
from writing import RENAME_NOREPLACE, rename2

NAMES = ["a", "b", "c c", "d%", "é"]
DEEPEST = 3
TOP = PurePosixPath()


@dataclass(eq=False)
class Node:
    kind: int
    permissions: int
    inode: int
    content: bytes = b""
    xattrs: dict = field(default_factory=dict)

    @property
    def is_folder(self):
        return self.kind == stat.S_IFDIR


def _expect(number):
    return raises_errno(number) if number else nullcontext()


class TreeExerciser:
    """Works on one tree, through whichever mount's view of it each call is given."""

    def __init__(self, seed):
        self.nodes = {}
        self._rng = random.Random(seed)
        self._root = None
        self._held = []
        self._weights = {
            self._create: 6, self._mkdir: 4, self._symlink: 1, self._mkfifo: 1, self._link: 3,
            self._unlink: 3, self._rmdir: 2, self._rename: 8, self._rewrite: 2, self._append: 2,
            self._truncate: 1, self._chmod: 1, self._toggle_xattr: 2, self._read: 3,
            self._hold_open: 3, self._use_held: 5}

    def take_turn(self, root, count):
        """Files that a turn holds open are closed at its end."""
        self._root = root
        print(f"in {root}:")
        try:
            for step in self._rng.choices(list(self._weights), self._weights.values(), k=count):
                step()
        finally:
            while self._held:
                os.close(self._held.pop()[0])

    def children(self, folder):
        return sorted(path.name for path in self.nodes if path.parent == folder)

    def folders(self):
        return [TOP, *self.paths(stat.S_IFDIR)]

    def paths(self, *kinds):
        return sorted(path for path, node in self.nodes.items() if node.kind in kinds)

    def check_metadata(self, root):
        """Looks up absent names too, since a listing would not show that one is still cached."""
        for folder in self.folders():
            for path in (folder / name for name in NAMES):
                if node := self.nodes.get(path):
                    self._check_node(root / path, node)
                else:
                    assert not os.path.lexists(root / path), path
            assert sorted(os.listdir(root / folder)) == self.children(folder), folder

    def check_contents(self, read):
        for path in self.paths(stat.S_IFREG):
            assert_same(read(path), self.nodes[path].content, str(path))

    def _check_node(self, path, node):
        shown = path.lstat()
        assert (shown.st_mode, shown.st_ino) == (node.kind | node.permissions, node.inode), path
        if not node.is_folder:
            assert (shown.st_size, shown.st_nlink) == (len(node.content), self._links(node)), path
        if node.kind == stat.S_IFLNK:
            assert os.readlink(bytes(path)) == node.content, path
        else:
            assert {name: os.getxattr(path, name) for name in os.listxattr(path)} == node.xattrs

    def _links(self, node):
        return list(self.nodes.values()).count(node)

    def _any_place(self):
        folders = [path for path in self.folders() if len(path.parts) < DEEPEST]
        return self._rng.choice(folders) / self._rng.choice(NAMES)

    def _any_taken(self):
        """Now and then it is not taken after all."""
        if self.nodes and self._rng.random() < 0.9:
            return self._rng.choice(sorted(self.nodes))
        return self._any_place()

    def _pick(self, action, *kinds):
        """Yields one node of these kinds with its path in the mount, if there is any."""
        if paths := self.paths(*kinds):
            path = self._rng.choice(paths)
            print(action, path)
            yield self._root / path, self.nodes[path]

    def _data(self):
        return self._rng.randbytes(self._rng.randrange(1 << self._rng.randint(0, 17)))

    def _make(self, action, kind, permissions, make, content=b""):
        path = self._any_place()
        print(action, path)
        with _expect(path in self.nodes and errno.EEXIST):
            make(self._root / path)
            self.nodes[path] = Node(kind, permissions, (self._root / path).lstat().st_ino, content)

    def _create(self):
        def make(path):
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(data)

        data = self._data()
        self._make("create", stat.S_IFREG, 0o600, make, data)

    def _mkdir(self):
        self._make("mkdir", stat.S_IFDIR, 0o700, lambda path: os.mkdir(path, 0o700))

    def _symlink(self):
        target = b"nowhere/%d" % self._rng.randrange(1000)
        self._make("symlink", stat.S_IFLNK, 0o777, lambda path: os.symlink(target, path), target)

    def _mkfifo(self):
        self._make("mkfifo", stat.S_IFIFO, 0o600, lambda path: os.mkfifo(path, 0o600))

    def _link(self):
        for source, node in self._pick("link", stat.S_IFREG, stat.S_IFLNK, stat.S_IFIFO):
            path = self._any_place()
            print("  as", path)
            with _expect(path in self.nodes and errno.EEXIST):
                os.link(source, self._root / path, follow_symlinks=False)
                self.nodes[path] = node

    def _unlink(self):
        path = self._any_taken()
        print("unlink", path)
        node = self.nodes.get(path)
        with _expect(errno.ENOENT if not node else node.is_folder and errno.EISDIR):
            os.unlink(self._root / path)
            del self.nodes[path]

    def _rmdir(self):
        path = self._any_taken()
        print("rmdir", path)
        node = self.nodes.get(path)
        with _expect(errno.ENOENT if not node else errno.ENOTDIR if not node.is_folder
                     else self.children(path) and errno.ENOTEMPTY):
            os.rmdir(self._root / path)
            del self.nodes[path]

    def _rename(self):
        old = self._any_taken()
        new = self._rng.choice([self._any_place, self._any_taken])()
        flags = self._rng.choice([0, 0, 0, RENAME_NOREPLACE])
        print("rename", old, "to", new, "with flags", flags)
        with _expect(self._rename_error(old, new, flags)):
            rename2(self._root / old, self._root / new, flags)
            if self.nodes[old] is not self.nodes.get(new):
                for path in [path for path in self.nodes if path.is_relative_to(old)]:
                    self.nodes[new / path.relative_to(old)] = self.nodes.pop(path)

    def _rename_error(self, old, new, flags):
        """In the order in which Linux checks."""
        source, target = self.nodes.get(old), self.nodes.get(new)
        if not source:
            return errno.ENOENT
        if target and flags == RENAME_NOREPLACE:
            return errno.EEXIST
        if old in new.parents:
            return errno.EINVAL
        if new in old.parents:
            return errno.ENOTEMPTY
        if not target or target is source:
            return None
        if source.is_folder != target.is_folder:
            return errno.ENOTDIR if source.is_folder else errno.EISDIR
        return errno.ENOTEMPTY if self.children(new) else None

    def _rewrite(self):
        for path, node in self._pick("rewrite", stat.S_IFREG):
            node.content = self._data()
            path.write_bytes(node.content)

    def _append(self):
        for path, node in self._pick("append", stat.S_IFREG):
            data = self._data()
            with opened(path, os.O_WRONLY | os.O_APPEND) as descriptor:
                assert os.write(descriptor, data) == len(data)
            node.content += data

    def _truncate(self):
        for path, node in self._pick("truncate", stat.S_IFREG):
            size = self._rng.randint(0, 2 * len(node.content))
            os.truncate(path, size)
            node.content = node.content[:size].ljust(size, b"\0")

    def _chmod(self):
        for path, node in self._pick("chmod", stat.S_IFREG, stat.S_IFDIR, stat.S_IFIFO):
            node.permissions = 0o700 | self._rng.randrange(0o100)
            os.chmod(path, node.permissions)

    def _toggle_xattr(self):
        for path, node in self._pick("toggle an xattr of", stat.S_IFREG, stat.S_IFDIR):
            name = self._rng.choice(["user.one", "user.two"])
            if name in node.xattrs:
                os.removexattr(path, name)
                del node.xattrs[name]
            else:
                node.xattrs[name] = self._rng.randbytes(self._rng.randrange(40))
                os.setxattr(path, name, node.xattrs[name])

    def _read(self):
        for path, node in self._pick("read", stat.S_IFREG):
            assert_same(path.read_bytes(), node.content)

    def _hold_open(self):
        for path, node in self._pick("hold open", stat.S_IFREG):
            self._held.append((os.open(path, os.O_RDWR), node))

    def _use_held(self):
        if not self._held:
            return
        index = self._rng.randrange(len(self._held))
        print("use held file", index)
        descriptor, node = self._held[index]
        offset, data = self._rng.randint(0, len(node.content)), self._data()
        assert os.pwrite(descriptor, data, offset) == len(data)
        node.content = node.content[:offset] + data + node.content[offset + len(data):]
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        assert_same(os.pread(descriptor, len(node.content) + 1, 0), node.content)
        assert os.fstat(descriptor).st_nlink == self._links(node)
