"""Asking an exporter for capabilities, and using them, with no daemon in between."""

import subprocess
from pathlib import Path
from typing import Self

from fabric import ReadFailed, probe_command, rdma_read
from harness import Chunk, Exporter, Rpc, wait_until
from harness.rpc import Message
from harness.waiting import PATIENCE


def prepare(client: Rpc, chunk: Chunk, **fields: object) -> Message:
    """The reply for all of `chunk`, unless `fields` say otherwise."""
    return client.call("PrepareRdmaRead", **{
        "volume_id": chunk.volume_id, "needle_id": chunk.needle_id, "cookie": chunk.cookie,
        **fields})


def grant(client: Rpc, chunk: Chunk, **fields: object) -> Message:
    """Like `prepare`, but waits out "busy", and fails on any other refusal."""
    def attempt() -> Message:
        reply = prepare(client, chunk, **fields)
        assert reply.ok or reply.reason.startswith("busy"), reply.reason
        return reply if reply.ok else None

    return wait_until(attempt, f"a capability for {chunk.file_id}")


def grant_in_volume(client: Rpc, chunk: Chunk) -> Message:
    """For --rdma.scope=volume: asks until the key is no longer one for the needle alone."""
    def attempt() -> Message:
        reply = grant(client, chunk)
        return None if reply.lease_id else reply

    return wait_until(attempt, f"a key to volume {chunk.volume_id}")


def pinned_bytes(exporter: Exporter) -> int:
    status = Path(f"/proc/{exporter.pid}/status").read_text()
    return int(status.split("VmPin:")[1].split()[0]) * 1024


def read(capability: Message, start: int = 0, length: int | None = None) -> bytes:
    """READs all that was granted, or `length` bytes from `start` bytes into it."""
    return rdma_read(capability.rdma_ip, capability.rdma_port, capability.remote_addr + start,
                     capability.rkey, capability.length if length is None else length)


def is_denied(capability: Message, start: int = 0, length: int | None = None) -> bool:
    try:
        read(capability, start, length)
    except ReadFailed as failure:
        assert "remote access error" in str(failure)
        return True
    return False


class Holder:
    """A client that has READ a key once, and stays connected.

    With "--repeat" it goes on READing, and with "--hold" it does not. `data` is empty if it failed.
    """

    def __init__(self, key: Message, mode: str) -> None:
        self._child = subprocess.Popen(
            ["setpriv", "--pdeathsig", "KILL", "--",
             *probe_command(key.rdma_ip, key.rdma_port, key.remote_addr, key.rkey, key.length),
             mode], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        assert self._child.stdout is not None
        self.data = self._child.stdout.read()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._child:
            self.kill()

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    def kill(self) -> None:
        self._child.kill()
        self._child.wait()

    def wait_for_denial(self) -> None:
        """Fails if a READ has given other bytes than the first did."""
        status = self._child.wait(PATIENCE)
        assert self._child.stderr is not None
        assert (status, self._child.stderr.read()) == (3, b"remote access error\n")


def wait_for_revocation(capability: Message, data: bytes) -> None:
    """Until the key fails, it must give `data` and nothing else."""
    def revoked() -> bool:
        try:
            assert read(capability) == data
        except ReadFailed as failure:
            assert "remote access error" in str(failure)
            return True
        return False

    wait_until(revoked, "the key to be revoked")
