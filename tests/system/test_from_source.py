"""From a clone of the last commit to a mount, with nothing but CMake."""

import os
import shlex
import tempfile

import pytest

from harness.paths import SOURCE_DIR
from machine import EXPORTER, FILER, PATIENT_CONFIG, Machine, fuse_unit
from products import compiles_everything, run


@pytest.fixture
def clone():
    # Not under tmp_path: a compiler cache that ignores paths may still mind their depth.
    with tempfile.TemporaryDirectory() as folder:
        run("git", "clone", SOURCE_DIR, folder)
        yield folder


@compiles_everything
@pytest.mark.time_limit(3000)
def test_a_clone_installs_mounts_by_fstab_and_reads_by_rdma(clone, tmp_path):
    run("cmake", "-B", "build", "-DSW_TESTS=OFF", *os.environ.get("SW_CMAKE_FLAGS", "").split(),
        cwd=clone)
    run("cmake", "--build", "build", "--parallel", str(os.cpu_count()), cwd=clone)

    with Machine(tmp_path) as machine:
        machine.install_surroundings()
        machine.run(f"cd {shlex.quote(clone)}; cmake --install build; mount -t tmpfs gone .")
        machine.write("/etc/seaweedfs-vfs/config", PATIENT_CONFIG)
        machine.write("/etc/fstab", f"{FILER} /mnt/weed seaweedvfs _netdev 0 0\n")
        machine.run("mkdir /mnt/weed; systemctl daemon-reload")
        machine.start_cluster()
        machine.run(f"systemctl start {EXPORTER}")
        machine.until_exporter_serves()
        machine.run("mount -a")
        assert "/usr/local/bin/sw-rdma-kd" in machine.show(fuse_unit("weed"))["ExecStart"]
        machine.assert_reads_by_rdma("/mnt/weed", fuse_unit("weed"))
        machine.run("umount /mnt/weed")
