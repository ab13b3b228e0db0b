"""What S3 has written, as a mount shows and changes it."""

import errno
import os
import stat

import pytest

from harness import request, wait_until
from harness.waiting import wait_for_replacement
from reading import raises_errno
from users import as_user, needs_root
from writing import stored_names

pytestmark = pytest.mark.both_versions

ANN = 1001
AS_ANNS = (f"--uid={ANN}", f"--gid={ANN}", "--file-mode=640", "--dir-mode=750")


def put(cluster, bucket, key, data=b"object", headers=None):
    return request("PUT", cluster.s3_address, f"/{bucket}/{key}", data,
                   {"Content-Type": "application/octet-stream", **(headers or {})})


def access(path):
    shown = path.stat()
    return shown.st_uid, shown.st_gid, stat.S_IMODE(shown.st_mode)


@needs_root
def test_options_give_objects_to_a_user(cluster, bucket, new_mount):
    for key in ("in/read", "in/written", "given/object"):
        put(cluster, bucket, key)
    put(cluster, bucket, "in/copy", b"", {"x-amz-copy-source": f"/{bucket}/in/read"})
    mount = new_mount(cluster, "--root", f"/buckets/{bucket}", *AS_ANNS)
    (mount / "private").touch(0o660)
    (mount / "folder").mkdir(0o700)
    (mount / "folder").chmod(0o771)
    with as_user(ANN, mount.path):
        assert sorted(os.listdir("in")) == ["copy", "read", "written"]
        for name in ("in/read", "in/copy"):
            with open(name, "rb") as file:
                assert file.read() == b"object"
        for name in ("in/written", "in/new"):
            with open(name, "ab") as file:
                file.write(b" and more")
    os.chown(mount / "given", 7, 8)
    assert mount.stop() == 0

    mount = new_mount(cluster, "--root", f"/buckets/{bucket}", *AS_ANNS)
    plain = new_mount(cluster, "--root", f"/buckets/{bucket}")
    assert access(mount / "in") == (ANN, ANN, 0o750) and access(plain / "in") == (0, 0, 0o771)
    assert access(mount / "in/read") == (ANN, ANN, 0o640)
    assert access(plain / "in/read") == (0, 0, 0o660)
    assert access(mount / "in/written") == access(plain / "in/written") == (ANN, ANN, 0o640)
    assert access(mount / "given") == access(plain / "given") == (7, 8, 0o750)
    for name in ("private", "folder"):
        assert access(mount / name) == access(plain / name)


def test_a_folder_that_a_mount_empties_is_marked_to_stay(cluster, bucket, new_mount):
    """The filer clears away only the folders that S3 does not take for objects."""
    def is_an_object(key):
        return cluster.filer.lookup(f"/buckets/{bucket}/{key}").attributes.mime != ""

    for key in ("unlinked/file", "moved/file", "outer/inner/file", "added/file"):
        put(cluster, bucket, key)
    mount = new_mount(cluster, "--root", "/buckets")
    (mount / bucket / "unlinked/file").unlink()
    (mount / bucket / "moved/file").rename(mount / bucket / "added/other")
    (mount / bucket / "outer/inner/file").unlink()
    (mount / bucket / "outer/inner").rmdir()
    wait_until(lambda: all(map(is_an_object, ["unlinked", "moved", "outer"])), "the marks", 30)
    assert mount.stop() == 0
    assert not is_an_object("added")


def set_versioning(cluster, bucket, status):
    request("PUT", cluster.s3_address, f"/{bucket}?versioning",
            b'<VersioningConfiguration xmlns="http://s3.amazonaws.com/doc/2006-03-01/">'
            b"<Status>%s</Status></VersioningConfiguration>" % status.encode())


def delete(cluster, bucket, key):
    request("DELETE", cluster.s3_address, f"/{bucket}/{key}")


def contents(root):
    return {str(path.relative_to(root)): path.read_bytes()
            for path in root.rglob("*") if not path.is_dir()}


