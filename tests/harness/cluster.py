"""A throw-away SeaweedFS cluster, with each server in a process of its own."""

import json
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

from .assigning import despite_a_lost_volume
from .filer import Chunk, Filer
from .network import GRPC_OFFSET, LOOPBACK, free_port, host_port, is_listening
from .paths import volume_server_command, weed, weed_version
from .process import Process
from .waiting import PATIENCE, wait_until
from .web import request

_ENVIRONMENT = {
    # By default a master makes up to seven volumes for each new collection, which only takes time.
    **{f"WEED_MASTER_VOLUME_GROWTH_COPY_{copies}": "1" for copies in ("1", "2", "3", "OTHER")},
    # The S3 client of remote storage must never look for a cloud's credentials.
    "AWS_EC2_METADATA_DISABLED": "true",
    # Go listens with Multipath TCP, whose sockets take no filter: `cut_off` needs one.
    "GODEBUG": "multipathtcp=0",
    # Without a key, a newer gateway turns SSE-S3 off.
    "WEED_S3_SSE_KEY": "harness",
}

# By role: from which version a server fetches nothing from an address on loopback without a flag.
_ALLOW_LOOPBACK = {"volume": ((4, 30), "-volume.allowUntrustedRemoteEndpoints"),
                   "filer": ((4, 48), "-allowUntrustedRemoteEndpoints")}

# Both the access key and the secret, for S3 clients that insist on signing.
S3_KEY = "harness"

_ALL_ACTIONS = ["Admin", "Read", "Write", "List"]
_OPEN_S3 = {"identities": [
    {"name": "anonymous", "actions": _ALL_ACTIONS},
    {"name": "signer", "actions": _ALL_ACTIONS,
     "credentials": [{"accessKey": S3_KEY, "secretKey": S3_KEY}]},
]}


class Server(Process):
    """One `weed` server. It runs in the cluster's folder, where it finds any security.toml."""

    def __init__(self, cluster: "Cluster", role: str, flags: Sequence[str], *,
                 advertised_ip: str | None = None, port: int | None = None) -> None:
        self.ip = cluster.ip
        self.port = port or free_port(self.ip)
        advertised_ip = advertised_ip or self.ip
        self.address = host_port(advertised_ip, self.port)
        self.grpc_address = host_port(advertised_ip, self.port + GRPC_OFFSET)
        identity = [] if role == "s3" else [f"-ip={advertised_ip}"]
        program = volume_server_command() if role == "volume" else [weed(), "-logtostderr", role]
        since, flag = _ALLOW_LOOPBACK.get(role, (None, ""))
        if since and cluster.fetches_from_loopback and weed_version() >= since:
            flags = [*flags, flag]
        super().__init__(
            [*program, *identity, f"-ip.bind={self.ip}", f"-port={self.port}", *flags],
            cluster.directory / f"{role}-{self.port}.log", cwd=cluster.directory,
            env={"HOME": str(cluster.directory), **_ENVIRONMENT})

    def wait_ready(self) -> None:
        ports = (self.port, self.port + GRPC_OFFSET)
        self.wait_for(lambda: all(is_listening(self.ip, port) for port in ports),
                      f"listeners on ports {ports}")


class VolumeServer(Server):
    """A volume server. It is ready once the master lists it."""

    def __init__(self, cluster: "Cluster", flags: Sequence[str], *, separate_index: bool,
                 advertised_ip: str | None) -> None:
        self._cluster = cluster
        port = free_port(cluster.ip)
        self.data_dir = cluster.directory / f"volume-{port}"
        self.index_dir = cluster.directory / f"index-{port}" if separate_index else self.data_dir
        self.data_dir.mkdir(exist_ok=True)
        self.index_dir.mkdir(exist_ok=True)
        super().__init__(cluster, "volume", [
            f"-master={cluster.master.address}", f"-dir={self.data_dir}", "-max=500",
            "-preStopSeconds=0", "-minFreeSpace=0",
            *([f"-dir.idx={self.index_dir}"] if separate_index else []), *flags,
        ], advertised_ip=advertised_ip, port=port)

    def wait_ready(self) -> None:
        super().wait_ready()
        self.wait_for(lambda: self.address in self._cluster.registered_servers(),
                      f"the master to list {self.address}", ignoring=(OSError,))

    def dat_path(self, volume_id: int) -> Path:
        return _volume_file(self.data_dir, volume_id, "dat")

    def idx_path(self, volume_id: int) -> Path:
        return _volume_file(self.index_dir, volume_id, "idx")

    def payload_offset(self, chunk: Chunk) -> int:
        """Where the stored bytes of a needle begin in its .dat."""
        index = self.idx_path(chunk.volume_id).read_bytes()
        key = chunk.needle_id.to_bytes(8, "big")
        # A build for large disks has a fifth byte of offset, which is 0 below 32 GiB.
        width = 17 if "8000GB" in self.log(0) else 16
        records = [at for at in range(0, len(index), width) if index[at:at + 8] == key]
        return int.from_bytes(index[records[-1] + 8:records[-1] + 12], "big") * 8 + 20

    def corrupt(self, chunk: Chunk, offset: int = 0) -> None:
        """Inverts one stored byte of a needle, as a bad disk might. Doing it again repairs it."""
        position = self.payload_offset(chunk) + offset
        with self.dat_path(chunk.volume_id).open("r+b", buffering=0) as dat:
            dat.seek(position)
            inverted = bytes([dat.read(1)[0] ^ 0xff])
            dat.seek(position)
            dat.write(inverted)


