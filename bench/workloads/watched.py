"""What it costs to have every view of a mount turned on."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from harness import Mount, free_port
from harness.bus import Bus
from harness.mount import FuseProcess
from harness.sinks import Datagrams, Webhook, scrape
from scripts.support.repeating import repeating

from ..report import Figure, Row, times
from ..rig import Rig, Workload
from ..site import Client, Trial, take_turns

_SECONDS_BETWEEN_SCRAPES = 1


def measure(rig: Rig) -> list[Row]:
    cluster, site = rig.shared.cluster, rig.shared.site
    file = site.written_file(rig.mib, rig.directory)
    port = free_port()
    (rig.directory / "token").write_text("token")

    def cold(mount: FuseProcess) -> float:
        file.make_room()
        return file.stream_rate(mount)

    works: list[tuple[str, str, Trial[float]]] = [
        (f"Cold read of {rig.mib} MiB", "MiB/s", cold),
        ("Random 4 KiB reads, 16 readers", "reads/s",
         partial(file.random_rate, readers=16, count=rig.count(24_000)))]
    with ExitStack() as running:
        bus = running.enter_context(Bus(rig.directory))
        hook, udp = running.enter_context(Webhook()), running.enter_context(Datagrams())

        def with_all_on(path: Path) -> Mount:
            return Mount(cluster, path, "--metrics-port", str(port), "--metrics-ip", "127.0.0.1",
                         "--admin-port", str(free_port()),
                         "--admin-token-file", str(rig.directory / "token"),
                         "--access-log", str(path.with_name("access.log")),
                         "--log-webhook-url", hook.url, "--event-webhook-url", hook.url,
                         "--metrics-statsd-servers", udp.address,
                         "--metrics-dogstatsd-servers", udp.address, env=bus.environment)

        def watching(trial: Trial[float]) -> Callable[[FuseProcess], float]:
            def attempt(mount: FuseProcess) -> float:
                with repeating(partial(scrape, port), _SECONDS_BETWEEN_SCRAPES):
                    return trial(mount)

            return attempt

        on = Client("all on", with_all_on)
        off = Client("all off", lambda path: Mount(cluster, path, "--dbus=false"))
        rows = []
        for work, unit, trial in works:
            ours, theirs = take_turns(rig.runs, [on.side(rig.directory, watching(trial)),
                                                 off.side(rig.directory, trial)])
            rows.append(Row(f"{work}, watched", Figure(ours, unit), Figure(theirs, unit),
                            times(0.97), "unwatched"))
    return rows


WORKLOAD = Workload("reads with metrics, records and D-Bus all on, beside all off", measure,
                    default_mib=1024, package_groups=["test"])
