"""A start that cannot work ends soon, with one line that names the cause and the cure."""

import os
import re
import socket
import subprocess

import pytest

from harness import free_port, is_mounted, program, rdma_devices

# Generous for a loaded machine, yet well below the 60 s that a running mount waits for a filer.
SECONDS = 30

AS_ROOT = [] if os.geteuid() == 0 else ["--map-root-user"]
WITHOUT_NETWORK = ["unshare", *AS_ROOT, "--net"]


def after(set_up):
    """A prefix that runs a shell command in a new mount namespace first."""
    return ["unshare", *AS_ROOT, "--mount", "sh", "-ec", f'{set_up}; exec "$@"', "sh"]


def check_refused(arguments, *patterns, prefix=()):
    result = subprocess.run([*prefix, program("sw-rdma-kd"), *arguments], capture_output=True,
                            text=True, timeout=SECONDS, check=False)
    assert result.returncode > 0, result.stderr
    assert result.stdout == ""
    assert re.fullmatch(r"sw-rdma-kd: .+\n", result.stderr)
    for pattern in patterns:
        assert re.search(pattern, result.stderr)


@pytest.fixture
def point(tmp_path):
    """A good mount point, on which nothing may be left mounted."""
    path = tmp_path / "point"
    path.mkdir()
    yield path
    assert not is_mounted(path)


@pytest.fixture
def filer(cluster):
    return cluster.filer.grpc_address


@pytest.mark.parametrize("extra, cause, cure", [
    (["--log-levle", "debug"], "log-levle", "--log-level"),
    (["--flier=x"], "flier", "--filer"),
    (["--zzzzzzzz"], "zzzzzzzz", "--help"),
    (["stray"], "stray", "--"),
    (["--log-level"], "log-level", "missing"),
    (["--log-level", "loud"], "loud", "debug"),
    (["--log-level", "two\nlines"], "two", "debug"),
    (["--rdma=maybe"], "maybe", "auto"),
    (["--retry-time", "soon"], "soon", r"\d+m?s"),
    (["--retry-time=-1s"], "-1s", r"\d+m?s"),
    (["--memory-budget", "lots"], "lots", r"\d ?[KMG]iB"),
    (["--memory-budget", "1MiB"], "memory-budget", "64 ?MiB"),
    (["--memory-budget", "99999999999999999999GiB"], "memory-budget", "iB"),
    (["--root", "/a/../b"], "--root", "; "),
    (["--read-only=perhaps"], "perhaps", "true"),
    (["--allow-other=perhaps"], "perhaps", "true"),
    (["--xattrs=perhaps"], "perhaps", "true"),
    (["--umask", "089"], "089", "octal"),
    (["--umask", "1000"], "1000", "022"),
    (["--map-uid", "1000"], "map-uid", "LOCAL:FILER"),
    (["--map-uid", "1:4294967296"], "4294967296", "4294967294"),
    (["--map-gid", "staff:20"], "staff", "number"),
    (["--map-gid", "1:2,3:2"], "3:2", "once"),
    (["--orphan-time", "0s"], "orphan-time", r"1 ?s"),
    (["--collection", "a/b"], "a/b", "slash"),
    (["--disk-type", "a/b"], "disk-type", "slash"),
    (["--data-center", "a/b"], "data-center", "slash"),
    (["--replication", "1"], "replication", "001"),
    (["--replication", "two"], "two", "001"),
    (["--replication", "999"], "999", "001"),
    (["--ttl", "soon"], "soon", r"\d+m?s"),
    (["--ttl=-1h"], "-1h", r"\d+m?s"),
    (["--quota", "1GiB"], "quota", "--collection"),
    (["--quota", "lots", "--collection", "c"], "lots", r"\d ?[KMG]iB"),
    (["--chunk-size", "1KiB"], "chunk-size", "64 ?KiB"),
    (["--chunk-size", "1GiB"], "chunk-size", "128 ?MiB"),
    (["--chunk-size", "128MiB"], "chunk-size", "--memory-budget=1024M"),
    (["--consistency", "eventual"], "eventual", "close-to-open or relaxed"),
    (["--volume-access", "pigeon"], "pigeon", "filer-proxy"),
    (["--volume-access", "filer-proxy", "--rdma=require"], "filer-proxy", "; "),
    (["--rdma.tos", "256"], "rdma.tos", "255"),
    (["--rdma.exporter", "127.0.0.1:1"], "rdma.exporter", "="),
    (["--rdma.read-timeout", "0s"], "rdma.read-timeout", r"\d ?m?s"),
    (["--rdma.connect-timeout", "x"], "rdma.connect-timeout", r"\d ?m?s"),
], ids=lambda value: " ".join(value) if isinstance(value, list) else "")
def test_a_bad_option(filer, point, extra, cause, cure):
    check_refused(["--filer", filer, "--mount", point, *extra], cause, cure)


