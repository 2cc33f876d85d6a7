"""The workloads. Each is a function that takes a WorkloadContext, and adds measurements and targets to it."""

from workloads.clouds import clouds
from workloads.cluster import cluster, simulation
from workloads.context import WorkloadContext
from workloads.crash import crash
from workloads.endpoint import endpoint
from workloads.images import images
from workloads.pod import pod
from workloads.pool import pool
from workloads.pytorch import prefetch, tensors
from workloads.scale import scale
from workloads.table import do_get, large_table, table
from workloads.training import accelerator, vit
from workloads.volume import volume
from workloads.weights import weights
from workloads.writes import checkpoint, dataset, small_files

__all__ = [
    "WorkloadContext",
    "accelerator",
    "checkpoint",
    "clouds",
    "cluster",
    "crash",
    "dataset",
    "do_get",
    "endpoint",
    "images",
    "large_table",
    "pod",
    "pool",
    "prefetch",
    "scale",
    "simulation",
    "small_files",
    "table",
    "tensors",
    "vit",
    "volume",
    "weights",
]
