"""Every workload, by the name that selects it. Each is one module with one `WORKLOAD`."""

from . import rdma_read, sequential_read

WORKLOADS = {
    "read": sequential_read.WORKLOAD,
    "rdma": rdma_read.WORKLOAD,
}
