"""The same cold reads from the three clouds' protocols, counted at the bucket."""

import os
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from compared_tools import Feedline
from harness.bucket import Bucket
from harness.data import MIB, write_samples, write_weights
from harness.readers import Loader, read_sequentially, walk
from results import check_equal, timed
from workloads.context import WorkloadContext
from workloads.images import FOLDERS, PER_FOLDER
from workloads.weights import SHARDS, TENSOR_BYTES, TENSORS

SCHEMES = ("s3", "gs", "az")


def clouds(context: WorkloadContext) -> None:
    checksums = write_samples(context.buckets / "data/images", FOLDERS, PER_FOLDER)
    for name in SHARDS:
        write_weights(context.buckets / "data/weights" / name, TENSORS, TENSOR_BYTES)
    os.sync()
    with Bucket(context.buckets) as bucket, closing(Loader()) as loader:
        _compare(context, bucket, "images", lambda folder: loader.epoch(folder, walk(folder)), checksums)

        def read_weights(folder: Path) -> int:
            return read_sequentially([folder / name for name in SHARDS])

        _compare(context, bucket, "weights", read_weights, read_weights(context.buckets / "data/weights"))


def _compare(
    context: WorkloadContext, bucket: Bucket, data: str, read: Callable[[Path], object], expected: object
) -> None:
    results = context.results
    time, in_flight, fetched = (
        f"Cold {data}, {what}" for what in ("time (s)", "most requests in flight", "fetched (MiB)")
    )
    for scheme in SCHEMES * context.runs:
        with context.fresh_tool(Feedline, bucket) as tool:
            bucket.counts()
            mounting, _ = timed(lambda: tool.mount(f"{scheme}://data/{data}"))  # noqa: B023
            reading, found = timed(lambda: read(tool.folder))
            check_equal(found, expected, scheme)
            counts = bucket.counts()
        results.add(time, f"{scheme}://", mounting + reading)
        results.add(in_flight, f"{scheme}://", counts.most_in_flight)
        results.add(fetched, f"{scheme}://", counts.bytes / MIB)
    for scheme in SCHEMES[1:]:
        pairs = [
            results.ratio((measure, f"{scheme}://"), (measure, "s3://")) for measure in (in_flight, fetched)
        ]
        results.add_target(
            f"Cold {data} from {scheme}://, requests in flight against s3://", pairs[0], at_least=0.95
        )
        results.add_target(f"Cold {data} from {scheme}://, bytes against s3://", pairs[1], at_most=1.01)
