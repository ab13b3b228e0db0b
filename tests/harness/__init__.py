"""Real SeaweedFS clusters, mounts and exporters for the tests, the demo and the benchmark.

Whatever runs is a context manager that starts on entry and stops on exit. Nothing here needs
pytest, and gRPC is loaded only on first use, because imports are slow in an emulated guest.
"""

from .cluster import Cluster, VolumeServer
from .counters import PacketCounts, packet_counts, rdma_devices
from .ctl import Ctl, Diagnosis, run_ctl
from .direct import read_direct
from .exporter import Exporter
from .filer import Chunk, Filer
from .mount import Mount, WeedMount, is_mounted
from .network import free_port, host_port
from .paths import program, weed, weed_version
from .process import Process
from .rpc import Rpc
from .waiting import wait_until
from .web import HttpError, request

__all__ = [
    "Chunk", "Cluster", "Ctl", "Diagnosis", "Exporter", "Filer", "HttpError", "Mount",
    "PacketCounts", "Process", "Rpc", "VolumeServer", "WeedMount", "free_port", "host_port",
    "is_mounted", "packet_counts", "program", "rdma_devices", "read_direct", "request", "run_ctl",
    "wait_until", "weed", "weed_version",
]
