"""Time, memory and processor where there is very much of something, or nothing to do."""

import resource
import threading
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import BinaryIO

from harness import Chunk
from harness.mount import FuseProcess
from harness.waiting import PATIENCE
from scripts.support.console import MIB, step
from scripts.support.threads import map_in_threads

from ..bulk import copy_entry
from ..content import noise
from ..load import timed_command
from ..report import Figure, Row, at_most, at_most_times, under
from ..rig import BUDGET_MIB, Rig, Workload
from ..site import Client, take_turns
from . import small_files

_PER_FOLDER = 1000
_CHUNKS_PER_FILE = 16
_MIB_READ_OF_EACH = 4
_IDLE_MOUNTS = 8
_IDLE_SECONDS = 30  # long enough for a silent event stream to be opened anew


def _names(count: int) -> list[str]:
    return [f"sample-{number:08}.jpg" for number in range(count)]


def _fill(rig: Rig, names: dict[str, list[str]]) -> None:
    """With files of 1 KiB."""
    site = rig.shared.site
    with step(f"Making {sum(map(len, names.values())):,} entries"):
        original = site.small_files(1, 1)
        copy_entry(site.filer, f"{original.path}/{original.jobs()[0].name}", names)


def measure_walk(rig: Rig) -> list[Row]:
    count = rig.count(1_000_000)
    folders = {f"/walk/{first:07}": _names(min(_PER_FOLDER, count - first))
               for first in range(0, count, _PER_FOLDER)}
    _fill(rig, folders)
    expected = sorted(f"{folder.removeprefix('/walk/')}/{name} 1024"
                      for folder, names in folders.items() for name in names)

    def trial(mount: FuseProcess) -> tuple[float, float]:
        seconds, output = timed_command(
            ["find", mount / "walk", "-type", "f", "-printf", r"%P %s\n"])
        if sorted(output.decode().splitlines()) != expected:
            raise RuntimeError("/walk lists differently from what was stored")
        return count / seconds, mount.peak_memory() / MIB

    rate, memory = zip(*rig.repeat(rig.shared.cluster, trial))
    return [Row(f"Walk {count:,} files", Figure(rate, "files/s")),
            Row("Peak memory in the walk", Figure(memory, "MiB", max), target=under(400))]


def measure_listing(rig: Rig) -> list[Row]:
    tenth = rig.count(20_000)
    folders = {"/tenth": _names(tenth), "/whole": _names(10 * tenth)}
    _fill(rig, folders)

    def listing(folder: str, mount: FuseProcess) -> float:
        seconds, output = timed_command(["ls", "-U", mount / folder])
        if sorted(output.decode().split()) != folders[folder]:
            raise RuntimeError(f"{folder} lists differently from what was stored")
        return seconds

    short, long = take_turns(rig.runs, [
        replace(rig.shared.site.ours, name=f"{len(names):,} names").side(
            rig.directory, partial(listing, folder)) for folder, names in folders.items()])
    return [Row(f"List {10 * tenth:,} names in one folder", Figure(long, "s", decimals=2),
                Figure(short, "s", decimals=2), at_most_times(10), rival="a tenth:")]


def measure_open_files(rig: Rig) -> list[Row]:
    site, count = rig.shared.site, rig.count(1000)
    needles = site.filer.chunks(site.large_file(rig.mib).path)
    chunk_size = needles[0].size
    needles = [chunk for chunk in needles
               if chunk.size == chunk_size and not chunk.is_chunk_manifest]
    if not needles:
        raise RuntimeError("a file of that size is stored through manifests; lower --mib")

    def chunks_of(number: int) -> list[Chunk]:
        return [needles[(number + index * count) % len(needles)]
                for index in range(_CHUNKS_PER_FILE)]

    with step(f"Making {count:,} large files"):
        for number in range(count):
            site.filer.create(f"/open/{number}", [replace(chunk, offset=index * chunk_size) for
                                                  index, chunk in enumerate(chunks_of(number))])
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    def trial(mount: FuseProcess) -> float:
        everyone = threading.Barrier(count, timeout=PATIENCE)

        def read(number: int, file: BinaryIO) -> None:
            everyone.wait()
            for offset in range(0, _MIB_READ_OF_EACH * MIB, MIB):
                origin = chunks_of(number)[offset // chunk_size].offset + offset % chunk_size
                if file.read(MIB) != noise().read(origin, MIB):
                    raise RuntimeError(f"{file.name} reads differently from what was stored")

        with ExitStack() as opened:
            files = [opened.enter_context((mount / f"open/{number}").open("rb", buffering=0))
                     for number in range(count)]
            map_in_threads(lambda number: read(number, files[number]), range(count), count)
        return mount.peak_memory() / MIB

    memory = rig.repeat(rig.shared.cluster, trial, f"--memory-budget={BUDGET_MIB}M")
    return [Row(f"Peak memory, {count:,} large files being read", Figure(memory, "MiB", max),
                target=at_most(BUDGET_MIB))]


def measure_idling(rig: Rig) -> list[Row]:
    site = rig.shared.site
    files = site.small_files(rig.count(small_files.COUNT), small_files.KIB)
    seconds = _IDLE_SECONDS * rig.scale

    def idle(client: Client) -> list[Figure]:
        with step(f"Idling: {client.name}"), ExitStack() as running:
            mount, *_ = (running.enter_context(client.fresh(rig.directory))
                         for _ in range(rig.count(_IDLE_MOUNTS)))
            files.tar_rate(mount)
            time.sleep(seconds / 10)
            processes = (mount, rig.shared.cluster.filer_server)
            before = [process.cpu_seconds() for process in processes]
            time.sleep(seconds)
            used = [process.cpu_seconds() - spent for process, spent in zip(processes, before)]
        return [Figure([100 * each / seconds], "% of a core", decimals=3) for each in used]

    (our_mount, our_filer), (their_mount, their_filer) = idle(site.ours), idle(site.theirs)
    return [Row("CPU of an idle mount", our_mount, their_mount, under(0.1)),
            Row(f"The filer's CPU under {rig.count(_IDLE_MOUNTS)} idle mounts", our_filer,
                their_filer, at_most_times(2))]


WALK = Workload("peak memory in a walk of a million files, which take minutes to make",
                measure_walk, package_groups=("test",), by_default=False)
LISTING = Workload("listing 200,000 names in one folder, beside 20,000", measure_listing,
                   package_groups=("test",))
OPEN_FILES = Workload("peak memory while 1,000 large files are open and being read",
                      measure_open_files, default_mib=2048, package_groups=("test",))
IDLING = Workload("the processor time of a mount that has nothing to do, and of its filer",
                  measure_idling)
