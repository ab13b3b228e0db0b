"""The jobs that need conda-forge's Python: PROGRAM ARG... checks its work, and prints its time."""

import multiprocessing
import os
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import filelock
import numpy
import pyarrow.dataset  # or the first timed read would
import pyarrow.parquet
import safetensors.torch
import torch

RANKS = 4
SAMPLE_BYTES = 100_000
TENSOR_SHAPE = (1024, 1024)
COLUMNS = 16


def in_processes(work, arguments):
    with multiprocessing.get_context("fork").Pool(len(arguments)) as pool:
        return pool.starmap(work, arguments, chunksize=1)


def sample(number):
    return number.to_bytes(4, "little") * (SAMPLE_BYTES // 4)


def make_dataset(root, count):
    for label in range(10):
        (root / str(label)).mkdir()
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda number: (root / f"{number % 10}/{number}").write_bytes(
            sample(number)), range(count)))


class Samples(torch.utils.data.Dataset):
    def __init__(self, root):
        self.paths = sorted(root.glob("*/*"))

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        path = self.paths[index]
        return int(path.name), torch.frombuffer(bytearray(path.read_bytes()), dtype=torch.int32)


def load_dataset(root, count):
    loader = torch.utils.data.DataLoader(Samples(root), batch_size=32, shuffle=True, num_workers=4,
                                         multiprocessing_context="fork")
    for _ in range(2):
        seen = []
        for numbers, batch in loader:
            assert batch.shape[1] * 4 == SAMPLE_BYTES and (batch == numbers.int()[:, None]).all()
            seen += numbers.tolist()
        assert sorted(seen) == list(range(count))


class Training:
    """One layer for each rank. The same steps give the same bits."""

    def __init__(self, width):
        torch.manual_seed(0)
        self.width = width
        self.layers = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(RANKS)))
        self.optimizers = [torch.optim.Adam(layer.parameters()) for layer in self.layers]

    def step(self, number):
        self.layers.zero_grad()
        self.layers(torch.full((1, self.width), number + 1.0)).square().mean().backward()
        for optimizer in self.optimizers:
            optimizer.step()

    def save(self, root, name):
        def save_rank(rank):
            (root / f"{name}.partial").mkdir(parents=True, exist_ok=True)
            with open(root / f"{name}.partial/{rank}.pt", "wb") as file:
                torch.save([self.layers[rank].state_dict(), self.optimizers[rank].state_dict()],
                           file)
                file.flush()
                os.fsync(file.fileno())

        with ThreadPoolExecutor(RANKS) as ranks:
            list(ranks.map(save_rank, range(RANKS)))
        (root / f"{name}.partial").rename(root / name)
        (root / "next").symlink_to(name)
        (root / "next").rename(root / "latest")

    def resume(self, root):
        for rank in range(RANKS):
            weights, moments = torch.load(root / f"latest/{rank}.pt")
            self.layers[rank].load_state_dict(weights)
            self.optimizers[rank].load_state_dict(moments)


def checkpoint(here, there, width):
    """The mounts take turns, and each resumes at once from what the other has saved."""
    steady, interrupted, seconds = Training(width), Training(width), 0
    for number, (saver, resumer) in enumerate([(here, there), (there, here), (here, there)]):
        steady.step(number)
        interrupted.step(number)
        fresh = Training(width)
        start = time.monotonic()
        interrupted.save(saver / "run", f"step-{number}")
        fresh.resume(resumer / "run")
        seconds += time.monotonic() - start
        interrupted = fresh
    steady.step(3)
    interrupted.step(3)
    assert all(map(torch.equal, steady.layers.parameters(), interrupted.layers.parameters()))
    return seconds


def tensor(number):
    return torch.arange(numpy.prod(TENSOR_SHAPE), dtype=torch.int32).reshape(TENSOR_SHAPE) ^ number


def make_model(path, count):
    safetensors.torch.save_file({str(number): tensor(number) for number in range(count)}, path)


def load_model(path, count):
    start = time.monotonic()
    with safetensors.safe_open(path, framework="pt") as model, ThreadPoolExecutor(8) as threads:
        order = random.Random(1).sample(range(count), count)
        loaded = list(threads.map(lambda number: model.get_tensor(str(number)).clone(), order))
    seconds = time.monotonic() - start
    assert all(torch.equal(got, tensor(number)) for number, got in zip(order, loaded))
    return seconds


def column(shard, number, rows):
    return numpy.random.default_rng([shard, number]).integers(1 << 62, size=rows)


def make_shards(root, rows):
    for shard in range(8):
        pyarrow.parquet.write_table(
            pyarrow.table({f"c{number}": column(shard, number, rows) for number in range(COLUMNS)}),
            root / f"{shard}.parquet", row_group_size=rows // 4, use_dictionary=False)


def read_columns(root, rows):
    # A virtual machine gives idle memory back to its host. Taking that again can outlast the reads.
    numpy.ones(2 * 8 * COLUMNS * rows)
    start = time.monotonic()
    tables = [pyarrow.parquet.read_table(root, columns=[f"c{number}" for number in numbers])
              for numbers in ([3], [0, 7, 15])]
    seconds = time.monotonic() - start
    for number, got in zip([3, 0, 7, 15], tables[0].columns + tables[1].columns, strict=True):
        assert numpy.array_equal(got.to_numpy(), numpy.concatenate(
            [column(shard, number, rows) for shard in range(8)]))
    return seconds


def fetch_models(cache, count):
    """As Hugging Face's cache does. Returns how many of them this process downloaded."""
    downloads = 0
    for number in range(count):
        blob, link = cache / f"blobs/{number}", cache / f"snapshots/{number}"
        for folder in (blob.parent, link.parent, cache / "locks"):
            folder.mkdir(exist_ok=True)
        with filelock.FileLock(cache / f"locks/{number}", poll_interval=0.01, timeout=30):
            if not blob.exists():
                assert os.statvfs(cache).f_bavail * os.statvfs(cache).f_frsize > 10 * SAMPLE_BYTES
                for _ in range(10):
                    with open(f"{blob}.incomplete", "ab") as partial:
                        partial.write(sample(number))
                os.rename(f"{blob}.incomplete", blob)
                link.symlink_to(f"../blobs/{number}")
                downloads += 1
        assert link.read_bytes() == sample(number) * 10
    return downloads


def share_cache(here, there, count):
    assert sum(in_processes(fetch_models, [(here, count), (there, count)] * 2)) == count


if __name__ == "__main__":
    torch.set_num_threads(1)
    began = time.monotonic()
    took = globals()[sys.argv[1]](*(int(word) if word.isdigit() else Path(word)
                                    for word in sys.argv[2:]))
    print(took or time.monotonic() - began)
