"""Hosts on different filers that share one store keep the promises of hosts on one filer."""

import fcntl
import os

import pytest

from harness.racing import OK, on_each
from reading import opened

pytestmark = pytest.mark.both_versions


@pytest.fixture
def hosts(cluster, new_mount, folder):
    """The test's folder in four mounts, two on each filer."""
    cluster.filer.mkdir(folder)
    return [new_mount(filer=filer.grpc_address) / folder for filer in cluster.filers * 2]


def test_appends_lose_no_line(cluster, hosts, folder):
    def write(number, host):
        for line in range(25):
            with (host / "log").open("a") as log:
                log.write(f"{number} {line}\n")

    assert on_each(hosts, write) == [OK] * 4
    assert sorted(cluster.filer.get(f"{folder}/log").decode().splitlines()) == sorted(
        f"{number} {line}" for number in range(4) for line in range(25))


def test_races_for_names_have_one_winner(hosts):
    for turn in range(15):
        made = on_each(hosts, lambda _, host: (host / f"job-{turn}").touch(exist_ok=False))
        assert sorted(made) == ["EEXIST"] * 3 + [OK]
        claimed = on_each(hosts, lambda number, host: os.rename(
            host / f"job-{turn}", host / f"job-{turn}.by-{number}"))
        assert sorted(claimed) == ["ENOENT"] * 3 + [OK]
    assert len(os.listdir(hosts[0])) == 15


def test_a_lock_keeps_the_other_filers_hosts_out(hosts):
    def count(_, host):
        for _ in range(5):
            with opened(host / "counter", os.O_RDWR) as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                os.pwrite(file, b"%04d" % (int(os.pread(file, 4, 0)) + 1), 0)

    (hosts[0] / "counter").write_bytes(b"0000")
    assert on_each(hosts, count) == [OK] * 4
    assert [(host / "counter").read_bytes() for host in hosts] == [b"0020"] * 4
