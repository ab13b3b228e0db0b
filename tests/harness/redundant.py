"""A cluster that has a spare of everything but the master."""

import itertools
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any

from .cluster import Cluster, Server
from .exporter import Exporter
from .filer import Filer
from .network import LOOPBACK, free_port, is_listening
from .process import Process
from .waiting import wait_until

# The ways in which a server fails. Each is a method of Process, and `recover` undoes it.
OUTAGES = ("kill", "freeze", "cut_off")


class Redis(Process):
    def __init__(self, directory: Path) -> None:
        self.port = free_port()
        super().__init__(["redis-server", "--bind", LOOPBACK, "--port", str(self.port),
                          "--save", "", "--dir", directory], directory / "redis.log")

    def wait_ready(self) -> None:
        self.wait_for(lambda: is_listening(LOOPBACK, self.port), "redis")


class RedundantCluster(Cluster):
    """A master, three volume servers with an exporter each, and two filers that share one store.

    Every needle has two copies. Exporters grant nothing unless `ip` belongs to an RDMA device.
    """

    def __init__(self, directory: Path, *, ip: str = LOOPBACK, exporter_flags: Sequence[str] = (),
                 volume_size_limit_mb: int = 4096) -> None:
        super().__init__(directory, ip=ip, volume_servers=3, replication="001",
                         volume_size_limit_mb=volume_size_limit_mb)
        self.store = Redis(self.directory)
        (self.directory / "filer.toml").write_text(
            f'[redis2]\nenabled = true\naddress = "{LOOPBACK}:{self.store.port}"\n')
        second = Server(self, "filer", [f"-master={self.master.address}",
                                        "-localSocket=filer-2.sock"])
        self.filer_servers = [self.filer_server, second]
        self.filers = [self.filer, Filer(ip, second.port)]
        self.exporters = [Exporter(server, *exporter_flags) for server in self.volume_servers]

    @property
    def filer_addresses(self) -> str:
        """Both filers, as --filer takes them."""
        return ",".join(filer.grpc_address for filer in self.filers)

    def launch(self) -> None:
        self.store.start()
        super().launch()

    def wait_listening(self) -> None:
        super().wait_listening()
        for process in (self.filer_servers[1], *self.exporters):
            process.start()

    def wait_ready(self) -> None:
        super().wait_ready()
        self.spread_volumes()

    def stop(self) -> None:
        self.filers[1].disconnect()
        for process in (*self.exporters, self.filer_servers[1]):
            process.kill()
        super().stop()
        self.store.kill()

    def recover(self) -> None:
        """Undoes every outage, and waits until all servers know each other and uploads work."""
        for filer in self.filers:
            filer.disconnect()
        for process in (self.store, self.master, *self.volume_servers, *self.filer_servers,
                        *self.exporters):
            process.recover()
        for server in self.volume_servers:
            server.wait_ready()
        super().wait_ready()
        agreement = "the filers to know where each volume is"
        try:
            wait_until(self._filers_agree, agreement, 30, ignoring=(Exception,))
        except TimeoutError:
            # If a filer's new connection reaches a 4.18 master before the end of its old one, the
            # master never tells it anything again.
            for filer, process in zip(self.filers, self.filer_servers):
                filer.disconnect()
                process.kill()
                process.start()
            wait_until(self._filers_agree, agreement, ignoring=(Exception,))

    def volumes(self) -> dict[int, dict[str, Any]]:
        """The master's record of each plain volume. "Servers" is added: a set of addresses."""
        found: dict[int, dict[str, Any]] = {}
        for center in self.ask_master("/vol/status")["Volumes"]["DataCenters"].values():
            for rack in center.values():
                for address, records in rack.items():
                    for record in records or []:
                        volume = found.setdefault(record["Id"], {**record, "Servers": set()})
                        volume["Servers"].add(address)
                        volume["ReadOnly"] |= record["ReadOnly"]
        return found

    def spread_volumes(self, collection: str = "", without: Container[int] = ()) -> None:
        """Adds volumes until each pair of servers has a writable one, as a cluster in use does."""
        def spread() -> bool:
            # After a vacuum that failed, the master assigns nothing to a volume that looks fine.
            offered = {number for layout in self.ask_master("/dir/status")["Topology"]["Layouts"]
                       or [] for number in layout["writables"] or []}
            have = [volume["Servers"] for number, volume in self.volumes().items()
                    if volume["Collection"] == collection and not volume["ReadOnly"]
                    and number in offered and number not in without]
            for pair in itertools.combinations(self.volume_servers, 2):
                if {server.address for server in pair} not in have:
                    self.ask_master(f"/vol/grow?count=1&collection={collection}"
                                    f"&dataNode={pair[0].address}")
                    return False
            return True

        wait_until(spread, "a volume on each pair of servers", ignoring=(OSError,))

    def _filers_agree(self) -> bool:
        return all(set(filer.locations(number)) >= volume["Servers"]
                   for number, volume in self.volumes().items() for filer in self.filers)
