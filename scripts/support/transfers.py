"""How bytes travelled, according to the daemon's debug lines (docs/rdma.md)."""

import re
from collections import Counter
from collections.abc import Iterable

from harness import Chunk

_READ = re.compile(r"rdma read OK: (\S+) \((\d+) B\) via \S+")
_FALLBACK = re.compile(r"rdma read \S+ failed \((.*)\); HTTP fallback")
_CONTROL_CALL = re.compile(r"rdma (?:prepare: \d+ needles?|release: \d+ leases?) via \S+")


class Transfers:
    """The lines of one stretch of the log, without their time stamps."""

    def __init__(self, log: str) -> None:
        self.reads = [match[0] for match in _READ.finditer(log)]
        self.fallbacks = [match[0] for match in _FALLBACK.finditer(log)]
        self.fallback_reasons = Counter[str](_FALLBACK.findall(log))
        self.stale_keys = self.fallback_reasons["remote access error"]
        self.control_calls = len(_CONTROL_CALL.findall(log))
        self._bytes_by_file_id = Counter[str]()
        for file_id, size in _READ.findall(log):
            self._bytes_by_file_id[file_id] += int(size)

    def bytes_by_rdma(self, chunks: Iterable[Chunk]) -> int:
        """Reading one chunk twice does not make up for another that came by HTTP."""
        return sum(min(self._bytes_by_file_id[chunk.file_id], chunk.size) for chunk in chunks)
