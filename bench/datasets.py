"""The files that workloads read, and the ways of reading them that several share."""

import io
import mmap
import random
import tarfile
from dataclasses import dataclass
from pathlib import Path

from harness.mount import FuseProcess, WeedMount
from scripts.support.console import MIB

from .content import Content, noise
from .load import Job, timed_command, timed_reads

BLOCK = 4096
_PER_FOLDER = 100


@dataclass(frozen=True)
class LargeFile:
    """The first `mib` MiB of the content. Rates are in MiB/s or reads a second."""

    path: str
    mib: int

    @property
    def size(self) -> int:
        return self.mib * MIB

    def job(self, offset: int, length: int) -> Job:
        return Job(self.path, offset, length, offset)

    def parts(self, count: int) -> list[Job]:
        length = self.size // count
        return [self.job(number * length, length) for number in range(count)]

    def blocks(self, count: int) -> list[Job]:
        """Different blocks in random order, but no more than a tenth of the file."""
        offsets = range(0, self.size, BLOCK)
        chosen = random.Random(count).sample(offsets, min(count, len(offsets) // 10))
        return [self.job(offset, BLOCK) for offset in chosen]

    def make_room(self) -> None:
        """Touches and frees the memory that the file's pages are about to take.

        A virtual machine's host takes idle memory back, and the first use of it can then cost more
        than the whole read.
        """
        mmap.mmap(-1, self.size * 5 // 4, mmap.MAP_PRIVATE | mmap.MAP_POPULATE).close()

    def stream_rate(self, mount: FuseProcess, readers: int = 1,
                    content: Content | None = None) -> float:
        """Only a sample of each page is checked, so follow it with `verify`."""
        return self.mib / timed_reads("skim", readers, mount / self.path, self.parts(readers),
                                      content)

    def verify(self, mount: FuseProcess, content: Content | None = None) -> None:
        timed_reads("read", 1, mount / self.path, self.parts(1), content)

    def random_rate(self, mount: FuseProcess, readers: int, count: int,
                    content: Content | None = None) -> float:
        blocks = self.blocks(count)
        return len(blocks) / timed_reads("random", readers, mount / self.path, blocks, content)


@dataclass(frozen=True)
class SmallFiles:
    """Files of one size, a hundred to each folder under `path`. Rates are in files a second."""

    path: str
    count: int
    kib: int

    def __str__(self) -> str:
        return f"{self.count:,} files of {self.kib} KiB"

    def jobs(self) -> list[Job]:
        size = self.kib * 1024
        return [Job(f"folder-{number // _PER_FOLDER:03}/file-{number:05}.bin", 0, size,
                    number * size) for number in range(self.count)]

    def contents(self) -> dict[str, bytes]:
        return {job.name: noise().read(job.origin, job.length) for job in self.jobs()}

    def write_to(self, folder: Path) -> None:
        for name, data in self.contents().items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)

    def shuffled_rate(self, mount: FuseProcess, workers: int, epoch: int) -> float:
        order = random.Random(epoch).sample(self.jobs(), self.count)
        return self.count / timed_reads("files", workers, mount / self.path, order)

    def tar_rate(self, mount: FuseProcess) -> float:
        # `weed mount` shows two ctimes for an uploaded file, which tar reports as a change.
        seconds, output = timed_command(
            ["tar", "--create", "--directory", mount / self.path, "."],
            good_statuses=(0, 1) if isinstance(mount, WeedMount) else (0,))
        with tarfile.open(fileobj=io.BytesIO(output)) as archive:
            packed = {member.name.removeprefix("./"): file.read() for member in archive
                      if (file := archive.extractfile(member))}
        if packed != self.contents():
            raise RuntimeError(f"{self.path} reads differently from what was stored")
        return self.count / seconds