def test_a_versioned_bucket_shows_what_s3_serves(cluster, bucket, new_mount):
    def check(expected):
        mount = new_mount(cluster, "--root", f"/buckets/{bucket}")
        for key in keys:
            served = request("GET", cluster.s3_address, f"/{bucket}/{key}", check=False)
            assert (served.body if served.status == 200 else None) == expected.get(key), key
            assert (mount / key).exists() == (key in expected), key
        assert contents(mount.path) == expected
        assert not any((mount / name).exists() for name in ("new.versions", ".uploads"))

    keys = ["untouched", "old", "old-deleted", "new", "deleted", "restored", "in/deep"]
    for key in keys[:3]:
        put(cluster, bucket, key, b"before")
    set_versioning(cluster, bucket, "Enabled")
    request("POST", cluster.s3_address, f"/{bucket}/unfinished?uploads")
    for key in ("old", *keys[3:]):
        put(cluster, bucket, key, b"first")
    latest = put(cluster, bucket, "restored", b"regretted").headers["x-amz-version-id"]
    put(cluster, bucket, "new", b"second")
    for key in ("old-deleted", "deleted", f"restored?versionId={latest}"):
        delete(cluster, bucket, key)
    expected = {"untouched": b"before", "old": b"first", "new": b"second", "restored": b"first",
                "in/deep": b"first"}
    check(expected)

    set_versioning(cluster, bucket, "Suspended")
    put(cluster, bucket, "new", b"suspended")
    check({**expected, "new": b"suspended"})


def test_a_long_versioned_listing_has_each_key_once(cluster, bucket, new_mount):
    """Each key's versions sort after those of the keys that it begins, on a later page."""
    set_versioning(cluster, bucket, "Enabled")
    for key in ("a", "a-0", "z"):
        put(cluster, bucket, key)
    plain = [f"a-0.{number:04}" for number in range(1100)]
    for name in plain:
        cluster.filer.create(f"/buckets/{bucket}/{name}")
    mount = new_mount(cluster, "--root", f"/buckets/{bucket}")
    assert os.listdir(mount.path) == ["a", "a-0", *plain, "z"]


def test_a_new_version_reaches_a_relaxed_mount(cluster, bucket, new_mount):
    set_versioning(cluster, bucket, "Enabled")
    put(cluster, bucket, "key", b"first")
    mount = new_mount(cluster, "--root", f"/buckets/{bucket}", "--consistency=relaxed")
    for data in (b"first", b"second", b"third!"):
        put(cluster, bucket, "key", data)
        wait_for_replacement(mount / "key", data, 20)
    delete(cluster, bucket, "key")
    wait_until(lambda: not (mount / "key").exists(), "the deletion", 20)


def test_a_versioned_bucket_refuses_changes(cluster, bucket, new_mount):
    put(cluster, bucket, "old")
    set_versioning(cluster, bucket, "Enabled")
    put(cluster, bucket, "new")
    mount = new_mount(cluster, "--root", f"/buckets/{bucket}")
    for path in (mount / "old", mount / "new"):
        for change in (lambda: path.open("ab"), lambda: os.truncate(path, 1), path.unlink,
                       lambda: path.chmod(0o600), lambda: path.rename(mount / "moved"),
                       lambda: os.link(path, mount / "linked"), (mount / "made").touch,
                       (mount / "made").mkdir):
            with raises_errno(errno.EROFS):
                change()
    assert contents(mount.path) == {"old": b"object", "new": b"object"}
    assert len(mount.log_lines("warning: not changing .* its bucket has versioning")) == 1


def leave_odd_key(cluster, folder, name):
    """As the S3 gateway of SeaweedFS 4.18 does. False if this version's filer refuses."""
    reply = cluster.filer.rpc.call("CreateEntry", directory=folder, entry={
        "name": name, "attributes": {"file_mode": 0o660}})
    return not reply.error and name in stored_names(cluster, folder)


@pytest.mark.parametrize("name", [".", "a\0b"], ids=["dot", "NUL"])
def test_a_folder_that_lists_as_empty_can_be_removed(cluster, bucket, new_mount, name):
    root = f"/buckets/{bucket}"
    mount = new_mount(cluster, "--root", root)
    put(cluster, bucket, "folder/plain")
    put(cluster, bucket, "beside")
    if not leave_odd_key(cluster, f"{root}/folder", name):
        pytest.skip("this filer stores no such name")
    with raises_errno(errno.ENOTEMPTY):
        (mount / "folder").rmdir()
    (mount / "folder/plain").unlink()
    assert os.listdir(mount / "folder") == []
    (mount / "folder").rmdir()
    assert stored_names(cluster, root) == ["beside"]
    assert stored_names(cluster, f"{root}/folder") == []


def test_no_key_is_removed_that_a_replica_would_take_for_its_parent(cluster, bucket, new_mount):
    mount = new_mount(cluster, "--root", f"/buckets/{bucket}")
    (mount / "folder").mkdir()
    if not leave_odd_key(cluster, f"/buckets/{bucket}/folder", ".."):
        pytest.skip("this filer stores no such name")
    with raises_errno(errno.ENOTEMPTY):
        (mount / "folder").rmdir()
    assert mount.log_lines("would make filer.sync empty another directory")
