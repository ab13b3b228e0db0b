"""Without RDMA every read goes over HTTP, and the log says why."""

import re
import socket

import pytest

from harness import free_port, rdma_devices
from reading import MIB, check_file, noise, store

needs_no_device = pytest.mark.skipif(bool(rdma_devices()), reason="this machine has an RDMA device")


@pytest.fixture
def read_a_file(cluster, folder):
    def read(mount):
        chunks = store(cluster.filer, f"{folder}/file", noise(8 * MIB), 2 * MIB)
        check_file(mount / f"{folder}/file", noise(8 * MIB))
        return chunks

    return read


@needs_no_device
def test_one_info_line_says_that_there_is_no_device(cluster, new_mount, read_a_file):
    mount = new_mount(cluster)
    read_a_file(mount)
    (line,) = mount.log_lines(r"(?i)(?<!-)\brdma\b")
    assert re.search("info: .*no RDMA device", line)


@pytest.mark.parametrize("mode, reason", [
    pytest.param("auto", "no RDMA device", marks=needs_no_device), ("off", "RDMA disabled")])
def test_debug_lines_give_the_reason(cluster, new_mount, read_a_file, mode, reason):
    mount = new_mount(cluster, f"--rdma={mode}", "--log-level", "debug")
    chunks = read_a_file(mount)
    assert {line.split("debug: ")[1] for line in mount.log_lines("rdma read")} == {
        f"rdma read {chunk.file_id} failed ({reason}); HTTP fallback" for chunk in chunks}


@pytest.mark.parametrize("mode", [pytest.param("auto", marks=needs_no_device), "off"])
def test_the_exporter_is_never_asked(cluster, new_mount, read_a_file, mode):
    with socket.create_server((cluster.ip, free_port())) as exporter:
        route = f"{cluster.volume.address}={cluster.ip}:{exporter.getsockname()[1]}"
        read_a_file(new_mount(cluster, f"--rdma={mode}", "--rdma.exporter", route))
        exporter.setblocking(False)
        with pytest.raises(BlockingIOError):
            exporter.accept()
