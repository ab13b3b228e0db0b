"""Asking an exporter for capabilities, and using them, with no daemon in between."""

from pathlib import Path

from fabric import ReadFailed, rdma_read
from harness import Chunk, Exporter, Rpc, wait_until
from harness.rpc import Message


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
