"""Unchanged training scripts over datasets of many shapes, each ten times the cache."""

import json
import os
import resource
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from compared_tools import Feedline
from harness.loader_data import WRITERS
from harness.programs import processor_seconds, repeat_in_background, torchrun
from results import check_equal
from workloads.context import WorkloadContext

WITHOUT_RUN = "without feedline run"
WORKERS = 4
MAX_FETCHED = 1.5
MAX_ADDED_CPU = 15

# The daemon takes no smaller cache, which matters with `--size`.
MIN_CACHE_BYTES = 4 << 20


@dataclass(frozen=True)
class Shape:
    """The rate is in samples a second. It takes the job about 20 s, and about half of two cores."""

    title: str
    samples: int
    rate: int
    target: int
    batch: int = 32
    ranks: int = 1
    uses_run: bool = True


SHAPES = {
    "manifest": Shape("Images with a label file each", 6000, 300, 95),
    "audio": Shape("Audio in a deep tree", 6000, 300, 95),
    "tokens": Shape("Windows of token files", 10_000, 500, 90),
    "lmdb": Shape("Records of LMDB", 6000, 300, 90),
    "hdf5": Shape("Records of HDF5", 6000, 300, 90),
    "video": Shape("Clips of videos", 1600, 80, 90, batch=8),
    "shards": Shape("WebDataset shards", 8000, 400, 95, uses_run=False),
    "shuffled-shards": Shape("WebDataset shards, shuffled", 8000, 400, 95, uses_run=False),
    "lightning": Shape("Images under Lightning", 6000, 300, 95, ranks=2),
    "accelerate": Shape("Images under accelerate", 6000, 300, 95, ranks=2),
}


class JobResult(NamedTuple):
    seconds_per_sample: float
    processor_seconds: float
    scout_seconds: float  # Of those.
    checksums: list[int]


def __getattr__(name: str) -> Callable[[WorkloadContext], None]:
    """Each shape is a workload."""
    if (shape := name.replace("_", "-")) not in SHAPES:
        raise AttributeError(name)
    return lambda context: _measure(context, shape)


def job_command(name: str, root: Path, samples: int, rate: int | None = None) -> list[str]:
    shape = SHAPES[name]
    command = ["-m", "harness.loader_jobs", name, str(root), f"--batch={shape.batch}"]
    command += [f"--workers={WORKERS // shape.ranks}", f"--rate={(rate or shape.rate) // shape.ranks}"]
    command += [f"--batches={-(-samples // shape.batch // shape.ranks)}"]
    return [*(torchrun(shape.ranks) if shape.ranks > 1 else [sys.executable]), *command]


def _scout_seconds() -> dict[int, float]:
    """The processor time of each running scout, by its ID."""
    seconds = {}
    for name in Path("/proc").glob("[0-9]*/comm"):
        with suppress(OSError):
            if name.read_text() == "feedline-scout\n":
                seconds[int(name.parent.name)] = processor_seconds(int(name.parent.name))
    return seconds


def run_job(command: Sequence[str], environment: Mapping[str, str]) -> JobResult:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    variables = {**environment, "OMP_NUM_THREADS": "1"}
    scouts: dict[int, float] = {}
    with repeat_in_background(lambda: scouts.update(_scout_seconds()), pause_seconds=0.25):
        done = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode != 0 or "no prefetching" in done.stderr:
        raise SystemExit(f"the job has failed:\n{done.stderr}")
    ranks = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    return JobResult(
        max(rank["seconds"] / rank["samples"] for rank in ranks),
        after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime,
        sum(scouts.values()),
        sorted(rank["checksum"] for rank in ranks),
    )


def _measure(context: WorkloadContext, name: str) -> None:
    shape, results = SHAPES[name], context.results
    samples = context.scaled(shape.samples)
    (local := context.buckets / "data" / name).mkdir(parents=True)
    WRITERS[name](local, samples)
    size = sum(path.stat().st_size for path in local.rglob("*") if path.is_file())
    os.sync()
    busy, fetched, added = (f"{shape.title} ({unit})" for unit in ("% busy", "fetched / size", "% more CPU"))
    of_scouts = f"{shape.title} (scouts' CPU, % of the rest of the job's)"
    with context.bucket(delay="40ms") as bucket:

        def on_mount(tool_class: type[Feedline], count: int, uses_run: bool) -> tuple[JobResult, int]:
            with context.fresh_tool(tool_class, bucket) as tool:
                tool.daemon.configure(cache_size=str(max(size // 10, MIN_CACHE_BYTES)))
                tool.mount(f"s3://data/{name}")
                wrapper = [*tool.daemon.program, "run", "--"] if uses_run else []
                result = run_job([*wrapper, *job_command(name, tool.folder, count)], tool.daemon.environment)
                return result, tool.daemon.status()["cache"]["fetched_bytes"]

        for tool_class in context.turns(Feedline):
            if tool_class is Feedline:
                on_disk = run_job(job_command(name, local, samples), bucket.environment)
            elif shape.uses_run:
                continue
            result, fetched_bytes = on_mount(tool_class, samples, shape.uses_run)
            check_equal(result.checksums, on_disk.checksums, tool_class.name)
            results.add(busy, tool_class.name, 100 * on_disk.seconds_per_sample / result.seconds_per_sample)
            results.add(fetched, tool_class.name, fetched_bytes / size)
            results.add(
                added, tool_class.name, 100 * (result.processor_seconds / on_disk.processor_seconds - 1)
            )
            results.add(
                of_scouts,
                tool_class.name,
                100 * result.scout_seconds / (result.processor_seconds - result.scout_seconds),
            )
        if shape.uses_run:
            # This is slow, so it is measured once, on a quarter of the epoch.
            result, _ = on_mount(Feedline, samples // 4, uses_run=False)
            results.add(busy, WITHOUT_RUN, 100 * on_disk.seconds_per_sample / result.seconds_per_sample)
    results.add_target(busy, results.median(busy), at_least=shape.target)
    results.add_target(fetched, results.median(fetched), at_most=MAX_FETCHED)
    results.add_target(of_scouts, results.median(of_scouts), at_most=MAX_ADDED_CPU)
