"""Whole training jobs: a real ViT for two epochs, and a simulated accelerator."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from compared_tools import Feedline, Rclone, S5cmd
from harness.bucket import Bucket
from harness.data import write_pictures, write_samples
from results import check_equal, timed
from workloads.context import LOCAL, WorkloadContext
from workloads.images import FOLDERS, PER_FOLDER
from workloads.loaders import WITHOUT_RUN
from workloads.pytorch import DIRECT, JOB_VARIABLES

TRAINING = "A ViT for two epochs, from a cold cache (s)"
BUSY = "A simulated accelerator, batches of {}, as MLPerf counts (% busy)"
BUSY_COLD = "A simulated accelerator, batches of {}, the cold epoch (% busy)"
BUSY_FROM_START = "A simulated accelerator, batches of {}, from the mount on (% busy)"

# The first is that of MLPerf Storage's ResNet-50.
ACCELERATOR_BATCHES = (400, 32)

PICTURES_PER_FOLDER = 100


def vit(context: WorkloadContext) -> None:
    local = context.buckets / "data/pictures"
    write_pictures(local, FOLDERS, PICTURES_PER_FOLDER)
    os.sync()
    results = context.results
    losses: list[list[float]] = []

    def train(label: str, location: object, prepare: Callable[[], None] = lambda: None) -> None:
        result = _job([], bucket.environment, prepare, "vit", str(location))
        losses.append(result["losses"])
        check_equal(losses[-1], losses[0], label)
        results.add(TRAINING, label, result["seconds"])

    with Bucket(context.buckets) as bucket:
        # Direct GETs and rclone take minutes, so each is measured only once.
        train(DIRECT, "s3://data/pictures")
        for tool_class in context.turns(Feedline, S5cmd, Rclone):
            if tool_class is Feedline:
                train(LOCAL, local)
            if not (tool_class is Rclone and results.median(TRAINING, tool_class.name)):
                with context.fresh_tool(tool_class, bucket) as tool:
                    train(
                        tool_class.name,
                        tool.folder,
                        partial(tool.open, "data/pictures", large_files=False),
                    )
    print(f"  Each step's loss is the same everywhere, from {losses[0][0]:.3f} to {losses[0][-1]:.3f}")
    others = [ratio for label in (DIRECT, "s5cmd", "rclone") if (ratio := results.ratio_to(TRAINING, label))]
    results.add_target("ViT, time against direct GETs", results.ratio_to(TRAINING, DIRECT), at_most=0.63)
    results.add_target("ViT, time against the next way from the bucket", max(others), at_most=1)
    results.add_target("ViT, time against local disk", results.ratio_to(TRAINING, LOCAL), at_most=1.1)


def accelerator(context: WorkloadContext) -> None:
    local = context.buckets / "data/images"
    checksums = write_samples(local, FOLDERS, PER_FOLDER)
    os.sync()
    with Bucket(context.buckets) as bucket:
        for batch in ACCELERATOR_BATCHES:
            busy, from_start = BUSY.format(batch), BUSY_FROM_START.format(batch)
            for label in [LOCAL, "Feedline", WITHOUT_RUN] * context.runs:
                with context.fresh_tool(Feedline, bucket) as tool:
                    result = _job(
                        [*tool.daemon.program, "run", "--"] if label == "Feedline" else [],
                        tool.daemon.environment,
                        (lambda: None) if label == LOCAL else partial(tool.mount, "s3://data/images"),
                        "accelerator",
                        str(local if label == LOCAL else tool.folder),
                        str(batch),
                    )
                check_equal(result["checksums"], checksums, label)
                computing, lengths = zip(*result["epochs"], strict=True)
                context.results.add(busy, label, 100 * sum(computing) / sum(lengths))
                context.results.add(BUSY_COLD.format(batch), label, 100 * computing[0] / lengths[0])
                context.results.add(from_start, label, 100 * sum(computing) / result["seconds"])
            for measure in (busy, from_start):
                context.results.add_target(measure, context.results.median(measure), at_least=95)
    busy = BUSY.format(ACCELERATOR_BATCHES[0])
    context.results.add_target(
        f"{busy}, {WITHOUT_RUN}", context.results.median(busy, WITHOUT_RUN), at_least=95
    )


def _job(
    wrapper: Sequence[str], environment: Mapping[str, str], prepare: Callable[[], None], *arguments: str
) -> dict[str, Any]:
    """Runs a job. The result's `seconds` include the time of `prepare`, and leave out the imports."""
    command = [*wrapper, sys.executable, "-m", "harness.training_jobs"]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, env={**environment, **JOB_VARIABLES}, stdin=pipe, stdout=pipe, text=True
    ) as job:
        assert job.stdout
        job.stdout.readline()
        seconds, _ = timed(prepare)
        result: dict[str, Any] = json.loads(job.communicate(json.dumps(arguments))[0])
    return result | {"seconds": seconds + result["seconds"]}
