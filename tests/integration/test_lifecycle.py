"""Starting and stopping, and the forms of the filer's address."""

import signal
import subprocess

import pytest

from harness import Mount, free_port, is_mounted, program
from harness.mount import FuseProcess
from reading import MIB, assert_same, check_file, noise


@pytest.fixture
def file(cluster, folder):
    cluster.filer.put(f"{folder}/file", b"mounted")
    return f"{folder}/file"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda each: each.name)
def test_a_signal_unmounts_and_exits_0(cluster, new_mount, file, number):
    mount = new_mount(cluster)
    assert (mount / file).read_bytes() == b"mounted"
    mount.send_signal(number)
    assert mount.wait(30) == 0
    assert not is_mounted(mount.path)
    assert not mount.log_lines("(warning|error): ")


def test_umount_exits_0(cluster, new_mount, file):
    mount = new_mount(cluster)
    assert (mount / file).read_bytes() == b"mounted"
    mount.unmount()
    assert mount.wait(30) == 0
    assert not mount.log_lines("(warning|error): ")


def test_sigterm_with_a_file_open_and_reading_ahead(cluster, new_mount, folder):
    cluster.filer.put(f"{folder}/file", noise(32 * MIB))
    mount = new_mount(cluster)
    with subprocess.Popen(["cat", mount / f"{folder}/file"], stdout=subprocess.PIPE) as cat:
        assert_same(cat.stdout.read(5 * MIB), noise(32 * MIB)[:5 * MIB])
        mount.send_signal(signal.SIGTERM)
        assert mount.wait(30) == 0
        assert not is_mounted(mount.path)


def test_sigterm_the_moment_that_the_mount_appears(cluster, new_mount):
    mount = new_mount(cluster)
    for _ in range(10):
        mount.send_signal(signal.SIGTERM)
        assert mount.wait(30) == 0
        assert not is_mounted(mount.path)
        mount.start()


def test_a_lazy_umount_serves_open_files_to_the_end(cluster, new_mount, file):
    mount = new_mount(cluster)
    with (mount / file).open("rb") as held:
        mount.unmount(lazy=True)
        assert held.read() == b"mounted"
    assert mount.wait(30) == 0


@pytest.mark.parametrize("form", [
    "127.0.0.1:{grpc}", "127.0.0.1:{http}.{grpc}", "localhost:{grpc}", "localhost:{http}.{grpc}",
    "127.0.0.1:{unused}.{grpc}"])
def test_address_forms(cluster, new_mount, file, form):
    port = cluster.filer.port
    mount = new_mount(form.format(http=port, grpc=port + 10000, unused=free_port()))
    assert (mount / file).read_bytes() == b"mounted"


@pytest.mark.parametrize("form", ["[::1]:{grpc}", "[::1]:{http}.{grpc}", "::1:{http}.{grpc}"])
def test_a_cluster_on_ipv6(ipv6, new_mount, folder, form):
    ipv6.filer.put(f"{folder}/file", noise(MIB))
    mount = new_mount(form.format(http=ipv6.filer.port, grpc=ipv6.filer.port + 10000))
    check_file(mount / f"{folder}/file", noise(MIB))


def test_proxy_settings_in_the_environment_are_ignored(cluster, new_mount, file):
    nowhere = f"http://127.0.0.1:{free_port()}"
    mount = new_mount(cluster, env={"http_proxy": nowhere, "https_proxy": nowhere, "no_proxy": ""})
    assert (mount / file).read_bytes() == b"mounted"


def test_a_mount_point_with_an_awkward_name(cluster, file, tmp_path):
    with Mount(cluster, tmp_path / "with space, comma\\and é") as mount:
        assert (mount / file).read_bytes() == b"mounted"


def test_a_relative_mount_point_through_a_symlink(cluster, file, tmp_path):
    (tmp_path / "link").symlink_to("real")
    command = ["env", "-C", tmp_path, program("sw-rdma-kd"),
               f"--filer={cluster.filer.grpc_address}", "--mount=link/"]
    with FuseProcess(command, tmp_path / "real") as mount:
        assert (mount / file).read_bytes() == b"mounted"
        mount.send_signal(signal.SIGTERM)
        assert mount.wait(30) == 0
        assert not is_mounted(mount.path)


def test_the_log_goes_to_stderr_only(cluster, new_mount, file, tmp_path):
    mount = new_mount(cluster, "--log-level", "debug",
                      prefix=["sh", "-c", 'exec "$@" >"$0"', tmp_path / "stdout"])
    (mount / file).read_bytes()
    assert mount.stop() == 0
    assert mount.log_lines("debug: ")
    assert (tmp_path / "stdout").read_text() == ""


def test_help_names_the_options():
    text = subprocess.check_output([program("sw-rdma-kd"), "--help"], text=True)
    for option in ("filer", "mount", "log-level", "retry-time", "memory-budget", "rdma",
                   "rdma.exporter", "rdma.tos", "rdma.devices", "rdma.connect-timeout",
                   "rdma.read-timeout"):
        assert f"--{option} " in text
