"""Fills a filer with entries by the hundred thousand."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from harness import Filer
from harness.rpc import schema


def copy_entry(filer: Filer, original: str, names: Mapping[str, Sequence[str]]) -> None:
    """Makes each folder of `names`, with files that have the size and the needles of `original`.

    Removing one of them would take the needles from all.
    """
    bulk = schema(Path(__file__).with_name("bulk.proto"))
    entry = filer.lookup(original)
    request = bulk.message("StreamMutateEntryRequest",
                           create_request={"skip_check_parent_directory": True})

    def requests() -> Iterator[bytes]:
        for request.create_request.directory, files in names.items():
            for entry.name in files:
                request.create_request.entry = entry.SerializeToString()
                yield request.SerializeToString()

    for folder in names:
        filer.mkdir(folder)
    stream = filer.rpc.channel.stream_stream(
        "/filer_pb.SeaweedFiler/StreamMutateEntry",
        response_deserializer=bulk.message("StreamMutateEntryResponse").FromString)
    for response in stream(requests()):
        if response.error:
            raise RuntimeError(f"cannot copy the entry of {original}: {response.error}")
