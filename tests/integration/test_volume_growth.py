"""The master books each assignment against its volume, and makes more volumes if they look full."""

import errno
import os
import shutil
import subprocess
import tarfile

import pytest

from harness import Cluster
from reading import KIB, noise, raises_errno
from versions import needs_weed

LONG = pytest.param(1024, 20_000, marks=[
    pytest.mark.time_limit(1800),
    pytest.mark.skipif(not os.environ.get("SW_LONG_TESTS"),
                       reason="it writes 80,000 files; set SW_LONG_TESTS=1")])


def volume_count(cluster, collection):
    return sum(1 for _ in cluster.volume.data_dir.glob(f"{collection}_*.dat"))


@needs_weed(4, 20, "the booking of assignments")
@pytest.mark.parametrize("limit_mb, files", [(64, 400), LONG])
def test_four_mounts_that_unpack_small_files_fill_one_volume(tmp_path, new_mount, limit_mb, files):
    (tmp_path / "small").write_bytes(noise(4 * KIB))
    with tarfile.open(tmp_path / "files.tar", "w") as archive:
        for number in range(files):
            archive.add(tmp_path / "small", f"{number // 100}/{number}")

    with Cluster(tmp_path / "cluster", volume_size_limit_mb=limit_mb) as cluster:
        cluster.assign("collection=small")
        mounts = [new_mount(cluster, "--root", f"/{number}", "--collection=small")
                  for number in range(4)]
        unpacking = [subprocess.Popen(["tar", "-xf", tmp_path / "files.tar", "-C", mount.path])
                     for mount in mounts]
        assert [process.wait() for process in unpacking] == [0] * 4
        assert volume_count(cluster, "small") == 1
        assert cluster.filer.get("/3/0/99") == noise(4 * KIB)
        assert {mount.stop() for mount in mounts} == {0}
    shutil.rmtree(cluster.volume.data_dir)


def test_a_master_that_is_growing_volumes_is_not_full(place):
    """Where a full cluster gives ENOSPC, an outage gives EIO."""
    proxy = place.proxy()
    growing = place.filer.rpc.schema.message("AssignVolumeResponse", error=(
        "assign volume: no writable volumes for {}, volume growth in progress"))
    proxy.intercept("AssignVolume", lambda *_: growing.SerializeToString(), once=False)
    with raises_errno(errno.EIO):
        (place.mount("--retry-time=0", via=proxy) / "file").write_bytes(b"data")
