"""What the volume server and FUSE deliver with nothing else in the way."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from harness import program
from harness.mount import FuseProcess
from scripts.support.console import MIB

from ..content import Content, noise, zeros
from ..datasets import LargeFile
from ..load import Job, timed_reads
from ..report import Row, Target, times, versus
from ..rig import Rig, Workload
from ..site import Client, Trial, take_turns
from .random_read import READS, readers_named

_FETCHERS = 4
_PATTERN_MIB = 32

# Without a network each read is so much quicker that it takes more to be timed well.
_READS_FROM_MEMORY = 24_000

Side = tuple[str, Callable[[], float]]


def _streaming(file: LargeFile, content: Content) -> Trial[float]:
    def trial(mount: FuseProcess) -> float:
        file.make_room()
        rate = file.stream_rate(mount, content=content)
        file.verify(mount, content)
        return rate

    return trial


def _at_random(file: LargeFile, content: Content, readers: int, reads: int) -> Trial[float]:
    return lambda mount: file.random_rate(mount, readers, reads, content)


def _row(rig: Rig, work: str, unit: str, ours: Side, ceiling: Side,
         target: Target | None = None) -> Row:
    our_rates, their_rates = take_turns(rig.runs, [ours, ceiling])
    return versus(work, our_rates, their_rates, unit, target, rival=ceiling[0])


def measure_http(rig: Rig) -> list[Row]:
    site, server = rig.shared.site, rig.shared.cluster.volume.address
    file = site.written_file(rig.mib, rig.directory)
    chunks = site.filer.chunks(file.path)
    if any(chunk.is_chunk_manifest for chunk in chunks):
        raise RuntimeError("a file of that size is stored through manifests; lower --mib")

    def raw(workers: int, jobs: list[Job], amount: int) -> Side:
        return "raw HTTP", lambda: amount / timed_reads("http", workers, server, jobs)

    def in_needle(block: Job) -> Job:
        index, offset = divmod(block.offset, chunks[0].size)
        return block._replace(name=chunks[index].file_id, offset=offset)

    needles = [Job(chunk.file_id, -1, chunk.size, chunk.offset) for chunk in chunks]
    rows = [_row(rig, f"Cold read of {rig.mib} MiB", "MiB/s",
                 site.ours.side(rig.directory, _streaming(file, noise())),
                 raw(_FETCHERS, needles, rig.mib))]
    for readers, full in READS.items():
        reads = rig.count(full)
        ranges = [in_needle(block) for block in file.blocks(reads)]
        rows.append(_row(rig, f"Random 4 KiB reads, {readers_named(readers)}", "reads/s",
                         site.ours.side(rig.directory, _at_random(file, noise(), readers, reads)),
                         raw(readers, ranges, len(ranges))))
    return rows


def _read_ahead_setting(mount: FuseProcess) -> Path:
    device = mount.path.stat().st_dev  # This also waits for the kernel's first exchange with it.
    return Path(f"/sys/class/bdi/{os.major(device)}:{os.minor(device)}/read_ahead_kb")


class _MemoryFuse(FuseProcess):
    """Serves `content` as /file. `read_ahead` is the kernel's setting for the mount."""

    def __init__(self, path: Path, content: Content, size: int, read_ahead: str) -> None:
        pattern = path.with_name("pattern")
        pattern.write_bytes(content.pattern)
        super().__init__([program("sw-bench-memory-fuse"), path, pattern, str(size)], path)
        self._read_ahead = read_ahead

    def wait_ready(self) -> None:
        super().wait_ready()
        setting = _read_ahead_setting(self)
        if setting.read_text() != self._read_ahead:  # Only root may, as for the daemon.
            setting.write_text(self._read_ahead)


def measure_fuse(rig: Rig) -> list[Row]:
    file = rig.shared.site.large_file(rig.mib)
    served = replace(file, path="/file")
    # Its reads leave zeros, which no check would pass.
    instant = Client("instant transport", lambda path: FuseProcess(
        [program("sw-bench-instant-kd"), "--filer", rig.shared.cluster.filer.grpc_address,
         "--check-ranges=false", "--mount", path], path))
    with instant.fresh(rig.directory) as mount:
        file.verify(mount, zeros())
        read_ahead = _read_ahead_setting(mount).read_text()
    content = Content(noise().read(0, _PATTERN_MIB * MIB))
    memory = Client("FUSE from memory",
                    lambda path: _MemoryFuse(path, content, file.size, read_ahead))

    def row(work: str, unit: str, trial: Callable[[LargeFile, Content], Trial[float]]) -> Row:
        return _row(rig, f"Instant transport: {work}", unit,
                    instant.side(rig.directory, trial(file, zeros())),
                    memory.side(rig.directory, trial(served, content)), times(0.85))

    reads = rig.count(_READS_FROM_MEMORY)
    return [row("sequential", "MiB/s", _streaming),
            *(row(f"random, {readers_named(readers)}", "reads/s",
                  partial(_at_random, readers=readers, reads=reads)) for readers in READS)]


HTTP = Workload("sequential and random reads beside the volume server's raw HTTP rate",
                measure_http, default_mib=1024)
FUSE = Workload("the daemon with a transport that completes at once, beside FUSE from memory",
                measure_fuse, default_mib=1024)
