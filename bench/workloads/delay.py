"""Reads with a millisecond added to every round trip, which loopback would hide."""

from collections.abc import Callable
from functools import partial

from harness import Cluster, Mount, Process, WeedMount, host_port, program
from harness.mount import FuseProcess
from harness.network import GRPC_OFFSET, LOOPBACK, is_listening
from harness.proxy import PROXY_IP
from scripts.support.console import step

from ..report import Row, above_times, versus
from ..rig import Rig, Workload
from ..site import Client, Site, take_turns
from . import small_files

_DELAY_MICROSECONDS = 1000


class Relay(Process):
    """Offers the given ports of the loopback address at PROXY_IP, so much further away."""

    def __init__(self, rig: Rig, microseconds: int, ports: list[int]) -> None:
        self._last_port = ports[-1]
        super().__init__([program("sw-bench-relay"), str(microseconds),
                          *(host_port(ip, port) for port in ports for ip in (PROXY_IP, LOOPBACK))],
                         rig.directory / "relay.log")

    def wait_ready(self) -> None:
        self.wait_for(lambda: is_listening(PROXY_IP, self._last_port), "the relay")


def measure(rig: Rig) -> list[Row]:
    cluster = Cluster(rig.directory / "cluster", volume_servers=0)
    volume = cluster.new_volume_server(advertised_ip=PROXY_IP)
    filer_port = cluster.filer.port
    ports = [port + offset for port in (volume.port, filer_port) for offset in (0, GRPC_OFFSET)]
    site = Site(cluster.filer,
                Client("sw-rdma-kd", partial(Mount, host_port(PROXY_IP, filer_port + GRPC_OFFSET))),
                Client("weed mount", partial(WeedMount, host_port(PROXY_IP, filer_port))))

    def trial(mount: FuseProcess) -> tuple[float, float]:
        file.make_room()
        rates = file.stream_rate(mount), files.tar_rate(mount)
        file.verify(mount)
        return rates

    def side(client: Client, microseconds: int) -> tuple[str, Callable[[], tuple[float, float]]]:
        name, attempt = client.side(rig.directory, trial)

        def relayed() -> tuple[float, float]:
            with Relay(rig, microseconds, ports):
                return attempt()

        return f"{name}, {microseconds / 1000:g} ms away", relayed

    try:
        with Relay(rig, 0, ports):
            with step("Starting SeaweedFS behind a relay"):
                cluster.start()
            file = site.large_file(rig.mib)
            files = site.small_files(rig.count(small_files.COUNT), small_files.KIB)
        sides = take_turns(rig.runs, [side(client, delay) for delay in (0, _DELAY_MICROSECONDS)
                                      for client in (site.ours, site.theirs)])
    finally:
        cluster.stop()

    rows = []
    for index, (work, unit) in enumerate(((f"Cold read of {rig.mib} MiB", "MiB/s"),
                                          (f"Cold tar of {files.count:,} files", "files/s"))):
        ours_near, theirs_near, ours_far, theirs_far = (
            [rates[index] for rates in runs] for runs in sides)
        near = versus(f"{work}, relayed at once", ours_near, theirs_near, unit)
        rows += [near, versus(f"{work}, 1 ms away", ours_far, theirs_far, unit,
                              above_times(near.ratio))]
    return rows


WORKLOAD = Workload("a cold read and a cold tar, with and without 1 ms of delay to the servers",
                    measure, default_mib=1024)
