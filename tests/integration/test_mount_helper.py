"""mount -t seaweedvfs, through the real mount(8), where there is neither systemd nor the module."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from container import SECONDS
from harness import free_port, program, wait_until
from harness.filer_proxy import FilerProxy
from reading import MIB, noise
from supervised import Supervised

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can use mount(8)")

WRONG_USE = 1
FAILED = 32
CONFIG = "/etc/seaweedfs-vfs/config"
AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]

# The kernel hands these bytes over after the last close, so nothing waits for them to be stored.
WRITE_THROUGH_A_MAPPING = """
import ctypes, mmap, os, sys
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
fd = os.open(sys.argv[1], os.O_RDWR)
address = libc.mmap(None, ctypes.c_size_t(5), 3, mmap.MAP_SHARED, fd, ctypes.c_long(0))
os.close(fd)
ctypes.memmove(address, b"later", 5)
"""


@pytest.fixture
def filer(cluster, folder):
    """The address of a filer that has `folder`/file."""
    cluster.filer.put(f"{folder}/file", b"hello")
    return cluster.filer.grpc_address


@pytest.fixture
def nowhere():
    return f"127.0.0.1:{free_port() + 10000}"


def check_nothing_is_left(host):
    assert host.mounts() == []
    assert host.processes() == []
    assert [file.name for file in (host / "/run").glob("seaweedfs-vfs/*/*")] in ([], ["turns"])


def log_of_a(host):
    log = host / "/var/log/seaweedfs-vfs/seaweed-vfs-fuse@mnt-a.log"
    return log.read_text() if log.exists() else ""


def test_mount_read_write_and_umount(host, cluster, filer, folder):
    assert host.mount(filer, "/mnt/a") == ""
    assert (host / f"/mnt/a{folder}/file").read_bytes() == b"hello"
    (host / f"/mnt/a{folder}/new").write_bytes(noise(MIB))
    assert host.mounts("SOURCE") == [filer]
    assert host.flags() == {"rw", "nosuid", "nodev", "relatime"}
    assert host.run("umount", "/mnt/a") == ""
    check_nothing_is_left(host)
    assert cluster.filer.get(f"{folder}/new") == noise(MIB)


@pytest.mark.parametrize("line", [
    "none /mnt/a seaweedvfs filer={filer},_netdev 0 0",
    "{filer} /mnt/a seaweedvfs _netdev,nofail,x-systemd.automount 0 0",
    "none /mnt/a seaweedvfs filer={nowhere},filer={filer} 0 0",
    "{filer} /mnt/a fuse.seaweedvfs defaults,allow_other,default_permissions 0 0",
])
def test_mount_a_twice_mounts_once(host, filer, nowhere, folder, line):
    (host / "/etc/fstab").write_text(line.format(filer=filer, nowhere=nowhere) + "\n")
    assert host.run("mount", "-a") + host.run("mount", "-a") == ""
    assert host.mounts() == ["/mnt/a"]
    assert len(host.processes()) == 1
    assert (host / f"/mnt/a{folder}/file").read_bytes() == b"hello"
    host.run("mount", "-o", "remount,ro", "/mnt/a")
    assert "ro" in host.flags()
    assert ("_netdev" in host.run("findmnt", "--mtab", "-o", "OPTIONS", "/mnt/a")) == (
        "_netdev" in line)
    host.run("umount", "-a", "-t", "fuse.seaweedvfs")
    check_nothing_is_left(host)
    assert (host / "/run/mount/utab").read_text() == ""


def test_helpers_that_run_at_once_mount_once(host, filer):
    racers = [host.begin("mount", "-t", "seaweedvfs", filer, "/mnt/a") for _ in range(3)]
    assert [racer.communicate(timeout=SECONDS)[0] for racer in racers] == ["", "", ""]
    assert host.mounts() == ["/mnt/a"]


def test_the_source_none_and_the_vendors_config(host, filer, folder):
    (host / CONFIG).write_bytes(
        f'\ufeff# ours\r\nexport FILER = "{filer}"\r\n\r\nRUST_LOG=debug\r\nFILLER=1\r\n'.encode())
    assert re.fullmatch(r".*warning: .*config:5: unknown key FILLER .* did you mean FILER\?\n",
                        host.mount("none", "/mnt/a"))
    assert (host / f"/mnt/a{folder}/file").read_bytes() == b"hello"
    assert "debug: " in log_of_a(host)


def test_options_override_the_config(host, filer, nowhere, folder):
    (host / CONFIG).write_text(f"FILER={nowhere}\nROOT={folder}\nUMASK=077\nMOUNT_FLAGS=nodev\n")
    host.mount("-o", f"filer={filer},umask=027,noexec", "none", "/mnt/a")
    (host / "/mnt/a/made").mkdir(0o755)
    assert (host / "/mnt/a/made").stat().st_mode & 0o777 == 0o750
    assert (host / "/mnt/a/file").exists()
    assert {"nodev", "noexec"} <= host.flags()
    assert nowhere not in log_of_a(host)


def test_the_daemon_reads_a_config_only_when_told(host, filer, nowhere, folder):
    (host / CONFIG).write_text(f"FILER={nowhere}\nROOT={folder}\nMOUNT=/mnt/a\n")
    assert "no filer given" in host.run(program("sw-rdma-kd"), status=2)
    with host.begin(program("sw-rdma-kd"), "--config", CONFIG, "--filer", filer) as daemon:
        assert any("mounted filer" in line for line in daemon.stdout)
        assert (host / "/mnt/a/file").read_bytes() == b"hello"
        host.run("umount", "/mnt/a")
        assert daemon.wait(SECONDS) == 0


def test_two_sub_folders_and_awkward_names(host, cluster, filer, folder):
    point = "/mnt/é, \\x41\n" + "%" * 200
    (host / point).mkdir()
    cluster.filer.put(f"{folder}/with space/file", b"deeper")
    host.mount(f"{filer}:{folder}", "/mnt/a")
    host.mount(f"{filer}:{folder}/with space", point)
    assert (host / "/mnt/a/file").read_bytes() == b"hello"
    assert (host / point / "file").read_bytes() == b"deeper"
    host.run("umount", point)
    assert len(host.processes()) == 1


def test_verbose_names_the_frontend_the_unit_and_the_log(host, filer, folder):
    output = host.mount("-v", "-n", "-o", "log-level=debug", filer, "/mnt/a")
    assert "frontend: fuse (the default" in output
    assert "unit: seaweed-vfs-fuse@mnt-a.service" in output
    (host / f"/mnt/a{folder}/file").read_bytes()
    assert "debug: " in (host / re.search("log: (.*)", output)[1]).read_text()


def test_a_read_only_var(host, filer):
    host.run("mount", "-o", "remount,ro", "/var/log")
    log = re.search("log: (/run/.*)", host.mount("-v", filer, "/mnt/a"))[1]
    assert "mounted filer" in (host / log).read_text()


def test_other_users_get_what_the_modes_allow(host, filer, folder):
    host.mount(f"{filer}:{folder}", "/mnt/a")
    (host / "/mnt/a").chmod(0o755)
    (host / "/mnt/a/file").chmod(0o644)
    assert host.run(*AS_NOBODY, "cat", "/mnt/a/file") == "hello"
    assert "Permission denied" in host.run(*AS_NOBODY, "touch", "/mnt/a/file", status=1)
    host.mount("-o", "allow-other=false", f"{filer}:{folder}", "/mnt/b")
    assert "Permission denied" in host.run(*AS_NOBODY, "cat", "/mnt/b/file", status=1)


def test_the_filers_root_looks_like_the_folder_that_it_covers(host, filer):
    os.chown(host / "/mnt/a", 65534, 123)
    (host / "/mnt/a").chmod(0o2770)
    host.mount(filer, "/mnt/a")
    assert host.run("stat", "--format=%u %g %a", "/mnt/a") == "65534 123 2770\n"


def test_flags_and_remount(host, filer, folder):
    host.mount("-o", "ro,nosuid,nodev,noexec,noatime,ttl=1h", f"{filer}:{folder}", "/mnt/a")
    assert host.flags() == {"ro", "nosuid", "nodev", "noexec", "noatime"}
    assert "Read-only" in host.run("touch", "/mnt/a/new", status=1)
    host.run("mount", "-o", "remount,rw,exec,atime,ttl=60m", "/mnt/a")
    assert host.flags() == {"rw", "nosuid", "nodev", "relatime"}
    host.run("touch", "/mnt/a/new")
    assert "can't change ttl" in host.run("mount", "-o", "remount,ttl=2h", "/mnt/a", status=FAILED)
    assert len(host.processes()) == 1


@pytest.mark.parametrize("options, allowed", [
    ("defaults", set()), ("mount-flags=noexec", set()), ("mount-flags=suid", {"suid"}),
    ('mount-flags="suid,dev"', {"suid", "dev"})])
def test_set_id_bits_and_devices_count_only_if_asked_for(host, filer, options, allowed):
    def allowed_now():
        return {flag for flag in ("suid", "dev") if f"no{flag}" not in host.flags()}

    host.mount("-o", options, filer, "/mnt/a")
    assert allowed_now() == allowed
    host.mount("-o", "remount,ro", filer, "/mnt/a")  # with a source, it is told no earlier flags
    assert allowed_now() == allowed


def test_options_that_would_not_take_effect_are_not_passed_over(host, filer, nowhere, folder):
    host.mount(filer, "/mnt/a")
    assert "remount,ro" in host.mount("-o", "ro", filer, "/mnt/a", status=FAILED)
    assert re.search("warning: .*already mounted.*ttl", host.mount("-o", "ttl=1h", filer, "/mnt/a"))
    for option in (f"filer={nowhere}", f"root={folder}"):
        assert "a remount can't change" in host.run("mount", "-o", f"remount,{option}", "/mnt/a",
                                                    status=FAILED)


def test_a_broken_config_does_not_bar_a_remount(host, filer):
    host.mount(filer, "/mnt/a")
    (host / CONFIG).write_text("CHUNK_SIZE=big\n")
    host.run("mount", "-o", "remount,ro", "/mnt/a")
    assert "ro" in host.flags()


def test_a_read_only_daemon_is_not_remounted_writable(host, filer):
    host.mount("-o", "read-only", filer, "/mnt/a")
    assert "read-only" in host.run("mount", "-o", "remount,rw", "/mnt/a", status=FAILED)
    assert "ro" in host.flags()


def test_fake_and_sloppy(host, filer):
    assert "frontend: fuse" in host.mount("-f", "-v", filer, "/mnt/a")
    check_nothing_is_left(host)
    assert "ignoring unknown option 'intr'" in host.mount("-s", "-o", "intr", filer, "/mnt/a")
    assert host.mounts() == ["/mnt/a"]


@pytest.mark.parametrize("words, status, reason", [
    ("-o log-levle=debug {filer} /mnt/a", WRONG_USE, "did you mean 'log-level'"),
    ("-o dlm {filer} /mnt/a", WRONG_USE, "did you mean 'distributed-locks'"),
    ("-o file-mode=rw {filer} /mnt/a", WRONG_USE, "write it in octal"),
    ("-o quota=1G {filer} /mnt/a", WRONG_USE, "collection"),
    ("-o config=/absent {filer} /mnt/a", WRONG_USE, "/absent"),
    ("-o config=/dev/zero {filer} /mnt/a", WRONG_USE, "limit"),
    ("none /mnt/a", WRONG_USE, f"FILER=HOST:18888 to {CONFIG}"),
    ("{filer} /mnt/absent", FAILED, "mkdir -p /mnt/absent"),
    ("{filer} /etc/fstab", FAILED, "give a directory"),
    ("-o frontend=kmod {filer} /mnt/a", FAILED, "module is not installed"),
    ("-o mount-timeout=500ms {nowhere} /mnt/a", FAILED, "cannot reach .*refused"),
    ("{http} /mnt/a", FAILED, "is an HTTP port"),
    ("-o ro {filer}:{folder}/absent /mnt/a", FAILED, "has no directory"),
    ("-o remount {filer} /mnt/a", FAILED, "not a seaweedvfs mount"),
])
def test_a_failure_gives_its_reason_and_leaves_nothing(host, cluster, filer, nowhere, folder, words,
                                                       status, reason):
    words = words.format(filer=filer, nowhere=nowhere, http=cluster.filer.address, folder=folder)
    assert re.fullmatch(f"mount.seaweedvfs: .*{reason}.*\n",
                        host.mount(*words.split(), status=status))
    check_nothing_is_left(host)


def test_only_root_may_mount(host, filer):
    host.run("cp", program("mount.seaweedvfs"), "/mnt")
    assert "only root" in host.run(*AS_NOBODY, "/mnt/mount.seaweedvfs", filer, "/mnt/a",
                                   status=WRONG_USE)


def test_a_mount_of_something_else_is_not_covered(host, filer, folder):
    host.mount(f"{filer}:{folder}", "/mnt/a")
    assert "umount /mnt/a" in host.mount(filer, "/mnt/a", status=FAILED)
    assert host.mounts("SOURCE") == [f"{filer}:{folder}"]


def test_a_filer_that_comes_late(host, cluster, filer, folder):
    late = FilerProxy(cluster.filer)
    mounting = host.begin("mount", "-t", "seaweedvfs", late.address, "/mnt/a")
    wait_until(lambda: "waiting up to 60 s" in log_of_a(host), "the daemon to wait")
    assert mounting.poll() is None and host.mounts() == []
    with late:
        assert mounting.communicate(timeout=SECONDS)[0] == "" and mounting.returncode == 0
        assert host.run("cat", f"/mnt/a{folder}/file") == "hello"


@pytest.mark.parametrize("victim, number, reason", [
    ("mount.seaweedvfs", signal.SIGINT, "interrupted"),
    ("mount.seaweedvfs", signal.SIGQUIT, "interrupted"),
    ("sw-rdma-kd", signal.SIGTERM, "was stopped"),
    ("sw-rdma-kd", signal.SIGKILL, "did not start; see /var/log/"),
])
def test_a_signal_during_the_wait(host, nowhere, victim, number, reason):
    mounting = host.begin("mount", "-t", "seaweedvfs", nowhere, "/mnt/a")
    wait_until(lambda: "waiting up to" in log_of_a(host), "the daemon to wait")
    [pid] = [pid for pid in host.processes(victim)
             if b"--supervise" not in Path(f"/proc/{pid}/cmdline").read_bytes()]
    os.kill(pid, number)
    assert reason in mounting.communicate(timeout=SECONDS)[0]
    assert mounting.returncode == FAILED
    check_nothing_is_left(host)


def test_the_helper_ends_with_mount(host, nowhere):
    mounting = host.begin("mount", "-t", "seaweedvfs", nowhere, "/mnt/a")
    wait_until(lambda: "waiting up to" in log_of_a(host), "the daemon to wait")
    os.kill(*host.processes("mount"), signal.SIGKILL)
    assert "interrupted" in mounting.communicate(timeout=SECONDS)[0]
    check_nothing_is_left(host)


def test_mounting_again_replaces_a_dead_mount(host, filer, folder):
    host.mount(filer, "/mnt/a")
    Supervised(host).kill_all()
    host.mount(filer, "/mnt/a")
    assert host.mounts() == ["/mnt/a"]
    assert (host / f"/mnt/a{folder}/file").read_bytes() == b"hello"


def test_a_unit_that_restarts_after_a_crash_mounts_the_same(host, filer, nowhere, folder):
    (host / CONFIG).write_text(f"FILER={filer}\nROOT={folder}\n")
    host.mount("-o", "noexec", "none", "/mnt/a")
    (host / CONFIG).write_text(f"FILER={nowhere}\n")
    Supervised(host).kill_all()
    with host.begin(program("sw-rdma-kd"), "--unit=seaweed-vfs-fuse@mnt-a.service") as daemon:
        assert any("mounted filer" in line for line in daemon.stdout)
        assert "noexec" in host.flags()
        assert (host / "/mnt/a/file").read_bytes() == b"hello"
        host.run("umount", "/mnt/a")
    check_nothing_is_left(host)


def test_a_daemon_that_outlives_its_mount_point_leaves_the_next_alone(host, filer, folder):
    host.mount(f"{filer}:{folder}", "/mnt/a")
    [first] = host.processes()
    host.run("mount", "--bind", "/mnt/a", "/mnt/b")
    host.run("umount", "/mnt/a")
    assert (host / "/mnt/b/file").read_bytes() == b"hello"
    assert "seaweed-vfs-fuse@mnt-a:2.service" in host.mount("-v", filer, "/mnt/a")
    os.kill(first, signal.SIGTERM)
    wait_until(lambda: first not in host.processes(), "the first daemon to end")
    assert (host / f"/mnt/a{folder}/file").read_bytes() == b"hello"


def test_umount_of_a_busy_mount(host, filer, folder):
    host.mount(filer, "/mnt/a")
    with (host / f"/mnt/a{folder}/file").open("rb") as held:
        assert "busy" in host.run("umount", "/mnt/a", status=FAILED)
        host.run("umount", "--lazy", "/mnt/a")
        assert held.read() == b"hello"
    wait_until(lambda: not host.processes(), "the daemon to end")
    check_nothing_is_left(host)


def test_umount_waits_for_the_last_writes(filer_proxies, host, cluster, filer, folder):
    proxy = filer_proxies(cluster)
    host.mount(f"{proxy.address}:{folder}", "/mnt/a")
    proxy.refuse("UpdateEntry")
    host.run(sys.executable, "-c", WRITE_THROUGH_A_MAPPING, "/mnt/a/file")
    unmounting = host.begin("umount", "/mnt/a")
    wait_until(lambda: host.mounts() == [], "the mount to go")
    refused = len(proxy.requests("UpdateEntry"))
    wait_until(lambda: len(proxy.requests("UpdateEntry")) > refused, "another attempt")
    assert unmounting.poll() is None
    proxy.heal()
    assert unmounting.communicate(timeout=SECONDS)[0] == "" and unmounting.returncode == 0
    assert cluster.filer.get(f"{folder}/file") == b"later"


def test_umount_tells_of_writes_that_were_lost(filer_proxies, host, cluster, filer, folder):
    proxy = filer_proxies(cluster)
    host.mount("-o", "retry-time=1s", f"{proxy.address}:{folder}", "/mnt/a")
    proxy.refuse("UpdateEntry")
    host.run(sys.executable, "-c", WRITE_THROUGH_A_MAPPING, "/mnt/a/file")
    assert "unmounted, but" in host.run("umount", "/mnt/a", status=FAILED)
    assert host.mounts() == []


def test_it_links_neither_grpc_nor_verbs():
    libraries = subprocess.check_output(["ldd", program("mount.seaweedvfs")], text=True)
    assert "libc.so" in libraries and not re.search("grpc|protobuf|verbs|rdmacm", libraries)