def test_no_options():
    check_refused([], "--filer", prefix=WITHOUT_NETWORK)


def test_no_filer(point):
    check_refused(["--mount", point], "--filer", prefix=WITHOUT_NETWORK)


def test_no_mount_point(filer):
    check_refused(["--filer", filer], "--mount")


@pytest.mark.parametrize("address, cure", [
    ("", "HOST:"), ("localhost", "HOST:"), (":18888", "HOST:"), ("local host:18888", "HOST:"),
    ("[::1]", "HOST:"), ("[::1:18888", "HOST:"), ("http://localhost:8888", "HOST:"),
    ("localhost:", "65535"), ("localhost:0", "65535"), ("localhost:65536", "65535"),
    ("localhost:grpc", "65535"), ("localhost:8888.", "65535"), ("localhost:1.2.3", "65535"),
])
def test_a_bad_address(point, address, cure):
    check_refused(["--filer", address, "--mount", point], "--filer", cure, prefix=WITHOUT_NETWORK)


def test_a_host_name_that_does_not_resolve(point):
    check_refused(["--filer", "filer.invalid:18888", "--mount", point], r"filer\.invalid",
                  "resolve|resolution", prefix=WITHOUT_NETWORK)


def test_nothing_listens_at_the_address(point):
    address = f"127.0.0.1:{free_port() + 10000}"
    check_refused(["--filer", address, "--mount", point], address, "refused", "; ")


def test_a_server_that_never_answers(point):
    with socket.create_server(("127.0.0.1", free_port() + 10000)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        check_refused(["--filer", address, "--mount", point], address, "; ")


def test_the_filers_http_port(cluster, point):
    check_refused(["--filer", cluster.filer.address, "--mount", point], "HTTP port",
                  str(cluster.filer.port + 10000))


@pytest.mark.parametrize("server", ["master", "volume"])
def test_the_grpc_port_of_another_server(cluster, point, server):
    address = getattr(cluster, server).grpc_address
    check_refused(["--filer", address, "--mount", point], address, "not a.* filer")


def test_a_file_as_root(cluster, filer, point, folder):
    cluster.filer.put(f"{folder}/file", b"unchanged")
    for root in (f"{folder}/file", f"{folder}/file/below"):
        check_refused(["--filer", filer, "--mount", point, "--root", root], folder, "; ")
    assert cluster.filer.get(f"{folder}/file") == b"unchanged"


def test_a_missing_root_of_a_read_only_mount(filer, point, folder):
    check_refused(["--filer", filer, "--mount", point, "--root", folder, "--read-only"], folder,
                  "; ")


def test_a_missing_mount_point(filer, point):
    check_refused(["--filer", filer, "--mount", point / "absent"], "absent", "mkdir|create")


def test_a_file_as_mount_point(filer, point):
    (point / "file").touch()
    check_refused(["--filer", filer, "--mount", point / "file"], "point/file", "directory|folder")


def test_a_busy_mount_point(cluster, filer, new_mount, folder):
    cluster.filer.mkdir(folder)
    first = new_mount(cluster)
    check_refused(["--filer", filer, "--mount", first.path], str(first.path), "u(n)?mount")
    assert (first / folder).is_dir()


def test_a_mount_point_left_by_a_crash(cluster, filer, new_mount):
    crashed = new_mount(cluster)
    crashed.path.stat()
    crashed.kill()
    check_refused(["--filer", filer, "--mount", crashed.path], str(crashed.path), "umount|mount3")


def test_no_fuse(filer, point):
    check_refused(["--filer", filer, "--mount", point], "/dev/fuse", "modprobe",
                  prefix=after("mount -t tmpfs none /dev"))


def test_no_right_to_use_fuse(filer, point):
    check_refused(["--filer", filer, "--mount", point], "/dev/fuse", "; ",
                  prefix=after("mount --bind -o nodev /dev/fuse /dev/fuse"))


@pytest.mark.skipif(bool(rdma_devices()), reason="this machine has an RDMA device")
def test_requiring_rdma_without_a_device(filer, point):
    check_refused(["--filer", filer, "--mount", point, "--rdma=require"], "no RDMA device", "; ")
