"""A stand-in for the gRPC port of the vendor's volume server. Its keys are a real exporter's."""

import copy
import posixpath
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from capabilities import grant
from harness import Chunk, Cluster, Exporter, free_port, host_port
from harness.filer_proxy import FilerProxy
from harness.rpc import Message, load_grpc, schema

_REFLECTION = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
_PREPARE = "/volume_server_pb.VolumeServer/PrepareRdmaRead"


class VendorServer:
    """The filer at `filer_address` gives this one's port as every volume server's gRPC port."""

    def __init__(self, cluster: Cluster, exporter: Exporter) -> None:
        self._cluster = cluster
        self._exporter = exporter
        self._schema = schema(Path(__file__).with_name("vendor.proto"))
        self._port = free_port(cluster.ip)
        self._filer = FilerProxy(cluster.filer)
        self._running = ExitStack()
        self.address = host_port(cluster.ip, self._port)
        self.filer_address = self._filer.address
        self.description = copy.deepcopy(self._schema.file)  # What reflection sends.
        self.grants: dict[int, Chunk] = {}  # For these needle ids, it grants another needle.
        self.calls: list[str] = []

    def __enter__(self) -> Self:
        self._keys = self._running.enter_context(self._exporter.connect())
        self._filer.intercept("LookupVolume", self._locate, once=False)
        self._running.enter_context(self._filer)
        pool = self._running.enter_context(ThreadPoolExecutor(8))
        server = load_grpc().server(pool, handlers=[self])
        server.add_insecure_port(self.address)
        server.start()
        self._running.callback(lambda: server.stop(None).wait())
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()

    def service(self, call: Any) -> Any:
        """What gRPC asks of a generic handler."""
        self.calls.append(posixpath.basename(call.method))
        grpc = load_grpc()
        return {_REFLECTION: grpc.stream_stream_rpc_method_handler(self._reflect),
                _PREPARE: grpc.unary_unary_rpc_method_handler(self._prepare)}.get(call.method)

    def _locate(self, _: Message, forward: Callable[[], bytes]) -> Any:
        reply = self._cluster.filer.rpc.schema.message("LookupVolumeResponse").FromString(forward())
        for holders in reply.locations_map.values():
            for location in holders.locations:
                location.grpc_port = self._port
        return reply.SerializeToString()

    def _reflect(self, requests: Iterator[bytes], _: object) -> Iterator[bytes]:
        files = {"file_descriptor_proto": [self.description.SerializeToString()]}
        for _ in requests:
            yield schema("reflection.proto").message(
                "Response", file_descriptor_response=files).SerializeToString()

    def _prepare(self, body: bytes, _: object) -> Any:
        wanted = self._schema.message("Wanted").FromString(body)
        asked = Chunk(f"{wanted.volume_id},{wanted.needle_id:02x}{wanted.cookie:08x}", 0, 0, 0)
        key = grant(self._keys, self.grants.get(wanted.needle_id, asked), offset=wanted.offset,
                    length=wanted.length)
        fields = ("ok", "rdma_ip", "rdma_port", "remote_addr", "rkey", "length")
        return self._schema.message(
            "Granted", **{name: getattr(key, name) for name in fields}).SerializeToString()
