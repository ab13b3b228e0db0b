"""The module caches names and pages until it is told otherwise."""

import errno
import os
import stat
import uuid

import pytest

from harness import wait_until
from harness.filer import MODE_DIRECTORY
from harness.module import MODULE_TIMEOUT
from harness.module_protocol import ROOT_INO
from reading import raises_errno

ELSEWHERE = "/barriers"


class Observer:
    """Has the module know /d/f, /d/g and the folder /e, as a program that used them would."""

    def __init__(self, filer, folder, module):
        self.filer, self.folder, self.module = filer, folder, module
        for path in ("/d/f", "/d/g"):
            filer.put(folder + path, b"old")
        for path in ("/e", ELSEWHERE):
            filer.create(folder + path, mode=MODE_DIRECTORY | 0o755,
                         attributes={"uid": os.getuid()})
        self.numbers = {path: module.lookup(path).ino
                        for path in ("/d", "/d/f", "/d/g", "/e", ELSEWHERE)} | {"/": ROOT_INO}
        assert module.get("/d/f") == b"old"
        self._taken = 0
        self.take()

    def take(self):
        """What was pushed since the last call. Events come in order, so this adds a last one."""
        pushes = self.module.device.pushes
        path = f"{ELSEWHERE}/{uuid.uuid4().hex}"
        barrier = self.module.mkdir(path).ino
        self.filer.create(f"{self.folder}{path}/event")
        wait_until(lambda: barrier in pushes, "the barrier's push", MODULE_TIMEOUT)
        new = pushes[self._taken:]
        self._taken += len(new)
        paths = {number: path for path, number in self.numbers.items()}
        self.numbers[path] = barrier
        return {path for number in set(new) - {barrier}
                if not (path := paths.get(number, str(number))).startswith(ELSEWHERE)}

    def expect(self, *paths):
        wanted = {self.numbers[path] for path in paths}
        wait_until(lambda: wanted <= set(self.module.device.pushes[self._taken:]),
                   f"pushes for {paths}", MODULE_TIMEOUT)


@pytest.fixture
def observer(cluster, folder, module):
    return Observer(cluster.filer, folder, module)


def test_an_upload_over_a_file_pushes_it_and_its_folder(cluster, module, folder, observer):
    cluster.filer.put(f"{folder}/d/f", b"new content")
    observer.expect("/d/f", "/d")
    assert observer.take() == {"/d/f", "/d"}
    with raises_errno(errno.ESTALE):
        module.read("/d/f")  # Only a descriptor of the replaced file asks before a LOOKUP.
    assert module.get("/d/f") == b"new content"


@pytest.mark.parametrize("how", ["truncated", "replaced"])
def test_a_shrunk_file_is_not_padded_with_zeros(cluster, module, mount, folder, observer, how):
    """Until somebody calls stat, an open file keeps its size, and a short READ is filled up."""
    (mount / f"{folder}/e/f").write_bytes(b"short" * 4096)
    observer.take()
    observer.numbers["/e/f"] = module.lookup("/e/f").ino
    if how == "truncated":
        os.truncate(mount / f"{folder}/e/f", 5)
    else:
        cluster.filer.put(f"{folder}/e/f", b"short")
    observer.expect("/e/f")
    with raises_errno(errno.ESTALE):
        module.read("/e/f", 8192, 4096)
    stat_it = module.getattr if how == "truncated" else module.lookup
    assert stat_it("/e/f").size == 5 and module.read("/e/f", 0, 4096) == b"short"


def test_a_file_that_shrank_during_a_restart_is_not_padded(cluster, module, folder):
    module.put("/f", b"x" * 20000)
    assert module.stop() == 0
    cluster.filer.put(f"{folder}/f", b"short")
    module.start()
    with raises_errno(errno.ESTALE):
        module.read("/f", 8192, 4096)


@pytest.mark.parametrize("parent", ["/", "/e"])
def test_a_new_name_pushes_its_folder(cluster, module, folder, observer, parent):
    path = os.path.join(parent, "new")
    with raises_errno(errno.ENOENT):
        module.lookup(path)
    cluster.filer.put(folder + path, b"data")
    observer.expect(parent)
    assert module.get(path) == b"data"


def test_a_removal_pushes_the_file_and_its_folder(cluster, module, folder, observer):
    cluster.filer.delete(f"{folder}/d/f")
    observer.expect("/d/f", "/d")
    for call in (module.getattr, module.lookup):
        with raises_errno(errno.ENOENT):
            call("/d/f")


def test_a_removed_tree(cluster, module, folder, observer):
    cluster.filer.delete(f"{folder}/d")
    observer.expect("/")
    for path in ("/d", "/d/f"):
        with raises_errno(errno.ENOENT):
            module.lookup(path)


