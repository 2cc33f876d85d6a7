"""Cached reads that reach the daemon: the locks and system calls of one, and how many processes get.

A small file is read once after a remount, and a large one by direct reads without passthrough. Otherwise the
kernel would answer.
"""

import os
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import cycle, repeat
from pathlib import Path

from compared_tools import Feedline
from harness.counters import LockLog, count_system_calls, lock_log_variables
from harness.data import MIB
from harness.pattern import PatternObject, samples
from harness.ranks import Ranks, opened, read_from, read_range
from harness.readers import walk
from workloads.context import WorkloadContext
from workloads.images import FOLDERS

CALLS = "A cached read of a {} file, system calls"
LOCKS = "A cached read of a {} file, locks taken"
COMMON_LOCKS = "A cached read of a {} file, locks taken that every read takes"
SMALL_RATE = "Cached small files after a remount, {} readers (files/s)"
LARGE_RATE = "Cached direct reads of a large file, {} readers (MB/s)"

DIRECT_READ_BYTES = 128 * 1024

# Reads are spread over several files, so that the lock of a file or a shard is taken by only some of them.
LARGE_FILES = 16
LARGE_FILE_MIB = 64
COUNTED_READS = 1000
WARM_UP_READS = 200
EVERY_READ_SHARE = 0.95

# What the daemon does within this time of its reply belongs to the read.
SECONDS_AFTER_READ = 0.001

READER_COUNTS = (1, 2, 4, 8, 16)
SCALING_FILES_PER_FOLDER = 800
SCALING_FILE_MIB = 1024
SCALING_SECONDS = 2

type Read = Callable[[], None]


def read_cost(context: WorkloadContext) -> None:
    needed = WARM_UP_READS + 2 * COUNTED_READS
    small = random.Random(7).sample(samples(FOLDERS, needed // FOLDERS + 1), needed)
    size = context.scaled(LARGE_FILE_MIB) * MIB
    large = [PatternObject(f"shard-{number:04}.tar", size) for number in range(LARGE_FILES)]
    with context.bucket() as bucket:
        bucket.add_pattern_objects("data/small", small)
        bucket.add_pattern_objects("data/large", large)
        # Counts don't vary as times do, so each tool takes one turn.
        for tool_class in dict.fromkeys(context.turns(Feedline)):
            with context.fresh_tool(tool_class, bucket) as tool:
                tool.daemon.environment |= lock_log_variables(tool.scratch / "locks")
                _preload(tool)
                with _mounted(tool, "small"):
                    walk(tool.folder)  # Spares the reads their lookups.
                    _count(context, tool, "small", [partial(read_from, tool.folder, file) for file in small])
                with _mounted(tool, "large"), ExitStack() as stack:
                    files = [(stack.enter_context(opened(tool.folder, f, os.O_DIRECT)), f) for f in large]
                    generator = random.Random(7)
                    reads: list[Read] = [
                        partial(_read_somewhere, *generator.choice(files), generator) for _ in range(needed)
                    ]
                    _count(context, tool, "large", reads)


def read_scaling(context: WorkloadContext) -> None:
    small = samples(FOLDERS, context.scaled(SCALING_FILES_PER_FOLDER))
    random.Random(8).shuffle(small)
    large = PatternObject("shard-0000.tar", context.scaled(SCALING_FILE_MIB) * MIB)
    with context.bucket() as bucket, Ranks(max(READER_COUNTS)) as ranks:
        bucket.add_pattern_objects("data/small", small)
        bucket.add_pattern_objects("data/large", [large])
        for tool_class in dict.fromkeys(context.turns(Feedline)):
            with context.fresh_tool(tool_class, bucket) as tool:
                _preload(tool)
                for readers in READER_COUNTS * context.runs:
                    with _mounted(tool, "small"):
                        shares = [small[reader::readers] for reader in range(readers)]
                        rate = _rate_of(ranks.each(_read_files, tool.folder, shares))
                        context.results.add(SMALL_RATE.format(readers), tool.name, rate)
                    with _mounted(tool, "large"):
                        tasks = [(large, seed) for seed in range(readers)]
                        rate = _rate_of(ranks.each(_read_ranges, tool.folder, tasks))
                        megabytes = rate * DIRECT_READ_BYTES / 1e6
                        context.results.add(LARGE_RATE.format(readers), tool.name, megabytes)


def _preload(tool: Feedline) -> None:
    tool.daemon.configure(disable="passthrough")
    for kind in ("small", "large"):
        tool.daemon.run("preload", f"s3://data/{kind}")
    tool.daemon.wait_until_idle()
    os.sync()


@contextmanager
def _mounted(tool: Feedline, kind: str) -> Iterator[None]:
    """Fails unless the reads in its scope come from the cache."""
    tool.mount(f"s3://data/{kind}", "--ttl", "1h")
    misses = tool.daemon.status()["cache"]["miss_bytes"]
    yield
    if tool.daemon.status()["cache"]["miss_bytes"] > misses:
        raise SystemExit(f"{tool.name} has not cached the {kind} files")
    tool.daemon.run("unmount", tool.folder)


def _read_somewhere(descriptor: int, file: PatternObject, generator: random.Random) -> None:
    read_range(descriptor, file, generator.randrange(0, file.size, DIRECT_READ_BYTES), DIRECT_READ_BYTES)


def _set_affinity(pid: int, cores: set[int]) -> None:
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), cores)


