"""The program behind `Load`. Each worker has a folder of files, and a copy of them in memory."""

import argparse
import hashlib
import json
import os
import random
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

KIB, MIB = 1 << 10, 1 << 20
FILES = 8  # for each worker; the first two never change, so their needles grow old
LASTING = 2
LARGEST = 10 * MIB
LEAST_STEP = 64 * KIB  # what a step counts as against the rate

pauses: list[float] = []


@contextmanager
def opened(path: Path, flags: int) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o644)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


class Worker:
    def __init__(self, folder: Path, seed: str) -> None:
        self.folder = folder
        self.random = random.Random(seed)
        self.files: dict[str, bytearray] = {}
        self.steps = self.written = self.checked = 0

    def populate(self) -> None:
        self.folder.mkdir(parents=True)
        for number in range(FILES):
            self.replace(str(number), 5 * MIB if number == 0 else None)

    def run(self, rate: float, writing: bool, stopping: threading.Event) -> None:
        reads: list[Callable[[str], None]] = [self.read_whole, self.read_ranges]
        writes: list[Callable[[str], None]] = [
            self.replace, self.overwrite, self.append, self.truncate, self.recreate]
        while not stopping.is_set():
            start, moved = time.monotonic(), self.written + self.checked
            if writing and self.random.random() < 0.45:
                self.random.choice(writes)(str(self.random.randrange(LASTING, FILES)))
            else:
                self.random.choice(reads)(str(self.random.randrange(FILES)))
            self.steps += 1
            if (took := time.monotonic() - start) > 1:
                pauses.append(round(took, 2))
                print(f"{time.strftime('%T')} {self.folder.name}: a step took {took:.1f} s")
            stopping.wait(max(self.written + self.checked - moved, LEAST_STEP) / rate - took)
        if (listed := sorted(os.listdir(self.folder))) != sorted(self.files):
            raise AssertionError(f"{self.folder} lists {listed}")
        for name in self.files:
            self.read_whole(name)

    def replace(self, name: str, size: int | None = None) -> None:
        self._create("new", size)
        (self.folder / "new").rename(self.folder / name)
        self.files[name] = self.files.pop("new")

    def recreate(self, name: str) -> None:
        (self.folder / name).unlink()
        self._create(name, None)

    def overwrite(self, name: str) -> None:
        with opened(self.folder / name, os.O_RDWR) as descriptor:
            for _ in range(self.random.randint(1, 3)):
                offset = self.random.randint(0, min(len(self.files[name]) + KIB, LARGEST))
                self._write(descriptor, name, offset, self._size() // 4 + 1)
            os.fsync(descriptor)

    def append(self, name: str) -> None:
        with opened(self.folder / name, os.O_WRONLY | os.O_APPEND) as descriptor:
            self._write(descriptor, name, len(self.files[name]), self.random.randint(1, 64 * KIB))

    def truncate(self, name: str) -> None:
        size = self.random.randint(0, len(self.files[name]))
        os.truncate(self.folder / name, size)
        del self.files[name][size:]

    def read_whole(self, name: str) -> None:
        with self._uncached(name) as descriptor:
            for offset in range(0, len(self.files[name]) + 1, MIB):
                self._check(descriptor, name, offset, MIB)

    def read_ranges(self, name: str) -> None:
        with self._uncached(name) as descriptor:
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_RANDOM)
            for _ in range(4):
                self._check(descriptor, name, self.random.randint(0, len(self.files[name])),
                            self.random.randint(1, 64 * KIB))

    def _size(self) -> int:
        return self.random.randint(1, self.random.choice([4 * KIB, 200 * KIB, 200 * KIB, 5 * MIB]))

    def _create(self, name: str, size: int | None) -> None:
        self.files[name] = bytearray()
        with opened(self.folder / name, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as descriptor:
            self._write(descriptor, name, 0, size or self._size())

    def _write(self, descriptor: int, name: str, offset: int, size: int) -> None:
        data, model = self.random.randbytes(size), self.files[name]
        if (count := os.pwrite(descriptor, data, offset)) != size:
            raise AssertionError(f"{self.folder / name}: wrote {count} bytes of {size}")
        model.extend(bytes(max(0, offset - len(model))))
        model[offset:offset + size] = data
        self.written += size

    @contextmanager
    def _uncached(self, name: str) -> Iterator[int]:
        with opened(self.folder / name, os.O_RDONLY) as descriptor:
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
            yield descriptor

    def _check(self, descriptor: int, name: str, offset: int, size: int) -> None:
        got, wanted = os.pread(descriptor, size, offset), self.files[name][offset:offset + size]
        if got != wanted:
            same = next((at for at, (a, b) in enumerate(zip(got, wanted)) if a != b), None)
            where = "the length" if same is None else f"byte {offset + same}"
            raise AssertionError(f"{self.folder / name}: {where} is wrong; read {len(got)} bytes "
                                 f"at {offset}, and expected {len(wanted)}")
        self.checked += len(got)


def write_report(path: Path, workers: list[Worker], digests: dict[str, str]) -> None:
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps({"digests": digests, "progress": {
        "steps": [worker.steps for worker in workers],
        "written": sum(worker.written for worker in workers),
        "checked": sum(worker.checked for worker in workers),
        "pauses": list(pauses)}}))
    draft.rename(path)


def die(failure: threading.ExceptHookArgs) -> None:
    print(time.strftime("%T"), end=" ")
    traceback.print_exception(failure.exc_value, file=sys.stdout)
    sys.stdout.flush()
    os._exit(1)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("report", type=Path)
    parser.add_argument("--seed", required=True)
    parser.add_argument("--workers", type=int, required=True)
    parser.add_argument("--rate", type=float, required=True)
    parser.add_argument("--read-only", action="store_true")
    options = parser.parse_args()

    sys.stdout = open(sys.stdout.fileno(), "w", buffering=1, closefd=False)
    stopping = threading.Event()
    threading.excepthook = die
    workers = [Worker(options.folder / f"worker-{number}", f"{options.seed}/{number}")
               for number in range(options.workers)]
    for worker in workers:
        worker.populate()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    arguments = (options.rate * MIB / len(workers), not options.read_only, stopping)
    threads = [threading.Thread(target=worker.run, args=arguments) for worker in workers]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        write_report(options.report, workers, {})
        time.sleep(0.1)
    write_report(options.report, workers, {
        f"{worker.folder.name}/{name}": hashlib.sha256(data).hexdigest()
        for worker in workers for name, data in worker.files.items()})


if __name__ == "__main__":
    main()
