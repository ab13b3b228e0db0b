"""Reads with a millisecond added to every round trip, which loopback would hide."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import NamedTuple

from harness import Cluster, Mount, Process, WeedMount, host_port, program
from harness.mount import FuseProcess
from harness.network import GRPC_OFFSET, LOOPBACK, is_listening
from harness.proxy import PROXY_IP
from scripts.support.console import step

from ..report import Row, above_times, versus
from ..rig import Rig, Workload
from ..site import Client, Site, take_turns
from . import data_loader, small_files

_DELAY_MICROSECONDS = 1000


class _Rates(NamedTuple):
    read: float
    tar: float
    loader: float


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
    far_filer = host_port(PROXY_IP, filer_port + GRPC_OFFSET)
    site = Site(cluster.filer, Client("sw-rdma-kd", partial(Mount, far_filer)),
                Client("weed mount", partial(WeedMount, host_port(PROXY_IP, filer_port))))
    relaxed = Client("sw-rdma-kd, relaxed",
                     lambda path: Mount(far_filer, path, "--consistency=relaxed"))

    def trial(mount: FuseProcess) -> _Rates:
        file.make_room()
        rates = _Rates(file.stream_rate(mount), files.tar_rate(mount),
                       samples.shuffled_rate(mount, data_loader.WORKERS, epoch=1))
        file.verify(mount)
        return rates

    def side(client: Client, microseconds: int) -> tuple[str, Callable[[], _Rates]]:
        name, attempt = client.side(rig.directory, trial)

        def relayed() -> _Rates:
            with Relay(rig, microseconds, ports):
                return attempt()

        return f"{name}, {microseconds / 1000:g} ms away", relayed

    try:
        with Relay(rig, 0, ports):
            with step("Starting SeaweedFS behind a relay"):
                cluster.start()
            file = site.large_file(rig.mib)
            files = site.small_files(rig.count(small_files.COUNT), small_files.KIB)
            samples = site.small_files(rig.count(small_files.COUNT), data_loader.KIB)
        sides = take_turns(rig.runs, [side(client, delay) for delay in (0, _DELAY_MICROSECONDS)
                                      for client in (site.ours, relaxed, site.theirs)])
    finally:
        cluster.stop()

    ours_near, relaxed_near, theirs_near, ours_far, relaxed_far, theirs_far = sides

    def rows(work: str, unit: str, pick: Callable[[_Rates], float], near: list[_Rates],
             far: list[_Rates]) -> list[Row]:
        at_once = versus(f"{work}, relayed at once", [*map(pick, near)],
                         [*map(pick, theirs_near)], unit)
        return [at_once, versus(f"{work}, 1 ms away", [*map(pick, far)], [*map(pick, theirs_far)],
                                unit, above_times(at_once.ratio))]

    return [
        *rows(f"Cold read of {rig.mib} MiB", "MiB/s", attrgetter("read"), ours_near, ours_far),
        *rows("Data loader", "files/s", attrgetter("loader"), ours_near, ours_far),
        *rows("Cold tar", "files/s", attrgetter("tar"), ours_near, ours_far),
        *rows("Cold tar, relaxed", "files/s", attrgetter("tar"), relaxed_near, relaxed_far),
    ]


WORKLOAD = Workload("large and small cold reads, with and without 1 ms of delay to the servers",
                    measure, default_mib=512)
