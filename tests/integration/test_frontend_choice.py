"""Which frontend the helper and the doctor pick, on a host that only seems to have the module.

The real module is in tests/rdma/test_module_mounting.py.
"""

import json
import os
from contextlib import contextmanager

import pytest

from harness import program
from harness.module import SimulatedModule

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can use mount(8)")

FAILED = 32
CONFIG = "/etc/seaweedfs-vfs/config"


@pytest.fixture(autouse=True)
def prepared(host, cluster, folder):
    """The host has a /dev of its own, a filer in its config file, and a modprobe that only logs."""
    cluster.filer.put(f"{folder}/file", b"hello")
    (host / CONFIG).write_text(f"FILER={cluster.filer.grpc_address}\nROOT={folder}\nRDMA=off\n")
    host.run("sh", "-ec", """mkdir /run/dev; mount -t tmpfs none /run/dev
                             cp -a /dev/null /dev/urandom /dev/fuse /run/dev
                             mount --bind /run/dev /dev; touch /run/modprobe.log""")
    (host / "/sbin/modprobe").write_text('''#!/bin/sh
        echo "$*" >>/run/modprobe.log
        [ "$2" = fuse ] && mv /dev/fuse.unloaded /dev/fuse''')
    (host / "/sbin/modprobe").chmod(0o755)


def seem_loaded(host, distributed_locks="N"):
    module = host / "/sys/module/seaweedvfs"
    (module / "parameters").mkdir(parents=True)
    (module / "parameters/distributed_locks").write_text(distributed_locks)
    (module / "version").write_text("0.1.4")
    (module / "refcnt").write_text("0")
    (host / "/dev/seaweedvfs").touch()


@contextmanager
def own_daemon(host, cluster, folder, directory):
    """One that no helper has started, with its record where the host looks."""
    state = host / "/run/seaweedfs-vfs"
    with SimulatedModule(cluster, directory / "module", "--root", folder, f"--state-dir={state}"):
        yield


def choice(host, *options):
    return host.mount("-f", "-v", *options, "none", "/mnt/a")


def findings(host, check, *options):
    """The verdict, the finding and the cure of each."""
    printed = host.run(program("sw-rdma-kd"), "doctor", *options).splitlines()[-1]
    return [f"{one['verdict']}: {one['found']} => {one['cure']}" for one in json.loads(printed)
            if one["check"] == check]


def test_a_module_that_is_merely_loaded_is_not_used(host):
    seem_loaded(host)
    assert "frontend: fuse" in host.mount("-v", "none", "/mnt/a")
    assert host.mounts("FSTYPE") == ["fuse.seaweedvfs"]
    assert (host / "/mnt/a/file").read_bytes() == b"hello"
    assert findings(host, "frontend") == ["ok: /dev/fuse opens => "]


def test_the_module_is_not_loaded_unless_it_is_chosen(host):
    host.mount("none", "/mnt/a")
    assert (host / "/run/modprobe.log").read_text() == ""


def test_the_module_can_be_asked_for(host):
    seem_loaded(host)
    assert "frontend: kmod" in choice(host, "-o", "frontend=kmod")
    assert "module 0.1.4" in findings(host, "frontend", "--frontend=kmod")[0]


def test_the_administrators_daemon_chooses_the_module(host, cluster, folder, tmp_path):
    seem_loaded(host)
    with own_daemon(host, cluster, folder, tmp_path):
        assert "frontend: kmod" in choice(host)
        assert "frontend: fuse (the module serves" in choice(host, "-o", "root=/")
        assert "frontend: fuse (the module serves" in choice(host, "-o", "filer=127.0.0.1:1")
        assert "module 0.1.4" in findings(host, "frontend")[0]
    assert "frontend: fuse" in choice(host)


def test_a_host_without_fuse_gets_the_module(host):
    seem_loaded(host)
    (host / "/dev/fuse").unlink()
    assert "frontend: kmod (this host has no FUSE)" in choice(host)
    assert "module 0.1.4" in findings(host, "frontend")[0]


def test_fuse_is_loaded_before_it_counts_as_missing(host):
    seem_loaded(host)
    (host / "/dev/fuse").rename(host / "/dev/fuse.unloaded")
    assert "frontend: fuse" in host.mount("-v", "none", "/mnt/a")


def test_a_host_with_neither_is_told_of_both(host):
    (host / "/dev/fuse").unlink()
    said = host.mount("none", "/mnt/a", status=FAILED)
    assert "module is not installed" in said and "--device /dev/fuse" in said
    assert "seaweedvfs" in (host / "/run/modprobe.log").read_text()
    assert host.mounts() == [] and host.processes() == []


@pytest.mark.parametrize("parameter, locks, verdicts", [
    ("N", "true", ["warning"]), ("Y", "false", ["failure"]), ("Y", "true", []), ("N", "false", [])])
def test_the_doctor_compares_the_locks_with_the_modules_parameter(host, parameter, locks, verdicts):
    seem_loaded(host, parameter)
    found = findings(host, "locks", "--frontend=kmod", f"--distributed-locks={locks}")
    assert [one.partition(":")[0] for one in found] == verdicts
    assert findings(host, "locks", f"--distributed-locks={locks}") == []
