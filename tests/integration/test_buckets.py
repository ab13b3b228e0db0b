"""What S3 has written, as a mount shows and changes it."""

import os
import stat

import pytest

from harness import request, wait_until
from users import as_user, needs_root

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
