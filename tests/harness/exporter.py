"""The exporter beside a volume server."""

from collections.abc import Mapping

from .cluster import VolumeServer
from .network import EXPORTER_OFFSET, host_port, is_listening
from .paths import program
from .process import Arguments, Process
from .rpc import Rpc


class Exporter(Process):
    """sw-rdma-volume. It is ready when its control plane listens, with or without RDMA.

    `prefix` is a command that execs it, such as `prlimit ...`.
    """

    def __init__(self, server: VolumeServer, *flags: str, grpc_port: int | None = None,
                 prefix: Arguments = (), env: Mapping[str, str] | None = None) -> None:
        self.ip = server.ip
        self.grpc_port = grpc_port or server.port + EXPORTER_OFFSET
        self.grpc_address = host_port(self.ip, self.grpc_port)
        command = [*prefix, program("sw-rdma-volume"), "--ip", server.ip,
                   "--port", str(server.port), "--dir", server.data_dir]
        if server.index_dir != server.data_dir:
            command += ["--dir.idx", server.index_dir]
        if grpc_port is not None:
            command += ["--grpc.port", str(grpc_port)]
        super().__init__([*command, *flags],
                         server.log_path.with_name(f"exporter-{self.grpc_port}.log"), env=env)

    def wait_ready(self) -> None:
        self.wait_for(lambda: is_listening(self.ip, self.grpc_port), "the control plane")

    def wait_for_rdma(self) -> None:
        self.wait_for_log("RDMA listener active")

    def connect(self) -> Rpc:
        """A new client of the control plane, which the caller closes."""
        return Rpc(self.grpc_address, "volume_server.proto")
