"""What GPU clusters read and write. The work and its checks are in python_programs.py."""

import statistics

import pytest

from workplace import IN_GUEST, scaled


def test_data_loader(place):
    """PyTorch's DataLoader, two epochs"""
    place.python("make_dataset", place.there, scaled(4000))
    place.seconds = place.python("load_dataset", place.here, scaled(4000))


def test_checkpoint(place):
    """Checkpoints saved and resumed"""
    place.seconds = place.python("checkpoint", place.here, place.there, scaled(2000))


def test_safetensors(place):
    """A safetensors model, by mmap"""
    place.python("make_model", place.there / "model.safetensors", scaled(256))
    place.seconds = place.python("load_model", place.here / "model.safetensors", scaled(256))


def test_parquet(place):
    """Parquet columns, by pyarrow"""
    place.python("make_shards", place.there, scaled(500_000))
    # One pass is too short to time.
    folders = [place.here, *(place.cold_mount() for _ in range(0 if IN_GUEST else 6))]
    place.seconds = statistics.median(place.python("read_columns", folder, scaled(500_000))
                                      for folder in folders)


@pytest.mark.time_limit(900 if IN_GUEST else 40)  # `weed mount` hangs in closing a lock file.
@pytest.mark.mount_flags("--distributed-locks")
def test_model_cache(place):
    """A model cache shared under flock"""
    place.seconds = place.python("share_cache", place.here, place.there, scaled(30))
