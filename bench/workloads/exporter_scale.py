"""The exporter beside a volume server that has 1,000 volumes and 10 million needles.

The exporter indexes a volume and judges a needle before it looks for a device, so this needs none:
the refusal DISABLED means that the needle was found and is eligible. No region is registered.
"""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

from harness import Cluster, Exporter, Rpc, VolumeServer, request
from harness.paths import SOURCE_DIR
from harness.rpc import load_grpc, schema
from scripts.support.console import step

from ..report import Figure, Row, Target, at_most, under
from ..rig import Rig, Workload
from .exporter_volumes import COOKIE, VolumeImage

_DEFAULT_MIB = 160  # --mib scales the counts and the idle time.
_VOLUMES = 1000
_NEEDLES_EACH = 10_000
_IDLE_SECONDS = 10
# The exporter looks at each volume once more within a second of opening it.
_SETTLING_SECONDS = 2


class Run(NamedTuple):
    seconds_to_serve: float
    bytes_per_needle: float
    idle_percent: float
    seconds_to_revoke: float


def check_with_server(server: VolumeServer, volume_id: int, image: VolumeImage) -> None:
    for sample in image.samples:
        reply = request("GET", server.address, f"/{volume_id},{sample.needle_id:016x}{COOKIE:08x}",
                        check=False)
        if (reply.body if reply.status == 200 else None) != sample.payload:
            raise RuntimeError(f"the server reads {sample} of volume {volume_id} differently")


def use(client: Rpc, volume_id: int, image: VolumeImage) -> None:
    for sample in image.samples:
        reply = client.call("PrepareRdmaRead", volume_id=volume_id, needle_id=sample.needle_id,
                            cookie=COOKIE)
        if not reply.reason.startswith("RDMA disabled" if sample.payload else "not found"):
            raise RuntimeError(f"the exporter says of {sample} in volume {volume_id}: {reply}")


def seconds_to_notice_unmount(server: VolumeServer, exporter: Exporter, volume_id: int) -> float:
    with Rpc(server.grpc_address, SOURCE_DIR / "tests/rdma/volume_admin.proto") as admin:
        admin.call("VolumeUnmount", volume_id=volume_id)
        start = time.monotonic()
        exporter.wait_for_log(f"volume {volume_id} closed and its keys revoked")
        seconds = time.monotonic() - start
        admin.call("VolumeMount", volume_id=volume_id)
    return seconds


def one_run(server: VolumeServer, volume_ids: Sequence[int], image: VolumeImage,
            idle_seconds: float) -> Run:
    start = time.monotonic()
    with Exporter(server, "--rdma.devices", "no-such-card") as exporter:
        with exporter.connect() as client:
            use(client, volume_ids[0], image)
            seconds_to_serve = time.monotonic() - start
            for volume_id in volume_ids[1:]:
                use(client, volume_id, image)
            if closed := exporter.log_lines("closed and its keys revoked"):
                raise RuntimeError(f"not all volumes stayed indexed: {closed[0]}")
            time.sleep(min(_SETTLING_SECONDS, idle_seconds * 2))
            before = exporter.cpu_seconds()
            time.sleep(idle_seconds)
            idle_percent = 100 * (exporter.cpu_seconds() - before) / idle_seconds
        return Run(seconds_to_serve, exporter.peak_memory() / (image.live * len(volume_ids)),
                   idle_percent,
                   seconds_to_notice_unmount(server, exporter, volume_ids[len(volume_ids) // 2]))


def rows_of(what: str, runs: Sequence[Run], start_target: Target | None) -> list[Row]:
    seconds, memory, idle, revocation = zip(*runs)
    return [
        Row(f"Exporter, {what}: start to first answer", Figure(seconds, "s", max, 2),
            target=start_target),
        Row(f"Exporter, {what}: peak memory", Figure(memory, "B/needle", max, 1),
            target=at_most(24)),
        Row(f"Exporter, {what}: idle after use", Figure(idle, "% of a core", max, 2),
            target=under(1)),
        Row(f"Exporter, {what}: an unmount is noticed", Figure(revocation, "s", max, 2),
            target=at_most(2)),
    ]


def measure(rig: Rig) -> list[Row]:
    scale = rig.mib / _DEFAULT_MIB
    count = max(2, round(_VOLUMES * scale))
    cluster = Cluster(rig.directory / "cluster", volume_flags=[f"-max={count + 1}"])
    server = cluster.volume
    with step(f"Making {count:,} volumes, and one with as many needles as all of them"):
        shapes = {f"{count:,} volumes": (range(1, count + 1), VolumeImage(_NEEDLES_EACH)),
                  "one volume": (range(count + 1, count + 2), VolumeImage(_NEEDLES_EACH * count))}
        for volume_ids, image in shapes.values():
            for volume_id in volume_ids:
                image.write(server.data_dir, volume_id)

    rows = []
    with ExitStack() as running:
        running.callback(cluster.stop)
        with step("Having a volume server load them"):
            cluster.master.start()
            server.start()
        # So that our own start-up is not timed.
        load_grpc()
        schema("volume_server.proto")
        for name, (volume_ids, image) in shapes.items():
            check_with_server(server, volume_ids[-1], image)
            runs = []
            for run in range(1, rig.runs + 1):
                with step(f"Run {run} of {rig.runs}: {name}"):
                    runs.append(one_run(server, volume_ids, image, _IDLE_SECONDS * min(scale, 1)))
            # With one volume, the first answer waits for the whole index.
            rows += rows_of(f"{_NEEDLES_EACH * count / 1e6:g}M needles in {name}", runs,
                            at_most(2) if len(volume_ids) > 1 else None)
    return rows


WORKLOAD = Workload("the exporter's start, memory and idle CPU with 10 million needles", measure,
                    default_mib=_DEFAULT_MIB)
