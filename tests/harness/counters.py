"""RDMA devices and their packet counters."""

import time
from dataclasses import dataclass
from pathlib import Path

_DEVICES = Path("/sys/class/infiniband")
_COUNTER_FILES = (("hw_counters/sent_pkts", "hw_counters/rcvd_pkts"),
                  ("counters/port_xmit_packets", "counters/port_rcv_packets"))

# The kernel serves hw_counters from a cache for 10 ms, or a tick more.
_CACHE_SECONDS = 0.03


@dataclass(frozen=True)
class PacketCounts:
    sent: int
    received: int

    def __sub__(self, earlier: "PacketCounts") -> "PacketCounts":
        return PacketCounts(self.sent - earlier.sent, self.received - earlier.received)


def rdma_devices() -> list[str]:
    return sorted(device.name for device in _DEVICES.glob("*"))


def counter_files(device: str | None = None) -> list[tuple[Path, Path]]:
    """The files that count sent and received packets, for each port of one device or of all."""
    files = []
    for port in sorted(_DEVICES.glob(f"{device or '*'}/ports/*")):
        offered = [(port / sent, port / received) for sent, received in _COUNTER_FILES
                   if (port / sent).exists()]
        files += offered[:1]
    if not files:
        raise FileNotFoundError(f"no packet counters for {device or 'any RDMA device'}")
    return files


def packet_counts(device: str | None = None) -> PacketCounts:
    """All packets up to the moment of the call, on one device or on all."""
    time.sleep(_CACHE_SECONDS)
    files = counter_files(device)
    return PacketCounts(sum(int(sent.read_text()) for sent, _ in files),
                        sum(int(received.read_text()) for _, received in files))
