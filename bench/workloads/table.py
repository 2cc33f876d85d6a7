"""2 GiB of Arrow data in Parquet: loading it, streaming it, and an epoch of it."""

import json
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from compared_tools import Feedline
from harness.bucket import Bucket
from harness.daemon import Daemon
from harness.programs import REPOSITORY, kill_process, process_status_field, repeat_in_background
from harness.table_jobs import checksum_of
from results import check_equal, timed
from workloads.context import WorkloadContext, sync_and_pause

LOAD = "Table, cold load (MB/s of Arrow)"
STREAM = "Table, warm DoGet (MB/s)"
RESTARTED = "Table, first DoGet after a restart (MB/s)"
EPOCH = "Table, a warm shuffled epoch (rows/s)"
MEMORY = "Table, peak memory without mapped files (MiB)"
LARGE_MEMORY = "The same for ten times the table (MiB)"
HUGE_MEMORY = "A table with a few huge rows, peak memory with --memory 512MiB (MiB)"
PYARROW = "pyarrow"
LOADERS = {"datasets": "datasets", "LitData": "litdata", "Mosaic": "mosaic"}

FILES = 16
FILE_ROWS = 65_536
ROW_GROUP_ROWS = 16_384
VOCABULARY = 50_000
MEASUREMENTS_PER_RUN = 4
LOAD_COMMAND = ("table", "load", "t", "s3://data/table")

# LitData and Mosaic read only this many files, and `datasets` reads one row group of each of them.
FILES_FOR_OTHER_LOADERS = 2
LOADERS_PYTHON = REPOSITORY / ".envs/peers/loaders/bin/python"


def make_file(number: int) -> pa.Table:
    """Tokens and words have a skewed distribution, as in real text. A row takes 2 KiB on average."""
    random = np.random.default_rng(number)

    def lists(shortest: int, longest: int, items: pa.Array) -> pa.Array:
        offsets = np.concatenate([[0], random.integers(shortest, longest, FILE_ROWS).cumsum()])
        ranks = (VOCABULARY ** random.random(offsets[-1])).astype(np.int32) - 1
        return pa.ListArray.from_arrays(offsets.astype(np.int32), items.take(ranks))

    words = pa.array([np.base_repr(rank * 7919, 36).lower() for rank in range(VOCABULARY)])
    return pa.table(
        {
            "id": np.arange(FILE_ROWS) + number * FILE_ROWS,
            "score": random.random(FILE_ROWS, np.float32),
            "tokens": lists(64, 704, pa.array(np.arange(VOCABULARY, dtype=np.int32))),
            "text": pc.binary_join(lists(20, 164, words), " "),
        }
    )


def write_table(
    folder: Path, files: int = FILES, file_rows: int = FILE_ROWS
) -> tuple[float, list[tuple[int, int]]]:
    """Returns the table's size in megabytes of Arrow data, and each file's checksum."""
    folder.mkdir(parents=True)
    size, checksums = 0, []
    for number in range(files):
        rows = make_file(number).slice(0, file_rows)
        pq.write_table(rows, folder / f"part-{number:02}.parquet", row_group_size=ROW_GROUP_ROWS)
        size += rows.nbytes
        checksums.append(checksum_of(rows.to_batches()))
    return size / 1e6, checksums


def total_of(checksums: list[tuple[int, int]]) -> tuple[int, ...]:
    return tuple(map(sum, zip(*checksums, strict=True)))


def table(context: WorkloadContext) -> None:
    source = context.buckets / "data/table"
    megabytes, checksums = write_table(source)
    whole, part = total_of(checksums), total_of(checksums[:FILES_FOR_OTHER_LOADERS])
    parts = {
        "datasets": total_of(
            write_table(context.scratch / "datasets", FILES_FOR_OTHER_LOADERS, ROW_GROUP_ROWS)[1]
        ),
        "litdata": part,
        "mosaic": part,
    }
    results = context.results
    with Bucket(context.buckets) as bucket:
        loader_environment = bucket.environment | {
            "HOME": str(context.scratch),
            "HF_DATASETS_OFFLINE": "1",
            "LITDATA_DISABLE_VERSION_CHECK": "1",
        }
        _link(sorted(source.iterdir())[:FILES_FOR_OTHER_LOADERS], context.scratch / "part")
        _time_job("LitData", loader_environment, (0, 0), "convert", context.scratch / "part", context.scratch)
        for _ in range(context.runs):
            sync_and_pause()
            results.add(
                LOAD,
                PYARROW,
                megabytes / _time_job(PYARROW, loader_environment, whole, "read_dataset", "data/table"),
            )
            with _daemon(context, bucket) as daemon, _sample_memory(daemon) as memory:
                sync_and_pause()
                results.add(LOAD, "Feedline", megabytes / timed(lambda: daemon.run(*LOAD_COMMAND))[0])
                sync_and_pause()
                client = daemon.client_environment()
                _time_job("Feedline", client, whole, "do_get", client["FEEDLINE_FLIGHT_URL"], 1)
                results.add(
                    EPOCH,
                    "Feedline",
                    whole[0] / _time_job("Feedline", client, whole, "epoch", "feedline", "", 0),
                )
            results.add(MEMORY, "Feedline", max(memory))
            for label, method in LOADERS.items():
                times = [
                    _time_job(
                        label,
                        loader_environment,
                        parts[method],
                        "epoch",
                        method,
                        context.scratch / method,
                        workers,
                    )
                    for workers in (0, 2)
                ]
                results.add(EPOCH, label, parts[method][0] / min(times))

    faster = max(["LitData", "Mosaic"], key=lambda label: results.median(EPOCH, label) or 0)
    results.add_target("Cold load, against pyarrow.dataset", results.ratio_to(LOAD, PYARROW), at_least=1)
    results.add_target("A shuffled epoch, against datasets", results.ratio_to(EPOCH, "datasets"), at_least=10)
    results.add_target(f"A shuffled epoch, against {faster}", results.ratio_to(EPOCH, faster), at_least=2)
    results.add_target(MEMORY, results.maximum(MEMORY), at_most=1024)


