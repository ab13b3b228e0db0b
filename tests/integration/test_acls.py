"""POSIX ACLs are stored, inherited and enforced."""

import errno
import os
import stat
import struct
import subprocess

import pytest

from harness import wait_until
from reading import opened, raises_errno
from users import as_user, needs_root

pytestmark = needs_root

ACCESS, DEFAULT = "system.posix_acl_access", "system.posix_acl_default"
OWNER, USER, OWNING_GROUP, GROUP, MASK, OTHERS = 1, 2, 4, 8, 16, 32
ANN, BOB, STAFF = 1001, 1002, 4242


def acl(owner=6, group=0, others=0, *, users=None, groups=None, mask=None):
    """In the kernel's format. `users` and `groups` map ids to rights."""
    nobody = 0xFFFFFFFF
    rules = [(OWNER, owner, nobody),
             *((USER, rights, uid) for uid, rights in (users or {}).items()),
             (OWNING_GROUP, group, nobody),
             *((GROUP, rights, gid) for gid, rights in (groups or {}).items()),
             *([] if mask is None else [(MASK, mask, nobody)]), (OTHERS, others, nobody)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *rule) for rule in rules)


def described(path):
    return (stat.S_IMODE(path.lstat().st_mode),
            {name: os.getxattr(path, name, follow_symlinks=False)
             for name in os.listxattr(path, follow_symlinks=False) if name in (ACCESS, DEFAULT)})


def may_read(uid, path, groups=()):
    try:
        with as_user(uid, path.parent, groups), opened(path.name):
            return True
    except PermissionError:
        return False


def test_a_copy_of_a_private_file_lets_in_only_the_named_user(place, tmp_path):
    ours, theirs, original = place.mount(), place.mount(), tmp_path / "original"
    original.write_bytes(b"secret")
    os.chown(original, 0, STAFF)
    os.setxattr(original, ACCESS, acl(users={ANN: 6}, mask=6))
    subprocess.run(["cp", "-a", original, ours / "copy"], check=True, timeout=60)
    for mount in (ours, theirs):
        assert described(mount / "copy") == described(original)
        assert may_read(ANN, mount / "copy") and not may_read(BOB, mount / "copy", [STAFF])


def exercise(root):
    """The same steps on any file system, and what each has left."""
    seen = []
    plain, shared = root / "plain", root / "shared"
    for folder in (plain, shared):
        folder.mkdir()
    os.setxattr(shared, DEFAULT, acl(7, 5, 0, users={ANN: 7}, groups={STAFF: 4}, mask=7))
    before = os.umask(0o027)
    try:
        for folder in (plain, shared):
            (folder / "file").touch(0o666)
            (folder / "private").touch(0o600)
            (folder / "folder").mkdir(0o775)
            (folder / "folder/deeper").touch(0o664)
            os.mkfifo(folder / "fifo", 0o666)
            (folder / "link").symlink_to("file")
            with opened(folder / "copied", os.O_WRONLY | os.O_CREAT) as descriptor:
                os.setxattr(descriptor, ACCESS, acl(6, 4, 4))
                os.fchmod(descriptor, 0o640)
            with opened(folder / "changed", os.O_WRONLY | os.O_CREAT) as descriptor:
                os.fchmod(descriptor, 0o710)
    finally:
        os.umask(before)
    seen.append({str(path.relative_to(root)): described(path) for path in root.rglob("*")})
    file = shared / "file"
    for step in (lambda: file.chmod(0o2741),
                 lambda: os.setxattr(file, ACCESS, acl(4, 2, 1, users={BOB: 0}, mask=5)),
                 lambda: os.removexattr(file, ACCESS),
                 lambda: os.removexattr(file, ACCESS),
                 lambda: os.setxattr(file, ACCESS, acl(7, 6, 5, mask=1)),
                 lambda: os.setxattr(file, ACCESS, acl(7, 6, 5)),
                 lambda: os.setxattr(plain, DEFAULT, acl(7, 0, 0)),
                 lambda: (plain / "later").touch(0o666),
                 lambda: os.removexattr(shared, DEFAULT)):
        step()
        seen.append([described(path) for path in (file, shared, *sorted(plain.iterdir()))])
    return seen


def test_modes_and_inheritance_are_as_on_a_local_disk(here, tmp_path):
    assert exercise(here) == exercise(tmp_path)