def test_a_rename_pushes_both_folders(cluster, module, folder, observer):
    cluster.filer.rename(f"{folder}/d/f", f"{folder}/e/f")
    observer.expect("/d", "/e")
    assert module.get("/e/f") == b"old" and module.names("/d") == ["g"]


def test_a_folder_that_moved_is_pushed_before_its_new_name_is_given(cluster, module, folder,
                                                                    observer):
    """The module moves its cached names along, and with them what it found missing meanwhile."""
    number = module.mkdir("/old").ino
    module.put("/old/inside")
    cluster.filer.rename(f"{folder}/old", f"{folder}/moved")
    observer.expect("/")
    observer.take()
    with raises_errno(errno.ENOENT):
        module.lookup("/old/inside")
    seen = len(module.device.pushes)
    assert module.lookup("/moved").ino == number
    assert number in module.device.pushes[seen:]


def test_a_rename_pushes_the_file_that_it_replaces(cluster, folder, observer):
    cluster.filer.rename(f"{folder}/d/g", f"{folder}/d/f")
    observer.expect("/d", "/d/f")


def test_changes_below_a_folder_that_was_renamed_here(cluster, module, folder, observer):
    module.rename("/d", "/e/moved")
    cluster.filer.put(f"{folder}/e/moved/f", b"new")
    observer.expect("/d/f", "/d")
    assert module.get("/e/moved/f") == b"new"


def test_a_file_that_is_known_only_from_a_listing(cluster, module, folder, observer):
    cluster.filer.put(f"{folder}/e/listed", b"old")
    observer.take()
    [entry] = module.readdir("/e").entries
    observer.numbers["/e/listed"] = entry.attributes.ino
    cluster.filer.put(f"{folder}/e/listed", b"new")
    observer.expect("/e/listed", "/e")


def test_changes_by_a_fuse_mount(module, mount, folder, observer):
    there = mount / folder
    (there / "d/f").chmod(0o600)
    observer.expect("/d/f", "/d")
    assert module.getattr("/d/f").mode == stat.S_IFREG | 0o600
    observer.take()
    with (there / "d/f").open("ab") as file:
        file.write(b" and new")
    observer.expect("/d/f", "/d")
    wait_until(lambda: module.get("/d/f") == b"old and new", "the new content", MODULE_TIMEOUT)
    (there / "e").chmod(0o700)
    observer.expect("/e", "/")


def test_a_change_under_a_link_that_the_module_never_saw(module, mount, folder, observer):
    there = mount / folder
    (there / "unseen").mkdir()
    os.link(there / "d/f", there / "unseen/link")
    observer.take()
    observer.numbers["/d/f"] = module.lookup("/d/f").ino
    with (there / "unseen/link").open("r+b") as file:
        file.write(b"new")
    observer.expect("/d/f")
    wait_until(lambda: module.read("/d/f") == b"new", "the new content", MODULE_TIMEOUT)


def test_our_own_changes_are_not_pushed(cluster, module, folder, observer):
    module.put("/d/new", b"data")
    module.write("/d/f", b"more")
    module.close("/d/f")
    module.setattr("/d/f", size=1)
    module.setxattr("/d/f", "user.a", b"b")
    module.link("/d/f", "/e/link")
    module.symlink("/e/symlink", "link")
    module.mknod("/e/fifo", stat.S_IFIFO | 0o600)
    module.rename("/d/new", "/d/g")
    module.unlink("/e/link")
    module.create("/d/open")
    module.unlink("/d/open")
    module.close("/d/open")
    module.mkdir("/d/sub")
    module.rmdir("/d/sub")
    module.rename("/d", "/e/d")
    module.setattr("/e", mtime_ns=0)
    module.put("/e/last")
    wait_until(lambda: cluster.filer.lookup(f"{folder}/e").attributes.mtime,
               "the folder's delayed mtime")
    assert observer.take() == set()


def test_changes_outside_the_root_are_not_pushed(cluster, folder, observer):
    cluster.filer.put(f"{folder}-sibling/d/f", b"new")
    assert observer.take() == set()


def test_changes_during_a_break_in_the_subscription_are_pushed(replicated, new_module, folder):
    observer = Observer(replicated.filer, folder, new_module(filer=replicated))
    observer.module.freeze()
    replicated.filer_server.kill()
    replicated.filer.disconnect()
    replicated.filer_server.start()
    replicated.filer.create(f"{folder}/d/f", content=b"new")
    observer.module.thaw()
    observer.expect("/d/f", "/d")
    assert observer.module.get("/d/f") == b"new"
