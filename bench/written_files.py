"""What the write workloads do once the clock has stopped."""

import os
from collections.abc import Mapping

from harness import Cluster, request


def verify_and_remove(cluster: Cluster, folder: str, files: Mapping[str, bytes]) -> None:
    """Raises RuntimeError unless the filer serves each of `files`, by name, from `folder`.

    It then frees their space, so that every run finds the cluster and the disk alike.
    """
    for name, data in files.items():
        if cluster.filer.get(f"{folder}/{name}") != data:
            raise RuntimeError(f"{folder}/{name} reads differently from what was written")
    chunks = [chunk for name in files for chunk in cluster.filer.chunks(f"{folder}/{name}")]
    for chunk in chunks:  # The filer would too, but at a time of its own.
        cluster.delete_needle(chunk)
    cluster.filer.delete(folder)
    for volume_id in {chunk.volume_id for chunk in chunks}:
        cluster.vacuum(volume_id)
    os.sync()


def entry_size(cluster: Cluster, path: str) -> int:
    """The bytes of metadata that a reader must fetch: the entry, and any manifests."""
    manifests = [request("GET", cluster.volume.address, f"/{chunk.file_id}").body
                 for chunk in cluster.filer.chunks(path) if chunk.is_chunk_manifest]
    return int(cluster.filer.lookup(path).ByteSize()) + sum(map(len, manifests))
