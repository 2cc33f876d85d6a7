"""From `pool submit` to a job's first batch, and what the CSI driver adds to a Pod's start."""

import time
from datetime import datetime

from harness.bucket import Bucket
from harness.chart import Chart, Tenant, inline_volume, new_tenant
from harness.data import write_samples
from harness.node import NODE_REQUIREMENTS, Node, is_node
from results import check_equal
from workloads.context import WorkloadContext, sync_and_pause
from workloads.images import FOLDERS, PER_FOLDER
from workloads.pod import push_large_image

FIRST_BATCH = "Pool, first batch (s)"
START = "Pod with a volume, first output (s)"
COLD, PLAIN = "a cold node", "no volume"

# Like the start of a data loader: walks the tree, and reads 64 files from all over it.
JOB = "find /data -type f | sort | awk 'NR % 315 == 0' | xargs cat | md5sum"


def _first_batch(tenant: Tenant, pool: str, image: str) -> tuple[float, str]:
    sync_and_pause()
    start = time.time()
    job = tenant.pool("submit", pool, "--image", image, "--", "sh", "-c", JOB).strip()
    tenant.kubectl("wait", f"job/{job}", "--for=condition=Complete", "--timeout=600s")
    stamp, checksum, _ = tenant.kubectl("logs", f"job/{job}", "--timestamps").split()
    return datetime.fromisoformat(stamp).timestamp() - start, checksum


def pool(context: WorkloadContext) -> None:
    if not is_node():
        print(f"  left out: it needs {NODE_REQUIREMENTS}")
        return
    node, results = Node(), context.results
    name = push_large_image(node, context.scratch)
    image, checksums = node.reference(name), set()
    for run in range(context.runs):
        write_samples(context.buckets / f"data/{run}", FOLDERS, PER_FOLDER)
    chart = Chart(node)
    with Bucket(context.buckets, host=chart.address) as bucket, new_tenant(node) as tenant:
        tenant.add_keys(bucket.environment)
        for run in range(context.runs):
            source = f"s3://data/{run}"
            pool_flags = ("--max=1", "--cpu=100m", f"--source=/data={source}", "--secret=keys")
            tenant.pool("create", "cold", "--min=0", *pool_flags)
            for pool_name, label in (("cold", COLD), ("warm", "Feedline")):
                seconds, checksum = _first_batch(tenant, pool_name, image)
                results.add(FIRST_BATCH, label, seconds)
                checksums.add(checksum)
                tenant.pool("delete", pool_name)
                node.remove_image(name)
                if label == COLD:
                    tenant.pool("create", "warm", "--min=1", f"--image={image}", *pool_flags)
                    tenant.await_pool("warm", warm=1)
            for label, volumes in [("Feedline", {"/data": inline_volume(source)}), (PLAIN, {})] * 3:
                sync_and_pause()
                start = time.time()
                started = tenant.start("echo up", volumes)
                results.add(START, label, started.first_output_time() - start)
                started.delete()
    chart.uninstall()
    check_equal(len(checksums), 1, "Feedline")
    results.add_target(
        "Pool, warm against cold", results.ratio((FIRST_BATCH, COLD), (FIRST_BATCH, "Feedline")), at_least=10
    )
    results.add_target(
        "What the driver adds (s)",
        (results.median(START) or 0) - (results.median(START, PLAIN) or 0),
        at_most=1,
    )
