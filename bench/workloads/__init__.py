"""Every workload, by the name that selects it."""

from . import (ceilings, data_loader, delay, exporter_scale, git_status, many_writers, model,
               random_read, rdma_read, round_trips, scale, sequential_read, sequential_write,
               small_files, small_writes, watched)

WORKLOADS = {
    "read": sequential_read.ONE_READER,
    "random": random_read.WORKLOAD,
    "write": sequential_write.WORKLOAD,
    "create": small_files.CREATE,
    "tar": small_files.TAR,
    "ls": small_files.LS,
    "rm": small_files.RM,
    "loader": data_loader.WORKLOAD,
    "model": model.LOADING,
    "readers": sequential_read.SEVERAL_READERS,
    "checkpoint": model.SAVING,
    "git": git_status.WORKLOAD,
    "delay": delay.WORKLOAD,
    "trips": round_trips.WORKLOAD,
    "http": ceilings.HTTP,
    "fuse": ceilings.FUSE,
    "overwrite": small_writes.OVERWRITES,
    "append": small_writes.APPENDS,
    "writers": many_writers.WORKLOAD,
    "open": scale.OPEN_FILES,
    "idle": scale.IDLING,
    "listing": scale.LISTING,
    "walk": scale.WALK,
    "watched": watched.WORKLOAD,
    "rdma": rdma_read.WORKLOAD,
    "exporter": exporter_scale.WORKLOAD,
}