@pytest.mark.parametrize("events", [True, False], ids=["heard of", "unheard of"])
def test_a_denial_from_another_host_holds_at_the_next_open(place, events):
    ours, theirs = place.mount() if events else place.deaf_mount(), place.mount()
    (theirs / "file").touch()
    os.setxattr(theirs / "file", ACCESS, acl(6, 4, 4, users={BOB: 4}, mask=4))
    assert may_read(ANN, ours / "file")
    os.setxattr(theirs / "file", ACCESS, acl(6, 4, 4, users={ANN: 0}, mask=4))
    assert not may_read(ANN, ours / "file") and may_read(BOB, ours / "file")


def test_fresh_attributes_do_not_keep_an_old_acl_alive(place):
    ours, theirs = place.deaf_mount(), place.mount()
    (theirs / "file").touch()
    os.setxattr(theirs / "file", ACCESS, acl(users={ANN: 4}, mask=4))
    assert may_read(ANN, ours / "file")
    os.setxattr(theirs / "file", ACCESS, acl(users={BOB: 4}, mask=4))
    with opened(ours / "file") as descriptor:
        assert os.fstat(descriptor).st_ctime_ns == (theirs / "file").stat().st_ctime_ns
        assert os.getxattr(descriptor, ACCESS) == acl(users={BOB: 4}, mask=4)
    assert not may_read(ANN, ours / "file")


def test_a_new_file_inherits_what_another_host_has_just_set(place):
    ours, theirs = place.deaf_mount(), place.mount()
    (ours / "folder").mkdir()
    (ours / "folder/first").touch()
    os.setxattr(theirs / "folder", DEFAULT, acl(users={ANN: 4}, mask=4))
    (ours / "folder/second").touch(0o666)
    assert described(ours / "folder/second") == (0o640, {ACCESS: acl(users={ANN: 4}, mask=4)})


@pytest.mark.parametrize("groups, kept", [([], 0), ([STAFF], stat.S_ISGID)])
def test_only_a_member_of_the_group_keeps_a_file_set_gid(here, groups, kept):
    (here / "file").touch()
    os.chown(here / "file", ANN, STAFF)
    (here / "file").chmod(0o2750)
    with as_user(ANN, here, groups):
        os.setxattr("file", ACCESS, acl(7, 5, 0, users={BOB: 5}, mask=5))
    assert described(here / "file")[0] == 0o750 | kept


@pytest.mark.both_versions
def test_weed_mount_and_we_read_each_others_acls(here, weed_mount, folder):
    rules = acl(6, 4, 4, users={ANN: 0}, mask=4)
    theirs = weed_mount / folder
    # `weed mount` can lose an attribute that is set just after its own close.
    for name in ("ours", "theirs"):
        (here / name).touch()
        (here / name).chmod(0o644)
    wait_until(lambda: (theirs / "theirs").exists(), "the file")
    for path in (here / "ours", theirs / "theirs"):
        os.setxattr(path, ACCESS, rules)
    for path in (here / "theirs", theirs / "ours"):
        wait_until(lambda: os.getxattr(path, ACCESS) == rules, "the ACL", 30, ignoring=(OSError,))
    assert not may_read(ANN, here / "theirs") and may_read(BOB, here / "theirs")


def test_the_ids_in_an_acl_are_mapped(place):
    mapped = place.mount(f"--map-uid={ANN}:5000", f"--map-gid={STAFF}:6000")
    (mapped / "file").touch()
    os.setxattr(mapped / "file", ACCESS, acl(users={ANN: 4}, groups={STAFF: 2}, mask=6))
    stored = place.filer.lookup(place.path("file")).extended[f"xattr-{ACCESS}"]
    assert stored == acl(users={5000: 4}, groups={6000: 2}, mask=6)
    assert may_read(ANN, mapped / "file")


def test_they_can_be_turned_off(place):
    mount = place.mount("--acl=false")
    before = os.umask(0o027)
    try:
        (mount / "file").touch(0o666)
    finally:
        os.umask(before)
    with raises_errno(errno.EOPNOTSUPP):
        os.setxattr(mount / "file", ACCESS, acl(users={ANN: 4}, mask=4))
    assert described(mount / "file") == (0o640, {})
