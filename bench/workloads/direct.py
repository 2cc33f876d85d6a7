"""Cold direct reads by fio, one at a time and 32 side by side, with libaio and with io_uring."""

import json
import subprocess
from pathlib import Path
from typing import Any

from compared_tools import Feedline
from harness.data import MIB
from harness.programs import measuring_program
from workloads.context import WorkloadContext

RATE = "Direct reads, cold, {}, depth {} (MB/s)"
FETCHED = "Direct reads, cold, {}, depth {}, bytes fetched for each read"

ENGINES = ("libaio", "io_uring")
DEPTH = 32
NAME = "embeddings.dat"

# The reads are scattered over so large a file that no prefetch can answer them. Only their blocks take disk.
FILE_BYTES = 1024 * 1024 * MIB
BLOCKS = 2048
MAX_SECONDS = 3


def direct_reads(context: WorkloadContext) -> None:
    original = context.buckets / "data/all" / NAME
    original.parent.mkdir(parents=True)
    with original.open("wb") as file:
        file.truncate(FILE_BYTES)
    blocks = f"--io_size={context.scaled(BLOCKS) * MIB}"
    # Each block gets its offset and a checksum. The reads draw the same offsets, and verify both.
    _fio(original, blocks, "--rw=randwrite", "--do_verify=0", "--fallocate=none", "--end_fsync=1")
    reads = [blocks, "--rw=randread", "--readonly", "--invalidate=0"]
    results = context.results
    with context.bucket() as bucket:
        for engine in ENGINES:
            for tool_class in context.turns(Feedline):
                _fio(original, *reads)  # Bring the bucket's file into the page cache.
                for depth in (1, DEPTH):
                    with context.fresh_tool(tool_class, bucket) as tool:
                        tool.open("data/all", large_files=True)
                        bucket.counts()
                        flags = [f"--ioengine={engine}", f"--iodepth={depth}", f"--runtime={MAX_SECONDS}"]
                        done = _fio(tool.folder / NAME, *reads, "--direct=1", *flags)["read"]
                        results.add(RATE.format(engine, depth), tool.name, done["bw_bytes"] / 1e6)
                        fetched = bucket.counts().bytes / done["io_bytes"]
                        results.add(FETCHED.format(engine, depth), tool.name, fetched)
            deep, single = (RATE.format(engine, depth) for depth in (DEPTH, 1))
            name = f"Direct reads, cold, {engine}, depth {DEPTH} against depth 1"
            results.add_target(name, results.add_ratio(name, deep, single), at_least=12)


def _fio(path: Path, *flags: str) -> dict[str, Any]:
    command = [str(measuring_program("fio")), "--name=job", "--output-format=json", f"--filename={path.name}"]
    command += [f"--size={FILE_BYTES}", "--bs=1m", "--randseed=1"]
    command += ["--verify=crc32c", "--verify_fatal=1", "--verify_state_save=0", *flags]
    done = subprocess.run(command, cwd=path.parent, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit(f"fio has failed on {path}: {done.stderr}")
    job: dict[str, Any] = json.loads(done.stdout[done.stdout.index("{") :])["jobs"][0]
    return job