def _count(context: WorkloadContext, tool: Feedline, kind: str, reads: list[Read]) -> None:
    """Counts the locks in some reads and the system calls in others, since tracing changes the timing."""

    def run(chosen: list[Read]) -> None:
        for read in chosen:
            read()
            time.sleep(SECONDS_AFTER_READ)

    run(reads[:WARM_UP_READS])
    tool.daemon.wait_until_idle()
    pids = tool.daemon.pids()
    log = LockLog(tool.scratch / "locks", pids[1])
    taken = []
    cores = os.sched_getaffinity(0)
    for read, core in zip(reads[WARM_UP_READS:-COUNTED_READS], cycle(cores)):
        # Otherwise every read would take the locks of one core.
        _set_affinity(pids[1], {core})
        taken.append(log.taken_during(partial(run, [read])))
    _set_affinity(pids[1], cores)
    calls = count_system_calls(pids, partial(run, reads[-COUNTED_READS:]), tool.scratch)
    if calls.total() < COUNTED_READS:
        raise SystemExit(f"the reads of {kind} files have not reached {tool.name}")

    acquisitions = Counter(lock for locks in taken for lock in locks.elements())
    takers = Counter(lock for locks in taken for lock in locks)
    common = [lock for lock, count in takers.items() if count >= EVERY_READ_SHARE * len(taken)]
    results = context.results
    results.add(CALLS.format(kind), tool.name, calls.total() / COUNTED_READS)
    for name, count in calls.most_common():
        if count >= COUNTED_READS / 10:
            print(f"    {count / COUNTED_READS:.1f} {name}")
    results.add(LOCKS.format(kind), tool.name, acquisitions.total() / len(taken))
    results.add(COMMON_LOCKS.format(kind), tool.name, sum(acquisitions[lock] for lock in common) / len(taken))
    for lock, count in takers.most_common(len(common) + 5):
        share = count / len(taken)
        print(
            f"    {acquisitions[lock] / len(taken):.1f} of a lock that {share:.0%} take: {log.describe(lock)}"
        )


type Span = tuple[float, float, int]  # The start, the end, and the reads between them.


def _run_for_a_while(reads: Iterator[None]) -> Span:
    start, count = time.monotonic(), 0
    for _ in reads:
        count += 1
        if time.monotonic() - start > SCALING_SECONDS:
            break
    return start, time.monotonic(), count


def _read_files(folder: Path, files: list[PatternObject]) -> Span:
    return _run_for_a_while(map(partial(read_from, folder), files))


def _read_ranges(folder: Path, task: tuple[PatternObject, int]) -> Span:
    file, seed = task
    generator = random.Random(seed)
    with opened(folder, file, os.O_DIRECT) as descriptor:
        return _run_for_a_while(map(partial(_read_somewhere, descriptor, file), repeat(generator)))


def _rate_of(spans: list[Span]) -> float:
    starts, ends, counts = zip(*spans, strict=True)
    return float(sum(counts) / (max(ends) - min(starts)))
