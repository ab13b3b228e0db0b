"""Every workload, by the name that selects it."""

from . import (many_writers, rdma_read, sequential_read, sequential_write, small_files,
               small_writes)

WORKLOADS = {
    "read": sequential_read.WORKLOAD,
    "write": sequential_write.WORKLOAD,
    "create": small_files.WORKLOAD,
    "overwrite": small_writes.OVERWRITES,
    "append": small_writes.APPENDS,
    "writers": many_writers.WORKLOAD,
    "rdma": rdma_read.WORKLOAD,
}
