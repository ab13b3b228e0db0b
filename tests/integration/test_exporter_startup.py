"""The exporter's command line, and how it starts and stops. None of this needs a cluster."""

import socket
import subprocess
from contextlib import ExitStack

import pytest

from harness import Process, Rpc, free_port, host_port, program, rdma_devices
from harness.network import EXPORTER_OFFSET, LOOPBACK
from harness.process import UNPRIVILEGED


def run(*flags, prefix=()):
    return subprocess.run([*prefix, program("sw-rdma-volume"), *map(str, flags)],
                          capture_output=True, text=True, timeout=60, check=False)


def assert_one_line_failure(result, *fragments):
    assert result.returncode > 0
    (line,) = result.stderr.splitlines()
    assert line.startswith("sw-rdma-volume: ")
    for fragment in fragments:
        assert fragment in line


@pytest.fixture
def start(tmp_path):
    """Starts an exporter with no volume server, and returns it with a client."""
    with ExitStack() as stack:
        def start_one(*flags, ip=LOOPBACK):
            port = free_port()
            process = stack.enter_context(Process(
                [program("sw-rdma-volume"), "--ip", ip, "--port", str(port), "--dir", tmp_path,
                 *flags], tmp_path / f"{port}.log"))
            address = process.wait_for_log(r"control plane listening on (\S+)\n")[1]
            return process, stack.enter_context(Rpc(address, "volume_server.proto"))
        yield start_one


@pytest.mark.parametrize("flags, fragments", [
    ("--dir .", ["--ip is missing"]),
    ("--ip 127.0.0.1", ["--dir is missing"]),
    ("--ip 127.0.0.1 --dir ,", ["--dir is missing"]),
    ("--ip 127.0.0.1 --dir .,no-such-folder", ["--dir", "no-such-folder", "No such file"]),
    ("--ip 127.0.0.1 --dir . --dir.idx /dev/null", ["--dir.idx", "not a directory"]),
    ("--ip 127.0.0.1 --dir . --rdma.prot 1", ["did you mean --rdma.port"]),
    ("--ip 127.0.0.1:8080 --dir .", ["--ip"]),
    ("--ip 127.0.0.1 --dir . --port 65536", ["--port", "65536"]),
    ("--ip 127.0.0.1 --dir . --port 50000", ["give --grpc.port"]),
    ("--ip 127.0.0.1 --dir . --port 60000 --grpc.port 1", ["give --volume.grpc.port"]),
    ("--ip 127.0.0.1 --dir . --rdma.lease soon", ["--rdma.lease", "soon"]),
    ("--ip 127.0.0.1 --dir . --rdma.pin-budget 1", ["--rdma.pin-budget"]),
    ("--ip 127.0.0.1 --dir . --rdma.enabled=maybe", ["--rdma.enabled", "maybe"]),
    ("--ip 127.0.0.1 --dir . --rdma.scope all", ["--rdma.scope", "needle or volume"]),
    ("--ip 127.0.0.1 --dir . --rdma.ip a,b,c,d,e,f,g,h,i", ["--rdma.ip", "at most 8"]),
    ("--ip 127.0.0.1 --dir . --allow 10.0.0.0/33", ["--allow", "not a network"]),
    ("--ip 127.0.0.1 --dir . --allow ,", ["--allow", "no network"]),
    ("--ip 127.0.0.1 --dir . --connections-per-address 0", ["--connections-per-address"]),
    ("--ip 127.0.0.1 --dir . --rdma.tos 256", ["--rdma.tos"]),
    ("--ip 127.0.0.1 --dir . --ip.bind 203.0.113.1", ["203.0.113.1", "address of this machine"]),
])
def test_bad_flags_end_with_one_line(flags, fragments):
    assert_one_line_failure(run(*flags.split()), *fragments)


@pytest.mark.parametrize("text, fragments", [
    (None, ["main.conf", "No such file"]),
    ("DIR=.\nRDMA_PROT=1\n", ["main.conf:2", "did you mean rdma.port"]),
    ("PORT=65536\n", ["main.conf:1: PORT", "65536"]),
    ("CONFIG=other\n", ["main.conf:1", "another"]),
])
def test_a_bad_config_file_ends_with_one_line(tmp_path, text, fragments):
    if text is not None:
        (tmp_path / "main.conf").write_text(text)
    assert_one_line_failure(run("--config", tmp_path / "main.conf"), *fragments)


@pytest.mark.parametrize("folder", ["closed", "closed/inside"])
def test_a_closed_folder_names_the_way_in(tmp_path, folder):
    (tmp_path / "closed/inside").mkdir(parents=True)
    (tmp_path / "closed").chmod(0)
    result = run("--ip", LOOPBACK, "--dir", tmp_path / folder, prefix=UNPRIVILEGED)
    (tmp_path / "closed").chmod(0o700)
    assert_one_line_failure(result, folder, "Permission denied", "SupplementaryGroups=")


def test_flags_override_the_config_file(start, tmp_path):
    config = tmp_path / "main.conf"
    config.write_bytes(b'# Volume server\r\nDIR=/missing\r\nRDMA_IP=\r\nRDMA_ENABLED = "false"\r\n')
    process, _ = start("--config", config)
    process.wait_for_log("RDMA disabled")


def test_help_lists_the_flags():
    result = run("--help")
    assert result.returncode == 0
    assert "--rdma.pin-budget" in result.stdout


def test_a_taken_control_port_is_not_shared(tmp_path):
    port = free_port()
    with socket.create_server((LOOPBACK, port + EXPORTER_OFFSET), reuse_port=True):
        result = run("--ip", LOOPBACK, "--port", port, "--dir", tmp_path)
    assert_one_line_failure(result, "already in use", "--grpc.port")


def test_without_a_device_it_stays_up_and_says_why(start):
    exporter, client = start(*(["--rdma.devices", "no-such-card"] if rdma_devices() else []))
    warning = exporter.wait_for_log(r"RDMA listener not bound: (.*device.*; .*)\. Until")
    endpoint = client.call("GetRdmaEndpoint")
    assert not endpoint.ok
    assert endpoint.reason == f"RDMA disabled: {warning[1]}"
    assert exporter.stop() == 0
    assert not exporter.log_lines("RDMA listener active")


def test_turned_off_it_refuses_everything(start):
    exporter, client = start("--rdma.enabled=false")
    reply = client.call("PrepareRdmaRead", volume_id=1, needle_id=1)
    assert not reply.ok
    assert "--rdma.enabled=false" in reply.reason
    assert exporter.stop() == 0
    assert not exporter.log_lines("RDMA listener")


def test_a_missing_volume_server_is_named_in_the_log(start):
    exporter, client = start()
    for _ in range(3):
        assert client.call("PrepareRdmaRead", volume_id=1).reason == "volume not registered"
    assert len(exporter.log_lines("the volume server does not answer.*--volume.grpc.port")) == 1


def test_several_share_a_host_by_name_and_on_odd_ports(start):
    odd_port = free_port()
    started = [start(), start(ip="localhost"),
               start("--ip.bind", LOOPBACK, "--grpc.port", str(odd_port), ip="127.0.0.2")]
    assert started[2][0].log_lines(f"listening on {host_port(LOOPBACK, odd_port)}$")
    for exporter, client in started:
        assert len(client.call("PrepareRdmaReadBatch").reads) == 0
        assert exporter.stop() == 0