def _volume_file(directory: Path, volume_id: int, extension: str) -> Path:
    name = f"{volume_id}.{extension}"
    for path in (directory / name, *directory.glob(f"*_{name}")):
        if path.exists():
            return path
    raise FileNotFoundError(f"{directory} holds no {name}")


class Cluster:
    """A master, volume servers and a filer, with their data and logs under `directory`.

    They listen on free ports of `ip` only, and talk to nothing but each other.
    """

    def __init__(self, directory: Path, *, ip: str = LOOPBACK, volume_servers: int = 1,
                 replication: str = "000", s3: bool = False, cipher: bool = False,
                 inline_limit: int = 0, separate_index: bool = False,
                 volume_size_limit_mb: int = 4096, volume_flags: Sequence[str] = (),
                 filer_flags: Sequence[str] = ()) -> None:
        """With `s3`, the gateway at `s3_address` takes unsigned requests."""
        self.directory = directory.absolute()
        self.directory.mkdir(parents=True, exist_ok=True)
        self.ip = ip
        # Its servers may have to copy volumes from each other, or fetch from its own gateway.
        self.fetches_from_loopback = s3 or volume_servers > 1
        # The master never vacuums unasked at this threshold.
        self.master = Server(self, "master", [
            "-mdir=master", "-peers=none", "-telemetry=false", "-garbageThreshold=2",
            f"-volumeSizeLimitMB={volume_size_limit_mb}", f"-defaultReplication={replication}"])
        self.volume_servers = [
            VolumeServer(self, volume_flags, separate_index=separate_index, advertised_ip=None)
            for _ in range(volume_servers)]

        self.filer_server = Server(self, "filer", [
            f"-master={self.master.address}", "-defaultStoreDir=.", "-localSocket=filer.sock",
            f"-saveToFilerLimit={inline_limit}", f"-encryptVolumeData={cipher}", *filer_flags])
        self._s3_gateway = None
        if s3:
            (self.directory / "s3.json").write_text(json.dumps(_OPEN_S3))
            self._s3_gateway = Server(self, "s3", [
                f"-filer={self.filer_server.address}", "-port.iceberg=0", "-config=s3.json",
                "-localSocket=s3.sock"])
        self.filer = Filer(ip, self.filer_server.port)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        self.spawn()
        self.wait_ready()

    def spawn(self) -> None:
        """Starts the servers and waits until they listen, which is before uploads work."""
        self.launch()
        self.wait_listening()

    def launch(self) -> None:
        self.master.start()
        self.master.wait_for(lambda: "IsLeader" in self.ask_master("/cluster/status"),
                             "the master to lead", ignoring=(OSError,))
        for server in (*self.volume_servers, self.filer_server):
            server.spawn()

    def wait_listening(self) -> None:
        for server in (*self.volume_servers, self.filer_server):
            server.wait_ready()
        if self._s3_gateway is not None:
            self._s3_gateway.start()

    def wait_ready(self) -> None:
        """Waits until uploads work, which is 10 to 15 s after the master's start.

        A 4.18 master refuses to assign until then, but only once it has a volume: hence two tries.
        """
        for _ in range(2):
            self.master.wait_for(lambda: "fid" in self.ask_master("/dir/assign"),
                                 "the master to assign file ids", ignoring=(OSError,))

    def stop(self) -> None:
        """Kills the servers: an orderly stop takes many seconds, and the data is throw-away."""
        self.filer.disconnect()
        for server in (self._s3_gateway, self.filer_server, *self.volume_servers, self.master):
            if server is not None:
                server.kill()

    def use_program(self, program: Path) -> None:
        """From their next start, the master, the volume servers and the filer run this `weed`."""
        for server in (self.master, *self.volume_servers, self.filer_server):
            server.command[0] = str(program)

    @property
    def volume(self) -> VolumeServer:
        """The first volume server."""
        return self.volume_servers[0]

    @property
    def s3_address(self) -> str:
        if self._s3_gateway is None:
            raise RuntimeError("this cluster has no S3 gateway; pass s3=True")
        return self._s3_gateway.address

    def new_volume_server(self, *flags: str, separate_index: bool = False,
                          advertised_ip: str | None = None) -> VolumeServer:
        """One more, not yet started. Others look for it at `advertised_ip`, if that is given."""
        server = VolumeServer(self, flags, separate_index=separate_index,
                              advertised_ip=advertised_ip)
        self.volume_servers.append(server)
        return server

    def registered_servers(self) -> set[str]:
        """The addresses of the volume servers that the master believes to be up."""
        topology = self.ask_master("/dir/status")["Topology"]
        return {node["Url"] for center in topology["DataCenters"] or []
                for rack in center["Racks"] or [] for node in rack["DataNodes"] or []}

    def holders(self, volume_id: int) -> list[VolumeServer]:
        """The servers that hold a volume, in the master's order."""
        reply = request("GET", self.master.address, f"/dir/lookup?volumeId={volume_id}",
                        check=False)
        by_address = {server.address: server for server in self.volume_servers}
        return [by_address[place["url"]] for place in json.loads(reply.body).get("locations", [])]

    def delete_needle(self, chunk: Chunk) -> None:
        """Deletes a needle from all replicas, whether or not an entry names it."""
        request("DELETE", self.holders(chunk.volume_id)[0].address, f"/{chunk.file_id}")

    def shell(self, *commands: str) -> str:
        """Runs `weed shell` commands under the cluster's lock, and returns their output."""
        result = subprocess.run(
            [weed(), "-logtostderr", "shell", f"-master={self.master.address}",
             f"-filer={self.filer.address}"],
            input="\n".join(["lock", *commands, "unlock", ""]), text=True, cwd=self.directory,
            env={"HOME": str(self.directory), "TMPDIR": str(self.directory), **_ENVIRONMENT},
            stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=PATIENCE, check=False)
        if result.returncode != 0 or "error:" in result.stdout:
            raise RuntimeError(f"weed shell failed on {commands}:\n{result.stdout}")
        return result.stdout

    def add_rule(self, prefix: str, rule: str, in_effect: Callable[[Any], bool]) -> None:
        """Gives `fs.configure` a rule, until `in_effect` likes the filer's assignment for `prefix`.

        The filer can fail to act on a rule that it was given, so it is given again.
        """
        def applied() -> bool:
            self.shell(f"fs.configure -locationPrefix={prefix} {rule} -apply")
            return wait_until(
                lambda: in_effect(self.filer.rpc.call("AssignVolume", count=1, path=prefix + "x")),
                "the filer to read its rules", timeout=10)

        wait_until(applied, f"the rule {rule} to take effect", ignoring=(TimeoutError,))

    def vacuum(self, volume_id: int) -> None:
        """Compacts a volume, which must hold a deleted needle, and waits for its new files."""
        dat = self.holders(volume_id)[0].dat_path(volume_id)

        def revision() -> bytes:
            with dat.open("rb") as file:
                return file.read(6)[4:]

        before = revision()

        def compacted() -> bool:
            self.shell(f"volume.vacuum -garbageThreshold=0.0000001 -volumeId={volume_id}")
            return revision() != before

        wait_until(compacted, f"volume {volume_id} to be vacuumed")

    def ec_encode(self, volume_id: int, collection: str) -> None:
        """Turns a volume into erasure-coded shards."""
        self.shell(f"ec.encode -collection={collection} -volumeId={volume_id} -force")
        wait_until(lambda: self.holders(volume_id), f"the shards of volume {volume_id}")

    def assign(self, query: str = "") -> dict[str, Any]:
        """The master's answer to /dir/assign, with `fid` and `url`."""
        return despite_a_lost_volume(lambda: dict(self.ask_master(f"/dir/assign?{query}")))

    def ask_master(self, target: str) -> Any:
        return json.loads(request("GET", self.master.address, target).body)


@contextmanager
def spawned_together(*clusters: Cluster) -> Iterator[None]:
    """Most of a cluster's start is waiting, which these do side by side."""
    with ExitStack() as stack:
        for cluster in clusters:
            stack.callback(cluster.stop)
            cluster.launch()
        for cluster in clusters:
            cluster.wait_listening()
        yield
