"""A filer client that can store what ordinary writers do, and what they rarely do."""

import base64
import functools
import gzip
import importlib
import json
import os
import posixpath
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from urllib.parse import quote, urlencode

from .assigning import despite_a_lost_volume
from .block_sums import block_sums
from .network import GRPC_OFFSET, host_port
from .rpc import Message, Rpc
from .web import request

# File types as an entry's file_mode holds them: these are Go's bits, not st_mode's.
MODE_DIRECTORY = 1 << 31
MODE_SYMLINK = 1 << 27
MODE_DEVICE = 1 << 26
MODE_FIFO = 1 << 25
MODE_SOCKET = 1 << 24
MODE_SETUID = 1 << 23
MODE_SETGID = 1 << 22
MODE_CHAR_DEVICE = 1 << 21
MODE_STICKY = 1 << 20

_OPAQUE = {"Content-Type": "application/octet-stream"}


@dataclass(frozen=True)
class Chunk:
    """A needle's place in a file. Use dataclasses.replace for variations."""

    file_id: str
    offset: int
    size: int
    modified_ts_ns: int
    cipher_key: bytes = b""
    is_compressed: bool = False
    is_chunk_manifest: bool = False

    @property
    def volume_id(self) -> int:
        return int(self.file_id.split(",")[0])

    @property
    def needle_id(self) -> int:
        return int(self.file_id.split(",")[1][:-8], 16)

    @property
    def cookie(self) -> int:
        return int(self.file_id[-8:], 16)


class Filer:
    """Paths are absolute. `put`, `get`, `delete` and `chunks` need no gRPC."""

    def __init__(self, host: str, port: int) -> None:
        self.host = host
        self.port = port
        self.address = host_port(host, port)
        self.grpc_address = host_port(host, port + GRPC_OFFSET)

    @functools.cached_property
    def rpc(self) -> Rpc:
        return Rpc(self.grpc_address, "filer.proto")

    def disconnect(self) -> None:
        """Closes the gRPC channel. The next call makes a new one."""
        if "rpc" in vars(self):
            self.rpc.close()
            del self.rpc

    def put(self, path: str, data: bytes, headers: Mapping[str, str] | None = None,
            **query: str | int) -> None:
        """Uploads a file over HTTP. `query` takes collection, replication, maxMB, ttl..."""
        target = f"{quote(path)}?{urlencode(query)}"
        despite_a_lost_volume(lambda: request("PUT", self.address, target, data, headers))

    def get(self, path: str) -> bytes:
        return request("GET", self.address, quote(path)).body

    def delete(self, path: str) -> None:
        """Deletes a file or a whole tree. Its needles go about a second later."""
        request("DELETE", self.address, f"{quote(path)}?recursive=true")

    def chunks(self, path: str) -> list[Chunk]:
        """A file's top-level chunks, by offset."""
        entry = json.loads(request("GET", self.address, f"{quote(path)}?metadata=true").body)
        return sorted((_chunk_from_json(chunk) for chunk in entry.get("chunks") or []),
                      key=lambda chunk: chunk.offset)

    def lookup(self, path: str) -> Message:
        """The Entry message of `path`."""
        directory, name = posixpath.split(path)
        return self.rpc.call("LookupDirectoryEntry", directory=directory, name=name).entry

    def locations(self, volume_id: int) -> list[str]:
        """The addresses at which the filer tells its clients to look for a volume."""
        reply = self.rpc.call("LookupVolume", volume_ids=[str(volume_id)])
        return [place.url for place in reply.locations_map[str(volume_id)].locations]

    def rename(self, old: str, new: str) -> None:
        old_directory, old_name = posixpath.split(old)
        new_directory, new_name = posixpath.split(new)
        self.rpc.call("AtomicRenameEntry", old_directory=old_directory, old_name=old_name,
                      new_directory=new_directory, new_name=new_name)

    def create(self, path: str, chunks: Sequence[Chunk] = (), *, mode: int = 0o644,
               attributes: Mapping[str, object] | None = None, content: bytes = b"",
               **fields: object) -> None:
        """Stores an entry, and any missing parents. `fields` are further fields of Entry."""
        directory, name = posixpath.split(path)
        now = int(time.time())
        size = max((chunk.offset + chunk.size for chunk in chunks), default=len(content))
        defaults: dict[str, object] = {
            "file_mode": mode, "file_size": size, "mtime": now, "crtime": now}
        reply = self.rpc.call("CreateEntry", directory=directory, entry={
            "name": name,
            "is_directory": bool(mode & MODE_DIRECTORY),
            "chunks": [asdict(chunk) for chunk in chunks],
            "content": content,
            "attributes": {**defaults, **(attributes or {})},
            **fields,
        })
        if reply.error:
            raise RuntimeError(f"cannot create {path}: {reply.error}")

    def mkdir(self, path: str, mode: int = 0o755) -> None:
        self.create(path, mode=MODE_DIRECTORY | mode)

    def assign(self, count: int = 1, **placement: str) -> Message:
        """An AssignVolumeResponse that holds a file id."""
        def attempt() -> Message:
            assigned = self.rpc.call("AssignVolume", count=count, **placement)
            if assigned.error:
                raise RuntimeError(f"cannot assign a file id: {assigned.error}")
            return assigned

        return despite_a_lost_volume(attempt)

    def upload(self, data: bytes, offset: int = 0, *, compress: bool = False,
               encrypt: bool = False, sums: bool = False, collection: str = "",
               replication: str = "") -> Chunk:
        """Stores `data` as one needle that no entry names yet. Later uploads win overlaps.

        With `sums`, it has block sums, as a needle that one of our mounts has written.
        """
        assigned = self.assign(collection=collection, replication=replication)
        stored = gzip.compress(data, 1) if compress else data
        headers = dict(_OPAQUE)
        if sums:
            headers["Seaweed-Vfs-Sums"] = block_sums(data)
        key = b""
        if encrypt:
            aead = importlib.import_module("cryptography.hazmat.primitives.ciphers.aead")
            key, nonce = os.urandom(32), os.urandom(12)
            stored = nonce + aead.AESGCM(key).encrypt(nonce, stored, None)
        elif compress:
            headers["Content-Encoding"] = "gzip"
        request("PUT", assigned.location.url, f"/{assigned.file_id}", stored, headers)
        return Chunk(assigned.file_id, offset, len(data), time.time_ns(), key, compress)

    def upload_manifest(self, members: Sequence[Chunk], *, compress: bool = False,
                        encrypt: bool = False) -> Chunk:
        """Stores a manifest needle. As with SeaweedFS's own, members have `fid` only."""
        listed = [
            {**asdict(member), "file_id": "", "fid": {
                "volume_id": member.volume_id, "file_key": member.needle_id,
                "cookie": member.cookie}}
            for member in members]
        body = self.rpc.schema.message("FileChunkManifest", chunks=listed).SerializeToString()
        needle = self.upload(body, compress=compress, encrypt=encrypt)
        start = min(member.offset for member in members)
        end = max(member.offset + member.size for member in members)
        return Chunk(needle.file_id, start, end - start, 0, needle.cipher_key, compress, True)


def _chunk_from_json(fields: Message) -> Chunk:
    return Chunk(fields["file_id"], fields.get("offset", 0), fields.get("size", 0),
                 fields.get("modified_ts_ns", 0), base64.b64decode(fields.get("cipher_key", "")),
                 fields.get("is_compressed", False), fields.get("is_chunk_manifest", False))
