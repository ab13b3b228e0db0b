"""A model's weights: loaded through a mapping, and saved as a checkpoint."""

import itertools
import os
import random
import time
from functools import partial
from pathlib import Path

from harness.mount import FuseProcess
from scripts.support.console import MIB
from scripts.support.threads import map_in_threads

from ..content import noise
from ..load import timed_command, timed_reads
from ..report import Figure, Row, at_most_times, times, versus
from ..rig import Rig, Workload
from ..site import take_turns
from ..written_files import verify_and_remove

# One layer of a transformer of a billion parameters, in KiB: norms, attention and feed-forward.
_LAYER_KIB = (4, 8192, 2048, 2048, 8192, 4, 32768, 32768, 32768)
_HEADER = 16_808  # As in safetensors, it leaves no tensor on a page's boundary.
_MODEL_MIB = 2048
_THREADS = 8
_RANKS = 4
_FOLDER = "/bench"


def _tensors(size: int, scale: float) -> list[tuple[int, int]]:
    """The offsets and lengths of the header and the tensors in a file."""
    layer = [max(int(kib * scale), 4) * 1024 for kib in _LAYER_KIB]
    starts = itertools.accumulate(itertools.chain([0, _HEADER], itertools.cycle(layer)))
    edges = [*itertools.takewhile(lambda start: start < size, starts), size]
    return [(start, end - start) for start, end in itertools.pairwise(edges)]


def measure_loading(rig: Rig) -> list[Row]:
    site = rig.shared.site
    file = site.large_file(rig.mib)
    header, *tensors = (file.job(*tensor)
                        for tensor in _tensors(file.size, min(rig.mib / _MODEL_MIB, 1)))
    random.Random(0).shuffle(tensors)

    def load(mount: FuseProcess) -> float:
        file.make_room()
        return timed_reads("map", _THREADS, mount / file.path, [header, *tensors])

    def cat(mount: FuseProcess) -> float:
        file.make_room()
        seconds, _ = timed_command(["cat", mount / file.path], discard=True)
        file.verify(mount)
        return seconds

    _, our_cat = site.ours.side(rig.directory, cat)
    ours, theirs, cats = take_turns(rig.runs, [
        site.ours.side(rig.directory, load), site.theirs.side(rig.directory, load),
        ("cat", our_cat)])
    return [
        versus(f"Load a model of {rig.mib} MiB by mmap", [rig.mib / seconds for seconds in ours],
               [rig.mib / seconds for seconds in theirs], "MiB/s", times(1.5)),
        Row("Time to load the model", Figure(ours, "s", decimals=2), Figure(cats, "s", decimals=2),
            at_most_times(2), rival="cat"),
    ]


def measure_saving(rig: Rig) -> list[Row]:
    cluster = rig.shared.cluster
    size = rig.mib * MIB // _RANKS
    shards = {f"rank-{rank}.pt": noise().read(rank * size, size) for rank in range(_RANKS)}
    tensors = _tensors(size, rig.scale)

    def save(folder: Path, name: str) -> None:
        temporary = folder / f"{name}.tmp"
        with temporary.open("xb") as file:
            for offset, length in tensors:
                file.write(memoryview(shards[name])[offset:offset + length])
            file.flush()
            os.fsync(file.fileno())
        temporary.rename(folder / name)

    def trial(mount: FuseProcess) -> float:
        folder = mount / _FOLDER
        began = time.perf_counter()
        folder.mkdir()
        map_in_threads(partial(save, folder), list(shards), _RANKS)
        seconds = time.perf_counter() - began
        verify_and_remove(cluster, _FOLDER, shards)
        return rig.mib / seconds

    return [versus(f"Save a checkpoint of {rig.mib} MiB", *rig.compare(cluster, trial), "MiB/s",
                   times(1.5))]


LOADING = Workload("a 2 GiB model by mmap, out of order, in eight threads; also beside cat",
                   measure_loading, default_mib=_MODEL_MIB, portable=True)
SAVING = Workload("a checkpoint that four ranks write, sync and rename", measure_saving,
                  default_mib=1024)
