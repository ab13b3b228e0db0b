"""./run demo, for real."""

import re

import pytest

from harness import is_mounted, wait_until

MIB = 1 << 20
LARGEST_MTU = 4096


@pytest.fixture
def kept(user):
    """Where --keep mounts, away from any demo that a person has left running."""
    user.env["XDG_CACHE_HOME"] = str(user.home)
    yield user.home / "seaweedfs-vfs-rdma/demo/mount"
    user.run("run", "demo", "--stop")


@pytest.mark.time_limit(900)
def test_one_file_travels_by_rdma_and_one_by_http(user):
    result = user.run("run", "demo")
    assert result.returncode == 0
    large, gzipped = result.stdout.split("\n/demo/")[1:]

    def packets(text):
        return [int(count) for count in re.findall(r"counters/\w+ \+(\d+)", text)]

    assert "64 MiB by RDMA, 0 MiB by HTTP" in large
    assert "rdma read OK: " in large
    assert "0 MiB by RDMA, 1 MiB by HTTP" in gzipped
    assert re.search(r"rdma read \S+ failed \(.*gzip.*\); HTTP fallback", gzipped)
    assert len(packets(large)) == len(packets(gzipped)) == 2
    # A card may carry other traffic, and need not count what it sends to itself.
    if "Booting a SoftRoCE guest" in result.stderr:
        assert min(packets(large)) >= 64 * MIB // LARGEST_MTU
        assert packets(gzipped) == [0, 0]
    user.assert_nothing_left()


def test_keep_leaves_a_mount_until_stop(user, kept):
    result = user.run("run", "demo", "--keep")
    assert result.returncode == 0
    assert str(kept) in result.stdout
    assert len((kept / "demo/large.bin").read_bytes()) == 64 * MIB

    second = user.run("run", "demo", "--keep")
    assert second.returncode == 1
    assert "already mounted" in second.stderr
    assert is_mounted(kept)

    assert "stopped" in user.run("run", "demo", "--stop").stdout
    assert not kept.parent.exists()
    user.assert_nothing_left()
    assert "No demo is running" in user.run("run", "demo", "--stop").stdout


def test_ctrl_c_before_the_mount_is_ready_keeps_nothing(user, kept):
    process = user.start("run", "demo", "--keep")
    wait_until(lambda: any(" filer " in line for line in user.processes().values()), "the filer")
    assert user.press_ctrl_c(process) == 130
    assert not kept.parent.exists()
    user.assert_nothing_left()