def do_get(context: WorkloadContext) -> None:
    """The client's allocator makes one pass vary by half, so the servers alternate in many short passes."""
    source = context.buckets / "data/table"
    megabytes, checksums = write_table(source)
    whole, results = total_of(checksums), context.results
    with Bucket(context.buckets) as bucket, _daemon(context, bucket) as daemon, ExitStack() as servers:
        daemon.run(*LOAD_COMMAND)
        client = daemon.client_environment()
        pyarrow_urls = {
            f"pyarrow, {rows} rows a batch": servers.enter_context(_pyarrow_server(client, source, rows))
            for rows in (512, 2048)
        }
        urls = {"Feedline": client["FEEDLINE_FLIGHT_URL"]} | pyarrow_urls
        sync_and_pause()
        for _ in range(context.runs):
            daemon.run("restart")
            results.add(
                RESTARTED,
                "Feedline",
                megabytes / _time_job("Feedline", client, whole, "do_get", urls["Feedline"], 1),
            )
            for label, url in [*urls.items()] * MEASUREMENTS_PER_RUN:
                results.add(STREAM, label, megabytes / _time_job(label, client, whole, "do_get", url, 3))
    faster = max(pyarrow_urls, key=lambda label: results.median(STREAM, label) or 0)
    results.add_target("Warm DoGet, against a pyarrow server", results.ratio_to(STREAM, faster), at_least=1)


def large_table(context: WorkloadContext) -> None:
    """It needs 35 GB of disk."""
    _, checksums = write_table(context.scratch / "table")
    for copy in range(10):
        _link(sorted((context.scratch / "table").iterdir()), context.buckets / f"data/table/{copy}")
    expected = total_of(10 * checksums)
    with (
        Bucket(context.buckets) as bucket,
        _daemon(context, bucket, "24GiB") as daemon,
        _sample_memory(daemon) as memory,
    ):
        daemon.run(*LOAD_COMMAND)
        client = daemon.client_environment()
        for job in (("do_get", client["FEEDLINE_FLIGHT_URL"], 1), ("epoch", "feedline", "", 0)):
            seconds = _time_job("Feedline", client, expected, *job)
        context.results.add(
            "Ten times the table, a shuffled epoch (rows/s)", "Feedline", expected[0] / seconds
        )
    context.results.add(LARGE_MEMORY, "Feedline", max(memory))
    context.results.add_target(LARGE_MEMORY, max(memory), at_most=1024)


def _link(files: list[Path], folder: Path) -> None:
    folder.mkdir(parents=True)
    for file in files:
        (folder / file.name).hardlink_to(file)


def _time_job(label: str, environment: Mapping[str, str], expected: tuple[int, ...], *job: object) -> float:
    python = LOADERS_PYTHON if label in ("LitData", "Mosaic") else sys.executable
    command = [str(python), "-m", "harness.table_jobs", *map(str, job)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit(done.stderr)
    seconds, *found = json.loads(done.stdout.splitlines()[-1])
    check_equal(tuple(found), expected, label)
    return float(seconds)


def huge_rows(context: WorkloadContext) -> None:
    """Each file has one row group, in which eight neighbouring rows have 48 MiB and the others 1 kB."""
    (source := context.buckets / "data/table").mkdir(parents=True)
    random = np.random.default_rng(1)
    for number in range(4):
        blobs = [random.bytes(48 << 20 if 1000 <= row < 1008 else 1000) for row in range(ROW_GROUP_ROWS)]
        pq.write_table(pa.table({"blob": blobs}), source / f"part-{number}.parquet")
    with Bucket(context.buckets) as bucket:
        for tool_class in context.turns(Feedline):
            with context.fresh_tool(tool_class, bucket) as tool:
                tool.daemon.configure(memory="512MiB")
                tool.daemon.run("table", "list")
                with _sample_memory(tool.daemon) as memory:
                    tool.daemon.run(*LOAD_COMMAND)
                (loaded,) = json.loads(tool.daemon.run("table", "list", "--json"))
                check_equal(loaded["rows"], 4 * ROW_GROUP_ROWS, tool.name)
                context.results.add(HUGE_MEMORY, tool.name, max(memory))
    context.results.add_target(HUGE_MEMORY, context.results.median(HUGE_MEMORY), at_most=512)


@contextmanager
def _daemon(context: WorkloadContext, bucket: Bucket, cache_size: str = "8GiB") -> Iterator[Daemon]:
    with Daemon(context.scratch / "daemon", bucket.environment, cache_size=cache_size) as daemon:
        daemon.run("table", "list")
        yield daemon
    shutil.rmtree(daemon.home)


@contextmanager
def _pyarrow_server(environment: Mapping[str, str], folder: Path, batch_rows: int) -> Iterator[str]:
    command = [sys.executable, "-m", "harness.table_jobs", "serve", str(folder), str(batch_rows)]
    server = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)
    try:
        assert server.stdout
        yield server.stdout.readline().strip()
    finally:
        kill_process(server)


@contextmanager
def _sample_memory(daemon: Daemon) -> Iterator[list[float]]:
    """Samples the daemon's anonymous memory, in MiB. The kernel records no peak for that figure."""
    pids = daemon.pids()
    samples: list[float] = []

    def sample() -> None:
        samples.append(sum(process_status_field(pid, "RssAnon") for pid in pids) / 1024)

    with repeat_in_background(sample, pause_seconds=0.05):
        yield samples
