"""Files of a `remote.mount` whose bytes have not been copied into the cluster."""

import errno
import os
import subprocess

import pytest

from harness import request
from harness.cluster import S3_KEY
from reading import MIB, assert_same, check_file, noise, raises_errno


@pytest.fixture
def remote_only(cluster, bucket, folder):
    """An entry whose bytes are only in remote storage, which is the cluster's own gateway."""
    request("PUT", cluster.s3_address, f"/{bucket}/inner/object", noise(6 * MIB))
    cluster.shell(
        f"remote.configure -name=r{bucket} -type=s3 -s3.endpoint=http://{cluster.s3_address} "
        f"-s3.access_key={S3_KEY} -s3.secret_key={S3_KEY}",
        f"remote.mount -dir={folder} -remote=r{bucket}/{bucket}")
    entry = cluster.filer.lookup(f"{folder}/inner/object")
    assert entry.remote_entry.remote_size == 6 * MIB and not entry.chunks
    return f"{folder}/inner/object"


def test_a_remote_only_entry_is_fetched(mount, remote_only):
    check_file(mount / remote_only, noise(6 * MIB))


def test_a_stat_does_not_fetch_a_remote_only_entry(cluster, mount, remote_only):
    assert (mount / remote_only).stat().st_size == 6 * MIB
    assert not cluster.filer.chunks(remote_only)


def test_a_remote_only_entry_that_cannot_be_fetched_is_not_a_hole(cluster, new_mount, folder):
    cluster.filer.create(f"{folder}/object", attributes={"file_size": 5000},
                         remote_entry={"storage_name": "gone", "remote_size": 5000})
    mount = new_mount(cluster, "--retry-time", "1s")
    with raises_errno(errno.EIO):
        (mount / f"{folder}/object").read_bytes()
    assert mount.log_lines("(warning|error): .*object")


@pytest.mark.both_versions
@pytest.mark.parametrize("give_name", [os.rename, os.link], ids=["rename", "link"])
def test_it_can_be_read_under_a_new_name(cluster, mount, new_mount, remote_only, give_name):
    give_name(mount / remote_only, mount / f"{remote_only}.new")
    assert_same((new_mount(cluster) / f"{remote_only}.new").read_bytes(), noise(6 * MIB))


@pytest.mark.parametrize("how", ["removed", "replaced"])
def test_it_can_be_read_after_it_has_lost_its_name_while_open(mount, remote_only, how):
    path = mount / remote_only
    with path.open("rb") as file:
        if how == "removed":
            path.unlink()
        else:
            path.with_name("other").touch()
            path.with_name("other").rename(path)
        assert_same(file.read(), noise(6 * MIB))


@pytest.mark.parametrize("flags", [(), ("--distributed-locks=false",)], ids=str)
def test_its_folder_is_moved_by_copying(cluster, new_mount, folder, remote_only, flags):
    top = new_mount(cluster, *flags) / folder
    with raises_errno(errno.EXDEV):
        os.rename(top / "inner", top / "moved")
    assert not cluster.filer.chunks(remote_only)
    subprocess.run(["mv", top / "inner", top / "moved"], check=True, timeout=60)
    assert_same(cluster.filer.get(f"{folder}/moved/object"), noise(6 * MIB))
