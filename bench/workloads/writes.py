"""A checkpoint, many small files, and the preparing of a dataset, each written to an empty prefix."""

import os
import random
import subprocess
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from compared_tools import ComparedTool, Feedline, Rclone, S3fs, S5cmd
from harness.bucket import Bucket
from harness.data import MIB, write_samples
from harness.programs import wait_until
from results import check_equal, timed
from workloads.context import LOCAL, MAX_MEMORY_MIB, WorkloadContext, sync_and_pause

ON_DISK = "Checkpoint, until it is on the local disk (s)"
IN_BUCKET = "Checkpoint, until it is in the bucket (s)"
MEMORY = "Checkpoint, peak memory (MiB)"
SMALL = "Small files, until they are in the bucket (files/s)"
DATASET = "load_dataset and map (s)"

WRITERS = (Feedline, S5cmd, Rclone, S3fs)
SOURCE = "work/out"
PIECE_BYTES = 16 * MIB
PIECES = 64
ROWS = 200_000

PREPARE = """
import sys, time, datasets
datasets.disable_progress_bars()
start = time.perf_counter()
rows = datasets.load_dataset("json", data_files=sys.argv[1], split="train")
rows = rows.map(lambda batch: {"length": [len(text) for text in batch["text"]]}, batched=True)
print(time.perf_counter() - start, sum(rows["length"]))
"""


def checkpoint(context: WorkloadContext) -> None:
    results = context.results
    piece = random.Random(1).randbytes(PIECE_BYTES)
    expected = zlib.crc32(piece * PIECES)

    def save(folder: Path, *, fsync: bool) -> None:
        with (folder / "checkpoint.pt").open("wb") as file:
            for _ in range(PIECES):
                file.write(piece)
            if fsync:
                os.fsync(file.fileno())

    def run(tool_class: type[ComparedTool], *, write_back: bool) -> None:
        with writable_tool(context, tool_class, write_back=write_back) as tool:
            saving, _ = timed(lambda: save(tool.folder, fsync=write_back))
            sending, _ = timed(lambda: wait_for_uploads(tool, {"checkpoint.pt": PIECES * PIECE_BYTES}))
            check_equal(zlib.crc32(tool.bucket.get(f"{SOURCE}/checkpoint.pt")), expected, tool_class.name)
            results.add(
                ON_DISK if write_back else IN_BUCKET, tool_class.name, saving + (0 if write_back else sending)
            )
            if isinstance(tool, Feedline):
                results.add(MEMORY, tool_class.name, tool.daemon.peak_memory_mib())

    for tool_class in context.turns(*WRITERS):
        run(tool_class, write_back=False)
        if issubclass(tool_class, Feedline):
            run(tool_class, write_back=True)
            sync_and_pause()
            results.add(ON_DISK, LOCAL, timed(lambda: save(context.scratch, fsync=True))[0])
            (context.scratch / "checkpoint.pt").unlink()
            os.sync()

    results.add_target(
        "Checkpoint, --write-back, time against local disk", results.ratio_to(ON_DISK, LOCAL), at_most=1.3
    )
    results.add_target(
        "Checkpoint, time against a local write and s5cmd", results.ratio_to(IN_BUCKET, "s5cmd"), at_most=1
    )
    results.add_target(MEMORY, results.maximum(MEMORY), at_most=MAX_MEMORY_MIB)


def small_files(context: WorkloadContext) -> None:
    originals = context.scratch / "originals"
    files = {name: (originals / name).read_bytes() for name in write_samples(originals, 50, 100)}
    os.sync()

    def save(tool: ComparedTool, chosen: dict[str, bytes]) -> None:
        for name, data in chosen.items():
            (tool.folder / name).parent.mkdir(exist_ok=True)
            (tool.folder / name).write_bytes(data)
        wait_for_uploads(tool, {name: len(data) for name, data in chosen.items()})

    for tool_class in context.turns(*WRITERS):
        chosen = dict(list(files.items())[: len(files) // 20]) if tool_class is S3fs else files
        with writable_tool(context, tool_class, write_back=True) as tool:
            seconds, _ = timed(lambda: save(tool, chosen))  # noqa: B023
            for name in list(chosen)[::50]:
                check_equal(tool.bucket.get(f"{SOURCE}/{name}"), files[name], tool_class.name)
            context.results.add(SMALL, tool_class.name, len(chosen) / seconds)
    context.results.add_target(
        "Small files, --write-back, against rclone", context.results.ratio_to(SMALL, "rclone"), at_least=3
    )


def dataset(context: WorkloadContext) -> None:
    generator = random.Random(1)
    texts = [generator.randbytes(generator.randint(50, 450)).hex() for _ in range(ROWS)]
    rows = context.scratch / "rows.jsonl"
    rows.write_text("".join(f'{{"text": "{text}"}}\n' for text in texts))

    for tool_class in context.turns(Feedline, S3fs):
        with writable_tool(context, tool_class, write_back=False) as tool:
            environment = tool.bucket.environment | {"HF_HOME": str(tool.folder)}
            output = subprocess.check_output(
                [sys.executable, "-c", PREPARE, rows], env=environment, text=True
            )
            seconds, total = output.split()
            check_equal(int(total), sum(map(len, texts)), tool_class.name)
            context.results.add(DATASET, tool_class.name, float(seconds))
    context.results.add_target(
        "load_dataset and map, time against s3fs", context.results.ratio_to(DATASET, "s3fs"), at_most=1
    )


@contextmanager
def writable_tool(
    context: WorkloadContext, tool_class: type[ComparedTool], *, write_back: bool, **settings: str
) -> Iterator[ComparedTool]:
    (context.buckets / SOURCE).mkdir(parents=True, exist_ok=True)
    (context.buckets / SOURCE / "README").write_text("Some mounts need a prefix that exists.")
    with Bucket(context.buckets) as bucket, context.fresh_tool(tool_class, bucket) as tool:
        # Skip these slow checksums: a real object store verifies them on its own processors, not the
        # client's.
        bucket.faults(ignored="content-md5,x-amz-checksum-crc32")
        if isinstance(tool, Feedline):
            tool.daemon.configure(**settings)
        tool.open_to_write(SOURCE, write_back=write_back)
        sync_and_pause()
        yield tool


def wait_for_uploads(tool: ComparedTool, sizes: dict[str, int]) -> None:
    tool.sync()
    missing = {(f"+{SOURCE}/{name}", size) for name, size in sizes.items()}

    def has_all() -> bool:
        missing.difference_update(tool.bucket.history())
        return not missing

    wait_until(has_all, f"the uploads of {tool.name}", timeout=600)
