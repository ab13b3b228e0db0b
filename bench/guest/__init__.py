"""The measures over RDMA, by the name that selects each. One boot takes them in this order."""

from typing import Any

from . import copies, crowd, leased_reads, server_cpu, speed, stream
from .measure import Measure

MEASURES: dict[str, Measure[Any]] = {
    "speed": speed.MEASURE,
    "random": leased_reads.MEASURE,
    "copies": copies.MEASURE,
    "stream": stream.MEASURE,
    "cpu": server_cpu.MEASURE,
    "crowd": crowd.MEASURE,
}
