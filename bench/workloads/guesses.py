"""How much Feedline fetches for jobs that announce nothing, and read only a part of the data."""

import os
import random
import time

from compared_tools import Feedline
from harness.data import MIB
from harness.pattern import PatternObject, samples
from workloads.context import WorkloadContext
from workloads.images import FOLDERS, PER_FOLDER

SCATTERED = "Scattered reads of videos (fetched / read)"
PART = "A sixteenth of a tree, {} (fetched / read)"
SOURCE = "data/all"

VIDEOS = 10
VIDEO_BYTES = 256 * MIB
READS_PER_VIDEO = 12
READ_BYTES = 256 * 1024
RANKS = 16

# A job decodes between its reads, which gives a guess the time to run.
DECODE_SECONDS_PER_BYTE = 0.05 / MIB


def guesses(context: WorkloadContext) -> None:
    generator = random.Random(1)
    videos = [PatternObject(f"video-{generator.getrandbits(32):x}.mp4", VIDEO_BYTES) for _ in range(VIDEOS)]
    scattered = [
        (video, generator.randrange(VIDEO_BYTES - READ_BYTES), READ_BYTES)
        for video in videos
        for _ in range(READS_PER_VIDEO)
    ]
    _measure(context, SCATTERED, videos, scattered)
    context.results.add_target(SCATTERED, context.results.median(SCATTERED), at_most=10)

    files = sorted(samples(FOLDERS, PER_FOLDER), key=lambda file: file.name)
    share = len(files) // RANKS
    parts = {
        "one stretch": files[5 * share : 6 * share],
        "every sixteenth file": files[5::RANKS],
        "at random": generator.sample(files, share),
    }
    for name, part in parts.items():
        _measure(context, PART.format(name), files, [(file, 0, file.size) for file in part])


def _measure(
    context: WorkloadContext,
    measure: str,
    files: list[PatternObject],
    reads: list[tuple[PatternObject, int, int]],
) -> None:
    with context.bucket() as bucket:
        bucket.add_pattern_objects(SOURCE, files)
        for tool_class in context.turns(Feedline):
            with context.fresh_tool(tool_class, bucket) as tool:
                tool.open(SOURCE, large_files=False)
                bucket.counts()
                for file, offset, size in reads:
                    with open(tool.folder / file.name, "rb", buffering=0) as opened:
                        file.check(offset, size, os.pread(opened.fileno(), size, offset))
                    time.sleep(size * DECODE_SECONDS_PER_BYTE)
                tool.daemon.wait_until_idle()
                context.results.add(
                    measure, tool.name, bucket.counts().bytes / sum(size for *_, size in reads)
                )
