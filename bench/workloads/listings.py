"""What very large listings cost: the time of a lookup, the requests for a few opens, and a walk's memory."""

import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

from compared_tools import Feedline
from results import check_equal, timed
from workloads.context import WorkloadContext

STAT = "Shuffled stat in two large folders (ms)"
STAT_REQUESTS = "Shuffled stat in two large folders, requests in all"
FEW_OPENS = "12 opens over 24 s in a large folder, {}"
WALK = "Large tree, walk (s)"
WALK_MEMORY = "Large tree, peak memory (MiB)"

FOLDERS = ("train", "extra")
STAT_FOLDER_FILES = 1_000_000
MAX_STATS = 50_000
MAX_STAT_SECONDS = 5

OPENED_FOLDER_FILES = 300_000
OPENS = 12
SECONDS_BETWEEN_OPENS = 2

TREE_FILES = 10_000_000


def shuffled_stat(context: WorkloadContext) -> None:
    count = context.scaled(STAT_FOLDER_FILES)
    with context.bucket() as bucket:
        for folder in FOLDERS:
            bucket.generate(f"data/all/{folder}/", count)
        # Listing takes long, so each tool does it once and then takes all its runs.
        for tool_class in dict.fromkeys(context.turns(Feedline)):
            with context.fresh_tool(tool_class, bucket) as tool:
                tool.mount("s3://data/all", "--ttl", "1h")
                with ThreadPoolExecutor() as threads:
                    for names in threads.map(os.listdir, [tool.folder / folder for folder in FOLDERS]):
                        check_equal(len(names), count, tool.name)
                for run in range(context.runs):
                    # Otherwise the kernel would know the names.
                    tool.daemon.run("unmount", tool.folder)
                    tool.mount("s3://data/all", "--ttl", "1h")
                    bucket.counts()
                    context.results.add(STAT, tool.name, 1000 * _seconds_for_a_stat(tool, count, run))
                    counts = bucket.counts()
                    context.results.add(STAT_REQUESTS, tool.name, counts.lists + counts.heads + counts.gets)
    context.results.add_target(STAT, context.results.median(STAT), at_most=0.1)


def few_opens(context: WorkloadContext) -> None:
    count = max(OPENS, context.scaled(OPENED_FOLDER_FILES))
    lists = FEW_OPENS.format("LISTs")
    with context.bucket() as bucket:
        bucket.generate("data/all/train/", count)
        for tool_class in context.turns(Feedline, others_once=True):
            with context.fresh_tool(tool_class, bucket) as tool:
                bucket.counts()
                tool.mount("s3://data/all", "--ttl", "10s")
                start = time.monotonic()
                for done, number in enumerate(random.Random(6).sample(range(count), OPENS), start=1):
                    check_equal((tool.folder / "train" / _name(number)).read_bytes(), b"x", tool.name)
                    time.sleep(max(0, start + done * SECONDS_BETWEEN_OPENS - time.monotonic()))
                counts = bucket.counts()
                context.results.add(lists, tool.name, counts.lists)
                context.results.add(FEW_OPENS.format("HEADs and GETs"), tool.name, counts.heads + counts.gets)
    context.results.add_target(lists, context.results.median(lists), at_most=20)


def large_walk(context: WorkloadContext) -> None:
    count = context.scaled(TREE_FILES)
    with context.bucket() as bucket:
        bucket.generate("tree/all/", count, 1000)
        # A walk takes minutes and its memory hardly varies, so each tool takes one turn.
        for tool_class in dict.fromkeys(context.turns(Feedline)):
            with context.fresh_tool(tool_class, bucket) as tool:
                tool.open("tree/all", large_files=False)
                seconds, found = timed(lambda: sum(len(names) for _, _, names in os.walk(tool.folder)))
                check_equal(found, count, tool.name)
                check_equal((tool.folder / "part-00000" / _name(0)).read_bytes(), b"x", tool.name)
                context.results.add(WALK, tool.name, seconds)
                context.results.add(WALK_MEMORY, tool.name, tool.daemon.peak_memory_mib())
    context.results.add_target(WALK_MEMORY, context.results.maximum(WALK_MEMORY), at_most=1536)


def _name(number: int) -> str:
    """The name that the bucket gives a generated object."""
    return f"sample-{number:08}.jpg"


def _seconds_for_a_stat(tool: Feedline, count: int, seed: int) -> float:
    """The mean over names that are each asked for once."""
    numbers = random.Random(seed).sample(range(len(FOLDERS) * count), min(MAX_STATS, count))
    paths = [f"{tool.folder}/{FOLDERS[number // count]}/{_name(number % count)}" for number in numbers]
    start, done = time.perf_counter(), 0
    while done < len(paths) and time.perf_counter() - start < MAX_STAT_SECONDS:
        check_equal(os.stat(paths[done]).st_size, 1, tool.name)
        done += 1
    return (time.perf_counter() - start) / done
