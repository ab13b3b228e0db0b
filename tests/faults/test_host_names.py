"""A volume server's name that comes to mean another address."""

import os
import subprocess
import sys

import pytest

from harness import Chunk, Process, read_direct, request, wait_until
from harness.network import LOOPBACK, is_listening
from harness.proxy import PROXY_IP
from reading import MIB, assert_same, noise

NAME = "moving.test"

RELAY = """
import asyncio, sys

async def pump(reader, writer):
    while data := await reader.read(65536):
        writer.write(data)
    writer.close()

async def relay(reader, writer):
    back, onward = await asyncio.open_connection(sys.argv[2], sys.argv[3])
    await asyncio.gather(pump(reader, onward), pump(back, writer))

async def main():
    await (await asyncio.start_server(relay, sys.argv[1], sys.argv[3])).serve_forever()

asyncio.run(main())
"""


@pytest.fixture
def point_name_at(tmp_path):
    """Changes what NAME resolves to, in this run's own mount namespace."""
    if os.readlink("/proc/self/ns/mnt") == os.readlink(f"/proc/{os.getppid()}/ns/mnt"):
        pytest.skip("replacing /etc/hosts needs a mount namespace, and so root")
    hosts = tmp_path / "hosts"
    hosts.write_text(f"{LOOPBACK:15} {NAME}\n{LOOPBACK} localhost\n")

    def point(address):
        with hosts.open("r+") as file:
            file.write(f"{address:15}")

    subprocess.run(["mount", "--bind", hosts, "/etc/hosts"], check=True)
    yield point
    subprocess.run(["umount", "-l", "/etc/hosts"], check=True)


@pytest.fixture
def named_server(cluster):
    server = cluster.new_volume_server("-disk=named")
    server.command.append(f"-publicUrl={NAME}:{server.port}")
    server.start()
    yield server
    server.kill()
    cluster.volume_servers.remove(server)


@pytest.mark.parametrize("outage", ["kill", "freeze"])
def test_a_name_is_resolved_again(cluster, point_name_at, named_server, new_mount, folder, tmp_path,
                                  outage):
    data = noise(2 * MIB)  # A small file would be fetched whole by the first read.
    file_id = cluster.assign("replication=000&disk=named")["fid"]
    request("PUT", named_server.address, f"/{file_id}", data,
            {"Content-Type": "application/octet-stream"})
    chunk = Chunk(file_id, 0, len(data), 1)
    cluster.filer.create(f"{folder}/file", [chunk])
    mount = new_mount("--volume-access", "public-url", "--retry-time", "30s")

    command = [sys.executable, "-c", RELAY, PROXY_IP, LOOPBACK, str(named_server.port)]
    with Process(command, tmp_path / "relay.log") as old_address:
        wait_until(lambda: is_listening(PROXY_IP, named_server.port), "the relay")
        point_name_at(PROXY_IP)
        assert read_direct(mount / f"{folder}/file", 4096, 4096) == data[4096:8192]
        assert f"pid={mount.pid}," in subprocess.check_output(
            ["ss", "-Htnp", "dst", f"{PROXY_IP}:{named_server.port}"], text=True)
        getattr(old_address, outage)()
        point_name_at(LOOPBACK)
        assert_same((mount / f"{folder}/file").read_bytes(), data)
