"""Control calls for random reads inside needles that are leased already."""

import os
import random
import time
from collections.abc import Sequence
from typing import NamedTuple

from ..report import Figure, Row, exactly
from .measure import Measure
from .testbed import Testbed, percent, transfers_of

_BLOCK = 4096
_NEEDLES = 4
_MOST_READS = 500

# A default lease may be used for 7.5 s. After that, a call is due.
_MOST_SECONDS = 5


class Run(NamedTuple):
    calls: int
    percent_by_rdma: int


def run(testbed: Testbed) -> Run:
    file = testbed.short_file()
    file.load_volume()
    # Not the first block of a needle: a read at the start of a file begins a stream.
    needles = [range(chunk.offset + _BLOCK, chunk.offset + chunk.size, _BLOCK)
               for chunk in file.chunks[:_NEEDLES]]
    first = [random.choice(blocks) for blocks in needles]
    others = [offset for blocks in needles for offset in blocks if offset not in first]
    random.shuffle(others)

    # The file has no block sums, so checks would fetch each needle whole, and then keep it.
    with (testbed.exporter(), testbed.rdma_mount(flags=["--check-ranges=false"]) as mount,
          open(os.open(mount / file.path, os.O_RDONLY | os.O_DIRECT), "rb", 0) as opened):
        def read(offset: int) -> None:
            if os.pread(opened.fileno(), _BLOCK, offset) != file.data[offset:offset + _BLOCK]:
                raise RuntimeError(f"{file.path} reads differently from what was stored")

        deadline = time.monotonic() + _MOST_SECONDS
        for offset in first:
            read(offset)
        transfers_of(mount)
        leased, reads = mount.log_mark(), 0
        while reads < min(_MOST_READS, len(others)) and time.monotonic() < deadline:
            read(others[reads])
            reads += 1
        transfers = transfers_of(mount, leased)
    if reads == 0:
        raise RuntimeError(f"taking {len(first)} leases took over {_MOST_SECONDS} s")
    return Run(transfers.control_calls, percent(len(transfers.reads), reads))


def rows(runs: Sequence[Run], _mib: int) -> list[Row]:
    calls, share = zip(*runs)
    return [
        Row("Control calls, random reads in leased needles", Figure(calls, "calls", max),
            target=exactly(0)),
        Row("Those reads by RDMA", Figure(share, "%", min), target=exactly(100)),
    ]


MEASURE = Measure("random reads inside leased needles", run, rows, repeats=False)
